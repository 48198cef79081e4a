"""The English and foreign word lists, with the indexes that de-obfuscation searches."""

import math
import re
from collections import defaultdict
from functools import cache
from importlib.resources import files
from itertools import islice

from ahocorasick_rs import AhoCorasick

_PLACEHOLDERS = frozenset(("user", "link"))
_COMMON_RANK = 4000
_FAMILIAR_RANK = 12_000
_COMMON_SHORT_WORD_RANK = 300
_MAX_SEGMENT_CHARS = 16
_SUFFIX_CHARS = 4
_UNKNOWN_LETTER_COST = 14.0
_MIN_COMPOUND_CHARS = 7
_DOUBLED_LETTER = re.compile(r"(.)\1")
_TRIPLED_LETTER = re.compile(r"(.)\1\1")
_REPEATED_LETTER = re.compile(r"(.)(?=\1)")

VIOLENT_WORDS = (
    "kill", "killed", "killing", "murder", "murdered", "shoot", "stab", "strangle", "lynch", "rape",
    "raped", "die", "dead", "death", "hate", "hang", "burn", "bomb", "slaughter", "torture",
)  # fmt: skip
"""Words that threats use, but that are too frequent in harmless posts to be marked offensive."""


def collapse_repeats(word: str) -> str:
    """Return `word` with each run of one character reduced to a single character."""
    return _REPEATED_LETTER.sub("", word)


