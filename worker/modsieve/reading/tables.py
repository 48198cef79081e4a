"""Header checks and the row type that CSV, xlsx and Parquet have in common."""

from collections.abc import Sequence
from typing import Any

from modsieve.reading.errors import InputError
from modsieve.reading.layout import Layout, normalize_column_name

MAX_TITLE_ROWS = 30
MAX_COLUMNS = 16_384


class TableRow(dict[str, Any]):
    """A record from a table, keyed by column name."""


def check_text_columns(names: Sequence[str], layout: Layout) -> None:
    """Raise `InputError` if the column `names` leave the text column ambiguous."""
    candidates = layout.find_text_columns(names)
    expected_count = len(set(map(normalize_column_name, candidates))) if layout.text else 1
    if len(candidates) > expected_count:
        listed_names = " and ".join(f"`{name}`" for name in candidates[:5])
        raise InputError(
            f"{listed_names} could each be the text: pass --text-column, or rename one"
        )


def trim_header(names: Sequence[str]) -> list[str]:
    """Return the column names without trailing empty ones."""
    trimmed_names = list(names)
    while trimmed_names and not trimmed_names[-1]:
        trimmed_names.pop()
    return trimmed_names


def describe_missing_header(layout: Layout) -> str:
    """Return the message for a table in which no row names a text column."""
    expected_names = " or ".join(f"`{name}`" for name in layout.text or ("text",))
    return f"no header names a {expected_names} column: name the text column with --text-column"


def describe_skipped_rows(title_rows: Sequence[Sequence[str]], column_count: int) -> str | None:
    """Return a warning if rows above the header fill every column, and so may be posts."""
    if column_count == 1:
        return None  # a title also fills a single column
    row_count = sum(1 for cells in title_rows if len(list(filter(None, cells))) >= column_count)
    if not row_count:
        return None
    return f"{row_count} full rows above the header were skipped as titles"
