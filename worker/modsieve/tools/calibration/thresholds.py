"""Fits one label's coefficients, threshold, exit thresholds and block threshold."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

import numpy as np
from sklearn.linear_model import LogisticRegression

from modsieve.array_types import BoolArray, Float64Array
from modsieve.errors import ModsieveError
from modsieve.pipeline.scoring import compute_screen_log_odds, to_log_odds, to_probability
from modsieve.policy import Calibration
from modsieve.tools.calibration.risk_control import ErrorBound
from modsieve.tools.calibration.score_collection import LabelScores
from modsieve.tools.calibration.simulation import LabelData, LabelSettings, simulate_label
from modsieve.tools.metrics import compute_macro_f1

MIN_EXAMPLES_PER_CLASS = 5
"""Per class."""
_THRESHOLDS = np.arange(0.05, 0.991, 0.01).round(2)
_F1_TOLERANCE = 0.002
_THRESHOLD_STEPS = 10_000
_EXIT_MARGINS = np.arange(9.0, -0.01, -0.05)  # log-odds from the threshold
# Exiting one layer earlier saves far less than skipping the judge, so early layers are stricter.
_FIRST_LAYER_EXTRA_MARGIN = 0.75
# At least 0.95, because a sample may have too few hard negatives, such as quoted hate.
_BLOCK_THRESHOLDS = to_probability(np.arange(9.0, 2.94, -0.05)).round(5)


@dataclass(frozen=True)
class CalibrationTarget:
    """One label's tolerances. The field names are recipe keys and JSON fields."""

    extra_misses: float = 0.02
    """The fraction of positives that early exit may miss and full depth would flag."""
    extra_flags: float = 0.02
    """The fraction of negatives that early exit may flag and full depth would allow."""
    false_blocks: float | None = None
    """The fraction of negatives that may be blocked. With None, no block threshold is fitted."""
    threshold: float | None = None
    """By default, the one with the best macro-F1."""
    max_flag_rate: float | None = None
    """The threshold is raised until at most this fraction of the traffic is flagged."""
    confidence: float = 0.95
    """For each bound. At 0.5 a bound is about the observed rate, which suits few examples."""


def calibrate_label(
    scores: LabelScores,
    y_true: BoolArray,
    target: CalibrationTarget,
    traffic: LabelScores | None = None,
    window_penalty: float = Calibration().window_penalty,
) -> LabelSettings:
    """Fit every setting of a new label. An exit or block that cannot be certified is disabled.

    Args:
        scores: From posts that the prototypes and the hypothesis were not trained on.
        y_true: Their labels.
        target: The tolerances.
        traffic: An unlabeled sample, for the flag rate and the block bound.
        window_penalty: Copied to the result.

    Raises:
        ModsieveError: If a class has fewer than `MIN_EXAMPLES_PER_CLASS` posts.
    """
    if not has_enough_examples(y_true):
        raise ModsieveError(
            f"calibration requires at least {MIN_EXAMPLES_PER_CLASS} examples per class, "
            f"but there are {y_true.sum()} positive and {(~y_true).sum()} negative posts"
        )
    data = LabelData(scores, y_true, traffic)
    calibration = fit_coefficients(scores, y_true, Calibration(window_penalty=window_penalty))
    threshold = target.threshold or select_threshold(
        simulate_label(scores, calibration).scores, scores, y_true
    )
    settings = LabelSettings(calibration, threshold)
    if target.max_flag_rate is not None:
        settings = limit_flag_rate(settings, data.rate_sample, target.max_flag_rate, threshold)
    for side in EXIT_SIDES:
        settings = ExitTest(side, settings, data, target).certify() or settings
    return certify_block_threshold(settings, data, target) or settings


def has_enough_examples(y_true: BoolArray) -> bool:
    """Return whether both classes have `MIN_EXAMPLES_PER_CLASS` posts."""
    return bool(min(y_true.sum(), (~y_true).sum()) >= MIN_EXAMPLES_PER_CLASS)


def fit_coefficients(scores: LabelScores, y_true: BoolArray, base: Calibration) -> Calibration:
    """Return `base` with fitted coefficients and no exits.

    The judge's coefficients are fitted only if it scored both classes.
    """
    screen = [
        _fit_logistic(layer_margins[:, None], y_true, scores.weights)
        for layer_margins in scores.margins.T
    ]
    updates = {"screen": screen, "exits": [(0.0, 1.0)] * len(screen)}
    has_logit = ~np.isnan(scores.judge_logits)
    if len(set(y_true[has_logit])) == 2:
        slope, intercept = screen[-1]
        screen_log_odds = compute_screen_log_odds(scores.margins[:, -1], slope, intercept, 0)
        features = np.c_[scores.judge_logits, screen_log_odds][has_logit]
        updates["judge"] = _fit_logistic(features, y_true[has_logit], scores.weights[has_logit])
    return Calibration.model_validate(base.model_dump() | updates)


def _fit_logistic(features: Float64Array, y_true: BoolArray, weights: Float64Array) -> list[float]:
    """Return the coefficients, then the intercept. Regularization suits small samples."""
    stddevs = features.std(0).clip(min=1e-6)
    means = features.mean(0)
    model = LogisticRegression(C=3.0)
    model.fit((features - means) / stddevs, y_true, weights / weights.mean())
    coefficients = model.coef_[0] / stddevs
    intercept = model.intercept_[0] - coefficients @ means
    return [round(float(value), 4) for value in (*coefficients, intercept)]


