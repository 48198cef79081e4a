"""Relate concepts to the words that they come from: to skip parses, and to locate evidence.

A *keyword* is a substring of `_pad_words(text)`: a concept's stem or one of its irregular forms.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick

from modsieve.rules.amr.dialects import ESCAPE_SEQUENCE
from modsieve.rules.amr.graph_rules import GraphRule
from modsieve.rules.amr.patterns import Pattern
from modsieve.text.edits import Span

WORD = re.compile(r"[^\W_]+")

_MAX_STEM_CHARS = 5
_MIN_INFIX_STEM_CHARS = 4
_MAX_OCCURRENCES_PER_CONCEPT = 16
_NON_ALPHANUMERIC = re.compile(r"[\W_]")
_LEADING_WORD = re.compile(r"([a-z]+)(?![?*{])([^a-z]?)")


class _ConceptTable(NamedTuple):
    abstract_concepts: frozenset[str]
    irregular_forms: dict[str, list[str]]


@cache
def _load_concept_table() -> _ConceptTable:
    table = tomllib.loads(files(__package__).joinpath("concepts.toml").read_text("utf-8"))
    forms = {concept: words.split() for concept, words in table["forms"].items()}
    return _ConceptTable(frozenset(table["abstract"].split()), forms)


def _pad_words(text: str) -> str:
    """Surround every word with spaces. Offsets increase by one."""
    return f" {_NON_ALPHANUMERIC.sub(' ', text)} "


@lru_cache(maxsize=1 << 12)
def _get_keywords(word: str) -> tuple[str, ...]:
    table = _load_concept_table()
    stem = word[:-1] if word[-1] in "ey" and len(word) > 3 else word
    stem = stem[:_MAX_STEM_CHARS]
    if word in table.abstract_concepts and len(word) < _MAX_STEM_CHARS:
        keyword = f" {word} "
    elif len(stem) >= _MIN_INFIX_STEM_CHARS:
        keyword = stem  # It may be anywhere in a word, as in a hashtag.
    else:
        keyword = f" {stem}"
    return (keyword, *(f" {form} " for form in table.irregular_forms.get(word, ())))


def _get_required_keywords(regex: str) -> frozenset[str] | None:
    """Return keywords of which a text must contain one for a node to match `regex`, or None."""
    abstract_concepts = _load_concept_table().abstract_concepts
    keywords: set[str] = set()
    for alternative in regex.split("|"):
        match = _LEADING_WORD.match(ESCAPE_SEQUENCE.sub(" ", alternative).lower().lstrip(' "'))
        if not match:
            return None
        word, next_character = match.groups()
        is_prefix = next_character not in ("", " ", '"', "-")
        if word in abstract_concepts:
            return None
        if is_prefix and any(concept.startswith(word) for concept in abstract_concepts):
            return None
        keywords.update(_get_keywords(word))
    return frozenset(keywords)


class KeywordPrefilter:
    """Selects the rules that a text could match, and the sentences to parse for them.

    Attributes:
        unanchored_rules: Rules that require no keyword, so that any text could match them.
    """

    def __init__(self, rules: Sequence[GraphRule]) -> None:
        self._rules = rules
        self._keyword_groups: dict[Pattern, list[frozenset[str]]] = {}
        self._unanchored_patterns: set[Pattern] = set()
        self._patterns_by_keyword: dict[str, list[Pattern]] = defaultdict(list)
        all_keywords: set[str] = set()
        for pattern in (pattern for rule in rules for pattern in rule.patterns):
            groups = list(filter(None, map(_get_required_keywords, pattern.regexes)))
            if not groups:
                self._unanchored_patterns.add(pattern)
                continue
            self._keyword_groups[pattern] = groups
            all_keywords.update(*groups)
            for keyword in groups[0]:
                self._patterns_by_keyword[keyword].append(pattern)
        self._automaton = AhoCorasick(all_keywords)
        self.unanchored_rules = self._select_rules_by_patterns(self._unanchored_patterns)

    def select_rules(self, text: str) -> list[GraphRule]:
        """Return the rules whose required patterns all have their keywords in `text`."""
        patterns = self._select_anchored_patterns(self._find_keywords(text))
        if patterns:
            return self._select_rules_by_patterns(patterns | self._unanchored_patterns)
        return self.unanchored_rules if text.strip() else []

    def select_sentences(
        self, rules: Iterable[GraphRule], text: str, sentences: Iterable[Span]
    ) -> Iterator[Span]:
        """Yield the `sentences` of `text` that have the keywords of any pattern of `rules`."""
        patterns = {pattern for rule in rules for pattern in rule.patterns}
        if not patterns.isdisjoint(self._unanchored_patterns):
            yield from sentences
            return
        is_relevant: dict[frozenset[str], bool] = {}
        for start, end in sentences:
            keywords = self._find_keywords(text[start:end])
            if keywords not in is_relevant:
                is_relevant[keywords] = bool(patterns & self._select_anchored_patterns(keywords))
            if is_relevant[keywords]:
                yield start, end

    def _find_keywords(self, text: str) -> frozenset[str]:
        return frozenset(self._automaton.find_matches_as_strings(_pad_words(text), True))

    def _select_anchored_patterns(self, keywords: frozenset[str]) -> set[Pattern]:
        return {
            pattern
            for keyword in keywords
            for pattern in self._patterns_by_keyword.get(keyword, ())
            if not any(map(keywords.isdisjoint, self._keyword_groups[pattern]))
        }

    def _select_rules_by_patterns(self, patterns: set[Pattern]) -> list[GraphRule]:
        return [rule for rule in self._rules if patterns.issuperset(rule.required_patterns)]


class ConceptAligner:
    """Locates the words of one normalized text that concepts came from."""

    def __init__(self, text: str) -> None:
        self._padded_text = _pad_words(text)
        self._occurrence_cache: dict[tuple[str, Span], list[Span]] = {}

    def align_concepts(self, concepts: Iterable[tuple[str, Span]]) -> list[Span]:
        """Return one word's span for every concept that has a word in its sentence.

        Args:
            concepts: (concept, sentence span) pairs. Of a concept's occurrences, the nearest to
                the least ambiguous concept is chosen.
        """
        candidates = []
        for key in concepts:
            if key not in self._occurrence_cache:
                self._occurrence_cache[key] = self._find_occurrences(*key)
            if self._occurrence_cache[key]:
                candidates.append(self._occurrence_cache[key])
        if not candidates:
            return []
        pivot = min(candidates, key=len)[0][0]
        return sorted({min(spans, key=lambda span: abs(span[0] - pivot)) for spans in candidates})

    def _find_occurrences(self, concept: str, sentence: Span) -> list[Span]:
        first_word = WORD.search(concept.lower())
        if not first_word:
            return []
        text = self._padded_text
        spans: list[Span] = []
        for keyword in _get_keywords(first_word[0]):
            offset = sentence[0]
            while len(spans) < _MAX_OCCURRENCES_PER_CONCEPT:
                offset = text.find(keyword, offset, sentence[1] + 2)
                if offset < 0:
                    break
                word_start = text.rfind(" ", 0, offset + 1)
                offset = text.find(" ", offset + 1)
                spans.append((word_start, offset - 1))
        return sorted(spans)
