"""Evidence for a flagged label: quoted spans, rules, prototype similarities and the hypothesis."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from modsieve.pipeline.post_batch import JUDGE_STAGE, RULES_STAGE, PostBatch
from modsieve.pipeline.scoring import to_probability
from modsieve.pipeline.tokenizer import WindowTokenizer, WordAlignment
from modsieve.policy import Policy
from modsieve.text.edits import Span
from modsieve.text.normalizer import OffsetMap
from modsieve.verdicts import (
    Evidence,
    HypothesisEvidence,
    PrototypeEvidence,
    RuleEvidence,
    SpanEvidence,
    Stage,
)

_MAX_SPANS = 8
_MAX_RULES = 8
_MAX_QUOTE_CHARS = 120
_MAX_WORD_CHARS = 40
_MIN_RELATIVE_MARGIN = 0.6  # where 0 is the window's median word and 1 its highest


@dataclass(frozen=True)
class ScreenInfo:
    """What the pipeline knows of one screen model."""

    tokenizer: WindowTokenizer
    label_names: list[str]
    """The columns of its `ScreenOutput.token_margins`."""


class EvidenceBuilder:
    """Builds one post's evidence. It is created only for a post with a flagged label."""

    def __init__(
        self, batch: PostBatch, post_index: int, policy: Policy, screens: Sequence[ScreenInfo]
    ) -> None:
        self._batch = batch
        self._state = batch.states[post_index]
        self._first_row = batch.window_offsets.item(post_index)
        self._policy = policy
        self._screens = screens
        self._alignments: dict[tuple[int, int], WordAlignment] = {}
        self._offset_map = OffsetMap(self._state.post.text)

    def build(self, name: str, row: int, column: int) -> list[Evidence]:
        """Return the evidence for the label `name`, whose highest score is at `[row, column]`."""
        scores = self._batch.scores
        evidence = self._build_rule_evidence(name)
        stage = scores.stage.item(row, column)
        if stage != RULES_STAGE:
            evidence += self._build_screen_evidence(name, row, column)
        if stage == JUDGE_STAGE:
            entailment = round(float(to_probability(scores.judge_logits[row, column])), 4)
            text = self._policy.labels[name].hypothesis or ""
            evidence.append(HypothesisEvidence(text=text, entailment=entailment))
        return evidence

    def _build_rule_evidence(self, name: str) -> list[Evidence]:
        if not self._state.rule_result:
            return []
        matches = [match for match in self._state.rule_result.matches if match.label == name]
        evidence: list[Evidence] = []
        for match in matches[:_MAX_RULES]:
            quotes = self._quote_spans(match.spans[:_MAX_SPANS], "rules")
            words = list(dict.fromkeys(quote.text for quote in quotes))
            evidence.append(RuleEvidence(name=match.rule, words=words, subgraph=match.subgraph))
            if match.effect == "flag":
                evidence += quotes
        return evidence

    def _build_screen_evidence(self, name: str, row: int, column: int) -> list[Evidence]:
        output = self._batch.screen_output
        assert output is not None
        for screen_index, screen in enumerate(self._screens):
            if name not in screen.label_names:
                continue
            # The broadest implied label has more training data, which stabilizes the ranking.
            related_names = [name, *self._policy.labels[name].implies[-1:]]
            margin_columns = [
                screen.label_names.index(related_name)
                for related_name in related_names
                if related_name in screen.label_names
            ]
            negative, positive = output.similarities[row, column].tolist()
            prototype_evidence = PrototypeEvidence(
                layer=output.exit_layer.item(row, column),
                similarities={"flagged": round(positive, 4), "harmless": round(negative, 4)},
            )
            spans = self._find_top_words(screen_index, row, margin_columns)
            return [*self._quote_spans(spans, "screen"), prototype_evidence]
        return []

    def _find_top_words(self, screen_index: int, row: int, margin_columns: list[int]) -> list[Span]:
        """Return the spans, in the normalized text, of the words with the highest token margin."""
        window_index = row - self._first_row
        if (screen_index, row) not in self._alignments:
            text = self._state.get_window_text(window_index)
            tokenizer = self._screens[screen_index].tokenizer
            self._alignments[screen_index, row] = tokenizer.align_words(text)
        char_bounds, token_bounds = self._alignments[screen_index, row]
        if not char_bounds:
            return []
        assert self._batch.screen_output is not None
        token_margins = self._batch.screen_output.token_margins[screen_index].get_row(row)
        margins = token_margins[:, margin_columns[0]]
        for margin_column in margin_columns[1:]:
            margins = margins + token_margins[:, margin_column]
        if token_bounds[-1] == len(margins):  # reduceat() ends its last range at the array's end
            token_bounds = token_bounds[:-1]
        word_margins = np.maximum.reduceat(margins, token_bounds)[::2].tolist()
        offset = self._state.windows[window_index][0]
        return [
            (offset + char_bounds[2 * index], offset + char_bounds[2 * index + 1])
            for index in _select_top_indices(word_margins)
        ]

    def _quote_spans(self, normalized_spans: Iterable[Span], stage: Stage) -> list[SpanEvidence]:
        """Map spans to whole words of the original text, each within one field."""
        text = self._state.post.text
        fields = self._state.post.fields or ((None, 0),)
        field_starts = [start for _, start in fields]
        spans = [
            _expand_to_word(text, *self._offset_map.to_original(start, end))
            for start, end in normalized_spans
        ]
        quotes = []
        for start, end in _merge_adjacent_spans(text, spans):
            next_field_index = bisect_right(field_starts, start)
            field_name, field_start = fields[next_field_index - 1]
            end = min(end, start + _MAX_QUOTE_CHARS)
            if next_field_index < len(fields):
                end = min(end, field_starts[next_field_index] - 1)
            quotes.append(
                SpanEvidence(
                    start=start - field_start,
                    end=end - field_start,
                    text=text[start:end],
                    stage=stage,
                    field=field_name,
                )
            )
        return quotes


def _select_top_indices(margins: list[float]) -> list[int]:
    ranked = sorted(range(len(margins)), key=margins.__getitem__, reverse=True)
    highest = margins[ranked[0]]
    median = margins[ranked[len(ranked) // 2]]
    threshold = median + _MIN_RELATIVE_MARGIN * (highest - median)
    return [index for index in ranked[:_MAX_SPANS] if margins[index] >= threshold]


def _expand_to_word(text: str, start: int, end: int) -> Span:
    min_start = start - _MAX_WORD_CHARS
    max_end = end + _MAX_WORD_CHARS
    while start > 0 and start > min_start and text[start - 1 : start + 1].isalnum():
        start -= 1
    while end < len(text) and end < max_end and text[end - 1 : end + 1].isalnum():
        end += 1
    return start, end


def _merge_adjacent_spans(text: str, spans: Iterable[Span]) -> list[Span]:
    """Merge spans that overlap or are separated only by spaces."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and not text[merged[-1][1] : start].strip(" "):
            previous_start, previous_end = merged.pop()
            merged.append((previous_start, max(end, previous_end)))
        else:
            merged.append((start, end))
    return merged
