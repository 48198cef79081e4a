"""Find words that are written in leetspeak, stretched or spaced.

Candidates are located by their *skeleton*: the text with leetspeak folded, separators deleted and
repeated letters collapsed. One vectorized pass computes it for a whole batch, and a regex for the
word then verifies each candidate.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import re2
from ahocorasick_rs import BytesAhoCorasick
from numpy.typing import NDArray

from modsieve.array_types import BoolArray
from modsieve.rules.deobfuscation.post_text import (
    MAX_WORD_CHARS,
    SYMBOLS_BY_LETTER,
    PostText,
    Replacement,
    fold_leetspeak,
)
from modsieve.text.edits import Span
from modsieve.text.lexicon import load_lexicon

_MIN_DISTINCTIVE_WORD_CHARS = 5
"""Shorter words occur by chance in numbers and spaced letters, so they need more evidence."""
_SEPARATORS = " ._/*-"
_IS_SEPARATOR = np.isin(np.arange(256), list(_SEPARATORS.encode()))
_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_SOURCE_TOKEN = re.compile(r"[^\W_]+|[@$!|]")
_LEADING_LETTERS = re.compile(r"[a-z]*")


class SkeletonFinder:
    """Finds obfuscated spellings of those `words` that are not in the lexicon."""

    def __init__(self, words: Iterable[str]) -> None:
        words_by_skeleton = defaultdict(list)
        for word in words:
            if word not in load_lexicon().rank and len(set(word)) > 1:
                words_by_skeleton[_compute_skeleton(word)].append(word)
        self._words_by_pattern = list(words_by_skeleton.values())
        self._automaton = BytesAhoCorasick(words_by_skeleton)

    def select_candidates(self, texts: Sequence[str], original_texts: Sequence[str]) -> set[int]:
        """Return the indexes of the texts whose skeleton contains a word's skeleton."""
        if not self._words_by_pattern:
            return set()
        # The normalizer removes NUL, and `?` keeps adjacent delimiters from being collapsed.
        skeleton = _compute_skeleton("?\0".join(texts))
        indexes = set()
        index = 0
        offset = 0
        for _, start, _ in self._automaton.find_matches_as_indexes(skeleton):
            index += skeleton.count(b"\0", offset, start)
            offset = start
            indexes.add(index)
        return indexes

    def find_replacements(self, post: PostText) -> Iterator[Replacement]:
        """Yield a replacement for every verified candidate in `post`."""
        verifier = _CandidateVerifier(post)
        skeleton, offsets = _compute_skeleton_with_offsets(post.normalized)
        next_starts: dict[int, int] = {}
        for pattern_index, start, end in self._automaton.find_matches_as_indexes(skeleton, True):
            # A periodic word such as `hahaha` can occur at every other offset. Skipping occurrences
            # that overlap the previous one by more than half bounds the work.
            if start < next_starts.get(pattern_index, 0):
                continue
            next_starts[pattern_index] = (start + end) // 2
            for word in self._words_by_pattern[pattern_index]:
                replacement = verifier.verify_candidate(word, offsets[start], offsets[end])
                if replacement:
                    yield replacement


class _CandidateVerifier:
    """Verifies one post's candidates. Its caches keep a repetitive post cheap."""

    def __init__(self, post: PostText) -> None:
        self._post = post
        self._locate_spelling = cache(_locate_spelling)
        self._source_token_counts: dict[Span, int] = {}

    def verify_candidate(self, word: str, window_start: int, window_end: int) -> Replacement | None:
        """Return the replacement if the window, which has the skeleton of `word`, spells it."""
        text = self._post.normalized
        span = self._locate_spelling(word, text[window_start:window_end])
        if span is None:
            return None
        start = window_start + span[0]
        end = window_start + span[1]
        spelling = text[start:end]
        if spelling != word and not _SEPARATOR.search(spelling):
            if _get_enclosing_word(text, start, end) in load_lexicon().rank:
                return None  # `troll` is not a stretched `trol`.
            return Replacement(start, end, word)

        # Spaced letters have no word boundaries, so a distinctive word may be anywhere in them.
        prefix = " " if text[max(0, start - 1) : start].isalnum() else ""
        suffix = " " if text[end : end + 1].isalnum() else ""
        restored = prefix + word + suffix
        if restored == spelling or (restored != word and len(word) < _MIN_DISTINCTIVE_WORD_CHARS):
            return None
        if self._count_source_tokens(start, end) < len(word):
            return None  # The original has ordinary words here, not single letters.
        return Replacement(start, end, restored)

    def _count_source_tokens(self, start: int, end: int) -> int:
        span = self._post.offset_map.to_original(start, end)
        if span not in self._source_token_counts:
            self._source_token_counts[span] = len(_SOURCE_TOKEN.findall(self._post.original, *span))
        return self._source_token_counts[span]


def _mark_run_starts(codes: NDArray[np.uint8]) -> BoolArray:
    is_run_start = np.ones(len(codes), np.bool_)
    np.not_equal(codes[1:], codes[:-1], out=is_run_start[1:])
    return is_run_start


def _compute_skeleton(text: str) -> bytes:
    codes = np.frombuffer(fold_leetspeak(text, _SEPARATORS.encode()), np.uint8)
    return codes[_mark_run_starts(codes)].tobytes()


def _compute_skeleton_with_offsets(text: str) -> tuple[bytes, list[int]]:
    """Return the skeleton, and the offset in `text` of each of its bytes and of its end."""
    codes = np.frombuffer(fold_leetspeak(text), np.uint8)
    offsets = np.flatnonzero(~_IS_SEPARATOR[codes])
    offsets = offsets[_mark_run_starts(codes[offsets])]
    return codes[offsets].tobytes(), [*offsets.tolist(), len(text)]


def _get_enclosing_word(text: str, start: int, end: int) -> str:
    reversed_head = text[max(0, start - MAX_WORD_CHARS) : start][::-1]
    head_length = len(_LEADING_LETTERS.findall(reversed_head)[0])
    tail_length = len(_LEADING_LETTERS.findall(text[end : end + MAX_WORD_CHARS])[0])
    return text[start - head_length : end + tail_length]


def _locate_spelling(word: str, window: str) -> Span | None:
    """Locate `word` in an ASCII `window`: without separators if possible, else with them."""
    contiguous_regex, spaced_regex = _compile_spelling_regexes(word)
    match = contiguous_regex.search(window.encode()) or spaced_regex.search(window.encode())
    if match is None:
        return None
    spelling = _SEPARATOR.sub("", match[0].decode())
    min_letter_count = 1 if len(word) >= _MIN_DISTINCTIVE_WORD_CHARS else len(spelling) / 2
    if sum(map(str.isalpha, spelling)) < min_letter_count:
        return None  # It is a number.
    return match.start(), match.end()


@lru_cache(maxsize=256)
def _compile_spelling_regexes(word: str) -> tuple[Any, Any]:
    """Return RE2 regexes for `word` without and with separators. RE2 does not backtrack."""
    symbols = [letter + SYMBOLS_BY_LETTER.get(letter, "") for letter in word]
    for index in (0, -1):
        symbols[index] = symbols[index].rstrip("!|")  # At a word's edge they are punctuation.
    classes = [f"[{characters}]" for characters in symbols]
    contiguous = "".join(f"{letter_class}+" for letter_class in classes)
    gap = f"[{_SEPARATORS}]*"
    middle = "".join(f"(?:{gap}{letter_class})+" for letter_class in classes[1:-1])
    return re2.compile(contiguous), re2.compile(f"{classes[0]}{middle}{gap}{classes[-1]}")