class Lexicon:
    """English words by frequency.

    Attributes:
        rank: The frequency rank of every word, from 0.
        offensive_words: The words that occur mostly in offensive posts (`!` in the file).
        sensitive_words: The offensive and the violent words, which people obfuscate.
        common_words: The words that a split compound may consist of.
        phrase_words: The words that a split compound of five words or more may consist of.
        familiar_words: The words that are frequent enough to be evidence of English.
        foreign_words: Frequent words of other languages that are rare in English.
        shared_words: Frequent words of other languages that are also English (`?` in the file).
        english_only_words: The familiar words of three letters or more in neither of those sets.
        words_by_skeleton: Familiar words by their `collapse_repeats` form, most frequent first.
    """

    def __init__(self, lines: list[str], foreign_lines: list[str]) -> None:
        self.rank = {line.rstrip("!"): rank for rank, line in enumerate(lines)}
        offensive_words = [line[:-1] for line in lines if line.endswith("!")]
        self.offensive_words = frozenset(offensive_words)
        self.sensitive_words = self.offensive_words.union(VIOLENT_WORDS)
        self.common_words = self.sensitive_words | {
            word for word, rank in self.rank.items() if _is_frequent(word, rank)
        }
        self.familiar_words = self.common_words.union(islice(self.rank, _FAMILIAR_RANK))
        self.phrase_words = self.common_words.union(
            word for word in islice(self.rank, _COMMON_RANK) if len(word) == 3
        )
        self.foreign_words = frozenset(line for line in foreign_lines if not line.endswith("?"))
        self.shared_words = frozenset(line[:-1] for line in foreign_lines if line.endswith("?"))
        self.english_only_words = frozenset(
            word
            for word in self.familiar_words - self.foreign_words - self.shared_words - _PLACEHOLDERS
            if len(word) > 2
        )
        self.offensive_words_by_length: dict[int, list[str]] = defaultdict(list)
        self._typo_variants: dict[str, str] = {}
        for word in offensive_words:
            self.offensive_words_by_length[len(word)].append(word)
            for variant in _list_typos(word):
                self._typo_variants.setdefault(variant, word)
        self._suffixes = {word[-_SUFFIX_CHARS:] for word in self.rank}
        self._typo_outlines = {word[:3] + word[-2:] for word in offensive_words}
        self._typo_suffixes = {word[2:] for word in offensive_words}
        self.words_by_skeleton: dict[str, list[str]] = defaultdict(list)
        for word in sorted(self.familiar_words & self.rank.keys(), key=self.rank.__getitem__):
            self.words_by_skeleton[collapse_repeats(word)].append(word)
        self._find_sensitive_words = AhoCorasick(self.sensitive_words).find_matches_as_indexes
        self._find_phrase_words = AhoCorasick(self.phrase_words).find_matches_as_indexes

    def correct_typo(self, word: str) -> str | None:
        """Return the offensive word that `word` spells with a letter swapped, missing or added."""
        if word in self._typo_variants:
            return self._typo_variants[word]
        if self._may_have_added_letter(word):
            for index in range(len(word) - 1):
                shorter = word[:index] + word[index + 1 :]
                if shorter in self.offensive_words:
                    return shorter
        return None

    def may_be_obfuscated(self, word: str) -> bool:
        """Return False if no correction can apply to `word`, a lower-case word outside `rank`."""
        if word in self.foreign_words:
            return False
        if word in self._typo_variants or self._may_have_added_letter(word):
            return True
        if _DOUBLED_LETTER.search(word) and (
            _TRIPLED_LETTER.search(word) or collapse_repeats(word) in self.words_by_skeleton
        ):
            return True
        return self.is_sensitive_compound(word)

    def _may_have_added_letter(self, word: str) -> bool:
        # The added letter is among the first three, in the middle, or before the last.
        return len(word) > 5 and (
            word[3:] in self._typo_suffixes
            or word[:3] + word[-2:] in self._typo_outlines
            or word[:-2] + word[-1] in self.offensive_words
        )

    def is_sensitive_compound(self, letters: str) -> bool:
        """Return whether `letters` can be split into `phrase_words`, one of them sensitive."""
        if len(letters) < _MIN_COMPOUND_CHARS:
            return False
        sensitive_matches = self._find_sensitive_words(letters, True)
        if not sensitive_matches:
            return False
        sensitive_spans = {match[1:] for match in sensitive_matches}
        boundaries = {0}
        boundaries_after_sensitive = set()
        for _, start, end in self._find_phrase_words(letters, True):  # ordered by `end`
            if start in boundaries:
                boundaries.add(end)
                if start in boundaries_after_sensitive or (start, end) in sensitive_spans:
                    boundaries_after_sensitive.add(end)
        return len(letters) in boundaries_after_sensitive

    def segment_words(self, letters: str) -> list[str]:
        """Return the most probable words of unspaced lower-case `letters`, by a unigram model.

        Adjacent letters that belong to no word are returned as one item.
        """
        ranks = self.rank
        costs = [0.0]
        word_starts = [0]
        for end in range(1, len(letters) + 1):
            best_cost = costs[-1] + _UNKNOWN_LETTER_COST
            best_start = end - 1
            for start in range(end - 1, max(0, end - _MAX_SEGMENT_CHARS) - 1, -1):
                word = letters[start:end]
                if word in ranks:
                    cost = costs[start] + math.log(10 * (ranks[word] + 1))
                    if cost <= best_cost:
                        best_cost = cost
                        best_start = start
                elif end - start == _SUFFIX_CHARS and word not in self._suffixes:
                    break
            costs.append(best_cost)
            word_starts.append(best_start)

        spans: list[tuple[int, int]] = []
        end = len(letters)
        next_is_unknown = False
        while end:
            start = word_starts[end]
            is_unknown = end - start == 1 and letters[start] not in "ai"
            if is_unknown and next_is_unknown:
                end = spans.pop()[1]
            spans.append((start, end))
            end = start
            next_is_unknown = is_unknown
        return [letters[start:end] for start, end in reversed(spans)]


def _is_frequent(word: str, rank: int) -> bool:
    if len(word) == 1:
        return word in "aiu"
    return rank < (_COMMON_RANK if len(word) > 3 else _COMMON_SHORT_WORD_RANK)


def _list_typos(word: str) -> list[str]:
    typos = []
    for index in range(1, len(word) - 1):
        if len(word) >= 5:
            typos.append(word[:index] + word[index + 1] + word[index] + word[index + 2 :])
        if len(word) >= 6:
            typos.append(word[:index] + word[index + 1 :])
    return typos


@cache
def load_lexicon() -> Lexicon:
    """Return the packaged lexicon, which is read on the first call."""
    package = files(__package__)
    return Lexicon(
        package.joinpath("lexicon.txt").read_text("ascii").split(),
        package.joinpath("foreign_words.txt").read_text("ascii").split(),
    )
