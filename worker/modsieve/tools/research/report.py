"""Writes a study's tables as JSON and as a PNG image."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import orjson
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from modsieve.array_types import Float64Array
from modsieve.file_utils import write_atomically
from modsieve.tools.research.tables import StudyTable, build_json_document

_MAX_TICK_LABEL_CHARS = 70
_BAR_GROUP_HEIGHT = 0.8


def write_report(tables: Sequence[StudyTable], output_directory: Path, name: str) -> None:
    """Write `<name>.json` and `<name>.png`.

    Raises:
        ModsieveError: If a file cannot be written.
    """
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_INDENT_2
    document = orjson.dumps(build_json_document(tables), option=options)
    write_atomically(output_directory / f"{name}.json", document)
    image = _render_png([table for table in tables if table.rows])
    write_atomically(output_directory / f"{name}.png", image)


def _render_png(tables: Sequence[StudyTable]) -> bytes:
    plot_functions = {"bars": _plot_bars, "lines": _plot_lines, "matrix": _plot_matrix}
    heights = [_get_height_inches(table) for table in tables]
    image = io.BytesIO()
    with rc_context({"text.parse_math": False}):  # labels contain user text, which may have `$`
        figure = Figure((10, sum(heights)), layout="constrained")
        subplots = figure.subplots(len(tables), squeeze=False, height_ratios=heights)[:, 0]
        for axes, table in zip(subplots, tables, strict=True):
            plot_functions[table.plot.kind](axes, table)
            axes.set_title(table.title, fontsize=10)
        figure.savefig(image, format="png")
    return image.getvalue()


def _get_height_inches(table: StudyTable) -> float:
    return max(3.5, 0.3 * len(table.rows)) if table.plot.kind == "bars" else 4.0


def _get_values(table: StudyTable) -> Float64Array:
    values = [[row[column] for column in table.plot.y_columns] for row in table.rows]
    return np.array(values, np.float64)


def _get_tick_labels(table: StudyTable) -> list[str]:
    return [str(row[table.plot.x_column])[:_MAX_TICK_LABEL_CHARS] for row in table.rows]


def _plot_bars(axes: Axes, table: StudyTable) -> None:
    positions = np.arange(len(table.rows))
    bar_height = _BAR_GROUP_HEIGHT / len(table.plot.y_columns)
    for index, values in enumerate(_get_values(table).T):
        offset = index * bar_height - _BAR_GROUP_HEIGHT / 2
        axes.barh(positions + offset, values, bar_height, align="edge")
    axes.set_yticks(positions, _get_tick_labels(table))
    axes.invert_yaxis()
    axes.legend(table.plot.y_columns, loc="upper left", bbox_to_anchor=(1, 1))


def _plot_lines(axes: Axes, table: StudyTable) -> None:
    plot = table.plot
    y_column = plot.y_columns[0]
    points_by_series: dict[str, list[tuple[float, float]]] = {}
    for row in table.rows:
        series = row[plot.series_column] if plot.series_column else y_column
        points_by_series.setdefault(series, []).append((row[plot.x_column], row[y_column]))
    for series, points in points_by_series.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=series)
    axes.set(xlabel=plot.x_column, ylabel=y_column)
    if plot.has_log_x:
        ticks = sorted({row[plot.x_column] for row in table.rows})
        axes.set_xscale("log")
        axes.set_xticks(ticks, map(str, ticks))
        axes.minorticks_off()
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


def _plot_matrix(axes: Axes, table: StudyTable) -> None:
    values = _get_values(table)
    axes.imshow(values, cmap="Blues", alpha=0.6, aspect="auto")
    axes.set_xticks(range(len(table.plot.y_columns)), table.plot.y_columns)
    axes.set_yticks(range(len(table.rows)), _get_tick_labels(table))
    axes.set_ylabel(table.plot.x_column)
    for (row, column), value in np.ndenumerate(values):
        axes.text(column, row, f"{value:.3f}", ha="center", va="center")
