"""One classifier's predictions on a list of posts, and their cost."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar, get_args

import numpy as np

from modsieve.array_types import BoolArray, Float64Array
from modsieve.decisions import get_decision_metadata, get_sample_weight
from modsieve.posts import Post
from modsieve.tools.metrics import (
    ClassificationMetrics,
    Outcomes,
    RankingMetrics,
    compute_classification_metrics,
    compute_ranking_metrics,
)
from modsieve.tools.progress import track_progress
from modsieve.verdicts import Action, Verdict

if TYPE_CHECKING:
    from modsieve.moderator import Moderator


class LabelPrediction(Protocol):
    """The subset of `LabelVerdict` that another classifier can also provide."""

    @property
    def flagged(self) -> bool: ...
    @property
    def score(self) -> float: ...


class Prediction(Protocol):
    """The subset of `Verdict` that another classifier can also provide."""

    @property
    def action(self) -> Action: ...
    @property
    def explanation(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, LabelPrediction]: ...


PredictionT = TypeVar("PredictionT", bound=Prediction, covariant=True)


@dataclass(frozen=True, slots=True)
class Cost:
    """Inference cost, excluding model loading."""

    posts_per_second: float
    cpu_seconds_per_1000_posts: float


@dataclass(frozen=True)
class PredictionSet(Generic[PredictionT]):
    """Parallel lists of posts and predictions. Iteration yields the pairs."""

    name: str
    posts: Sequence[Post]
    predictions: Sequence[PredictionT]
    cost: Cost | None = None

    def __iter__(self) -> Iterator[tuple[Post, PredictionT]]:
        return zip(self.posts, self.predictions, strict=True)

    @cached_property
    def label_names(self) -> list[str]:
        """The labels that any prediction has."""
        names = (name for prediction in self.predictions for name in prediction.labels)
        return list(dict.fromkeys(names))

    @cached_property
    def measurable_labels(self) -> list[str]:
        """The labels for which at least one post has both a target and a prediction."""
        return [name for name in self.label_names if self.get_labeled_indices(name)]

    @cached_property
    def sample_weights(self) -> Float64Array:
        return np.array([get_sample_weight(post) for post in self.posts], np.float64)

    def select_rows(self, indices: Sequence[int]) -> "PredictionSet[PredictionT]":
        """Return the subset at `indices`."""
        return replace(
            self,
            posts=[self.posts[index] for index in indices],
            predictions=[self.predictions[index] for index in indices],
        )

    def get_labeled_indices(self, label: str) -> list[int]:
        """Return the indices of the posts that have a target and a prediction for `label`."""
        return [
            index
            for index, (post, prediction) in enumerate(self)
            if label in post.labels and label in prediction.labels
        ]

    def get_outcomes(self, label: str) -> Outcomes:
        """Return the targets and predictions for `label`, without the unlabeled posts."""
        labeled = self.select_rows(self.get_labeled_indices(label))
        return Outcomes.from_arrays(
            y_true=[post.labels[label] for post in labeled.posts],
            y_pred=[prediction.labels[label].flagged for prediction in labeled.predictions],
            scores=[prediction.labels[label].score for prediction in labeled.predictions],
            weights=labeled.sample_weights,
        )

    def get_action_mask(self, action: Action) -> BoolArray:
        """Return a mask, [num_posts], of the predictions with `action`."""
        return np.array([prediction.action == action for prediction in self.predictions], np.bool_)

    def compute_rate(self, predicate: Callable[[PredictionT], bool]) -> float:
        """Return the weighted fraction of predictions that satisfy `predicate`."""
        return self._average(np.array(list(map(predicate, self.predictions)), np.bool_))

    def compute_action_rates(self) -> dict[Action, float]:
        """Return the weighted fraction of posts with each action."""
        return {action: self._average(self.get_action_mask(action)) for action in get_args(Action)}

    def is_flagged_only(self, label: str) -> bool:
        """Return whether all targets for `label` are decisions on flagged posts.

        False negatives are unobserved in such a sample, so only precision can be measured.
        """
        decisions = (get_decision_metadata(post) for post in self.posts if label in post.labels)
        return all(decision and not decision.get("audit_rate") for decision in decisions)

    def compute_classification_metrics(self, label: str) -> ClassificationMetrics:
        """Compute the metrics for `label` that the sample supports."""
        metrics = compute_classification_metrics(self.get_outcomes(label))
        if self.is_flagged_only(label):
            return ClassificationMetrics(
                posts=metrics.posts, positives=metrics.positives, precision=metrics.precision
            )
        return metrics

    def compute_metrics_by_label(self) -> dict[str, ClassificationMetrics]:
        """Compute the classification metrics of every measurable label."""
        return {name: self.compute_classification_metrics(name) for name in self.measurable_labels}

    def compute_ranking_metrics(self, label: str) -> RankingMetrics:
        """Compute the ranking metrics for `label`, if the sample supports them."""
        if self.is_flagged_only(label):
            return RankingMetrics()
        return compute_ranking_metrics(self.get_outcomes(label))

    def _average(self, mask: BoolArray) -> float:
        return round(float(np.average(mask, weights=self.sample_weights)), 6)


def run_moderator(moderator: "Moderator", posts: Sequence[Post]) -> PredictionSet[Verdict]:
    """Classify `posts` with a progress bar, and measure the cost after a warm-up."""
    name = moderator.policy.name
    moderator.warm_up()
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    verdicts = list(track_progress(moderator.stream(posts), name, len(posts)))
    wall_seconds = time.perf_counter() - wall_start
    cpu_seconds = time.process_time() - cpu_start
    cost = Cost(len(posts) / wall_seconds, 1000 * cpu_seconds / len(posts))
    return PredictionSet(name, posts, verdicts, cost)
