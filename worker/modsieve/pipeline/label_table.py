"""A policy's label settings as arrays."""

import numpy as np

from modsieve.pipeline.scoring import to_log_odds
from modsieve.policy import Label, Policy


class LabelTable:
    """Label axes follow `policy.labels`. On community axes, index 0 is the policy as it is.

    Attributes:
        thresholds: `[communities, labels]` probabilities that flag.
        exit_shifts: `[communities, labels, 2]`; see `ScreenInput.exit_shifts`.
        needs_exact_score: `[communities, labels]`: true if the score still matters once the label
            is known to be flagged, because of a block threshold or a vote.
        implications: `[labels, labels]`: true where the row's label implies the column's.
    """

    def __init__(self, policy: Policy) -> None:
        labels = list(policy.labels.values())
        self.names = list(policy.labels)
        self.indices = {name: index for index, name in enumerate(self.names)}
        self.is_screened = np.array([bool(label.prototypes) for label in labels])
        self.is_judged = np.array([policy.is_judged(name) for name in self.names])
        self.has_vote = np.array([bool(label.vote) for label in labels])
        self.penalty_coefficients = np.array([label.calibration.window_penalty for label in labels])
        self.judge_weights = np.array([label.calibration.judge for label in labels])
        self.implications = np.array(
            [[name in label.implies for name in self.names] for label in labels]
        )

        self.community_indices: dict[str | None, int] = {
            name: index for index, name in enumerate(policy.communities, 1)
        }
        self.community_labels = [policy.get_labels(name) for name in (None, *policy.communities)]
        rows = [list(overridden.values()) for overridden in self.community_labels]
        self.thresholds = np.array([[label.threshold for label in row] for row in rows])
        self.threshold_log_odds = to_log_odds(self.thresholds)
        can_block = np.array([[label.block_threshold is not None for label in row] for row in rows])
        self.needs_exact_score = can_block | self.has_vote
        self.exit_shifts = np.array(
            [list(map(_compute_exit_shifts, labels, row)) for row in rows], np.float32
        )


def _compute_exit_shifts(base: Label, label: Label) -> tuple[float, float]:
    """Move the exit thresholds outward by as much as a community moves the decision thresholds.

    Otherwise a lowered threshold would miss the posts that exit below the calibrated bound.
    """
    change = float(to_log_odds(label.threshold) - to_log_odds(base.threshold))
    lower_shift = min(change, 0.0)
    upper_shift = max(change, 0.0)
    if label.block_threshold is not None and label.block_threshold != base.block_threshold:
        # A positive exit below the community's block threshold would hide a block.
        lowest_exit = min((upper for _, upper in base.calibration.exits), default=1.0)
        if lowest_exit < label.block_threshold:
            shortfall = to_log_odds(label.block_threshold) - to_log_odds(lowest_exit)
            upper_shift = max(upper_shift, float(shortfall))
    return lower_shift, upper_shift
