"""Formats an evaluation as sentences and tables, for both the terminal and the HTML report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from modsieve.tools.evaluation.comparison import Comparison, GroupComparison
from modsieve.tools.evaluation.slices import COMMUNITY_FIELD, MAX_VALUES, Slice
from modsieve.tools.evaluation.summary import Evaluation
from modsieve.tools.metrics import Estimate, PairedTest
from modsieve.verdicts import Action, PolicyId

_SIGNIFICANCE_LEVEL = 0.05
_MAX_DIFFERENCE_ROWS = 50
_MAX_COMMUNITIES_IN_SUMMARY = 3

Cell = str | int | Estimate | None


class Table(NamedTuple):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]


def format_percent(fraction: float) -> str:
    """Format with one decimal, or two if `fraction` is positive and below 1%."""
    if 0 < fraction < 0.01:
        return f"{fraction:.2%}"
    return f"{fraction:.1%}"


def summarize_comparison(evaluation: Evaluation) -> Iterator[str]:
    """Yield the main findings of the comparison, if there is one."""
    comparison = evaluation.comparison
    if not comparison:
        return
    yield (
        f"Against “{comparison.baseline}”, “{evaluation.name}” changes the action on "
        f"{len(comparison.changes):,} of {comparison.posts:,} posts."
    )
    yield _describe_volume_change(comparison)

    changed_communities = [group for group in comparison.communities if group.changed_count]
    if changed_communities:
        largest = ", ".join(
            f"{group.changed_count:,} in “{group.value}”"
            for group in changed_communities[:_MAX_COMMUNITIES_IN_SUMMARY]
        )
        yield (
            f"Posts change in {len(changed_communities):,} of {len(comparison.communities):,} "
            f"communities: {largest}."
        )

    labels_by_finding = defaultdict(list)
    for name, label_comparison in comparison.labels.items():
        if label_comparison.test:
            labels_by_finding[_describe_paired_test(label_comparison.test)].append(name)
    for finding, names in labels_by_finding.items():
        yield f"For {', '.join(names)}, {finding}."


def summarize_policy(evaluation: Evaluation) -> Iterator[str]:
    """Yield the main findings about the evaluated policy."""
    actions = evaluation.actions
    yield (
        f"On {evaluation.posts:,} posts, “{evaluation.name}” sends "
        f"{format_percent(actions['review'])} to review and blocks "
        f"{format_percent(actions['block'])}."
    )
    for name, result in evaluation.labels.items():
        clauses = []
        if result.recall:
            clauses.append(f"it detects {result.recall.value:.0%} of such posts")
        if result.precision:
            clauses.append(f"{result.precision.value:.0%} of its flags are correct")
        if clauses:
            yield f"For {name}, {', and '.join(clauses)}."
    judge_rate = sum(item.share for item in evaluation.exits if item.stage == "judge")
    throughput = ""
    if evaluation.cost:
        throughput = f", at {evaluation.cost.posts_per_second:,.0f} posts/s"
    yield f"It classifies {format_percent(1 - judge_rate)} of posts without the judge{throughput}."


def build_difference_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield the table of settings that differ. If they are unavailable, it has the versions."""
    comparison = evaluation.comparison
    if not comparison:
        return
    columns = ["setting", f"before ({comparison.baseline})", f"now ({evaluation.name})"]
    differences = comparison.policy_differences
    if differences is None:
        before = _format_versions(comparison.baseline_policies) or "logged scores"
        yield Table(
            "Versions only: use --policy with --against to compare settings",
            columns,
            [["version", before, _format_versions(evaluation.policies)]],
        )
        return
    title = f"Settings that differ: {len(differences) or 'none'}"
    if len(differences) > _MAX_DIFFERENCE_ROWS:
        title += f" (the first {_MAX_DIFFERENCE_ROWS}; --json has all)"
    rows = [
        [difference.setting, difference.before or "not set", difference.after or "not set"]
        for difference in differences[:_MAX_DIFFERENCE_ROWS]
    ]
    yield Table(title, columns, rows)


