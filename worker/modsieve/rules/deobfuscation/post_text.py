"""The types and the character mapping that all restoration methods use."""

from functools import cached_property
from typing import NamedTuple

from modsieve.text.normalizer import OffsetMap

MAX_WORD_CHARS = 48
SYMBOLS_BY_LETTER = {
    "a": "4@", "b": "8", "e": "3", "g": "69", "i": "1!|", "l": "1!|", "o": "0", "s": "5$", "t": "7",
}  # fmt: skip
_LETTERS_BY_SYMBOL = {
    symbol: letter for letter, symbols in SYMBOLS_BY_LETTER.items() for symbol in symbols
}
_FOLD_TABLE = bytes.maketrans(
    ("i" + "".join(_LETTERS_BY_SYMBOL)).encode(),
    ("l" + "".join(_LETTERS_BY_SYMBOL.values())).encode(),
)


def fold_leetspeak(text: str, delete: bytes = b"") -> bytes:
    """Map every character of lower-case `text` to one byte, omitting those in `delete`.

    Leetspeak becomes its letter, `i` becomes `l` since `1` is either, and non-ASCII becomes `?`.
    """
    return text.encode("ascii", "replace").translate(_FOLD_TABLE, delete)


class Replacement(NamedTuple):
    """Replace `[start:end]` of the normalized text with `text`."""

    start: int
    end: int
    text: str


class PostText:
    """One post's normalized and original text. The offset map is built on first use."""

    def __init__(self, normalized: str, original: str) -> None:
        self.normalized = normalized
        self.original = original

    @cached_property
    def offset_map(self) -> OffsetMap:
        return OffsetMap(self.original)
