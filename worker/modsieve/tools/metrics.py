"""Binary classification metrics with 95% intervals.

    outcomes = Outcomes.from_arrays(y_true=[1, 0, 1], y_pred=[1, 0, 0], scores=[0.9, 0.2, 0.4])
    compute_classification_metrics(outcomes).macro_f1.value
    compute_ranking_metrics(outcomes).auroc.low

The bootstrap resamples the counts of identical rows, so its cost depends little on the row
count. A metric that is undefined for the data is None.
"""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn import metrics

from modsieve.array_types import BoolArray, Float64Array, Int64Array

_CONFUSION_REPLICATE_COUNT = 4_000
_RANKING_REPLICATE_COUNT = 500
_SCORE_BIN_COUNT = 10
_MIN_POSTS_PER_BIN = 10
_JEFFREYS_PRIOR = 0.5


@dataclass(frozen=True, slots=True)
class Estimate:
    """A point estimate and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_replicates(cls, value: float, replicates: Float64Array) -> Self:
        """Build a percentile interval from bootstrap `replicates`, extended to include `value`."""
        low, high = np.quantile(replicates, (0.025, 0.975))
        return cls(
            value=round(float(value), 6),
            low=round(float(min(low, value)), 6),
            high=round(float(max(high, value)), 6),
        )

    def __str__(self) -> str:
        return f"{100 * self.value:.1f} ({100 * self.low:.1f} to {100 * self.high:.1f})"


@dataclass(frozen=True, slots=True)
class Outcomes:
    """Targets and predictions for one label. Every array has one element per labeled post."""

    y_true: BoolArray
    y_pred: BoolArray
    scores: Float64Array
    weights: Float64Array
    """Sample weights: the inverse of each post's sampling probability."""

    @classmethod
    def from_arrays(
        cls,
        y_true: ArrayLike,
        y_pred: ArrayLike,
        scores: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Self:
        """Convert array-likes. `scores` defaults to `y_pred`, and `weights` to ones."""
        if scores is None:
            scores = y_pred
        if weights is None:
            weights = np.ones(np.shape(y_true))
        return cls(
            y_true=np.asarray(y_true, np.bool_),
            y_pred=np.asarray(y_pred, np.bool_),
            scores=np.asarray(scores, np.float64),
            weights=np.asarray(weights, np.float64),
        )

    def __len__(self) -> int:
        return len(self.y_true)

    @property
    def has_both_classes(self) -> bool:
        return bool(self.y_true.any() and not self.y_true.all())


@dataclass(frozen=True, slots=True, kw_only=True)
class ClassificationMetrics:
    """Metrics of the thresholded predictions."""

    posts: int
    positives: int
    precision: Estimate | None = None
    recall: Estimate | None = None
    f1: Estimate | None = None
    macro_f1: Estimate | None = None
    """The mean of the positive and the negative class's F1."""
    accuracy: Estimate | None = None
    false_positive_rate: Estimate | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class RankingMetrics:
    """Threshold-independent metrics of the scores."""

    auroc: Estimate | None = None
    pr_auc: Estimate | None = None
    """Average precision."""
    brier: Estimate | None = None
    calibration_error: Estimate | None = None
    """Expected calibration error over ten bins of equal width."""


@dataclass(frozen=True, slots=True)
class PairedTest:
    """A comparison of two classifiers on the same posts."""

    fixed: int
    """The number of posts that only the candidate classifies correctly."""
    broken: int
    """The number of posts that only the baseline classifies correctly."""
    accuracy_change: float
    p_value: float
    """McNemar's test: exact, or the normal approximation if any sample weight is not 1."""
    macro_f1_change: Estimate | None


def compute_macro_f1(
    y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """Return the mean of the positive and the negative class's F1.

    Threshold searches call this once per candidate, so it skips scikit-learn's input validation.
    A class that is in neither `y_true` nor `y_pred` has an F1 of 0.

    Args:
        y_true: Bool or 0/1, [num_posts].
        y_pred: Bool or 0/1, [num_posts].
        sample_weight: Non-negative, [num_posts]. Defaults to ones.
    """
    cells = 2 * np.asarray(y_true, np.uint8) + np.asarray(y_pred, np.uint8)
    if sample_weight is not None:
        sample_weight = np.asarray(sample_weight, np.float64)
    confusion = np.bincount(cells, sample_weight, minlength=4).astype(np.float64)
    return float(_compute_confusion_macro_f1(confusion.reshape(2, 2)))


def compute_classification_metrics(outcomes: Outcomes) -> ClassificationMetrics:
    """Compute the weighted metrics of `outcomes.y_pred`."""
    if not len(outcomes):
        return ClassificationMetrics(posts=0, positives=0)
    y_true = outcomes.y_true
    y_pred = outcomes.y_pred
    weights = outcomes.weights
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        y_true, y_pred, labels=[False, True], sample_weight=weights, zero_division=np.nan
    )
    accuracy = metrics.accuracy_score(y_true, y_pred, sample_weight=weights)
    confusion = _bootstrap_confusion(weights, y_true, y_pred)
    (tn, fp), (fn, tp) = confusion

    f1_estimate = None
    if y_true.any():
        f1_estimate = Estimate.from_replicates(f1[1], 2 * tp / (2 * tp + fp + fn))
    macro_f1_estimate = None
    if outcomes.has_both_classes:
        macro_f1_estimate = Estimate.from_replicates(
            compute_macro_f1(y_true, y_pred, weights), _compute_confusion_macro_f1(confusion)
        )
    return ClassificationMetrics(
        posts=len(outcomes),
        positives=int(y_true.sum()),
        precision=_estimate_unless_nan(precision[1], tp / (tp + fp)),
        recall=_estimate_unless_nan(recall[1], tp / (tp + fn)),
        f1=f1_estimate,
        macro_f1=macro_f1_estimate,
        accuracy=Estimate.from_replicates(accuracy, (tp + tn) / (tp + tn + fp + fn)),
        false_positive_rate=_estimate_unless_nan(1 - recall[0], fp / (fp + tn)),
    )


def compute_ranking_metrics(outcomes: Outcomes) -> RankingMetrics:
    """Compute the weighted metrics of `outcomes.scores`, which must be probabilities."""
    if not outcomes.has_both_classes:
        return RankingMetrics()
    y_true = outcomes.y_true
    scores = outcomes.scores
    weights = outcomes.weights
    auroc = metrics.roc_auc_score(y_true, scores, sample_weight=weights)
    pr_auc = metrics.average_precision_score(y_true, scores, sample_weight=weights)
    brier = metrics.brier_score_loss(y_true, scores, sample_weight=weights)
    calibration_error = _compute_calibration_error(scores, weights * ~y_true, weights * y_true)
    replicates = _bootstrap_ranking_metrics(outcomes)
    return RankingMetrics(
        auroc=Estimate.from_replicates(auroc, replicates[:, 0]),
        pr_auc=Estimate.from_replicates(pr_auc, replicates[:, 1]),
        brier=Estimate.from_replicates(brier, replicates[:, 2]),
        calibration_error=Estimate.from_replicates(calibration_error, replicates[:, 3]),
    )


def compute_reliability_curve(outcomes: Outcomes) -> tuple[Float64Array, Float64Array]:
    """Return the mean score and the positive rate of each score bin with at least 10 posts."""
    bins = _get_score_bins(outcomes.scores)
    is_populated = np.bincount(bins) >= _MIN_POSTS_PER_BIN
    bin_weights = np.bincount(bins, outcomes.weights)[is_populated]
    score_sums = np.bincount(bins, outcomes.weights * outcomes.scores)[is_populated]
    positive_weights = np.bincount(bins, outcomes.weights * outcomes.y_true)[is_populated]
    return score_sums / bin_weights, positive_weights / bin_weights


def run_paired_test(baseline: Outcomes, candidate: Outcomes) -> PairedTest:
    """Compare two classifiers. Both arguments must have the same posts, in the same order."""
    y_true = candidate.y_true
    weights = candidate.weights
    gain = (candidate.y_pred == y_true).astype(np.int64) - (baseline.y_pred == y_true)
    fixed_count = int((gain > 0).sum())
    broken_count = int((gain < 0).sum())
    if fixed_count + broken_count == 0:
        p_value = 1.0
    elif (weights == 1).all():
        p_value = stats.binomtest(fixed_count, fixed_count + broken_count).pvalue
    else:
        p_value = 2 * stats.norm.sf(abs(weights @ gain) / np.linalg.norm(weights * gain))

    macro_f1_change = None
    if candidate.has_both_classes:
        baseline_f1 = compute_macro_f1(y_true, baseline.y_pred, weights)
        candidate_f1 = compute_macro_f1(y_true, candidate.y_pred, weights)
        confusion = _bootstrap_confusion(weights, y_true, baseline.y_pred, candidate.y_pred)
        baseline_replicates = _compute_confusion_macro_f1(confusion.sum(axis=2))
        candidate_replicates = _compute_confusion_macro_f1(confusion.sum(axis=1))
        macro_f1_change = Estimate.from_replicates(
            candidate_f1 - baseline_f1, candidate_replicates - baseline_replicates
        )
    accuracy_change = round(float(np.average(gain, weights=weights)), 6)
    return PairedTest(fixed_count, broken_count, accuracy_change, float(p_value), macro_f1_change)


def estimate_relative_change(
    before: BoolArray,
    after: BoolArray,
    weights: Float64Array,
    audited: Literal["before", "after"] | None = None,
) -> Estimate | None:
    """Estimate `sum(weights[after]) / sum(weights[before]) - 1` with a paired bootstrap.

    Args:
        before: Bool, [num_posts]. True for the posts that the baseline selects.
        after: Bool, [num_posts]. True for the posts that the candidate selects.
        weights: Sample weights, [num_posts]. A weight above 1 marks an audit sample.
        audited: The side that allowed the posts from which audit samples were drawn, if either
            did. That side selects none of them, so its count there has no sampling error.

    Returns:
        None if `before` selects no post.
    """
    if not before.any():
        return None
    # Indexed by [before, after]. The prior keeps an unobserved disagreement possible.
    prior = np.array([[0, _JEFFREYS_PRIOR], [_JEFFREYS_PRIOR, 0]])
    audit_prior = prior.copy()
    if audited == "before":
        audit_prior[1, :] = 0
    elif audited == "after":
        audit_prior[:, 1] = 0

    generator = np.random.default_rng(0)
    observed = np.zeros((2, 2, _CONFUSION_REPLICATE_COUNT))
    unobserved = np.zeros_like(observed)
    for weight in np.unique(weights):
        counts = _count_cells(weights == weight, before, after)
        concentration = counts + (prior if weight == 1 else audit_prior)
        table = weight * generator.gamma(concentration[..., None], size=observed.shape)
        observed[counts > 0] += table[counts > 0]
        unobserved[counts == 0] += table[counts == 0]

    # An empty cell may be truly empty, so it only widens the interval (a modified Jeffreys
    # interval): unobserved removals extend the lower bound, unobserved additions the upper one.
    before_total = observed[1].sum(axis=0)
    after_total = observed[:, 1].sum(axis=0)
    change = weights[after].sum() / weights[before].sum() - 1
    lower = Estimate.from_replicates(change, after_total / (before_total + unobserved[1, 0]) - 1)
    upper = Estimate.from_replicates(change, (after_total + unobserved[0, 1]) / before_total - 1)
    return Estimate(lower.value, lower.low, upper.high)


def _estimate_unless_nan(value: float, replicates: Float64Array) -> Estimate | None:
    if math.isnan(value):
        return None
    return Estimate.from_replicates(value, replicates)


def _count_cells(row_mask: BoolArray, *columns: BoolArray) -> Int64Array:
    """Return the contingency table of the selected rows, with one axis of size 2 per column."""
    shape = (2,) * len(columns)
    cells = np.ravel_multi_index([column[row_mask].astype(np.int64) for column in columns], shape)
    return np.bincount(cells, minlength=2 ** len(columns)).reshape(shape)


def _bootstrap_confusion(
    weights: Float64Array, y_true: BoolArray, *predictions: BoolArray
) -> Float64Array:
    """Return a Bayesian bootstrap of the confusion table, [y_true, *predictions, replicate].

    The Jeffreys prior gives an empty cell a nonzero probability: twenty audit samples without a
    false negative do not prove a recall of 100%.
    """
    generator = np.random.default_rng(0)
    table = np.zeros((2,) * (1 + len(predictions)) + (_CONFUSION_REPLICATE_COUNT,))
    for weight in np.union1d(weights, [1.0]):
        counts = _count_cells(weights == weight, y_true, *predictions)
        # Audit samples come from allowed posts, so only their observed predictions get a prior.
        has_prior = counts.any(axis=0) | (weight == 1)
        prior = np.where(has_prior, _JEFFREYS_PRIOR / len(predictions), 0)
        table += weight * generator.gamma((counts + prior)[..., None], size=table.shape)
    return table


def _compute_confusion_macro_f1(confusion: Float64Array) -> Float64Array:
    """Return the macro-F1 of confusion tables with shape [y_true, y_pred, ...]."""
    (tn, fp), (fn, tp) = confusion
    errors = fp + fn + np.finfo(np.float64).tiny  # makes 0 / 0 equal 0
    return np.asarray(tp / (2 * tp + errors) + tn / (2 * tn + errors))


def _bootstrap_ranking_metrics(outcomes: Outcomes) -> Float64Array:
    """Return a Poisson bootstrap of the `RankingMetrics` fields, [replicate, field]."""
    rows = np.stack([-outcomes.scores.round(4), outcomes.y_true, outcomes.weights])
    (negated_scores, y_true, weights), counts = np.unique(rows, axis=1, return_counts=True)
    negated_levels, level_indices = np.unique(negated_scores, return_inverse=True)
    cells = 2 * level_indices + y_true.astype(np.int64)
    generator = np.random.default_rng(0)
    replicates = []
    for _ in range(_RANKING_REPLICATE_COUNT):
        resampled_weights = generator.poisson(counts) * weights
        cell_weights = np.bincount(cells, resampled_weights, 2 * len(negated_levels))
        negatives, positives = cell_weights.astype(np.float64).reshape(-1, 2).T
        if negatives.any() and positives.any():
            replicates.append(_compute_histogram_metrics(-negated_levels, negatives, positives))
    return np.array(replicates)


def _compute_histogram_metrics(
    scores: Float64Array, negatives: Float64Array, positives: Float64Array
) -> list[float]:
    """Return the `RankingMetrics` fields from each class's weight at descending `scores`."""
    tp = positives.cumsum()
    fp = negatives.cumsum()
    auroc = negatives @ (tp - positives / 2) / (tp[-1] * fp[-1])
    pr_auc = positives @ (tp / np.maximum(tp + fp, 1e-12)) / tp[-1]
    brier = (negatives @ scores**2 + positives @ (1 - scores) ** 2) / (tp[-1] + fp[-1])
    return [auroc, pr_auc, brier, _compute_calibration_error(scores, negatives, positives)]


def _compute_calibration_error(
    scores: Float64Array, negatives: Float64Array, positives: Float64Array
) -> float:
    weights = negatives + positives
    bin_errors = np.bincount(_get_score_bins(scores), weights * scores - positives)
    return float(np.abs(bin_errors).sum() / weights.sum())


def _get_score_bins(scores: Float64Array) -> Int64Array:
    return np.minimum(scores * _SCORE_BIN_COUNT, _SCORE_BIN_COUNT - 1).astype(np.int64)