def build_action_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield both sides' action rates, and the counts of changed actions."""
    comparison = evaluation.comparison
    if not comparison:
        return
    rows = [
        [action, format_percent(rate), format_percent(comparison.actions_after[action])]
        for action, rate in comparison.actions_before.items()
    ]
    yield Table("Actions", ["action", "before", "now"], rows)
    if comparison.moves:
        yield Table("Changes of action", ["change", "posts"], list(comparison.moves.items()))


def build_community_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield the comparison within each community."""
    if not evaluation.comparison or not evaluation.comparison.communities:
        return
    communities = evaluation.comparison.communities
    title = "Changes by community"
    if len(communities) > MAX_VALUES:
        title += f" (the {MAX_VALUES} with most changes; --json has all {len(communities):,})"
    yield from _build_group_tables(title, COMMUNITY_FIELD, communities[:MAX_VALUES], evaluation)


def build_paired_test_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield each label's change in macro-F1, and McNemar's test."""
    if not evaluation.comparison:
        return
    rows: list[list[Cell]] = []
    for name, label in evaluation.comparison.labels.items():
        test = label.test
        if test:
            macro_f1_cells = [label.before.macro_f1, label.after.macro_f1, test.macro_f1_change]
            rows.append([name, *macro_f1_cells, test.fixed, test.broken, f"{test.p_value:.2g}"])
    if rows:
        columns = ["label", "macro-F1 before", "now", "change", "fixed", "broken", "p"]
        yield Table("Paired test", columns, rows)


def build_quality_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield each label's post counts, classification metrics and ranking metrics."""
    count_rows: list[list[Cell]] = []
    classification_rows: list[list[Cell]] = []
    ranking_rows: list[list[Cell]] = []
    for name, result in evaluation.labels.items():
        count_rows.append([name, format_percent(result.flagged), result.posts, result.positives])
        if result.posts:
            classification_rows.append(
                [name, result.precision, result.recall, result.f1, result.macro_f1, result.accuracy]
            )
        if result.auroc:
            ranking_rows.append(
                [name, result.auroc, result.pr_auc, result.calibration_error, result.brier]
            )
    yield Table("Posts", ["label", "flagged", "labelled", "positive"], count_rows)
    if classification_rows:
        columns = ["label", "precision", "recall", "F1", "macro-F1", "accuracy"]
        yield Table("Flags, in percent, with 95% intervals", columns, classification_rows)
    if ranking_rows:
        columns = ["label", "AUROC", "PR-AUC", "calibration error", "Brier score"]
        yield Table("Scores, in percent", columns, ranking_rows)


def build_cost_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield the throughput and macro-F1 of each stage alone."""
    if not evaluation.stages:
        return
    cascade = evaluation.stages[-1]
    rows = []
    for stage in evaluation.stages:
        row: list[Cell] = [stage.name, round(stage.cost.posts_per_second) if stage.cost else None]
        for name in cascade.labels:
            metrics = stage.labels.get(name)
            row.append(metrics.macro_f1 if metrics else None)
        rows.append(row)
    title = f"Macro-F1 of each stage alone, on {cascade.posts:,} of the posts"
    yield Table(title, ["stage", "posts/s", *cascade.labels], rows)


def build_exit_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield the rate and accuracy of each exit."""
    exits_by_name = {"whole post": evaluation.exits}
    for name, result in evaluation.labels.items():
        if result.posts:
            exits_by_name[name] = result.exits
    rows: list[list[Cell]] = [
        [name, item.name, format_percent(item.share), item.labelled or None, item.accuracy]
        for name, exits in exits_by_name.items()
        for item in exits
    ]
    columns = ["label", "exit", "rate", "labelled", "accuracy"]
    yield Table("Exits by stage and layer", columns, rows)


