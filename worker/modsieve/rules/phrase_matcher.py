"""Match all word rules in one Aho-Corasick pass over a post."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick

from modsieve.rules.deobfuscation.restorer import WordRestorer
from modsieve.rules.negation import find_quotations, is_negated
from modsieve.rules.phrases import Phrase, PhraseExpression, replace_word_separators
from modsieve.rules.schema import Rule, RuleResult
from modsieve.text.edits import Span

MAX_TOTAL_PHRASES = 1_000_000
MAX_TOTAL_PHRASE_CHARS = 50_000_000
MAX_NESTED_PHRASES = 32
"""The most phrases that may end at one offset. It bounds the size of a search's output."""
MAX_SPAN_EVALUATIONS = 500_000
"""The budget of (rule, occurrence) pairs for one post."""
_UNBUDGETED_SPANS_PER_RULE = 32

# Indexes of a rule's phrase lists. The `also` groups follow from _FIRST_ALSO.
_WORDS, _UNLESS, _INSIDE, _NOT_INSIDE, _FIRST_ALSO = range(5)

_Occurrences = dict[tuple[int, bool, bool], list[Span]]
"""Spans by (automaton pattern index, has start boundary, has end boundary)."""
_SpansByList = dict[int, list[list[Span]]]
"""For one rule: by phrase list index, the spans of every phrase that occurs."""


class _PhraseReference(NamedTuple):
    rule_index: int
    list_index: int
    phrase: Phrase


class PhraseMatcher:
    """Matches word rules against normalized texts.

    Raises:
        PolicyError: If a phrase is invalid or the rules exceed a limit.
    """

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = rules
        references: dict[str, list[_PhraseReference]] = defaultdict(list)
        for reference in _expand_rules(rules):
            references[reference.phrase.text].append(reference)
        nested_text = _find_deeply_nested_text(references)
        if nested_text:
            raise rules[references[nested_text][0].rule_index].create_error(
                f"more than {MAX_NESTED_PHRASES} phrases are suffixes of {nested_text!r}"
            )
        self._references = list(references.values())
        self._needs_both_boundaries = [
            all(phrase.needs_start_boundary and phrase.needs_end_boundary for *_, phrase in group)
            for group in self._references
        ]
        self._automaton = AhoCorasick(references, store_patterns=False)
        self._restorer = WordRestorer(
            {reference.phrase for reference in chain.from_iterable(self._references)}
        )

    def match_batch(
        self, texts: Sequence[str], original_texts: Sequence[str]
    ) -> dict[int, RuleResult]:
        """Match the rules against a batch.

        Args:
            texts: Normalized texts.
            original_texts: The same texts before normalization.

        Returns:
            Results by text index, only for texts with a match or a note. A result has one match
            for each matching rule, masks first.
        """
        restored_texts = self._restorer.restore_batch(texts, original_texts)
        results = {}
        for index, text in enumerate(texts):
            occurrences = self._find_occurrences(text)
            if index in restored_texts:
                restored = restored_texts[index]
                for key, spans in self._find_occurrences(restored.text).items():
                    occurrences.setdefault(key, []).extend(map(restored.to_normalized, spans))
            if occurrences:
                result = self._evaluate_rules(text, occurrences)
                if result.matches or result.notes:
                    results[index] = result
        return results

    def _find_occurrences(self, text: str) -> _Occurrences:
        occurrences: _Occurrences = {}
        for pattern_index, start, end in self._automaton.find_matches_as_indexes(
            replace_word_separators(text), True
        ):
            has_start_boundary = start == 0 or not text[start - 1].isalnum()
            has_end_boundary = not text[end : end + 1].isalnum()
            is_whole_word = has_start_boundary and has_end_boundary
            if not is_whole_word and self._needs_both_boundaries[pattern_index]:
                continue  # Most occurrences are inside other words, so they are dropped early.
            key = (pattern_index, has_start_boundary, has_end_boundary)
            occurrences.setdefault(key, []).append((start, end))
        return occurrences

    def _group_by_rule(self, occurrences: _Occurrences) -> dict[int, _SpansByList]:
        """Group span lists by rule index. Rules with the same phrase reference one list."""
        spans_by_rule: dict[int, _SpansByList] = {}
        for (pattern_index, has_start_boundary, has_end_boundary), spans in occurrences.items():
            for rule_index, list_index, phrase in self._references[pattern_index]:
                if phrase.needs_start_boundary and not has_start_boundary:
                    continue
                if phrase.needs_end_boundary and not has_end_boundary:
                    continue
                spans_by_rule.setdefault(rule_index, {}).setdefault(list_index, []).append(spans)
        return spans_by_rule

    def _evaluate_rules(self, text: str, occurrences: _Occurrences) -> RuleResult:
        context = _TextContext(text)
        matches = []
        unchecked_rules = []
        remaining_evaluations = MAX_SPAN_EVALUATIONS
        for rule_index, spans_by_list in sorted(self._group_by_rule(occurrences).items()):
            rule = self._rules[rule_index]
            if not _has_required_phrases(rule, spans_by_list):
                continue
            span_count = sum(
                len(spans)
                for list_index in (_WORDS, _INSIDE, _NOT_INSIDE)
                for spans in spans_by_list.get(list_index, ())
            )
            # A rule with few occurrences always runs, so padding with other words cannot skip it.
            if span_count > max(remaining_evaluations, _UNBUDGETED_SPANS_PER_RULE):
                unchecked_rules.append(rule)
                continue
            remaining_evaluations -= span_count
            spans = _filter_spans(rule, context, spans_by_list)
            if spans:
                matches.append(rule.create_match(spans))

        masks = [match for match in matches if match.effect == "mask"]
        if masks:
            masked_spans = _SpanSet(span for mask in masks for span in mask.spans)
            matches = [match for match in matches if match.effect != "mask"]
            for match in matches:
                match.spans = [span for span in match.spans if span not in masked_spans]
            matches = masks + [match for match in matches if match.spans]
        result = RuleResult(matches)
        result.mark_unchecked(unchecked_rules, "the post has too many matches")
        return result


