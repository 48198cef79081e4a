"""Takes ids, numbers and runs of punctuation out of the text that the models read."""

import math
import re
from collections.abc import Iterator

from modsieve.text.deobfuscation import MAX_WORD_CHARS, deobfuscate_word
from modsieve.text.edits import (
    CONTEXT_LIMIT,
    UNSCORED_SEGMENT,
    Edit,
    Span,
    find_scored_segments,
    move_to_segment,
)
from modsieve.text.lexicon import load_lexicon
from modsieve.text.phrases import MIN_LONG_WORD_CHARS

MIN_ID_PADDING_CHARS = 16
MIN_COMPOSITE_ID_CHARS = 20
MIN_PUNCTUATION_PADDING_CHARS = 6
_MIN_PADDING_FRACTION = 0.2
_MIN_RANDOM_ID_CHARS = 10
_MIN_VOWEL_FRACTION = 0.28

_ALPHANUMERIC = re.compile(r"[A-Za-z0-9]+")
_ID_CANDIDATE = re.compile(
    r"[0-9a-f]{2}(?:[ :][0-9a-f]{2}\b){15,}+|[A-Za-z0-9]++(?:[+/=_-]{1,3}+[A-Za-z0-9]++)*+={0,2}"
)
_HEXADECIMAL = re.compile(r"(?:0x)?[0-9a-fA-F]+")
_RUN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|[0-9]+")
_VOWEL = re.compile(r"[aeiouAEIOU]")
_SYMBOL = r"[!-/:-@\[-`{-~\xa1-\xbf×÷\u2010-\u2bff\u3001-\u303f\U0001f000-\U0001faff]"
_SYMBOL_GAP = re.compile(rf"{_SYMBOL}(?: *+{_SYMBOL})*+")
HAS_SYMBOL_RUN = re.compile(rf"{_SYMBOL}(?: *+{_SYMBOL}|(?<!\S.)(?!\S))").search
HAS_ID = re.compile(rf"[0-9]|(?<![A-Za-z])[A-Za-z]{{{MIN_LONG_WORD_CHARS}}}").search


def _is_id(token: str) -> bool:
    """Return whether an alphanumeric `token` is a number, a hash or a random string."""
    if token.isdigit() or len(token) > MAX_WORD_CHARS:
        return True
    if token.isalpha():
        is_long = len(token) >= MIN_LONG_WORD_CHARS
        return is_long and len(_VOWEL.findall(token)) < _MIN_VOWEL_FRACTION * len(token)
    if not _is_random(token) and not _HEXADECIMAL.fullmatch(token):
        return False
    return deobfuscate_word(token) == token


def _is_random(token: str) -> bool:
    """Return whether `token` changes between digits, capitals and small letters very often."""
    return len(token) >= _MIN_RANDOM_ID_CHARS and len(token) < 4 * len(_RUN.findall(token))


def _find_ids(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield the spans of ids. A UUID, a base64 string or a hex dump is one id."""
    common_words = load_lexicon().common_words
    for match in _ID_CANDIDATE.finditer(text, start, end):
        if not HAS_ID(match[0]):
            continue
        parts = list(_ALPHANUMERIC.finditer(text, *match.span()))
        id_spans = [part.span() for part in parts if _is_id(part[0])]
        has_word = any(len(part[0]) > 2 and part[0].lower() in common_words for part in parts)
        is_long = len(match[0]) >= MIN_COMPOSITE_ID_CHARS
        if id_spans and is_long and not has_word and _is_random(match[0]):
            yield match.span()
        else:
            yield from id_spans


def weigh_ids(token: str) -> int:
    """Return the context weight of the ids and numbers in `token`."""
    char_count = sum(end - start for start, end in _find_ids(token, 0, len(token)))
    return math.ceil(char_count * CONTEXT_LIMIT / MIN_ID_PADDING_CHARS)


def move_ids(text: str) -> Iterator[Edit]:
    """Yield the edits that move ids and numbers to an unscored segment, where they are padding.

    A long id always is. Short ones are when they make up much of a segment.
    """
    for start, end in find_scored_segments(text):
        spans = list(_find_ids(text, start, end))
        char_count = sum(span[1] - span[0] for span in spans)
        if char_count < MIN_ID_PADDING_CHARS:
            continue
        if char_count < _MIN_PADDING_FRACTION * (end - start):
            spans = [span for span in spans if span[1] - span[0] >= MIN_ID_PADDING_CHARS]
        yield from move_to_segment(text, spans, UNSCORED_SEGMENT)


def _find_symbol_runs(text: str, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Yield the start, end and excess of the symbols between two words, if there is an excess.

    The excess counts the symbols, except for one that touches each of the words.
    """
    for match in _SYMBOL_GAP.finditer(text, start, end):
        run_start, run_end = match.span()
        symbols = match[0]
        follows_word = run_start > start and text[run_start - 1] != " "
        precedes_word = run_end < end and text[run_end] != " "
        excess = len(symbols) - symbols.count(" ") - int(follows_word) - int(precedes_word)
        if precedes_word and symbols[-1] == "@":
            run_end -= 1
        if excess > 0 and symbols not in ("(((", ")))"):  # triple parentheses mark a name
            yield run_start, run_end, excess


def weigh_punctuation(token: str) -> int:
    """Return the context weight of the punctuation and symbols in `token`."""
    excess = sum(run[2] for run in _find_symbol_runs(token, 0, len(token)))
    return excess * CONTEXT_LIMIT // MIN_PUNCTUATION_PADDING_CHARS


def remove_punctuation(text: str) -> Iterator[Edit]:
    """Yield the edits that remove long runs of symbols, or all runs if they fill a segment."""
    for start, end in find_scored_segments(text):
        runs = list(_find_symbol_runs(text, start, end))
        excess = sum(run[2] for run in runs)
        if excess < max(MIN_PUNCTUATION_PADDING_CHARS, _MIN_PADDING_FRACTION / 2 * (end - start)):
            runs = [run for run in runs if run[2] >= MIN_PUNCTUATION_PADDING_CHARS]
        for run_start, run_end, _ in runs:
            ends_sentence = text[run_start] in ".!?" and text[run_start - 1 : run_start].isalnum()
            yield Edit(run_start + int(ends_sentence), run_end, " ")
