"""A study's results, as tables of raw values that are serialized to JSON and plotted."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

Row = dict[str, Any]


@dataclass(frozen=True)
class PlotSpec:
    """`bars` and `matrix` plot all `y_columns`. `lines` plots the first, one line per series."""

    kind: Literal["bars", "lines", "matrix"]
    x_column: str
    y_columns: Sequence[str]
    series_column: str | None = None
    has_log_x: bool = False


@dataclass(frozen=True)
class StudyTable:
    """`name` and the keys of `rows` are fields of the JSON output."""

    name: str
    title: str
    rows: list[Row]
    plot: PlotSpec


def build_json_document(tables: Sequence[StudyTable]) -> dict[str, Any]:
    """Return the rows of `tables` by table name."""
    return {"schema": 1} | {table.name: table.rows for table in tables}