class _SpanSet:
    """A union of spans. `span in span_set` tests whether the union covers all of `span`."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for start, end in sorted(spans):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            else:
                self._starts.append(start)
                self._ends.append(end)

    def __contains__(self, span: Span) -> bool:
        index = bisect_right(self._starts, span[0]) - 1
        return index >= 0 and span[1] <= self._ends[index]


class _TextContext:
    """Quotation and negation scope in one text, computed on demand and once for all rules."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._negation_cache: dict[int, bool] = {}

    @cached_property
    def quotations(self) -> _SpanSet:
        return _SpanSet(find_quotations(self._text))

    def is_negated(self, start: int) -> bool:
        if start not in self._negation_cache:
            self._negation_cache[start] = is_negated(self._text, start)
        return self._negation_cache[start]


def _has_required_phrases(rule: Rule, spans_by_list: _SpansByList) -> bool:
    if _WORDS not in spans_by_list or _UNLESS in spans_by_list:
        return False
    return all(_FIRST_ALSO + index in spans_by_list for index in range(len(rule.also)))


def _filter_spans(rule: Rule, context: _TextContext, spans_by_list: _SpansByList) -> list[Span]:
    """Return the occurrences of `rule.words` that satisfy the rule's other conditions."""
    spans = sorted(set(chain.from_iterable(spans_by_list[_WORDS])))
    if rule.inside:
        included = _SpanSet(chain.from_iterable(spans_by_list.get(_INSIDE, ())))
        spans = [span for span in spans if span in included]
    if _NOT_INSIDE in spans_by_list:
        excluded = _SpanSet(chain.from_iterable(spans_by_list[_NOT_INSIDE]))
        spans = [span for span in spans if span not in excluded]
    if rule.unless_quoted:
        spans = [span for span in spans if span not in context.quotations]
    if rule.unless_negated:
        spans = [span for span in spans if not context.is_negated(span[0])]
    return spans


def _expand_rules(rules: Sequence[Rule]) -> Iterator[_PhraseReference]:
    # Every expression is counted before any is expanded, so an oversized file fails quickly.
    for rule_index, list_index, expression in list(_parse_expressions(rules)):
        try:
            phrases = expression.expand()
        except ValueError as error:
            raise rules[rule_index].create_error(error) from None
        for phrase in phrases:
            yield _PhraseReference(rule_index, list_index, phrase)


def _parse_expressions(rules: Sequence[Rule]) -> Iterator[tuple[int, int, PhraseExpression]]:
    """Yield (rule index, list index, expression), and enforce the limits on the total size."""
    phrase_count = 0
    char_count = 0
    for rule_index, rule in enumerate(rules):
        phrase_lists = (rule.words, rule.unless, rule.inside, rule.not_inside, *rule.also)
        for list_index, sources in enumerate(phrase_lists):
            for source in sources:
                try:
                    expression = PhraseExpression(source)
                except ValueError as error:
                    raise rule.create_error(error) from None
                phrase_count += expression.phrase_count
                char_count += expression.char_count
                if phrase_count > MAX_TOTAL_PHRASES or char_count > MAX_TOTAL_PHRASE_CHARS:
                    raise rule.create_error(
                        f"the rules expand to more than {MAX_TOTAL_PHRASES:,} phrases "
                        f"or {MAX_TOTAL_PHRASE_CHARS:,} characters"
                    )
                yield rule_index, list_index, expression


def _find_deeply_nested_text(texts: Iterable[str]) -> str | None:
    """Return a text that has more than `MAX_NESTED_PHRASES` of `texts` as suffixes, if any."""
    suffix_chain: list[str] = []
    for reversed_text in sorted(text[::-1] for text in texts):
        while suffix_chain and not reversed_text.startswith(suffix_chain[-1]):
            suffix_chain.pop()
        suffix_chain.append(reversed_text)
        if len(suffix_chain) > MAX_NESTED_PHRASES:
            return reversed_text[::-1]
    return None