def build_slice_tables(evaluation: Evaluation) -> Iterator[Table]:
    """Yield each slice's actions and metrics, for both sides if there is a comparison."""
    if evaluation.comparison:
        for path, groups in evaluation.comparison.slices.items():
            if path != COMMUNITY_FIELD or not evaluation.comparison.communities:
                yield from _build_group_tables(f"Changes by {path}", path, groups, evaluation)
    else:
        for path, slices in evaluation.slices.items():
            yield from _build_single_policy_tables(path, slices, evaluation)


def _build_single_policy_tables(
    path: str, slices: Sequence[Slice], evaluation: Evaluation
) -> Iterator[Table]:
    rows: list[list[Cell]] = []
    for item in slices:
        rates = [format_percent(item.actions["review"]), format_percent(item.actions["block"])]
        rows.append([item.value, item.posts, *rates])
    yield Table(f"Actions by {path}", [path, "posts", "review", "block"], rows)
    for name in evaluation.labels:
        rows = []
        for item in slices:
            metrics = item.labels.get(name)
            if metrics:
                estimates = [metrics.precision, metrics.recall, metrics.false_positive_rate]
                rows.append([item.value, metrics.posts, *estimates, metrics.accuracy])
        if rows:
            columns = [path, "labelled", "precision", "recall", "false alarms", "accuracy"]
            yield Table(f"{name} by {path}", columns, rows)


def _build_group_tables(
    title: str, path: str, groups: Sequence[GroupComparison], evaluation: Evaluation
) -> Iterator[Table]:
    rows: list[list[Cell]] = [
        [
            group.value,
            group.posts,
            group.changed_count,
            _format_rate_change(group, "review"),
            _get_volume_estimate(group),
            _format_rate_change(group, "block"),
        ]
        for group in groups
    ]
    yield Table(title, [path, "posts", "changed", "review", "queue change, %", "block"], rows)
    for name in evaluation.labels:
        rows = []
        for group in groups:
            label = group.labels.get(name)
            if label:
                row: list[Cell] = [group.value, label.after.posts]
                row += [label.before.precision, label.after.precision]
                row += [label.before.recall, label.after.recall]
                row += [label.before.false_positive_rate, label.after.false_positive_rate]
                rows.append(row)
        if rows:
            columns = [path, "labelled"]
            for metric in ("precision", "recall", "false alarms"):
                columns += [f"{metric} before", "now"]
            yield Table(f"{name} by {path}, in percent", columns, rows)


def _format_rate_change(group: GroupComparison, action: Action) -> str:
    before = format_percent(group.actions_before[action])
    after = format_percent(group.actions_after[action])
    return f"{before} → {after}"


def _get_volume_estimate(comparison: Comparison | GroupComparison) -> Estimate | None:
    if comparison.review_volume_change is None or not comparison.review_volume_change_interval:
        return None
    return Estimate(comparison.review_volume_change, *comparison.review_volume_change_interval)


def _format_versions(policies: Sequence[PolicyId]) -> str:
    return ", ".join(policy.version for policy in policies)


def _describe_volume_change(comparison: Comparison) -> str:
    before = format_percent(comparison.actions_before["review"])
    after = format_percent(comparison.actions_after["review"])
    change = _get_volume_estimate(comparison)
    if change is None:
        return f"The review queue was empty, and now has {after} of posts."
    interval = f"95% interval {change.low:+z.1%} to {change.high:+z.1%}"
    if change.value == 0:
        return f"The review queue stays the same size ({interval}), at {after} of posts."
    direction = "grows" if change.value > 0 else "shrinks"
    return (
        f"The review queue {direction} by {format_percent(abs(change.value))} ({interval}), "
        f"from {before} to {after} of posts."
    )


def _describe_paired_test(test: PairedTest) -> str:
    if test.fixed + test.broken == 0:
        return "no labelled post changes"
    if test.p_value >= _SIGNIFICANCE_LEVEL:
        return "any difference in errors could be chance"
    direction = "fewer" if test.accuracy_change > 0 else "more"
    return f"it makes {direction} errors, beyond chance"
