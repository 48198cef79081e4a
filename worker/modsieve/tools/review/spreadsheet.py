"""CSV output that a spreadsheet displays as text."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA_START = r"[\s\"]*[=+\-@＝＋－＠]"
_NEEDS_TEXT_PREFIX = re.compile(rf"[\t\r\n]|{_FORMULA_START}|(?:0\d+|\d{{12,}})\Z")
# Where the list separator is a semicolon, Excel ignores the quotes around comma-separated cells,
# so a semicolon or a line break inside a cell starts a new one.
_EMBEDDED_FORMULA = re.compile(r"(?<=[;\r\n])(?=[ \t\"]*[=+\-@＝＋－＠])")


def escape_cell(value: str) -> str:
    """Insert an apostrophe before formulas, and before identifiers that would lose digits."""
    value = _EMBEDDED_FORMULA.sub("'", value)
    if _NEEDS_TEXT_PREFIX.match(value):
        return f"'{value}"
    return value


def format_csv(rows: Iterable[Iterable[str]]) -> bytes:
    """Format `rows` with every cell escaped and quoted, in UTF-8 with a byte order mark."""
    buffer = io.StringIO(newline="")
    writer = csv.writer(buffer, quoting=csv.QUOTE_ALL)
    writer.writerows(map(escape_cell, row) for row in rows)
    return buffer.getvalue().encode("utf-8-sig")
