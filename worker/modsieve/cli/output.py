"""Writes data to standard output, as a table on a terminal and as JSON otherwise.

    def count(as_json: JsonOption = False) -> None:
        if should_write_json(as_json):
            write_json({"rule": "slur", "hits": 3})          # one line
        else:
            print_table(["rule", "hits"], [["slur", 3]], title="Matches")
        print_stderr("3 posts matched")

`print_rows([{"rule": "slur", "hits": 3}], as_json)` selects the form itself, for flat records.
Every cell is rendered as text, so markup and escape codes in a post have no effect.
"""

import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer

from modsieve.cli.options import escape_control_characters

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

JsonOption = Annotated[bool, typer.Option("--json", help="Write JSON, even on a terminal.")]


def should_write_json(as_json: bool = False) -> bool:
    """Return whether `--json` was passed or standard output is not a terminal."""
    return as_json or not sys.stdout.isatty()


def write_json(value: Any) -> None:
    """Write `value` as one buffered line. Dataclasses and NumPy values are supported."""
    line = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    if sys.stdout.isatty():  # JSON does not escape every character that controls a terminal
        line = "".join(map(_escape_json_character, line.decode())).encode()
    sys.stdout.buffer.write(line + b"\n")


def print_stderr(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    typer.echo(escape_control_characters(message), err=True)


def create_console() -> "Console":
    """Create a console that does not interpret markup or emoji codes."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def format_cell(value: Any, style: str = "") -> "Text":
    """Format `value` as escaped text. A `Text` is returned unchanged, so build it from cells."""
    from rich.text import Text

    if isinstance(value, Text):
        return value
    if value is None:
        text = "-"
    elif isinstance(value, float):
        text = f"{value:.3f}"
    elif isinstance(value, int) and not isinstance(value, bool):
        text = f"{value:,}"
    else:
        text = escape_control_characters(str(value))
    return Text(text, style)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str = "") -> None:
    """Print a table, with numeric columns aligned right."""
    from rich import box
    from rich.table import Table

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, name in enumerate(columns):
        is_numeric = any(_is_number(row[index]) for row in rows)
        table.add_column(
            format_cell(name), justify="right" if is_numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(format_cell, row))
    console = create_console()
    if title:
        console.print(format_cell(title, "bold"))
    console.print(table)


def print_rows(rows: Iterable[Mapping[str, Any]], as_json: bool = False, title: str = "") -> None:
    """Print records with the same keys, as JSON Lines or as a table."""
    if should_write_json(as_json):
        for row in rows:
            write_json(row)
        return
    rows = list(rows)
    if rows:
        print_table(list(rows[0]), [list(row.values()) for row in rows], title)


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or bool(re.fullmatch(r"[\d.]+%", str(value)))


def _escape_json_character(character: str) -> str:
    if character.isprintable() or character > "\uffff":
        return character
    return f"\\u{ord(character):04x}"
