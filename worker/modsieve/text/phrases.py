"""Finds English phrases inside handles, link addresses, attribute values and unspaced text."""

import re
from collections.abc import Iterator
from itertools import groupby

from modsieve.text.deobfuscation import MAX_WORD_CHARS, deobfuscate_word, split_identifier
from modsieve.text.edits import SCORED_SEGMENT, Edit
from modsieve.text.lexicon import load_lexicon

MIN_LONG_WORD_CHARS = 25
LONG_WORD = re.compile(rf"(?<![A-Za-z])[A-Za-z]{{{MIN_LONG_WORD_CHARS},}}+")

_MIN_UNSPACED_CHARS = 12
_MIN_ENGLISH_FRACTION = 0.75
_SECOND_PERSON = frozenset(("you", "your", "youre", "yourself", "yourselves", "ur"))
_CLAUSE_WORDS = _SECOND_PERSON.union(
    ("i", "me", "we", "she", "they", "them", "these", "those", "are", "should", "must", "will")
)
_ADDRESS_WORDS = frozenset(("http", "https", "www", "com", "org", "net", "html", "php", "url"))
_PERCENT_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]+")
_STRETCHED_LETTER = re.compile(r"(.)(?=\1\1)")


def _is_english(words: list[str]) -> bool:
    """Return whether familiar words of a plausible length make up most of the letters."""
    familiar_words = load_lexicon().familiar_words
    letter_count = sum(map(len, words))
    familiar_count = sum(len(word) for word in words if word in familiar_words)
    has_plausible_lengths = letter_count >= 2.5 * len(words)
    return has_plausible_lengths and familiar_count >= _MIN_ENGLISH_FRACTION * letter_count


def _is_statement(words: list[str]) -> bool:
    """Return whether `words` may say something about someone, unlike a name or a topic."""
    lexicon = load_lexicon()
    offensive_count = sum(word in lexicon.offensive_words for word in words)
    if len(words) >= 3:
        return offensive_count > 0 or not _CLAUSE_WORDS.isdisjoint(words)
    is_addressed = not _SECOND_PERSON.isdisjoint(words)
    return offensive_count == 2 or (is_addressed and not lexicon.sensitive_words.isdisjoint(words))


def _split_words(identifier: str) -> Iterator[str]:
    lexicon = load_lexicon()
    for part in _ALPHANUMERIC.findall(split_identifier(_PERCENT_ESCAPE.sub(" ", identifier))):
        if part.lower() in _ADDRESS_WORDS:
            continue
        if len(part) >= _MIN_UNSPACED_CHARS and part.isalpha() and part.lower() not in lexicon.rank:
            yield from lexicon.segment_words(part.lower())
        elif len(part) < MIN_LONG_WORD_CHARS:
            yield from deobfuscate_word(part).lower().split()


def _select_statements(words: list[str]) -> str:
    if _is_english(words):
        return " ".join(words) if _is_statement(words) else ""
    statements = []
    for is_familiar, group in groupby(words, load_lexicon().familiar_words.__contains__):
        run = list(group)
        if is_familiar and _is_english(run) and _is_statement(run):
            statements += run
    return " ".join(statements)


def append_phrase(text: str, start: int, end: int, identifier: str | None = None) -> Iterator[Edit]:
    """Yield an edit that adds the statement in `text[start:end]`, if any, as a scored segment.

    Args:
        identifier: The decoded value to search, if it is not `text[start:end]`.
    """
    if identifier is None:
        identifier = text[start:end]
    if identifier.lower() in load_lexicon().offensive_words and identifier not in _ADDRESS_WORDS:
        phrase = identifier
    else:
        phrase = _select_statements(list(_split_words(identifier)))
    if phrase:
        yield Edit(start, end, phrase, SCORED_SEGMENT)


def split_long_words(text: str) -> Iterator[Edit]:
    """Yield the edits that split unspaced English, or copy a statement out of other letters."""
    for match in LONG_WORD.finditer(text):
        letters = _STRETCHED_LETTER.sub("", match[0].lower())
        if len(letters) < MIN_LONG_WORD_CHARS:
            yield Edit(*match.span(), deobfuscate_word(match[0][:1] + letters[1:]))
            continue
        words = load_lexicon().segment_words(letters)
        if _is_english(words):
            if len(letters) > MAX_WORD_CHARS or _is_statement(words):
                yield Edit(*match.span(), " ".join(words))
            continue
        phrase = _select_statements(words)
        if phrase:
            yield Edit(*match.span(), phrase, SCORED_SEGMENT)
