"""Reads posts from files: JSON, CSV, TSV, Parquet, xlsx or plain lines, compressed or not.

    for post in read_posts(Path("week.jsonl.gz")): ...

    hasoc = Layout(label_columns=(LabelColumn("task_1", "offensive"),), positive=("HOF",))
    posts = list(read_posts(Path("hasoc.tsv"), hasoc, on_bad_row=print))

A row is a post, a moderator's decision, or a verdict with its text, as `replay` writes it.
Commands get the corresponding options from `modsieve.cli.inputs`.
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

from modsieve.posts import Post
from modsieve.reading.containers import STDIN
from modsieve.reading.entries import Entry, parse_entries, skip_bad_rows
from modsieve.reading.errors import InputError, RowError
from modsieve.reading.layout import Format, LabelColumn, Layout
from modsieve.reading.rows import read_rows
from modsieve.reading.stored import to_verdict

__all__ = [
    "STDIN",
    "Entry",
    "Format",
    "InputError",
    "LabelColumn",
    "Layout",
    "RowError",
    "read_posts",
    "to_verdict",
]


def read_posts(
    path: Path,
    layout: Layout = Layout(),  # noqa: B008 (Layout is immutable)
    on_bad_row: Callable[[RowError], object] | None = None,
    on_warning: Callable[[str], object] = warnings.warn,
) -> Iterator[Post]:
    """Stream the posts of a file. A post without an id gets its line or row number.

    Args:
        path: The file, or `-` for standard input.
        layout: The file's format and columns.
        on_bad_row: Called for every bad row. If None, the first bad row raises its error.
        on_warning: Called with a message about input that was not read, such as a column in
            `layout` that no row has.

    Raises:
        InputError: If the file cannot be read.
    """
    results = parse_entries(read_rows(path, layout, on_warning), layout, on_warning)
    return (entry.post for entry in skip_bad_rows(results, on_bad_row))
