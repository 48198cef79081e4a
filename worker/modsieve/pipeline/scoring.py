"""The formulas that turn model outputs into decisions, for serving and calibration alike.

Functions typed with `Array` use only operators, so they also accept torch tensors on any device.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from modsieve.array_types import BoolArray, Float64Array, Int64Array
from modsieve.policy import Vote

Array = TypeVar("Array", bound=Any)

MAX_LOG_ODDS = 12.0
"""The magnitude that stands for certainty, as when a rule decides a label."""


def to_log_odds(probability: ArrayLike) -> Float64Array:
    """Return the logit of `probability`; 0 and 1 map to infinities."""
    probability = np.asarray(probability, np.float64)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(probability) - np.log1p(-probability))


def to_probability(log_odds: ArrayLike) -> Float64Array:
    """Return the sigmoid of `log_odds`."""
    return np.asarray(0.5 + 0.5 * np.tanh(np.asarray(log_odds, np.float64) / 2))


def compute_window_penalty(window_counts: ArrayLike, coefficients: ArrayLike) -> Float64Array:
    """Return the outer product of ln(`window_counts`) and the labels' `window_penalty` values."""
    return np.asarray(np.multiply.outer(np.log(window_counts), coefficients))


def compute_screen_log_odds(margins: Array, slopes: Any, intercepts: Any, penalty: Any) -> Array:
    """Calibrate cosine margins (positive minus negative prototype). All arguments broadcast."""
    log_odds: Array = margins * slopes + intercepts - penalty
    return log_odds


def crosses_exit_threshold(log_odds: Array, lower: Any, upper: Any) -> Any:
    """Return a boolean mask that is true where `log_odds` is outside `[lower, upper]`."""
    return (log_odds < lower) | (log_odds > upper)


def find_exit_layers(should_exit: BoolArray) -> tuple[Int64Array, BoolArray]:
    """Find the first layer whose exit criterion holds.

    Args:
        should_exit: `[rows, layers, ...]`.

    Returns:
        The layer index, which is the last one where no criterion holds, and whether any holds.
        Both are `[rows, ...]`.
    """
    has_exited = np.asarray(should_exit.any(axis=1))
    layer_indices = np.where(has_exited, should_exit.argmax(axis=1), should_exit.shape[1] - 1)
    return layer_indices, has_exited


def select_layers(values: NDArray[Any], layer_indices: Int64Array) -> NDArray[Any]:
    """Reduce `[rows, layers, ...]` to `[rows, ...]`. `layer_indices` broadcasts to the result."""
    return np.take_along_axis(values, layer_indices[:, None], axis=1)[:, 0]


def fuse_judge_logits(
    judge_logits: ArrayLike, screen_log_odds: ArrayLike, penalty: ArrayLike, weights: ArrayLike
) -> Float64Array:
    """Combine the judge's logits with the screen's result.

    Args:
        judge_logits: Raw logits.
        screen_log_odds: The screen's log-odds, from which `penalty` is already subtracted.
        penalty: The window penalty. The result has it subtracted once.
        weights: `Calibration.judge`, or one such triple for each label as `[labels, 3]`.
    """
    judge_weight, screen_weight, intercept = np.asarray(weights).T
    unpenalized_log_odds = np.add(screen_log_odds, penalty)
    fused = judge_weight * np.asarray(judge_logits) + screen_weight * unpenalized_log_odds
    return np.asarray(fused + intercept - penalty)


def compute_vote_log_odds(
    vote: Vote, model_probabilities: ArrayLike, rule_matched: ArrayLike
) -> Float64Array:
    """Combine the models' probability with whether a flagging rule matched."""
    model_term = vote.model * np.asarray(model_probabilities, np.float64)
    return np.asarray(model_term + np.where(rule_matched, vote.rule, 0.0) + vote.intercept)
