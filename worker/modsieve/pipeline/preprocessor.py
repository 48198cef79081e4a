"""Posts to model input: normalization, rules, language detection, windows and token ids."""

from collections.abc import Sequence

import numpy as np

from modsieve.array_types import Float32Array
from modsieve.pipeline.label_table import LabelTable
from modsieve.pipeline.model_io import ScreenInput
from modsieve.pipeline.post_batch import RULES_STAGE, PostBatch, PostState, WindowScores
from modsieve.pipeline.ragged_array import compute_offsets
from modsieve.pipeline.scoring import MAX_LOG_ODDS, compute_window_penalty, to_log_odds
from modsieve.pipeline.tokenizer import WindowTokenizer
from modsieve.posts import Post, check_text_length
from modsieve.rules.rule_engine import RuleEngine, RuleResult, apply_masks
from modsieve.text.language import detect_other_language
from modsieve.text.normalizer import normalize_text
from modsieve.text.windows import MAX_WINDOW_BYTES, split_windows

MAX_SCREEN_TOKENS_PER_POST = 28_000
"""Enough for the longest allowed post of English prose; about 5 CPU seconds at full depth."""


class Preprocessor:
    """Prepares posts for the screen."""

    def __init__(
        self, labels: LabelTable, rules: RuleEngine, tokenizers: Sequence[WindowTokenizer]
    ) -> None:
        self._labels = labels
        self._rules = rules
        self._tokenizers = tokenizers
        self._decidable_labels = {
            name for name, index in labels.indices.items() if not labels.has_vote[index]
        }

    def preprocess(self, posts: Sequence[Post]) -> tuple[PostBatch, ScreenInput]:
        """Return the batch's state, with the rules' decisions applied, and the screen's input.

        Raises:
            PostError: If a text is longer than `MAX_TEXT_CHARS`.
        """
        states = self._build_states(posts)
        window_counts = [len(state.windows) for state in states]
        batch = PostBatch(
            states, compute_offsets(window_counts), self._create_scores(posts, window_counts)
        )
        scores = batch.scores
        exit_shifts = self._labels.exit_shifts[scores.community_indices]
        for index, state in enumerate(states):
            if state.rule_result:
                rows = slice(*batch.window_offsets[index : index + 2])
                self._apply_rule_result(state.rule_result, scores[rows], exit_shifts[rows])

        window_texts = batch.get_window_texts()
        has_text = np.repeat([bool(state.text) for state in states], window_counts)
        needs_model = has_text[:, None] & ~scores.is_rule_flagged
        scores.is_pending = needs_model & self._labels.is_judged
        token_ids = tuple(tokenizer.encode_batch(window_texts) for tokenizer in self._tokenizers)
        token_counts = np.zeros(len(window_texts), np.int64)
        for model_token_ids in token_ids:
            token_counts += model_token_ids.lengths
        label_mask = needs_model & self._labels.is_screened
        return batch, ScreenInput(token_counts, token_ids, label_mask, scores.penalty, exit_shifts)

    def _build_states(self, posts: Sequence[Post]) -> list[PostState]:
        for post in posts:
            check_text_length(post.text)
        texts = [normalize_text(post.text) for post in posts]
        rule_results = self._rules.match_batch(posts, texts, self._decidable_labels)
        for index, result in rule_results.items():
            texts[index] = apply_masks(texts[index], result.matches)
        states = [
            PostState(post, text, split_windows(text), detect_other_language(post.text, text))
            for post, text in zip(posts, texts, strict=True)
        ]
        for index, result in rule_results.items():
            states[index].rule_result = result
        for state in states:
            if len(state.windows) > 1:
                self._limit_windows(state)
        return states

    def _limit_windows(self, state: PostState) -> None:
        """Drop repeated windows, and those beyond `MAX_SCREEN_TOKENS_PER_POST`."""
        first_spans: dict[str, tuple[int, int]] = {}
        for start, end in state.windows:
            first_spans.setdefault(state.text[start:end], (start, end))
        state.windows = list(first_spans.values())
        max_token_count = len(state.windows) * MAX_WINDOW_BYTES
        if not self._tokenizers or max_token_count <= MAX_SCREEN_TOKENS_PER_POST:
            return
        token_offsets = self._tokenizers[0].encode_batch(list(first_spans)).offsets
        window_count = int((token_offsets[1:] <= MAX_SCREEN_TOKENS_PER_POST).sum())
        if window_count < len(state.windows):
            state.incomplete_reason = (
                f"it is too long to check in full: {len(state.windows) - window_count:,} of its "
                f"{len(state.windows):,} passages were checked only by rules"
            )
            del state.windows[window_count:]

    def _create_scores(self, posts: Sequence[Post], window_counts: list[int]) -> WindowScores:
        """Return the scores of posts that no rule matches and no model has read."""
        labels = self._labels
        shape = (sum(window_counts), len(labels.names))
        penalty = compute_window_penalty(window_counts, labels.penalty_coefficients)
        communities = [labels.community_indices.get(post.community, 0) for post in posts]
        return WindowScores(
            log_odds=np.full(shape, -MAX_LOG_ODDS),
            stage=np.full(shape, RULES_STAGE),
            penalty=penalty.astype(np.float32).repeat(window_counts, axis=0),
            is_rule_flagged=np.zeros(shape, np.bool_),
            is_rule_matched=np.zeros(shape, np.bool_),
            is_pending=np.zeros(shape, np.bool_),
            judge_logits=np.zeros(shape, np.float32),
            community_indices=np.repeat(communities, window_counts),
        )

    def _apply_rule_result(
        self, result: RuleResult, scores: WindowScores, exit_shifts: Float32Array
    ) -> None:
        """Update `scores` and `exit_shifts`, which are views of one post's rows."""
        escalated_labels = set(result.unchecked_labels)
        for match in result.matches:
            if match.label is None:
                continue
            if match.effect == "escalate":
                escalated_labels.add(match.label)
                continue
            column = self._labels.indices[match.label]
            scores.is_rule_matched[:, column] = True
            if match.label in self._decidable_labels:
                scores.is_rule_flagged[:, column] = True
                log_odds = min(float(to_log_odds(match.score)), MAX_LOG_ODDS)
                scores.log_odds[:, column] = max(log_odds, scores.log_odds[0, column])
        for name in escalated_labels:
            exit_shifts[:, self._labels.indices[name]] = (-np.inf, np.inf)
