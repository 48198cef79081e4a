"""Splits text into numbered lines of bounded length."""

import re
from collections.abc import Iterator
from typing import Any, TextIO

from modsieve.errors import PostError

MAX_ROW_CHARS = 4_000_000
LINE_ENDINGS = ("\n", "\r")
BLANK_LINE_CODE = "blank_line"

Line = tuple[int, str | None]
"""A line number, and the line with its ending, or None if it is too long."""
NumberedRecord = tuple[int | str, Any]
"""A row's position, and its record, its plain text or its `PostError`."""

# The `surrogateescape` error handler maps undecodable bytes to these code points.
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def read_chunks(file: TextIO) -> Iterator[str]:
    """Yield the lines of `file`. A line over `MAX_ROW_CHARS` is yielded in several chunks."""
    while chunk := file.readline(MAX_ROW_CHARS):
        if len(chunk) == MAX_ROW_CHARS:
            backslash_count = len(chunk) - len(chunk.rstrip("\\"))
            if backslash_count % 2:
                chunk += file.read(1)  # keeps a JSON escape sequence in one chunk
        yield chunk.removeprefix("\ufeff")  # concatenated files have several byte order marks


def join_lines(
    chunks: Iterator[str], line_number: int, endings: tuple[str, ...] = LINE_ENDINGS
) -> Iterator[Line]:
    """Join chunks into lines that end with one of `endings`, numbered from `line_number`."""
    parts: list[str] = []
    size = 0
    for chunk in chunks:
        size += len(chunk)
        if size <= MAX_ROW_CHARS:
            parts.append(chunk)
        if chunk.endswith(endings):
            yield line_number, "".join(parts) if size <= MAX_ROW_CHARS else None
            line_number += 1
            parts = []
            size = 0
    if size:
        yield line_number, "".join(parts) if size <= MAX_ROW_CHARS else None


def parse_plain_line(line: str | None) -> str | PostError:
    """Return a line's text without its line ending, or its error."""
    if line is None:
        return build_too_long_error()
    return find_encoding_error(line) or line.rstrip("\r\n")


def find_encoding_error(text: str) -> PostError | None:
    """Return an error if `text` was decoded from invalid bytes."""
    if text.isascii() or not _UNDECODED_BYTE.search(text):
        return None
    message = "the row is not UTF-8: name the file's encoding, as in --encoding cp1252"
    return PostError("bad_encoding", message)


def build_too_long_error(hint: str = "") -> PostError:
    """Return the error for a row over `MAX_ROW_CHARS`, with `hint` appended to its message."""
    return PostError("row_too_long", f"the row has more than {MAX_ROW_CHARS:,} characters{hint}")


def build_blank_line_error() -> PostError:
    """Return the placeholder for a blank line on a pipe, which is not a bad row."""
    return PostError(BLANK_LINE_CODE, "the line is blank")
