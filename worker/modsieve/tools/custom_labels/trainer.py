"""Trains and calibrates a label from a hypothesis alone, from pseudo-labels, or from examples."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.metrics import roc_auc_score

from modsieve.array_types import Float64Array
from modsieve.models.hypothesis import Hypothesis
from modsieve.pipeline.scoring import to_probability
from modsieve.policy import Calibration, ModelConfig
from modsieve.tools.calibration.score_collection import LabelScores
from modsieve.tools.calibration.simulation import simulate_label
from modsieve.tools.calibration.thresholds import CalibrationTarget, calibrate_label
from modsieve.tools.custom_labels.feature_extractors import (
    JudgeFeatureExtractor,
    ScreenFeatureExtractor,
)
from modsieve.tools.custom_labels.linear_probes import (
    FittedScreen,
    drop_likely_positives,
    fit_judge_head,
    fit_screen,
)
from modsieve.tools.custom_labels.training_set import LabelTrainingSet, compute_zero_shot_threshold
from modsieve.tools.metrics import ClassificationMetrics, Outcomes, compute_classification_metrics

_THRESHOLD = 0.5
_MAX_EXTRA_ERROR_RATE = 0.03
_MIN_SECOND_SCREEN_AUROC_GAIN = 0.01
_WEAK_HYPOTHESIS_AUROC = 0.65
# Few examples underestimate the variance of traffic, so a negative exit needs at least these
# log-odds margins. They are interpolated between the first and the last layer.
_MIN_FIRST_LAYER_MARGIN = 3.5
_MIN_LAST_LAYER_MARGIN = 1.5


@dataclass(frozen=True, kw_only=True)
class TrainedLabel:
    """A label's parameters, with rates and costs estimated on background texts."""

    calibration: Calibration
    hypothesis: Hypothesis | None
    flag_rate: float
    judge_rate: float
    seconds_per_post: float
    screen: FittedScreen | None = None
    metrics: ClassificationMetrics | None = None
    mean_exit_layer: float | None = None
    screen_aurocs: dict[ModelConfig, float] = field(default_factory=dict)


def train_zero_shot(judge: JudgeFeatureExtractor, background_texts: Sequence[str]) -> TrainedLabel:
    """Calibrate a label that has no prototypes, so that every post goes to the judge."""
    logit_threshold = compute_zero_shot_threshold(judge)
    is_flagged = judge.compute_logits(background_texts) >= logit_threshold
    return TrainedLabel(
        calibration=Calibration(judge=(1.0, 0.0, -logit_threshold)),
        hypothesis=judge.hypothesis,
        flag_rate=float(is_flagged.mean()),
        judge_rate=1.0,
        seconds_per_post=judge.seconds_per_text,
    )


def train_from_pseudo_labels(
    training_set: LabelTrainingSet,
    screens: Sequence[ScreenFeatureExtractor],
    judge: JudgeFeatureExtractor,
) -> TrainedLabel:
    """Fit prototypes to the judge's labels. `screens` is as in `train_from_examples`."""
    fitted_screens = [fit_screen(training_set, extractor) for extractor in screens]
    return _calibrate(training_set, fitted_screens, judge, judge.compute_logits(training_set.texts))


def train_from_examples(
    training_set: LabelTrainingSet,
    screens: Sequence[ScreenFeatureExtractor],
    judge: JudgeFeatureExtractor | None,
    label_name: str,
    notes: list[str],
) -> TrainedLabel:
    """Fit prototypes and, if there is a judge, an output head.

    Args:
        training_set: From `build_from_examples`.
        screens: The candidate encoders: the policy's first, and the untuned one last.
        judge: None if the screen alone decides the label.
        label_name: The name under which the head is stored.
        notes: Warnings for the user are appended to it.
    """
    training_set = drop_likely_positives(training_set, screens[-1])
    fitted_screens = [fit_screen(training_set, extractor) for extractor in screens]
    if judge is None:
        missing_logits = np.full(len(training_set.texts), np.nan)
        return _calibrate(training_set, fitted_screens, None, missing_logits)
    windows = _select_screen(fitted_screens).top_windows
    is_labeled = training_set.is_labeled
    zero_shot_auroc = roc_auc_score(
        training_set.targets[is_labeled], judge.compute_logits(windows)[is_labeled]
    )
    if zero_shot_auroc < _WEAK_HYPOTHESIS_AUROC:
        notes.append(
            f"The hypothesis alone separates the examples poorly (AUROC {zero_shot_auroc:.2f}), so "
            "the label depends on the examples. `modsieve hypothesis rank` compares hypotheses."
        )
    head, judge_logits = fit_judge_head(training_set, judge, windows)
    hypothesis = replace(judge.hypothesis, heads={**judge.hypothesis.heads, label_name: head})
    trained_label = _calibrate(training_set, fitted_screens, judge, judge_logits)
    return replace(trained_label, hypothesis=hypothesis)


