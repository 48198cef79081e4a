"""Reads xlsx workbooks with openpyxl."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from modsieve.reading.errors import InputError, build_missing_library_error
from modsieve.reading.layout import Layout
from modsieve.reading.lines import NumberedRecord
from modsieve.reading.tables import (
    MAX_TITLE_ROWS,
    TableRow,
    check_text_columns,
    describe_missing_header,
    describe_skipped_rows,
    trim_header,
)

_MAX_SHEET_ROWS = 1_048_576  # the limit of the format
_ERROR_VALUES = frozenset(("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"))
# Excel writes a carriage return as `_x000D_`, and openpyxl does not decode it.
_ESCAPED_CONTROL_CHARACTER = re.compile(r"_x(00[01][0-9A-F])_")


def read_xlsx(
    file: Any, layout: Layout, on_warning: Callable[[str], object]
) -> Iterator[NumberedRecord]:
    """Yield the rows of every sheet that has a text column.

    A row's position is its number in the first sheet, and `Sheet!number` in the others.

    Raises:
        InputError: If openpyxl is not installed, the file is invalid, or no sheet has a header.
    """
    try:
        import openpyxl
    except ImportError:
        raise build_missing_library_error("xlsx", "openpyxl") from None

    # openpyxl returns either the formulas or their cached results, so the file is loaded twice.
    options = {"read_only": True, "keep_links": False}
    with _convert_library_errors(), warnings.catch_warnings(action="ignore"):
        value_sheets = openpyxl.load_workbook(file, data_only=True, **options).worksheets
        formula_sheets = openpyxl.load_workbook(file, data_only=False, **options).worksheets

    skipped_titles = []
    has_header = False
    for index, (sheet, formula_sheet) in enumerate(zip(value_sheets, formula_sheets, strict=True)):
        title_rows, names = _find_header(sheet, layout)
        if not names:
            if any(map(any, title_rows)):
                skipped_titles.append(sheet.title)
            continue
        has_header = True
        check_text_columns(names, layout)
        if warning := describe_skipped_rows(title_rows, len(names)):
            on_warning(f"sheet `{sheet.title}`: {warning}")
        first_row_number = len(title_rows) + 2
        for row_number, row in _read_sheet(sheet, formula_sheet, first_row_number, names, layout):
            yield row_number if index == 0 else f"{sheet.title}!{row_number}", row
    if not has_header:
        raise InputError(describe_missing_header(layout))
    for title in skipped_titles:
        on_warning(f"sheet `{title}` was skipped, because it has no text column")


def _find_header(sheet: Any, layout: Layout) -> tuple[list[list[str]], list[str]]:
    """Return the rows above the header, and the column names (empty if there is no header)."""
    title_rows: list[list[str]] = []
    for values in islice(_iterate_values(sheet), MAX_TITLE_ROWS):
        cells = [_format_value(value).strip() for value in values]
        if layout.find_text_columns(cells):
            return title_rows, trim_header(cells)
        title_rows.append(cells)
    return title_rows, []


def _read_sheet(
    sheet: Any, formula_sheet: Any, first_row_number: int, names: list[str], layout: Layout
) -> Iterator[tuple[int, TableRow]]:
    text_indexes = [names.index(name) for name in layout.find_text_columns(names)]
    bounds = {"min_row": first_row_number, "max_col": len(names)}
    rows = zip(
        _iterate_values(sheet, **bounds), _iterate_values(formula_sheet, **bounds), strict=True
    )
    for row_number, (values, formulas) in enumerate(rows, first_row_number):
        if row_number > _MAX_SHEET_ROWS:
            raise InputError(f"sheet `{sheet.title}` has more than {_MAX_SHEET_ROWS:,} rows")
        if formulas.count(None) == len(formulas):
            continue
        cells = [_format_value(value) for value in values]
        for index in text_indexes:
            # Exporters store a post that starts with `=` as a formula without a text result.
            has_text_result = isinstance(values[index], str) and values[index] not in _ERROR_VALUES
            if isinstance(formulas[index], str) and not has_text_result:
                cells[index] = _format_value(formulas[index])
        if "".join(cells).strip() and cells != names:
            yield row_number, TableRow(zip(names, cells, strict=True))


def _iterate_values(sheet: Any, **bounds: int) -> Iterator[tuple[Any, ...]]:
    with _convert_library_errors():
        sheet.reset_dimensions()  # some exporters declare a smaller range than they write
        yield from sheet.iter_rows(values_only=True, **bounds)


def _format_value(value: Any) -> str:
    """Format a cell as it would appear in a CSV export."""
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value)
    return str(value)


@contextmanager
def _convert_library_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # openpyxl raises many unrelated types for invalid XML, and may quote a cell.
        raise InputError(
            f"the workbook is corrupt or unsupported ({type(error).__name__})"
        ) from None
