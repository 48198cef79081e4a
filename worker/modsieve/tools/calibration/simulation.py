"""Computes a label's decisions from raw scores, with the formulas that serving uses."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from modsieve.array_types import BoolArray, Float64Array, Int64Array
from modsieve.pipeline.scoring import (
    compute_screen_log_odds,
    compute_vote_log_odds,
    compute_window_penalty,
    crosses_exit_threshold,
    find_exit_layers,
    fuse_judge_logits,
    select_layers,
    to_log_odds,
    to_probability,
)
from modsieve.policy import Calibration, Policy, Vote
from modsieve.tools.calibration.score_collection import LabelScores

_VERDICT_DECIMALS = 4
_MIN_VOTE_PROBABILITY = 0.01


@dataclass(frozen=True)
class Outcome:
    """The result for each post."""

    scores: Float64Array
    """Probabilities, as in a verdict."""
    layers: Int64Array
    """The number of screen layers that ran."""
    judged: BoolArray
    """The post was routed to the judge."""


def simulate_label(
    scores: LabelScores, calibration: Calibration, *, judged: bool = True, vote: Vote | None = None
) -> Outcome:
    """Apply early exit, fusion and the vote. Without a judge logit, the last layer decides.

    Args:
        scores: One label's raw scores.
        calibration: Its coefficients and exit thresholds.
        judged: Whether the posts that do not exit are routed to the judge.
        vote: Its vote, if it has one.
    """
    penalty = compute_window_penalty(scores.window_counts, calibration.window_penalty)
    slopes, intercepts = np.array(calibration.screen).T
    lower, upper = to_log_odds(calibration.exits).T
    layer_log_odds = compute_screen_log_odds(scores.margins, slopes, intercepts, penalty[:, None])
    should_exit = crosses_exit_threshold(layer_log_odds, lower, upper)
    layer_indices, has_exited = find_exit_layers(should_exit & ~scores.is_escalated[:, None])
    log_odds = select_layers(layer_log_odds, layer_indices)

    needs_judge = ~has_exited & judged
    fused_log_odds = fuse_judge_logits(scores.judge_logits, log_odds, penalty, calibration.judge)
    log_odds = np.where(needs_judge & ~np.isnan(fused_log_odds), fused_log_odds, log_odds)
    if vote:
        log_odds = compute_vote_log_odds(vote, to_probability(log_odds), scores.is_rule_matched)
    probabilities = to_probability(log_odds).round(_VERDICT_DECIMALS)
    return Outcome(probabilities, layer_indices + 1, needs_judge & ~scores.is_flagged)


@dataclass(frozen=True)
class LabelSettings:
    """The settings that turn one label's raw scores into decisions."""

    calibration: Calibration
    threshold: float
    block_threshold: float | None = None
    vote: Vote | None = None
    is_judged: bool = True

    @classmethod
    def from_policy(cls, policy: Policy, name: str) -> Self:
        """Return the settings of the label `name`, without community overrides."""
        label = policy.labels[name]
        return cls(
            label.calibration,
            label.threshold,
            label.block_threshold,
            label.vote,
            policy.is_judged(name),
        )

    def to_overrides(self) -> dict[str, Any]:
        """Return the keys that calibration writes to the label's table."""
        return {
            "calibration": self.calibration.model_dump(),
            "threshold": self.threshold,
            "block_threshold": self.block_threshold,
        }

    def simulate(self, scores: LabelScores) -> Outcome:
        """Return the outcome of each post."""
        return simulate_label(scores, self.calibration, judged=self.is_judged, vote=self.vote)

    def predict_flags(self, scores: LabelScores) -> BoolArray:
        """Return whether each post is flagged."""
        return (self.simulate(scores).scores >= self.threshold) | scores.is_flagged

    def predict_blocks(self, scores: LabelScores) -> BoolArray:
        """Return whether each post's score reaches `block_threshold`."""
        if self.block_threshold is None:
            return np.zeros(len(scores), np.bool_)
        return self.simulate(scores).scores >= self.block_threshold

    def to_model_probability(self, score: float) -> float:
        """Return the models' probability at which a post without a rule match has `score`.

        Thresholds apply to the vote's result, but exit thresholds apply to its input.
        """
        if self.vote is None or self.vote.model <= 0:
            return score
        probability = (to_log_odds(score) - self.vote.intercept) / self.vote.model
        return float(np.clip(probability, _MIN_VOTE_PROBABILITY, 1 - _MIN_VOTE_PROBABILITY))

    def with_exits(
        self,
        *,
        lower: Float64Array | float | None = None,
        upper: Float64Array | float | None = None,
    ) -> Self:
        """Replace either side's exit thresholds, with one probability or one for each layer."""
        exits = np.array(self.calibration.exits, np.float64)
        if lower is not None:
            exits[:, 0] = np.round(lower, 6)
        if upper is not None:
            exits[:, 1] = np.round(upper, 6)
        pairs = list(map(tuple, exits.tolist()))
        return replace(self, calibration=self.calibration.model_copy(update={"exits": pairs}))

    def without_exits(self) -> Self:
        """Disable early exit."""
        return self.with_exits(lower=0.0, upper=1.0)

    def with_threshold(self, threshold: float) -> Self:
        """Set `threshold`, and move the exit thresholds outward so that no exit margin shrinks."""
        old_log_odds = to_log_odds(self.to_model_probability(self.threshold))
        shift = to_log_odds(self.to_model_probability(threshold)) - old_log_odds
        lower, upper = to_log_odds(self.calibration.exits).T
        settings = replace(self, threshold=threshold)
        if shift < 0:
            return settings.with_exits(lower=to_probability(lower + shift))
        if shift > 0:
            return settings.with_exits(upper=to_probability(upper + shift))
        return settings

    def with_block_threshold(self, block_threshold: float | None) -> Self:
        """Set `block_threshold`, and raise the upper exits to it: an earlier exit hides a block."""
        settings = replace(self, block_threshold=block_threshold)
        if block_threshold is None:
            return settings
        upper = np.array(self.calibration.exits)[:, 1]
        minimum = self.to_model_probability(block_threshold)
        return settings.with_exits(upper=np.maximum(upper, minimum))


@dataclass(frozen=True)
class LabelData:
    """One label's calibration set."""

    scores: LabelScores
    y_true: BoolArray
    traffic: LabelScores | None = None
    """An unlabeled sample of production posts."""

    @property
    def positives(self) -> LabelScores:
        """The rows where `y_true` is true."""
        return self.scores[self.y_true]

    @property
    def negatives(self) -> LabelScores:
        """The rows where `y_true` is false."""
        return self.scores[~self.y_true]

    @property
    def rate_sample(self) -> LabelScores:
        """The posts on which flag rate and cost are measured."""
        return self.traffic or self.scores