def _select_screen(fitted_screens: Sequence[FittedScreen]) -> FittedScreen:
    """Prefer the first, which is the policy's screen: any other adds a forward pass per post."""
    best_screen = max(fitted_screens, key=lambda screen: screen.auroc)
    if best_screen.auroc > fitted_screens[0].auroc + _MIN_SECOND_SCREEN_AUROC_GAIN:
        return best_screen
    return fitted_screens[0]


def _calibrate(
    training_set: LabelTrainingSet,
    fitted_screens: Sequence[FittedScreen],
    judge: JudgeFeatureExtractor | None,
    judge_logits: Float64Array,
) -> TrainedLabel:
    screen = _select_screen(fitted_screens)
    targets = training_set.targets
    window_counts = training_set.window_counts
    is_trainable = training_set.is_trainable
    is_labeled = training_set.is_labeled
    is_background = training_set.is_background

    no_rule_matches = np.zeros(len(targets), np.bool_)
    scores = LabelScores(
        screen.margins,
        judge_logits,
        window_counts.astype(np.float64),
        no_rule_matches,
        no_rule_matches,
    )
    # With few positives, the tightest bound that can be verified is that none is missed.
    extra_miss_rate = max(_MAX_EXTRA_ERROR_RATE, 1 / targets.sum())
    target = CalibrationTarget(
        extra_miss_rate, _MAX_EXTRA_ERROR_RATE, threshold=_THRESHOLD, confidence=0.5
    )
    # Long examples are calibrated on their maximum window score, which already reflects length.
    has_short_examples = np.median(window_counts[is_labeled]) == 1
    window_penalty = Calibration().window_penalty if has_short_examples else 0.0
    result = calibrate_label(
        scores[is_trainable], targets[is_trainable], target, window_penalty=window_penalty
    )
    calibration = _clamp_exit_thresholds(result.calibration)

    outcome = simulate_label(scores, calibration, judged=judge is not None)
    is_flagged = outcome.scores >= _THRESHOLD
    judge_rate = float(outcome.judged[is_background].mean())
    mean_exit_layer = float(outcome.layers[is_background].mean())
    seconds_per_post = screen.extractor.seconds_per_text * mean_exit_layer / len(calibration.screen)
    if judge:
        seconds_per_post += judge.seconds_per_text * judge_rate
    labeled_outcomes = Outcomes.from_arrays(targets[is_labeled], is_flagged[is_labeled])
    return TrainedLabel(
        calibration=calibration,
        hypothesis=judge.hypothesis if judge else None,
        flag_rate=float(is_flagged[is_background].mean()),
        judge_rate=judge_rate,
        seconds_per_post=seconds_per_post,
        screen=screen,
        metrics=compute_classification_metrics(labeled_outcomes),
        mean_exit_layer=mean_exit_layer,
        screen_aurocs={fitted.extractor.model: fitted.auroc for fitted in fitted_screens},
    )


def _clamp_exit_thresholds(calibration: Calibration) -> Calibration:
    """Apply the minimum negative margins, and disable positive exits.

    Positive exits save little, because positives are rare, and early layers respond to style.
    """
    layer_count = len(calibration.exits)
    min_margins = np.linspace(_MIN_FIRST_LAYER_MARGIN, _MIN_LAST_LAYER_MARGIN, layer_count)
    max_lower_thresholds = to_probability(-min_margins).round(6).tolist()
    exits = [
        (min(lower, max_lower), 1.0)
        for (lower, _), max_lower in zip(calibration.exits, max_lower_thresholds, strict=True)
    ]
    return calibration.model_copy(update={"exits": exits})
