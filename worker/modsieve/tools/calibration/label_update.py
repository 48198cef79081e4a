"""Updates an existing label, replacing a setting only where the data supports the change."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from sklearn.model_selection import StratifiedKFold

from modsieve.array_types import BoolArray, Float64Array
from modsieve.pipeline.scoring import compute_screen_log_odds, to_log_odds, to_probability
from modsieve.tools.calibration.risk_control import (
    compute_effective_size,
    is_significantly_positive,
)
from modsieve.tools.calibration.score_collection import LabelScores
from modsieve.tools.calibration.simulation import LabelData, LabelSettings
from modsieve.tools.calibration.thresholds import (
    EXIT_SIDES,
    CalibrationTarget,
    ExitTest,
    certify_block_threshold,
    create_block_bound,
    fit_coefficients,
    limit_flag_rate,
    select_threshold,
)
from modsieve.tools.metrics import compute_macro_f1

MIN_COEFFICIENT_EXAMPLES = 50
"""Per class, after audit weighting."""
MIN_THRESHOLD_EXAMPLES = 20
"""Likewise. With fewer, the bootstrap is unreliable."""
_FOLD_COUNT = 5
_MAX_REFIT_F1_LOSS = 0.005
_MIN_PROBABILITY = 1e-4

_FitFunction = Callable[[LabelData], LabelSettings]


@dataclass(frozen=True)
class LabelUpdate:
    """The new settings, and why any of the current ones were kept."""

    settings: LabelSettings
    warnings: list[str]


class LabelUpdater:
    """Selects the coefficients and the threshold once; `update` then selects the bounds.

    Args:
        current: The label's settings in the policy.
        data: At least `MIN_EXAMPLES_PER_CLASS` posts per class.
        target: The tolerances.
        is_flagged_only: The labeled posts were selected because the policy flagged them. They
            lack its misses, so they can support only a block threshold.
        has_community_thresholds: A community overrides a threshold, which fixes the score's scale.
    """

    def __init__(
        self,
        current: LabelSettings,
        data: LabelData,
        target: CalibrationTarget,
        *,
        is_flagged_only: bool = False,
        has_community_thresholds: bool = False,
    ) -> None:
        self._current = current
        self._data = data
        self._target = target
        self._is_flagged_only = is_flagged_only
        self._has_community_thresholds = has_community_thresholds
        self._min_class_size = min(
            compute_effective_size(scores.weights) for scores in (data.positives, data.negatives)
        )
        self._warnings: list[str] = []
        self._settings = self._try_refit() or self._select_threshold(current, lambda _: current)

    def update(self, extra_misses: float) -> LabelUpdate:
        """Return the result for the target with this value of `extra_misses`."""
        target = replace(self._target, extra_misses=extra_misses)
        warnings = list(self._warnings)
        settings = self._settings
        if not self._is_flagged_only:
            for side in EXIT_SIDES:
                exit_test = ExitTest(side, settings, self._data, target)
                settings = self._select_exits(settings, exit_test, warnings)
        return LabelUpdate(self._select_block_threshold(settings, warnings), warnings)

    def _try_refit(self) -> LabelSettings | None:
        """Return settings with new coefficients, or None to keep the current coefficients."""
        if self._is_flagged_only:
            return None
        obstacle = self._find_refit_obstacle()
        if obstacle:
            self._warnings.append(f"the coefficients are kept: {obstacle}")
            return None
        refit = partial(_refit_coefficients, self._current)
        warning_count = len(self._warnings)
        settings = self._select_threshold(refit(self._data), refit)
        if self._current.block_threshold is None:
            return settings
        certified_settings = certify_block_threshold(settings, self._data, self._target)
        if certified_settings is None:
            self._warnings[warning_count:] = [
                "the coefficients are kept: new ones would change the scale of the block "
                "threshold, which this data cannot certify"
            ]
        return certified_settings

    def _find_refit_obstacle(self) -> str | None:
        if self._min_class_size < MIN_COEFFICIENT_EXAMPLES:
            return self._explain_class_size(MIN_COEFFICIENT_EXAMPLES)
        if self._has_community_thresholds:
            return "new ones would change the scale of a community's thresholds"
        data = self._data
        calibration = fit_coefficients(data.scores, data.y_true, self._current.calibration)
        slopes = [slope for slope, _ in (*calibration.screen, *self._current.calibration.screen)]
        if min(slopes) <= 0:
            return "a screen layer does not rank the positive posts above the negative ones"

        probabilities, flags = self._cross_validate(partial(_refit_coefficients, self._current))
        current_probabilities = self._current.without_exits().simulate(data.scores).scores
        loss_reductions = _compute_log_losses(data.y_true, current_probabilities)
        loss_reductions -= _compute_log_losses(data.y_true, probabilities)
        if not self._is_significant(lambda weights: float(loss_reductions @ weights)):
            return "new ones do not reduce the cross-validated log loss significantly"
        current_flags = self._current.without_exits().predict_flags(data.scores)
        if self._compute_f1_gain(current_flags, flags, data.scores.weights) < -_MAX_REFIT_F1_LOSS:
            return "new ones reduce the cross-validated macro-F1"
        return None

    def _select_threshold(self, settings: LabelSettings, fit_base: _FitFunction) -> LabelSettings:
        """`fit_base` reproduces `settings` from a cross-validation fold."""
        threshold = self._target.threshold or self._search_threshold(settings, fit_base)
        max_flag_rate = self._target.max_flag_rate
        if max_flag_rate is None:
            return settings.with_threshold(threshold)
        sample = self._data.rate_sample
        if sample.compute_mean(sample.is_flagged) > max_flag_rate:
            self._warnings.append(
                f"the flag rate cannot be limited to {max_flag_rate:.2%}: rules and implying "
                f"labels alone flag {sample.compute_mean(sample.is_flagged):.2%}"
            )
            return settings
        return limit_flag_rate(settings, sample, max_flag_rate, threshold)

    def _search_threshold(self, settings: LabelSettings, fit_base: _FitFunction) -> float:
        """Return the threshold with the best macro-F1 if it is a significant improvement."""
        if self._is_flagged_only:
            return settings.threshold
        if self._min_class_size < MIN_THRESHOLD_EXAMPLES:
            reason = self._explain_class_size(MIN_THRESHOLD_EXAMPLES)
        else:
            _, base_flags = self._cross_validate(fit_base)
            _, flags = self._cross_validate(lambda fold: _maximize_f1(fit_base(fold), fold))
            if self._is_significant(partial(self._compute_f1_gain, base_flags, flags)):
                return _maximize_f1(settings, self._data).threshold
            reason = "no other one raises the cross-validated macro-F1 significantly"
        if self._target.max_flag_rate is None:
            is_rescaled = settings.calibration.screen != self._current.calibration.screen
            action = "set to keep the flag rate" if is_rescaled else "kept"
            self._warnings.append(f"the threshold is {action}: {reason}")
        return settings.threshold

    def _select_exits(
        self, settings: LabelSettings, exit_test: ExitTest, warnings: list[str]
    ) -> LabelSettings:
        """Use the certified exits if they cost less, or if the current ones violate the bound."""
        bound = exit_test.bound
        errors = exit_test.find_errors(settings)
        certified_settings = exit_test.certify()
        if certified_settings is None:
            reason = bound.explain_failure(exit_test.error_name, exit_test.class_name)
        else:
            is_cheaper = self._compute_cost(certified_settings) < self._compute_cost(settings)
            if is_cheaper or bound.is_violated(errors):
                return certified_settings
            if bound.is_certified(errors):
                return settings
            reason = f"exits that bound {exit_test.error_name} at {bound.max_rate:.2%} cost more"
        warnings.append(
            f"the exits for {exit_test.error_name} are kept, at an observed rate of "
            f"{bound.compute_rate(errors):.2%}: {reason}"
        )
        return settings

    def _select_block_threshold(
        self, settings: LabelSettings, warnings: list[str]
    ) -> LabelSettings:
        """Use the certified threshold if it is lower, or if the current one exceeds the rate."""
        max_rate = self._target.false_blocks
        if max_rate is None:
            return settings
        data = self._data
        bound = create_block_bound(data, max_rate, self._target.confidence)
        certified_settings = certify_block_threshold(settings, data, self._target)
        observed_rate = max(
            scores.compute_mean(settings.predict_blocks(scores))
            for scores in (data.negatives, data.traffic or data.negatives)
        )
        if certified_settings is None:
            reason = bound.explain_failure(
                "false blocks", "traffic" if data.traffic else "negative"
            )
        else:
            assert certified_settings.block_threshold is not None
            is_higher = certified_settings.block_threshold > (settings.block_threshold or 1)
            if not is_higher or observed_rate > max_rate:
                return certified_settings
            reason = f"a threshold that bounds false blocks at {max_rate:.2%} blocks less"
        if settings.block_threshold is None:
            warnings.append(f"blocking stays disabled: {reason}")
        else:
            warnings.append(
                f"the block threshold is kept, at an observed rate of {observed_rate:.2%}: {reason}"
            )
        return settings

    def _cross_validate(self, fit_settings: _FitFunction) -> tuple[Float64Array, BoolArray]:
        """Return each post's probability and flag at full depth, from a fit on the other folds."""
        data = self._data
        probabilities = np.empty(len(data.scores))
        flags = np.empty(len(data.scores), np.bool_)
        folds = StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=0)
        for train_rows, test_rows in folds.split(data.y_true, data.y_true):
            fold = LabelData(data.scores[train_rows], data.y_true[train_rows])
            settings = fit_settings(fold).without_exits()
            probabilities[test_rows] = settings.simulate(data.scores[test_rows]).scores
            flags[test_rows] = settings.predict_flags(data.scores[test_rows])
        return probabilities, flags

    def _compute_f1_gain(
        self, old_flags: BoolArray, new_flags: BoolArray, weights: Float64Array
    ) -> float:
        old_f1 = compute_macro_f1(self._data.y_true, old_flags, weights)
        return compute_macro_f1(self._data.y_true, new_flags, weights) - old_f1

    def _compute_cost(self, settings: LabelSettings) -> tuple[float, float]:
        """Return the judged fraction, which dominates, and then the mean layer."""
        sample = self._data.rate_sample
        outcome = settings.simulate(sample)
        return sample.compute_mean(outcome.judged), sample.compute_mean(outcome.layers)

    def _is_significant(self, compute_gain: Callable[[Float64Array], float]) -> bool:
        weights = self._data.scores.weights
        return is_significantly_positive(compute_gain, weights, self._target.confidence)

    def _explain_class_size(self, required_size: int) -> str:
        return (
            f"too little data: a change takes {required_size} posts per class, and the smaller "
            f"class has an effective size of {self._min_class_size}"
        )


