"""Streams the records of a JSON document.

The document is only split here, and every record is parsed separately. Incremental parsers stop at
the first invalid item, and reject the NaN and lone surrogates that `parse_json` accepts.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

from modsieve.errors import PostError
from modsieve.reading.errors import InputError
from modsieve.reading.lines import (
    LINE_ENDINGS,
    MAX_ROW_CHARS,
    NumberedRecord,
    build_too_long_error,
    find_encoding_error,
)
from modsieve.records import parse_json

_STRING_CONTENT = r'(?:[^"\\]++|\\.)*+'
_STRING_REMAINDER = re.compile(_STRING_CONTENT + '"')
# Everything up to the next delimiter, or up to a string that is not closed in this chunk.
_SEGMENT = re.compile(r'(?:[^"\[\]{},]++|"' + _STRING_CONTENT + r'")*+')
_OPENING_BRACKETS = ("[", "{")
_CLOSING_BRACKETS = ("]", "}")
_RECORDS_HINT = "; if it contains a list of posts, name that list with --records"
_MAX_KEY_CHARS = 1_000

_Token = tuple[str, str, int]
"""Text, the delimiter that follows it (empty at the end of a chunk), and the line number."""


@dataclass(slots=True)
class _Container:
    """An open array or object, with its dotted path and the index of its current item."""

    path: str
    is_array: bool
    item_index: int = 0


class _RecordBuffer:
    """Accumulates the text of one record, up to `MAX_ROW_CHARS`."""

    def __init__(self) -> None:
        self.first_line_number = 0
        self._parts: list[str] = []
        self._size = 0

    def append(self, text: str, line_number: int) -> None:
        if not self.first_line_number:
            if not text or text.isspace():
                return
            self.first_line_number = line_number
        self._size += len(text)
        if self._size <= MAX_ROW_CHARS:
            self._parts.append(text)

    def get_text(self) -> str | None:
        return "".join(self._parts) if self._size <= MAX_ROW_CHARS else None

    def parse(self) -> Iterator[NumberedRecord]:
        """Yield the record, unless the buffer is empty."""
        if self.first_line_number:
            yield self.first_line_number, parse_json_row(self.get_text(), accept_string=True)


def parse_json_row(text: str | bytes | None, *, accept_string: bool = False) -> Any:
    """Return the record in `text`, or its `PostError`.

    Args:
        text: One JSON value, or None for a row that is too long.
        accept_string: Whether a JSON string is a post's text rather than an error.
    """
    if text is None:
        return build_too_long_error(_RECORDS_HINT)
    if isinstance(text, str) and (encoding_error := find_encoding_error(text)):
        return encoding_error
    try:
        record = parse_json(text)
    except PostError as error:
        return error
    if isinstance(record, str) and not accept_string:
        return PostError("not_an_object", "the record is a string, not an object")
    return record


def read_json_document(chunks: Iterator[str], line_number: int) -> Iterator[NumberedRecord]:
    """Yield the items of every top-level array, and every other top-level value."""
    tokens = _tokenize(chunks, line_number)
    buffer = _RecordBuffer()
    depth = 0
    for text, delimiter, line_number in tokens:
        if depth == 0 and delimiter in ("[", "{", ","):
            buffer.append(text, line_number)
            yield from buffer.parse()
            buffer = _RecordBuffer()
            if delimiter == "[":
                yield from _read_array_items(tokens, line_number)
            elif delimiter == "{":
                buffer.append(delimiter, line_number)
                depth = 1
            continue
        buffer.append(text + delimiter, line_number)
        if delimiter in _OPENING_BRACKETS:
            depth += 1
        elif delimiter in _CLOSING_BRACKETS and depth > 0:
            depth -= 1
            if depth == 0:
                yield from buffer.parse()
                buffer = _RecordBuffer()
    if depth > 0:
        yield buffer.first_line_number, _build_truncation_error()
    else:
        yield from buffer.parse()


def read_json_list(chunks: Iterator[str], line_number: int, path: str) -> Iterator[NumberedRecord]:
    """Yield the items of every array at the dotted `path`, where `*` matches any array index.

    Raises:
        InputError: If no array has that path.
    """
    path_pattern = re.compile(re.escape(f".{path}").replace(r"\*", r"\d+"))
    max_depth = path.count(".") + 1
    tokens = _tokenize(chunks, line_number)
    containers: list[_Container] = []
    skipped_depth = 0  # open containers below those that can be on the path
    key_buffer = _RecordBuffer()
    has_match = False
    for text, delimiter, line_number in tokens:
        key_buffer.append(text, line_number)
        if not delimiter:
            continue
        if delimiter in _OPENING_BRACKETS and skipped_depth:
            skipped_depth += 1
        elif delimiter in _OPENING_BRACKETS:
            child_path = _get_child_path(containers, key_buffer.get_text())
            is_match = path_pattern.fullmatch(child_path)
            if is_match and delimiter == "[":
                has_match = True
                is_closed = yield from _read_array_items(tokens, line_number)
                if not is_closed:
                    return
            elif is_match:
                yield line_number, PostError("wrong_shape", f"`{path}` is an object, not a list")
                skipped_depth = 1
            elif len(containers) < max_depth:
                containers.append(_Container(child_path, is_array=delimiter == "["))
            else:
                skipped_depth = 1
        elif skipped_depth:
            if delimiter in _CLOSING_BRACKETS:
                skipped_depth -= 1
        elif containers and delimiter == ",":
            containers[-1].item_index += 1
        elif containers:
            containers.pop()
        elif delimiter != ",":
            yield line_number, PostError("not_json", "a closing bracket has no opening bracket")
        key_buffer = _RecordBuffer()
    if not has_match:
        raise InputError(f"--records: the document has no list at `{path}`")
    if containers or skipped_depth:
        yield line_number, _build_truncation_error()


def _get_child_path(containers: list[_Container], key_text: str | None) -> str:
    """Return the path, with a leading dot, of the value that follows `key_text` (`"key":`)."""
    if not containers:
        return ""
    parent = containers[-1]
    if parent.is_array:
        return f"{parent.path}.{parent.item_index}"
    key = parse_json_row((key_text or "").rstrip().removesuffix(":"), accept_string=True)
    is_usable = isinstance(key, str) and len(key) <= _MAX_KEY_CHARS
    return f"{parent.path}.{key if is_usable else ''}"


def _read_array_items(
    tokens: Iterator[_Token], line_number: int
) -> Generator[NumberedRecord, None, bool]:
    """Yield the items of the array that was just opened. Return whether it was closed."""
    buffer = _RecordBuffer()
    depth = 0
    for text, delimiter, line_number in tokens:
        if depth == 0 and delimiter in (",", "]"):
            buffer.append(text, line_number)
            yield from buffer.parse()
            if delimiter == "]":
                return True
            buffer = _RecordBuffer()
            continue
        buffer.append(text + delimiter, line_number)
        if delimiter in _OPENING_BRACKETS:
            depth += 1
        elif delimiter in _CLOSING_BRACKETS and depth > 0:
            depth -= 1
    yield buffer.first_line_number or line_number, _build_truncation_error()
    return False


def _tokenize(chunks: Iterator[str], line_number: int) -> Iterator[_Token]:
    """Split chunks at brackets and commas. A line ending closes an unterminated string."""
    is_in_string = False
    for chunk in chunks:
        start = 0
        position = 0
        if is_in_string:
            remainder = _STRING_REMAINDER.match(chunk)
            is_in_string = remainder is None
            position = remainder.end() if remainder else len(chunk)
        while position < len(chunk):
            segment = _SEGMENT.match(chunk, position)
            assert segment  # the pattern matches the empty string
            end = segment.end()
            delimiter = chunk[end : end + 1]
            if delimiter in ("", '"'):
                is_in_string = delimiter == '"'
                break
            yield chunk[start:end], delimiter, line_number
            start = end + 1
            position = start
        yield chunk[start:], "", line_number
        if chunk.endswith(LINE_ENDINGS):
            line_number += 1
            is_in_string = False


def _build_truncation_error() -> PostError:
    return PostError("not_json", "this JSON never ends: the file is truncated, or lacks a bracket")
