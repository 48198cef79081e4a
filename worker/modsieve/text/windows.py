"""Splits normalized text into the windows that the models score."""

import re
from collections.abc import Iterator

from modsieve.text.edits import Span

MAX_WINDOW_BYTES = 400
"""A segment up to this size is one window. No tokenizer makes more tokens than there are bytes."""
WINDOW_CHARS = 200

_MAX_JOINED_CHARS = 100  # the screen pools by mean, so harmless neighbors hide a short attack
_OVERLAP_CHARS = 60
_MAX_SEPARATE_SEGMENTS = 16
_SENTENCE = re.compile(r"[^ ].*?(?:[.!?][\"')]*+(?= )|$)")
_SCORED_SEGMENT = re.compile(r"(?:\A|(?<=\n))[^\n\t]+")
_PLACEHOLDERS_ONLY = re.compile(r"(?:@user|link|[ -/:-@])*+")


def _fits_window(text: str, start: int, end: int) -> bool:
    return end - start <= WINDOW_CHARS and len(text[start:end].encode()) <= MAX_WINDOW_BYTES


def _split_sentence(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield overlapping spans, so that a phrase across a boundary is in one of them in full."""
    while not _fits_window(text, start, end):
        size = WINDOW_CHARS
        if not _fits_window(text, start, start + size):
            size = MAX_WINDOW_BYTES // 4
        space_index = text.rfind(" ", start + size - size // 4, start + size)
        stop = space_index if space_index >= 0 else start + size
        yield start, stop
        overlap_start = stop - _OVERLAP_CHARS * size // WINDOW_CHARS
        start = text.find(" ", overlap_start, stop) + 1 or overlap_start
    yield start, end


def _split_segment(text: str, start: int, end: int) -> list[Span]:
    if len(text[start:end].encode()) <= MAX_WINDOW_BYTES:
        return [(start, end)]
    windows: list[Span] = []
    for sentence in _SENTENCE.finditer(text, start, end):
        if windows and sentence.end() - windows[-1][0] <= _MAX_JOINED_CHARS:
            windows[-1] = (windows[-1][0], sentence.end())
        else:
            windows += _split_sentence(text, *sentence.span())
    return windows


def split_windows(text: str) -> list[Span]:
    """Return the spans of normalized `text` to score, at least one, of `MAX_WINDOW_BYTES` at most.

    A line feed starts a segment that gets separate windows, and a tab one that gets none. Past
    the first few, short segments share windows, so that the count is bounded by the text length.
    """
    if "\n" not in text and "\t" not in text:
        if len(text.encode()) <= MAX_WINDOW_BYTES:
            return [(0, len(text))]
        return _split_segment(text, 0, len(text)) or [(0, 0)]
    segments = [match.span() for match in _SCORED_SEGMENT.finditer(text)]
    with_words = [span for span in segments if not _PLACEHOLDERS_ONLY.fullmatch(text, *span)]
    windows: list[Span] = []
    for index, (start, end) in enumerate(with_words or segments[:1]):
        if index >= _MAX_SEPARATE_SEGMENTS and end - windows[-1][0] <= _MAX_JOINED_CHARS:
            windows[-1] = (windows[-1][0], end)
        else:
            windows += _split_segment(text, start, end)
    return windows or [(0, 0)]


def estimate_tokens(text: str) -> int:
    """Return an estimate of the token count of `text`, for sizing batches without a tokenizer."""
    return 12 + (len(text) // 4 if text.isascii() else len(text))