def _maximize_f1(settings: LabelSettings, data: LabelData) -> LabelSettings:
    probabilities = settings.without_exits().simulate(data.scores).scores
    return settings.with_threshold(select_threshold(probabilities, data.scores, data.y_true))


def _refit_coefficients(current: LabelSettings, data: LabelData) -> LabelSettings:
    """Fit new coefficients, and convert the threshold and the exits to their scale.

    The threshold keeps the flag rate, and the exits keep their cosine margins. The block threshold
    has no equivalent, so it is removed.
    """
    calibration = fit_coefficients(data.scores, data.y_true, current.calibration)
    settings = replace(current, calibration=calibration, block_threshold=None)
    flag_rate = _compute_full_depth_flag_rate(current, data.scores)
    settings = limit_flag_rate(settings, data.scores, flag_rate, _MIN_PROBABILITY)

    old_slopes, old_intercepts = np.array(current.calibration.screen).T
    exit_margins = (to_log_odds(current.calibration.exits).T - old_intercepts) / old_slopes
    slopes, intercepts = np.array(calibration.screen).T
    lower, upper = to_probability(compute_screen_log_odds(exit_margins, slopes, intercepts, 0))
    # An exit on the wrong side of the threshold would reverse the decision that it stands for.
    center = settings.to_model_probability(settings.threshold)
    return settings.with_exits(lower=np.minimum(lower, center), upper=np.maximum(upper, center))


def _compute_full_depth_flag_rate(settings: LabelSettings, scores: LabelScores) -> float:
    return scores.compute_mean(settings.without_exits().predict_flags(scores))


def _compute_log_losses(y_true: BoolArray, probabilities: Float64Array) -> Float64Array:
    likelihoods = np.where(y_true, probabilities, 1 - probabilities)
    return np.asarray(-np.log(likelihoods.clip(min=_MIN_PROBABILITY)))
