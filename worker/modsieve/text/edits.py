"""Text edits, the normalization steps that produce them, and their offset bookkeeping."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

Span = tuple[int, int]

SCORED_SEGMENT = "\x1e"
"""Starts a segment that gets separate windows. The last step writes it as a line feed."""
UNSCORED_SEGMENT = "\x1f"
"""Starts a segment that only rules read. The last step writes it as a tab."""
CONTEXT_LIMIT = 24
"""The total context weight from which a post cannot be normalized token by token."""

_SCORED_SEGMENT = re.compile(r"(?:\A|(?<=\x1e))[^\x1e\x1f]+")


class Edit(NamedTuple):
    """Replace `text[start:end]` with `replacement`.

    If `append_after` is set, `text[start:end]` stays, and `append_after + replacement` is added to
    the end of the text. The edits that replace must be ordered and must not overlap.
    """

    start: int
    end: int
    replacement: str
    append_after: str = ""


def require_context(text: str) -> int:
    """Return the context weight of a token that must be normalized with the whole post."""
    return CONTEXT_LIMIT


@dataclass(frozen=True, slots=True)
class RegexStep:
    """A normalization step that is one substitution.

    Attributes:
        applies: A cheap test that lets most texts skip the step.
        weigh_context: For a step that acts across spaces, returns the context weight of one token.
            The step must act on each token separately if a post's total is under `CONTEXT_LIMIT`.
        acts_below_limit: False if the step changes nothing in that case.
    """

    applies: Callable[[str], object]
    pattern: re.Pattern[str]
    replacement: str | Callable[[re.Match[str]], str]
    weigh_context: Callable[[str], int] | None = None
    acts_below_limit: bool = True

    def rewrite(self, text: str) -> str:
        """Return `text` after this step."""
        return self.pattern.sub(self.replacement, text)

    def find_edits(self, text: str) -> Iterator[Edit]:
        """Yield the edits that `rewrite` makes."""
        for match in self.pattern.finditer(text):
            replacement = self.replacement
            if not isinstance(replacement, str):
                replacement = replacement(match)
            if replacement != match[0]:
                yield Edit(match.start(), match.end(), replacement)


@dataclass(frozen=True, slots=True)
class ParserStep:
    """A normalization step whose edits come from a function. See `RegexStep` for the rest."""

    applies: Callable[[str], object]
    find_edits: Callable[[str], Iterable[Edit]]
    weigh_context: Callable[[str], int] | None = None
    acts_below_limit: bool = True

    def rewrite(self, text: str) -> str:
        """Return `text` after this step."""
        edits = list(self.find_edits(text))
        return EditedText(text, edits).text if edits else text


Step = RegexStep | ParserStep


def find_scored_segments(text: str) -> list[Span]:
    """Return the spans of the main text and of the other segments that the models read."""
    if SCORED_SEGMENT not in text and UNSCORED_SEGMENT not in text:
        return [(0, len(text))]
    return [match.span() for match in _SCORED_SEGMENT.finditer(text)]


def move_to_segment(text: str, spans: Iterable[Span], separator: str) -> Iterator[Edit]:
    """Yield the edits that move `spans`, in order, to one new segment that `separator` starts."""
    for start, end in spans:
        yield Edit(start, end, " ")
        yield Edit(start, end, text[start:end], separator)
        separator = " "


class EditedText:
    """The result of applying edits to a text, as pieces that each have a source span."""

    def __init__(self, source: str, edits: Iterable[Edit]) -> None:
        pieces: list[tuple[int, int, str]] = []
        appended: list[tuple[int, int, str]] = []
        position = 0
        for start, end, replacement, append_after in edits:
            if append_after:
                appended.append((start, start, append_after))
                appended.append((start, end, replacement))
                continue
            if start > position:
                pieces.append((position, start, source[position:start]))
            if replacement:
                pieces.append((start, end, replacement))
            position = end
        pieces.append((position, len(source), source[position:]))
        self._source = source
        self._pieces = pieces + appended
        self._piece_starts: list[int] = []
        self.text = "".join([piece[2] for piece in self._pieces])

    def to_source(self, start: int, end: int) -> Span:
        """Return the source span of `self.text[start:end]`. A replacement maps as a whole."""
        if not self._piece_starts:
            position = 0
            for _, _, piece_text in self._pieces:
                self._piece_starts.append(position)
                position += len(piece_text)
        first_index = bisect_right(self._piece_starts, start) - 1
        last_index = max(first_index, bisect_left(self._piece_starts, end) - 1)
        first_span = self._map_within_piece(first_index, start, end)
        last_span = self._map_within_piece(last_index, start, end)
        return min(first_span[0], last_span[0]), max(first_span[1], last_span[1])

    def _map_within_piece(self, index: int, start: int, end: int) -> Span:
        source_start, source_end, piece_text = self._pieces[index]
        is_copy = len(piece_text) == source_end - source_start and self._source.startswith(
            piece_text, source_start
        )
        if not is_copy:
            return source_start, source_end
        shift = source_start - self._piece_starts[index]
        return min(max(start + shift, source_start), source_end), min(end + shift, source_end)
