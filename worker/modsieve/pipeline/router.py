"""Selects the (window, label) pairs that go to the judge, and merges the models' outputs."""

import numpy as np
from numpy.typing import ArrayLike

from modsieve.array_types import Float64Array, Int64Array
from modsieve.pipeline.label_table import LabelTable
from modsieve.pipeline.model_io import JudgeInput, JudgeOutput, ScreenOutput
from modsieve.pipeline.post_batch import JUDGE_STAGE, RULES_STAGE, SCREEN_STAGE, PostBatch
from modsieve.pipeline.scoring import MAX_LOG_ODDS, fuse_judge_logits

MAX_JUDGE_TOKENS_PER_POST = 960
"""About 4 CPU seconds. It does not apply to a label without prototypes, which has no screen."""
_HYPOTHESIS_TOKENS = 12
_CHARS_PER_TOKEN = 4


class Router:
    """Moves a batch's scores from the screen stage to the judge stage."""

    def __init__(self, labels: LabelTable) -> None:
        self._labels = labels

    def apply_screen_output(self, batch: PostBatch, output: ScreenOutput) -> dict[int, int]:
        """Record the screen's scores, and decide which pairs stay pending.

        Returns:
            The estimated judge tokens by post index, for the posts that need the judge.
        """
        scores = batch.scores
        batch.screen_output = output
        is_scored = output.exit_layer > 0
        # A pending pair that has no screen starts from log-odds 0.
        uses_models = is_scored | scores.is_pending
        scores.log_odds = np.where(uses_models, output.log_odds, scores.log_odds)
        scores.stage = np.where(uses_models, SCREEN_STAGE, scores.stage)
        scores.is_pending &= ~output.has_exited
        if not scores.is_pending.any():
            return {}
        self._skip_decided_labels(batch)
        pending_posts = np.unique(batch.post_indices[scores.is_pending.any(axis=1)])
        return {index: self._apply_judge_budget(batch, index) for index in pending_posts.tolist()}

    def _skip_decided_labels(self, batch: PostBatch) -> None:
        """Clear `is_pending` for labels that another window, or an implication, already flags."""
        scores = batch.scores
        thresholds = self._labels.threshold_log_odds[scores.community_indices]
        is_flagged = (scores.log_odds >= thresholds) & ~scores.is_pending | scores.is_rule_flagged
        is_flagged = np.logical_or.reduceat(is_flagged, batch.first_windows)
        # A vote can still unflag its label, so that label's implications are not decided.
        is_flagged |= (is_flagged & ~self._labels.has_vote) @ self._labels.implications
        needs_exact_score = self._labels.needs_exact_score[scores.community_indices]
        scores.is_pending &= needs_exact_score | ~is_flagged[batch.post_indices]

    def _apply_judge_budget(self, batch: PostBatch, post_index: int) -> int:
        """Keep the post's highest-scoring pending windows within `MAX_JUDGE_TOKENS_PER_POST`.

        Returns:
            The estimated tokens of the windows that stay pending.
        """
        state = batch.states[post_index]
        first_row, end_row = batch.window_offsets[post_index : post_index + 2].tolist()
        if end_row - first_row == 1:
            return _estimate_judge_tokens(batch, first_row, state.get_window_text(0))
        scores = batch.scores[first_row:end_row]
        excess = scores.log_odds - self._labels.threshold_log_odds[scores.community_indices]
        priorities = np.where(scores.is_pending, excess, -np.inf).max(axis=1)
        windows = np.flatnonzero(scores.is_pending.any(axis=1))
        windows = windows[np.argsort(-priorities[windows], kind="stable")]
        token_counts = np.array(
            [
                _estimate_judge_tokens(batch, first_row + window, state.get_window_text(window))
                for window in windows.tolist()
            ]
        )
        is_exempt = (scores.is_pending[windows] & ~self._labels.is_screened).any(axis=1)
        is_kept = is_exempt | (token_counts.cumsum() <= MAX_JUDGE_TOKENS_PER_POST)
        is_kept[0] = True
        skipped_windows = windows[~is_kept]
        if len(skipped_windows):
            scores.is_pending[skipped_windows] = False
            state.incomplete_reason = state.incomplete_reason or (
                f"it is too long to check in full: {len(skipped_windows):,} of its "
                f"{len(windows):,} uncertain passages were not checked by the judge"
            )
        return int(token_counts[is_kept].sum())

    def build_judge_input(self, batch: PostBatch) -> JudgeInput:
        """Return one row for each window that has a pending label."""
        rows = _find_pending_rows(batch)
        scores = batch.scores[rows]
        window_texts = batch.get_window_texts()
        token_counts = [_estimate_judge_tokens(batch, row, window_texts[row]) for row in rows]

        # The fused log-odds are linear in the logit, so solve for the label's threshold.
        slopes = self._labels.judge_weights[:, 0]
        is_solvable = (slopes > 0) & ~self._labels.has_vote
        thresholds = self._labels.threshold_log_odds[scores.community_indices]
        offsets = self._fuse(batch, rows, np.zeros_like(scores.log_odds))
        logit_thresholds = np.full_like(offsets, -np.inf)
        np.divide(thresholds - offsets, slopes, out=logit_thresholds, where=is_solvable)
        logit_thresholds[~scores.is_pending] = np.inf
        return JudgeInput(
            np.array(token_counts, np.int64),
            np.array([window_texts[row] for row in rows], np.object_),
            logit_thresholds.astype(np.float32),
        )

    def apply_judge_output(self, batch: PostBatch, output: JudgeOutput) -> None:
        """Replace the pending scores. `output` has the rows of `build_judge_input(batch)`."""
        scores = batch.scores
        rows = _find_pending_rows(batch)
        is_requested = scores.is_pending[rows]
        scores.log_odds[scores.is_pending] = self._fuse(batch, rows, output.logits)[is_requested]
        scores.judge_logits[rows] = output.logits
        scores.stage[scores.is_pending] = JUDGE_STAGE
        scores.is_pending[:] = False

    def cancel_judge(self, batch: PostBatch, reason: str) -> None:
        """Keep the screen's scores for the pending pairs, and mark every post as incomplete."""
        scores = batch.scores
        # A label without a screen has only its initial log-odds of 0, which must not flag it.
        is_unscored = scores.is_pending & ~self._labels.is_screened
        scores.log_odds[is_unscored] = -MAX_LOG_ODDS
        scores.stage[is_unscored] = RULES_STAGE
        scores.is_pending[:] = False
        for state in batch.states:
            state.incomplete_reason = reason

    def _fuse(self, batch: PostBatch, rows: Int64Array, logits: ArrayLike) -> Float64Array:
        penalty = batch.scores.penalty[rows]
        screen_log_odds = np.where(self._labels.is_screened, batch.scores.log_odds[rows], -penalty)
        return fuse_judge_logits(logits, screen_log_odds, penalty, self._labels.judge_weights)


def _find_pending_rows(batch: PostBatch) -> Int64Array:
    return np.flatnonzero(batch.scores.is_pending.any(axis=1))


def _estimate_judge_tokens(batch: PostBatch, row: int, window_text: str) -> int:
    """Estimate without the judge's tokenizer, erring high for text that is not English prose."""
    assert batch.screen_output is not None
    token_count = len(window_text) // _CHARS_PER_TOKEN
    for margins in batch.screen_output.token_margins:
        token_count = max(token_count, len(margins.get_row(row)))
    # Byte-level BPE can spend a token on every byte of a non-ASCII character.
    continuation_bytes = len(window_text.encode()) - len(window_text)
    return _HYPOTHESIS_TOKENS + token_count + continuation_bytes
