"""Reads CSV and TSV with any common separator, below optional title rows."""

import csv
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from modsieve.errors import PostError
from modsieve.reading.errors import InputError
from modsieve.reading.layout import Layout
from modsieve.reading.lines import (
    MAX_ROW_CHARS,
    Line,
    NumberedRecord,
    build_too_long_error,
    find_encoding_error,
)
from modsieve.reading.tables import (
    MAX_COLUMNS,
    MAX_TITLE_ROWS,
    TableRow,
    check_text_columns,
    describe_missing_header,
    describe_skipped_rows,
    trim_header,
)

_SINGLE_COLUMN_SEPARATOR = "\x1f"  # does not occur in text, so it splits nothing
_SEPARATORS = (_SINGLE_COLUMN_SEPARATOR, "\t", ",", ";", "|")
# Characters parsed again after stray quotes, per character of input. This keeps the time linear.
_MAX_BACKTRACK_RATIO = 20

csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARS + 1))


def find_separator(line: str, layout: Layout) -> str | None:
    """Return the separator that splits `line` into the widest header with a text column."""
    best_separator = None
    best_column_count = 0
    for separator in _SEPARATORS:
        names = _split_header(line, separator)
        if best_column_count < len(names) <= MAX_COLUMNS and layout.find_text_columns(names):
            best_separator = separator
            best_column_count = len(names)
    return best_separator


def read_csv(
    lines: Iterator[Line], layout: Layout, on_warning: Callable[[str], object]
) -> Iterator[NumberedRecord]:
    """Yield the rows below the header. Empty rows and repeated headers are skipped.

    Raises:
        InputError: If there is no usable header, or too many quotes are unbalanced.
    """
    title_lines, header, separator = _find_header(lines, layout)
    names = trim_header(_split_header(header, separator))
    check_text_columns(names, layout)
    title_rows = [_split_header(line, separator) for line in title_lines]
    if warning := describe_skipped_rows(title_rows, len(names)):
        on_warning(warning)

    splitter = _RowSplitter(lines, separator, len(names), is_padded=f"{separator} " in header)
    for line_number, cells in splitter:
        if isinstance(cells, PostError):
            yield line_number, cells
            continue
        content = "".join(cells)
        if not content.strip() or cells[: len(names)] == names:
            continue
        if len(cells) < len(names) or "".join(cells[len(names) :]).strip():
            message = f"the header has {len(names)} cells, and this row has {len(cells)}"
            yield line_number, PostError("bad_row", message)
        else:
            row = TableRow(zip(names, cells, strict=False))
            yield line_number, find_encoding_error(content) or row


def _split_header(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells[: MAX_COLUMNS + 1]]


def _find_header(lines: Iterator[Line], layout: Layout) -> tuple[list[str], str, str]:
    """Return the title lines, the header line and its separator."""
    title_lines: list[str] = []
    for _, line in islice(lines, MAX_TITLE_ROWS):
        if not line:
            continue
        separator = find_separator(line, layout)
        if separator:
            return title_lines, line, separator
        title_lines.append(line)
    raise InputError(
        f"{describe_missing_header(layout)}, or pass --format lines if every line is a post"
    )


class _RowSplitter:
    """Splits lines into cells. It backtracks after a stray quote, so no other row is lost."""

    def __init__(
        self, lines: Iterator[Line], separator: str, column_count: int, *, is_padded: bool
    ) -> None:
        self._lines = lines
        self._separator = separator
        self._column_count = column_count
        self._is_padded = is_padded
        self._row_lines: list[Line] = []
        self._pending_lines: deque[Line] = deque()
        self._input_size = 0
        self._backtracked_size = 0

    def __iter__(self) -> Iterator[tuple[int, list[str] | PostError]]:
        while True:
            self._row_lines = []
            cells = self._parse_next_row()
            if not self._row_lines:
                return
            line_number, first_line = self._row_lines[0]
            if cells is not None and not self._has_merged_rows(cells):
                yield line_number, cells
                continue
            self._backtrack()
            if first_line is None:
                yield line_number, build_too_long_error()
            elif self._separator in ("\t", _SINGLE_COLUMN_SEPARATOR):  # often written unquoted
                yield line_number, first_line.rstrip("\r\n").split(self._separator)
            else:
                message = 'a quote is left open, or is not doubled ("") inside a quoted cell'
                yield line_number, PostError("bad_row", message)

    def _parse_next_row(self) -> list[str] | None:
        reader = csv.reader(
            self._consume_lines(),
            delimiter=self._separator,
            skipinitialspace=self._is_padded,
            strict=True,
        )
        try:
            return next(reader, None)
        except csv.Error:
            return None

    def _consume_lines(self) -> Iterator[str]:
        """Yield lines for one row and record them, until the row exceeds `MAX_ROW_CHARS`."""
        row_size = 0
        while line := self._read_line():
            self._row_lines.append(line)
            _, text = line
            if text is None:
                return
            row_size += len(text)
            if row_size > MAX_ROW_CHARS:
                return
            yield text

    def _read_line(self) -> Line | None:
        if self._pending_lines:
            return self._pending_lines.popleft()
        line = next(self._lines, None)
        if line:
            self._input_size += len(line[1] or "")
        return line

    def _backtrack(self) -> None:
        """Queue all lines of the current row but the first, to be parsed again."""
        later_lines = self._row_lines[1:]
        self._backtracked_size += sum(len(text or "") for _, text in later_lines)
        if self._backtracked_size > _MAX_BACKTRACK_RATIO * self._input_size:
            raise InputError(f"line {self._row_lines[0][0]}: too many quotes are left open")
        self._pending_lines.extendleft(reversed(later_lines))

    def _has_merged_rows(self, cells: list[str]) -> bool:
        """Return whether stray quotes have merged several rows into `cells`."""
        if len(self._row_lines) == 1:
            return False
        if len(cells) < self._column_count or any(cells[self._column_count :]):
            return True
        tab_counts = {(text or "").count("\t") for _, text in self._row_lines}
        return self._separator == "\t" and tab_counts == {self._column_count - 1}
