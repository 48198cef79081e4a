"""`modsieve classify`"""

import sys
from collections.abc import Iterable
from itertools import tee
from typing import TYPE_CHECKING, Annotated

import typer

from modsieve.cli.inputs import FileArgument, Inputs, add_input_options
from modsieve.cli.options import DeviceOption, PolicyOption, PrecisionOption, load_moderator
from modsieve.cli.output import (
    JsonOption,
    create_console,
    format_cell,
    print_stderr,
    should_write_json,
    write_json,
)
from modsieve.posts import Post
from modsieve.reading import STDIN, RowError
from modsieve.records import FieldMap
from modsieve.verdicts import Verdict

if TYPE_CHECKING:
    from rich.table import Table

app = typer.Typer()

_MAX_DISPLAYED_CHARS = 300
_ACTION_STYLES = {"allow": "green", "review": "yellow", "block": "bold red"}


@app.command()
@add_input_options
def classify(
    inputs: Inputs,
    file: FileArgument = STDIN,
    texts: Annotated[
        list[str] | None,
        typer.Option("--text", metavar="TEXT", help="A post to classify instead of a file."),
    ] = None,
    policy: PolicyOption = "default",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Classify posts, and write their verdicts in input order."""
    if texts and file != STDIN:
        raise typer.BadParameter("pass a file or --text, not both")
    batches: Iterable[Iterable[Post | RowError]]
    if texts:
        records = [{"text": text, "id": number} for number, text in enumerate(texts, 1)]
        batches = [[FieldMap().to_post(record) for record in records]]
    else:
        if file == STDIN and sys.stdin.isatty():
            print_stderr("Type one post per line; Ctrl-D ends the input.")
        batches = inputs.read_batches(file)

    moderator = load_moderator(policy, device, precision)
    as_json = should_write_json(as_json)
    is_first_row = True
    for batch in batches:
        items, items_to_classify = tee(batch)
        verdicts = moderator.stream(item for item in items_to_classify if isinstance(item, Post))
        for item in items:
            if as_json:
                write_json(item.to_dict() if isinstance(item, RowError) else next(verdicts))
            elif isinstance(item, Post):
                create_console().print(
                    build_verdict_row(item, next(verdicts), with_header=is_first_row)
                )
                is_first_row = False
        sys.stdout.flush()


def build_verdict_row(post: Post, verdict: Verdict, *, with_header: bool) -> "Table":
    """Build a one-row table with fixed column widths, so that rows can be printed one by one."""
    from rich.table import Table

    table = Table(box=None, expand=True, show_header=with_header, pad_edge=False)
    table.add_column("id", width=8, overflow="fold")
    table.add_column("action", width=6)
    table.add_column("flagged", width=14, overflow="fold")
    table.add_column("post", ratio=1, overflow="fold")
    table.add_column("why", ratio=1, overflow="fold")
    flagged_labels = [
        f"{name} {label.score:.2f}" for name, label in verdict.labels.items() if label.flagged
    ]
    text = post.text
    if len(text) > _MAX_DISPLAYED_CHARS:
        text = text[:_MAX_DISPLAYED_CHARS] + "…"
    table.add_row(
        format_cell(verdict.post_id),
        format_cell(verdict.action, _ACTION_STYLES[verdict.action]),
        format_cell("\n".join(flagged_labels)),
        format_cell(text),
        format_cell(" ".join([verdict.explanation, *verdict.notes])),
    )
    return table
