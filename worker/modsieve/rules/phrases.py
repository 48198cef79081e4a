"""Expand a rule's phrase expressions into the literal strings to search for."""

import math
import re
from itertools import product
from typing import NamedTuple

from modsieve.text.normalizer import normalize_text

MAX_EXPRESSION_CHARS = 2000
MAX_PHRASES_PER_EXPRESSION = 5000
_GRAPH_PATTERN = re.compile(r"(\w+\()?\(\s*\w+\s*/")
_LEADING_WILDCARD = re.compile(r"\*(?=\w)")
_TRAILING_WILDCARD = re.compile(r".*\w\*")
_LINK_OR_MENTION = re.compile(r"https?://|\bwww\.|(?<!\w)@(?!user\b)\w")


class Phrase(NamedTuple):
    """A literal string, and whether a match needs a word boundary at its start and at its end."""

    text: str
    needs_start_boundary: bool
    needs_end_boundary: bool


class PhraseExpression:
    """A phrase as a rule writes it: `a|b` is either word, and `*` at an end completes the word.

    Attributes:
        phrase_count: The number of combinations of alternatives.
        char_count: The total length of those combinations.

    Raises:
        ValueError: If `source` is malformed or exceeds a limit.
    """

    def __init__(self, source: str) -> None:
        if len(source) > MAX_EXPRESSION_CHARS:
            raise ValueError(f"a phrase exceeds the limit of {MAX_EXPRESSION_CHARS:,} characters")
        if _GRAPH_PATTERN.match(source):
            raise ValueError(f"{source!r} is a graph pattern, in a rule with `words`")
        self._groups = [token.split("|") for token in source.split()]
        if not all(map(all, self._groups)):
            raise ValueError(f"{source!r} needs a word on each side of `|`, with no space")
        has_inner_suffix = any(word.endswith("*") for group in self._groups[:-1] for word in group)
        has_inner_prefix = any(word.startswith("*") for group in self._groups[1:] for word in group)
        if has_inner_suffix or has_inner_prefix:
            raise ValueError(
                f"{source!r} has a `*` between words; it can only start or end a phrase"
            )
        self.phrase_count = math.prod(map(len, self._groups))
        if self.phrase_count > MAX_PHRASES_PER_EXPRESSION:
            raise ValueError(
                f"{source!r} expands to more than {MAX_PHRASES_PER_EXPRESSION:,} phrases"
            )
        self.char_count = sum(
            (len(word) + 1) * (self.phrase_count // len(group))
            for group in self._groups
            for word in group
        )

    def expand(self) -> set[Phrase]:
        """Return the normalized phrases for every combination of alternatives.

        Raises:
            ValueError: If a combination cannot occur in normalized text.
        """
        return {
            phrase
            for words in product(*self._groups)
            for phrase in _normalize_phrase(" ".join(words))
        }


def replace_word_separators(text: str) -> str:
    """Replace hyphens and underscores with spaces. Offsets are preserved."""
    return text.replace("-", " ").replace("_", " ")


def _normalize_phrase(source: str) -> set[Phrase]:
    is_suffix = bool(_LEADING_WILDCARD.match(source))
    is_prefix = bool(_TRAILING_WILDCARD.fullmatch(source))
    literal = source.strip("*")
    if _LINK_OR_MENTION.search(literal):
        raise ValueError(f"{source!r}: rules see every link as `link` and every mention as `@user`")

    variants = {normalize_text(literal)}
    if variants != {literal}:
        if is_suffix or is_prefix:
            # The normalizer would correct part of a word to a whole word.
            variants = {literal.lower()}
        else:
            # The normalizer uses letter case to detect names and to split hashtags.
            variants |= {normalize_text(literal.lower()), normalize_text(literal.title())}
    texts = {replace_word_separators(variant).strip() for variant in variants}
    if not all(texts):
        raise ValueError(f"{source!r} is empty after normalization")
    return {
        Phrase(text, text[0].isalnum() and not is_suffix, text[-1].isalnum() and not is_prefix)
        for text in texts
    }
