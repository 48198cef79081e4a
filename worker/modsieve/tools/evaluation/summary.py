"""Everything that `modsieve eval` measures. The dataclasses are its JSON output."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Literal

from modsieve.decisions import get_decision_metadata
from modsieve.tools.evaluation.comparison import Comparison, list_policy_ids
from modsieve.tools.evaluation.predictions import Cost, PredictionSet
from modsieve.tools.evaluation.slices import Slice, compute_slices
from modsieve.tools.evaluation.stages import (
    ExitStatistics,
    StageAblation,
    compute_exit_distribution,
)
from modsieve.tools.metrics import ClassificationMetrics, Estimate
from modsieve.verdicts import Action, PolicyId, Verdict

_MIN_RELIABLE_POSITIVES = 30
_MAX_LABELS_IN_NOTE = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class LabelResult(ClassificationMetrics):
    """All metrics of one label."""

    flagged: float
    """The flag rate over all posts, labeled or not."""
    auroc: Estimate | None = None
    pr_auc: Estimate | None = None
    brier: Estimate | None = None
    calibration_error: Estimate | None = None
    exits: list[ExitStatistics]


@dataclass(frozen=True, slots=True, kw_only=True)
class Evaluation:
    """The result of `modsieve eval`."""

    schema: Literal[1] = 1
    name: str
    policies: list[PolicyId]
    """Has several items only if stored verdicts came from several policies."""
    posts: int
    notes: list[str]
    """Limitations of the sample."""
    actions: dict[Action, float]
    labels: dict[str, LabelResult]
    exits: list[ExitStatistics]
    cost: Cost | None
    stages: list[StageAblation]
    slices: dict[str, list[Slice]]
    comparison: Comparison | None


def summarize_verdicts(
    verdicts: PredictionSet[Verdict],
    comparison: Comparison | None = None,
    slice_fields: Sequence[str] = (),
    stages: Sequence[StageAblation] = (),
) -> Evaluation:
    """Measure `verdicts` overall and by each of `slice_fields`, and attach the other results."""
    labels = {name: _compute_label_result(verdicts, name) for name in verdicts.label_names}
    return Evaluation(
        name=verdicts.name,
        policies=list_policy_ids(verdicts),
        posts=len(verdicts.posts),
        notes=list(_iter_notes(verdicts, comparison, labels)),
        actions=verdicts.compute_action_rates(),
        labels=labels,
        exits=compute_exit_distribution(verdicts),
        cost=verdicts.cost,
        stages=list(stages),
        slices={path: compute_slices(verdicts, path) for path in slice_fields},
        comparison=comparison,
    )


def _compute_label_result(verdicts: PredictionSet[Verdict], name: str) -> LabelResult:
    classification = verdicts.compute_classification_metrics(name)
    ranking = verdicts.compute_ranking_metrics(name)
    values = {
        field.name: getattr(metrics, field.name)
        for metrics in (classification, ranking)
        for field in fields(metrics)
    }
    flag_rate = verdicts.compute_rate(
        lambda verdict: name in verdict.labels and verdict.labels[name].flagged
    )
    return LabelResult(flagged=flag_rate, exits=compute_exit_distribution(verdicts, name), **values)


def _iter_notes(
    verdicts: PredictionSet[Verdict], comparison: Comparison | None, labels: dict[str, LabelResult]
) -> Iterator[str]:
    posts = verdicts.posts
    measurable_labels = verdicts.measurable_labels
    if not measurable_labels:
        yield "No post has a label, so quality is not measured. See --label-column."
    unknown_labels = sorted({name for post in posts for name in post.labels} - set(labels))
    if unknown_labels:
        yield f"The policy has no label called {' or '.join(unknown_labels[:_MAX_LABELS_IN_NOTE])}."

    decisions = list(filter(None, map(get_decision_metadata, posts)))
    audit_count = len([decision for decision in decisions if decision.get("audit_rate")])
    if audit_count:
        yield (
            f"{audit_count:,} of the posts were sampled at random for review, and are weighted by "
            "1 / audit_rate. The estimates assume that the whole queue was decided."
        )
    if 0 < len(decisions) < len(posts):
        yield "Decisions are mixed with other posts, so the metrics describe no single population."
    flagged_only_labels = [name for name in measurable_labels if verdicts.is_flagged_only(name)]
    if flagged_only_labels:
        yield (
            f"Only precision is measured for {', '.join(flagged_only_labels)}: moderators saw only "
            "flagged posts. Set the policy's `audit_rate` to measure recall."
        )
    rare_labels = [
        name for name in measurable_labels if labels[name].positives < _MIN_RELIABLE_POSITIVES
    ]
    if rare_labels:
        yield (
            f"The estimates for {', '.join(rare_labels)} are imprecise: fewer than "
            f"{_MIN_RELIABLE_POSITIVES} posts are positive."
        )

    if not comparison:
        return
    if len(decisions) == len(posts) and not audit_count:
        yield (
            "All posts come from a review queue without audit samples, so the change in queue "
            "size omits the allowed posts that a stricter policy would add."
        )
    if comparison.posts < len(posts):
        yield (
            f"The comparison omits {len(posts) - comparison.posts:,} posts that "
            f"{comparison.baseline} did not classify."
        )
