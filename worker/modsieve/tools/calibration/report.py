"""Quality, flag rate and cost before and after calibration. Field names are JSON fields."""

from dataclasses import dataclass

import numpy as np

from modsieve.policy import Policy
from modsieve.tools.calibration.policy_fit import PolicyScores, apply_policy
from modsieve.tools.calibration.simulation import LabelData, LabelSettings
from modsieve.tools.calibration.thresholds import CalibrationTarget
from modsieve.tools.metrics import compute_macro_f1

_DECIMALS = 4
_MAX_QUALITY_LOSS = 0.005
_MAX_RATE_FACTOR = 1.1
_MAX_RATE_INCREASE = 0.001


@dataclass(frozen=True)
class LabelMetrics:
    """Quality on the labeled posts; rates and cost on the traffic, if there is any."""

    macro_f1: float
    recall: float
    flag_rate: float
    block_rate: float
    judged: float
    """The fraction of posts that this label routes to the judge."""
    mean_layer: float
    threshold: float
    block_threshold: float | None


@dataclass(frozen=True)
class OperatingPoint(LabelMetrics):
    """The metrics that one value of `--extra-misses` gives."""

    extra_misses: float


@dataclass(frozen=True)
class LabelReport:
    """One label's result."""

    label: str
    posts: int
    positive: int
    threshold: float
    block_threshold: float | None
    goal: CalibrationTarget
    changed: list[str]
    """The policy keys that have a new value."""
    before: LabelMetrics
    after: LabelMetrics
    trade_off: list[OperatingPoint]
    warnings: list[str]


@dataclass(frozen=True)
class PolicyMetrics:
    """Fractions of the posts, over all labels that have prototypes."""

    judged: float
    action_rate: float
    """A label's action is `review` or `block`."""


def compute_label_metrics(settings: LabelSettings, data: LabelData) -> LabelMetrics:
    """Simulate `settings` on `data`. Every metric is weighted."""
    flags = settings.predict_flags(data.scores)
    sample = data.rate_sample
    outcome = settings.simulate(sample)
    return LabelMetrics(
        macro_f1=round(compute_macro_f1(data.y_true, flags, data.scores.weights), _DECIMALS),
        recall=round(data.positives.compute_mean(flags[data.y_true]), _DECIMALS),
        flag_rate=round(sample.compute_mean(settings.predict_flags(sample)), _DECIMALS),
        block_rate=round(sample.compute_mean(settings.predict_blocks(sample)), _DECIMALS),
        judged=round(sample.compute_mean(outcome.judged), _DECIMALS),
        mean_layer=round(sample.compute_mean(outcome.layers), _DECIMALS),
        threshold=settings.threshold,
        block_threshold=settings.block_threshold,
    )


def compute_policy_metrics(policy: Policy, scores: PolicyScores) -> PolicyMetrics:
    """Simulate every label in `scores`, which must not be empty."""
    sample = next(iter(scores.values()))
    is_judged = np.zeros(len(sample), np.bool_)
    has_action = np.zeros(len(sample), np.bool_)
    for name, label_scores in apply_policy(policy, scores).items():
        settings = LabelSettings.from_policy(policy, name)
        is_judged |= settings.simulate(label_scores).judged
        has_action |= settings.predict_blocks(label_scores)
        if policy.labels[name].action != "allow":
            has_action |= settings.predict_flags(label_scores)
    return PolicyMetrics(sample.compute_mean(is_judged), sample.compute_mean(has_action))


def list_changed_keys(old: LabelSettings, new: LabelSettings) -> list[str]:
    """Return the keys of the label's table whose values differ."""
    values = {
        "calibration.screen": (old.calibration.screen, new.calibration.screen),
        "calibration.judge": (old.calibration.judge, new.calibration.judge),
        "calibration.exits": (old.calibration.exits, new.calibration.exits),
        "threshold": (old.threshold, new.threshold),
        "block_threshold": (old.block_threshold, new.block_threshold),
    }
    return [key for key, (old_value, new_value) in values.items() if old_value != new_value]


def describe_regressions(before: LabelMetrics, after: LabelMetrics) -> list[str]:
    """Return a warning for each quality metric that falls, and each rate that rises, materially."""
    qualities = {
        "macro-F1": (before.macro_f1, after.macro_f1),
        "recall": (before.recall, after.recall),
    }
    rates = {
        "the judged fraction": (before.judged, after.judged),
        "the flag rate": (before.flag_rate, after.flag_rate),
        "the block rate": (before.block_rate, after.block_rate),
    }
    warnings = []
    for name, (old_value, new_value) in qualities.items():
        if new_value < old_value - _MAX_QUALITY_LOSS:
            warnings.append(f"{name} falls from {old_value:.3f} to {new_value:.3f}")
    for name, (old_value, new_value) in rates.items():
        if new_value > max(old_value * _MAX_RATE_FACTOR, old_value + _MAX_RATE_INCREASE):
            warnings.append(f"{name} rises from {old_value:.1%} to {new_value:.1%}")
    if after.mean_layer > before.mean_layer * _MAX_RATE_FACTOR:
        warnings.append(
            f"the mean layer rises from {before.mean_layer:.2f} to {after.mean_layer:.2f}"
        )
    return warnings