def select_threshold(probabilities: Float64Array, scores: LabelScores, y_true: BoolArray) -> float:
    """Return the median of the thresholds near the best macro-F1, which is stabler than it."""
    f1_scores = np.array(
        [
            compute_macro_f1(y_true, (probabilities >= value) | scores.is_flagged, scores.weights)
            for value in _THRESHOLDS
        ]
    )
    return round(float(np.median(_THRESHOLDS[f1_scores >= f1_scores.max() - _F1_TOLERANCE])), 2)


def limit_flag_rate(
    settings: LabelSettings, sample: LabelScores, max_flag_rate: float, min_threshold: float
) -> LabelSettings:
    """Set the lowest threshold from `min_threshold` on that flags at most `max_flag_rate`.

    If rules and implications alone exceed the rate, the result has the highest threshold.
    """
    first_step = int(min_threshold * _THRESHOLD_STEPS + 1)
    steps = np.arange(first_step, _THRESHOLD_STEPS)
    thresholds = [min_threshold, *(steps / _THRESHOLD_STEPS).tolist()]

    def is_within_rate(threshold: float) -> bool:
        flags = settings.with_threshold(threshold).predict_flags(sample)
        return sample.compute_mean(flags) <= max_flag_rate

    index = bisect_left(thresholds, True, hi=len(thresholds) - 1, key=is_within_rate)
    return settings.with_threshold(thresholds[index])


ExitSide = Literal["lower", "upper"]
EXIT_SIDES: tuple[ExitSide, ...] = ("lower", "upper")


class ExitTest:
    """Tests one side's exit thresholds: extra misses for `lower`, extra flags for `upper`.

    The other side is disabled in the test, which can only overestimate the errors.
    """

    def __init__(
        self, side: ExitSide, settings: LabelSettings, data: LabelData, target: CalibrationTarget
    ) -> None:
        self._is_lower = side == "lower"
        self._settings = settings
        self._data = data
        self._max_flag_rate = target.max_flag_rate
        if self._is_lower:
            self.error_name = "extra misses"
            self.class_name = "positive"
            self._scores = data.positives
            max_rate = target.extra_misses
        else:
            self.error_name = "extra flags"
            self.class_name = "negative"
            self._scores = data.negatives
            max_rate = target.extra_flags
        self.bound = ErrorBound(max_rate, target.confidence, self._scores.weights)
        self._full_depth_flags = settings.without_exits().predict_flags(self._scores)

    def find_errors(self, settings: LabelSettings) -> BoolArray:
        """Return which posts this side's exits decide wrongly, and full depth correctly."""
        if self._is_lower:
            flags = settings.with_exits(upper=1.0).predict_flags(self._scores)
            return self._full_depth_flags & ~flags
        flags = settings.with_exits(lower=0.0).predict_flags(self._scores)
        return flags & ~self._full_depth_flags

    def certify(self) -> LabelSettings | None:
        """Return the settings with this side's narrowest certified margin, or None."""
        candidates: Iterable[LabelSettings] = map(self._apply_margin, _EXIT_MARGINS)
        if not self._is_lower and self._max_flag_rate is not None:
            sample = self._data.rate_sample
            full_depth_flags = self._settings.without_exits().predict_flags(sample)
            max_flag_rate = max(self._max_flag_rate, sample.compute_mean(full_depth_flags))
            candidates = takewhile(
                lambda settings: (
                    sample.compute_mean(settings.predict_flags(sample)) <= max_flag_rate
                ),
                candidates,
            )
        return self.bound.select_last_certified(candidates, self.find_errors)

    def _apply_margin(self, margin: float) -> LabelSettings:
        settings = self._settings
        center = to_log_odds(settings.to_model_probability(settings.threshold))
        layer_count = len(settings.calibration.exits)
        margins = margin + np.linspace(_FIRST_LAYER_EXTRA_MARGIN, 0, layer_count)
        if self._is_lower:
            return settings.with_exits(lower=to_probability(center - margins))
        settings = settings.with_exits(upper=to_probability(center + margins))
        return settings.with_block_threshold(settings.block_threshold)


def create_block_bound(data: LabelData, max_rate: float, confidence: float) -> ErrorBound:
    """Return the bound on false blocks. If there is traffic, all of it counts as negative."""
    return ErrorBound(max_rate, confidence, (data.traffic or data.negatives).weights)


def certify_block_threshold(
    settings: LabelSettings, data: LabelData, target: CalibrationTarget
) -> LabelSettings | None:
    """Return the settings with the lowest certified block threshold, or None.

    The observed rate on the labeled negatives must also be within `target.false_blocks`.
    """
    max_rate = target.false_blocks
    if max_rate is None:
        return None
    negatives = data.negatives
    settings = replace(settings, block_threshold=None)
    block_thresholds = _BLOCK_THRESHOLDS[settings.threshold <= _BLOCK_THRESHOLDS].tolist()
    candidates = takewhile(
        lambda candidate: negatives.compute_mean(candidate.predict_blocks(negatives)) <= max_rate,
        map(settings.with_block_threshold, block_thresholds),
    )
    return create_block_bound(data, max_rate, target.confidence).select_last_certified(
        candidates, lambda candidate: candidate.predict_blocks(data.traffic or negatives)
    )
