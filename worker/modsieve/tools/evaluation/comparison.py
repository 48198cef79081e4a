"""Compares a candidate policy with a baseline, on the posts that both classified."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from modsieve.tools.evaluation.policy_diff import SettingDifference
from modsieve.tools.evaluation.predictions import Cost, Prediction, PredictionSet
from modsieve.tools.evaluation.slices import MAX_VALUES, MISSING_VALUE, group_by_field
from modsieve.tools.metrics import (
    ClassificationMetrics,
    PairedTest,
    estimate_relative_change,
    run_paired_test,
)
from modsieve.verdicts import Action, PolicyId, Verdict


@dataclass(frozen=True, slots=True)
class ActionChange:
    """A post whose action differs between the baseline and the candidate."""

    post_id: str | None
    before: Action
    after: Action
    why: str
    community: str | None


@dataclass(frozen=True, slots=True)
class LabelComparison:
    """Both classifiers' metrics for one label."""

    before: ClassificationMetrics
    after: ClassificationMetrics
    test: PairedTest | None
    """None if only flagged posts are labeled, which favors the policy that flagged them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class _ComparisonStatistics:
    posts: int
    actions_before: dict[Action, float]
    actions_after: dict[Action, float]
    review_volume_change: float | None
    """Relative: 0.25 is 25% more posts to review. None if the baseline sends none to review."""
    review_volume_change_interval: tuple[float, float] | None
    """The 95% interval of `review_volume_change`."""
    moves: dict[str, int]
    """Unweighted post counts, with keys such as "allow to review"."""
    labels: dict[str, LabelComparison]

    @property
    def changed_count(self) -> int:
        return sum(self.moves.values())


@dataclass(frozen=True, slots=True, kw_only=True)
class GroupComparison(_ComparisonStatistics):
    """The comparison within one community or slice."""

    value: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison(_ComparisonStatistics):
    """The comparison on all paired posts."""

    baseline: str
    baseline_policies: list[PolicyId]
    """Empty if the baseline is another classifier."""
    baseline_cost: Cost | None
    policy_differences: list[SettingDifference] | None
    """None unless both sides were run from policy files."""
    communities: list[GroupComparison]
    """Most changed posts first. Only the first `MAX_VALUES` have `labels`."""
    slices: dict[str, list[GroupComparison]]
    changes: list[ActionChange]


class _PairedPredictions(NamedTuple):
    baseline: PredictionSet[Prediction]
    candidate: PredictionSet[Prediction]
    audited: Literal["before", "after"] | None
    """The side that produced the review queue, if the posts are decisions."""

    def select_rows(self, indices: Sequence[int]) -> "_PairedPredictions":
        return _PairedPredictions(
            self.baseline.select_rows(indices), self.candidate.select_rows(indices), self.audited
        )

    def list_changes(self) -> list[ActionChange]:
        changes = []
        for (post, before), after in zip(self.baseline, self.candidate.predictions, strict=True):
            if before.action != after.action:
                why = f"Before: {before.explanation} Now: {after.explanation}"
                changes.append(
                    ActionChange(post.id, before.action, after.action, why, post.community)
                )
        return changes


def compare_predictions(
    baseline: PredictionSet[Prediction],
    candidate: PredictionSet[Prediction],
    slice_fields: Iterable[str] = (),
    policy_differences: list[SettingDifference] | None = None,
) -> Comparison:
    """Compare overall, by community, and by each of `slice_fields`.

    Args:
        baseline: Its posts must be a subsequence of `candidate.posts`, as the same objects.
        candidate: The predictions of the policy under evaluation.
        slice_fields: Dotted paths in `meta`.
        policy_differences: The result of `diff_policies`, if both policies are available.
    """
    baseline_post_ids = set(map(id, baseline.posts))
    candidate = candidate.select_rows(
        [index for index, post in enumerate(candidate.posts) if id(post) in baseline_post_ids]
    )
    paired = _PairedPredictions(baseline, candidate, _find_audited_side(baseline, candidate))
    slices = {}
    for path in slice_fields:
        slices[path] = [
            GroupComparison(value=value, **_compute_statistics(paired.select_rows(indices)))
            for value, indices in group_by_field(candidate.posts, path).items()
        ]
    return Comparison(
        baseline=baseline.name,
        baseline_policies=list_policy_ids(baseline),
        baseline_cost=baseline.cost,
        policy_differences=policy_differences,
        communities=_compare_communities(paired),
        slices=slices,
        changes=paired.list_changes(),
        **_compute_statistics(paired),
    )


def list_policy_ids(predictions: PredictionSet[Prediction]) -> list[PolicyId]:
    """Return the distinct policies that produced `predictions`."""
    verdicts = (item for item in predictions.predictions if isinstance(item, Verdict))
    return list(dict.fromkeys(verdict.policy for verdict in verdicts))


def _find_audited_side(
    baseline: PredictionSet[Prediction], candidate: PredictionSet[Prediction]
) -> Literal["before", "after"] | None:
    """Return the side that allows exactly the audit samples, or None if that is ambiguous."""
    is_audit_sample = candidate.sample_weights > 1
    baseline_matches = (baseline.get_action_mask("allow") == is_audit_sample).all()
    candidate_matches = (candidate.get_action_mask("allow") == is_audit_sample).all()
    if baseline_matches and not candidate_matches:
        return "before"
    if candidate_matches and not baseline_matches:
        return "after"
    return None


def _compare_communities(paired: _PairedPredictions) -> list[GroupComparison]:
    indices_by_community = defaultdict(list)
    for index, post in enumerate(paired.candidate.posts):
        indices_by_community[post.community].append(index)
    if set(indices_by_community) == {None}:
        return []

    changed_counts = Counter(change.community for change in paired.list_changes())
    communities = sorted(
        indices_by_community,
        key=lambda name: (-changed_counts[name], -len(indices_by_community[name]), name or ""),
    )
    comparisons = []
    for rank, community in enumerate(communities):
        subset = paired.select_rows(indices_by_community[community])
        statistics = _compute_statistics(subset, include_labels=rank < MAX_VALUES)
        comparisons.append(GroupComparison(value=community or MISSING_VALUE, **statistics))
    return comparisons


def _compute_statistics(paired: _PairedPredictions, include_labels: bool = True) -> dict[str, Any]:
    """Return the fields of `_ComparisonStatistics`."""
    baseline, candidate, audited = paired
    moves = Counter(f"{change.before} to {change.after}" for change in paired.list_changes())
    statistics: dict[str, Any] = {
        "posts": len(candidate.posts),
        "actions_before": baseline.compute_action_rates(),
        "actions_after": candidate.compute_action_rates(),
        "review_volume_change": None,
        "review_volume_change_interval": None,
        "moves": dict(moves.most_common()),
        "labels": _compare_labels(paired) if include_labels else {},
    }
    volume_change = estimate_relative_change(
        baseline.get_action_mask("review"),
        candidate.get_action_mask("review"),
        candidate.sample_weights,
        audited,
    )
    if volume_change:
        statistics["review_volume_change"] = round(volume_change.value, 4)
        statistics["review_volume_change_interval"] = (
            round(volume_change.low, 4),
            round(volume_change.high, 4),
        )
    return statistics


def _compare_labels(paired: _PairedPredictions) -> dict[str, LabelComparison]:
    comparisons = {}
    for name in paired.candidate.measurable_labels:
        indices = set(paired.candidate.get_labeled_indices(name))
        indices.intersection_update(paired.baseline.get_labeled_indices(name))
        if not indices:
            continue
        baseline, candidate, _ = paired.select_rows(sorted(indices))
        test = None
        if not candidate.is_flagged_only(name):
            test = run_paired_test(baseline.get_outcomes(name), candidate.get_outcomes(name))
        comparisons[name] = LabelComparison(
            baseline.compute_classification_metrics(name),
            candidate.compute_classification_metrics(name),
            test,
        )
    return comparisons
