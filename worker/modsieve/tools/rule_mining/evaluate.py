"""Measure each rule, and each label's set of rules, on labeled posts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from modsieve.posts import Post
from modsieve.rules.loader import normalize_label
from modsieve.rules.rule_engine import RuleEngine
from modsieve.rules.schema import Rule
from modsieve.tools.rule_mining.dataset import RuleDataset, find_matches_by_rule, to_index_set
from modsieve.verdicts import Verdict


@dataclass
class RuleEvaluation:
    """The tables of `modsieve rules eval`."""

    tables: dict[str, list[dict[str, Any]]] = field(
        default_factory=lambda: {"rules": [], "sets": [], "errors": []}
    )
    skipped_labels: list[str] = field(default_factory=list)
    """Labels for which no post has a value."""


def group_rules_by_label(rules: Iterable[Rule], label: str | None = None) -> dict[str, list[Rule]]:
    """Group the rules other than masks by their label, or all under `label` if it is set."""
    rules_by_label = defaultdict(list)
    for rule in rules:
        if rule.label:
            rules_by_label[label or normalize_label(rule.label)].append(rule)
    return dict(rules_by_label)


def evaluate_rules(
    engine: RuleEngine,
    rules_by_label: Mapping[str, Sequence[Rule]],
    posts: Sequence[Post],
    error_sample_size: int = 0,
    verdicts: Sequence[Verdict] = (),
) -> RuleEvaluation:
    """Compute the metrics of every rule, and of the union of each label's flagging rules.

    Args:
        engine: The rules to run, including masks.
        rules_by_label: The engine's rules by the label to score them against.
        posts: Labeled posts.
        error_sample_size: The number of random posts among which to list errors.
        verdicts: A policy's verdicts for `posts`, to score as a second system.
    """
    indexes_by_rule = find_matches_by_rule(engine, posts)
    evaluation = RuleEvaluation()
    for label, rules in rules_by_label.items():
        dataset = RuleDataset(posts, label)
        if not dataset.labeled_indexes:
            evaluation.skipped_labels.append(label)
            continue

        predictions: dict[str, set[int]] = {"rules": set()}
        for rule in rules:
            metrics = dataset.compute_metrics(indexes_by_rule[rule.name])
            evaluation.tables["rules"].append(
                {"rule": rule.name, "effect": rule.effect, "label": label, **metrics.to_dict()}
            )
            if rule.effect == "flag":
                predictions["rules"] |= indexes_by_rule[rule.name]
        if verdicts and label in verdicts[0].labels:
            predictions["policy"] = to_index_set(
                verdict.labels[label].flagged for verdict in verdicts
            )

        for system, predicted in predictions.items():
            for class_name, ratios in dataset.compute_class_metrics(predicted).items():
                evaluation.tables["sets"].append(
                    {"label": label, "system": system, "class": class_name, **ratios}
                )
        evaluation.tables["errors"] += dataset.sample_errors(predictions, error_sample_size)
    return evaluation
