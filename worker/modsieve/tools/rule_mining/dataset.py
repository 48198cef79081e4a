"""Labeled posts, and the metrics of rules on them.

A prediction is a set of post indexes. `modsieve rules eval` works without the `tools` extra, so
this module does not import `modsieve.tools.metrics`, which needs scikit-learn and SciPy.
"""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from modsieve.posts import Post
from modsieve.rules.rule_engine import RuleEngine
from modsieve.rules.schema import Rule
from modsieve.tools.rule_mining.matching import iterate_results

_MIN_RULE_SCORE = 0.001


@dataclass(frozen=True)
class RuleMetrics:
    """The quality of one prediction. A ratio with a zero denominator is 0."""

    true_positives: int
    false_positives: int
    positive_count: int

    @property
    def match_count(self) -> int:
        return self.true_positives + self.false_positives

    @property
    def precision(self) -> float:
        return self.true_positives / max(self.match_count, 1)

    @property
    def recall(self) -> float:
        return self.true_positives / max(self.positive_count, 1)

    @property
    def f1(self) -> float:
        return 2 * self.true_positives / max(self.match_count + self.positive_count, 1)

    def get_ratios(self) -> dict[str, float]:
        """Return precision, recall and F1 by name."""
        return {"precision": self.precision, "recall": self.recall, "f1": self.f1}

    def to_dict(self) -> dict[str, float]:
        """Return the fields of the commands' JSON output."""
        return {"true": self.true_positives, "false": self.false_positives, **self.get_ratios()}

    def __str__(self) -> str:
        return (
            f"{self.true_positives:,} true and {self.false_positives:,} false matches, "
            f"precision {self.precision:.1%}, recall {self.recall:.1%}"
        )


def find_matches_by_rule(engine: RuleEngine, posts: Iterable[Post]) -> dict[str, set[int]]:
    """Return the indexes of the posts that each rule matches, by rule name."""
    indexes_by_rule: dict[str, set[int]] = {rule.name: set() for rule in engine.rules}
    for index, (_, result) in enumerate(iterate_results(engine, posts)):
        for match in result.matches:
            indexes_by_rule[match.rule].add(index)
    return indexes_by_rule


def to_index_set(flags: Iterable[bool]) -> set[int]:
    """Return the indexes of the true items of `flags`."""
    return {index for index, flag in enumerate(flags) if flag}


class RuleDataset:
    """Posts and one label. Posts without a value for the label count in no metric."""

    def __init__(self, posts: Sequence[Post], label: str) -> None:
        self.posts = posts
        self.label = label
        self.labeled_indexes = to_index_set(label in post.labels for post in posts)
        self.positive_indexes = to_index_set(bool(post.labels.get(label)) for post in posts)

    def match_rules(self, rules: Iterable[Rule]) -> dict[str, set[int]]:
        """Return the labeled posts that each enabled rule matches, by rule name."""
        indexes_by_rule = find_matches_by_rule(RuleEngine(rules), self.posts)
        return {name: indexes & self.labeled_indexes for name, indexes in indexes_by_rule.items()}

    def find_flagged(self, rules: Sequence[Rule]) -> set[int]:
        """Return the labeled posts that any flagging rule matches."""
        indexes_by_rule = self.match_rules(rules)
        flagging_rules = [rule for rule in rules if rule.enabled and rule.effect == "flag"]
        return {index for rule in flagging_rules for index in indexes_by_rule[rule.name]}

    def compute_metrics(self, predicted: set[int]) -> RuleMetrics:
        """Return the metrics of the positive class."""
        return _count_outcomes(predicted & self.labeled_indexes, self.positive_indexes)

    def compute_class_metrics(self, predicted: set[int]) -> dict[str, dict[str, float]]:
        """Return precision, recall and F1 for `flagged`, `not flagged` and their `macro` mean."""
        negative_indexes = self.labeled_indexes - self.positive_indexes
        positive = self.compute_metrics(predicted).get_ratios()
        negative = _count_outcomes(self.labeled_indexes - predicted, negative_indexes).get_ratios()
        macro = {name: (positive[name] + negative[name]) / 2 for name in positive}
        return {"flagged": positive, "not flagged": negative, "macro": macro}

    def assign_score(self, rule: Rule, matched_indexes: set[int]) -> Rule:
        """Return `rule` with its precision as its score, smoothed by one false positive."""
        metrics = self.compute_metrics(matched_indexes)
        score = round(metrics.true_positives / (metrics.match_count + 1), 3)
        return rule.model_copy(update={"score": max(score, _MIN_RULE_SCORE)})

    def sample_examples(self, predicted: set[int], count: int) -> tuple[list[str], list[str]]:
        """Return the texts of up to `count` true positives, and of as many false positives."""
        true_indexes = predicted & self.positive_indexes
        false_indexes = (predicted & self.labeled_indexes) - self.positive_indexes
        return (
            [self.posts[index].text for index in _sample_indexes(true_indexes, count)],
            [self.posts[index].text for index in _sample_indexes(false_indexes, count)],
        )

    def sample_errors(
        self, predictions: Mapping[str, set[int]], sample_size: int
    ) -> list[dict[str, Any]]:
        """Sample posts, and return a JSON record for each that any system misclassifies.

        Args:
            predictions: Predicted indexes by system name.
            sample_size: The number of posts to sample.
        """
        errors = []
        for index in _sample_indexes(self.labeled_indexes, sample_size):
            is_positive = index in self.positive_indexes
            systems = [
                name
                for name, predicted in predictions.items()
                if (index in predicted) != is_positive
            ]
            if systems:
                errors.append(
                    {
                        "post_id": self.posts[index].id,
                        "label": self.label,
                        "error": "missed" if is_positive else "false alarm",
                        "by": systems,
                        "text": self.posts[index].text,
                    }
                )
        return errors


def _count_outcomes(predicted: set[int], positives: set[int]) -> RuleMetrics:
    true_positives = len(predicted & positives)
    return RuleMetrics(true_positives, len(predicted) - true_positives, len(positives))


def _sample_indexes(indexes: set[int], count: int) -> list[int]:
    return random.Random(0).sample(sorted(indexes), min(count, len(indexes)))
