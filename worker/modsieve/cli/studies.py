"""Options, input and output that the `hypothesis` and `prototypes` commands share."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from modsieve.cli.inputs import Inputs
from modsieve.cli.output import print_rows, print_stderr, should_write_json, write_json
from modsieve.tools.research.tables import StudyTable, build_json_document

if TYPE_CHECKING:
    from modsieve.tools.datasets import LabeledDataset

LabelOption = Annotated[
    str, typer.Option("--label", metavar="NAME", help="The label to read from the files.")
]
LimitOption = Annotated[
    int | None, typer.Option("--limit", min=2, help="Use a seeded sample of this many posts.")
]
OutputDirectoryOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The output directory.", file_okay=False)
]
ReportDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--report", metavar="DIR", help="Also write JSON and a plot there.", file_okay=False
    ),
]


def read_labeled_dataset(
    inputs: Inputs,
    source: Path,
    label_name: str,
    limit: int | None = None,
    limit_per_class: int | None = None,
) -> "LabeledDataset":
    """Read a seeded sample of the posts in `source` that have the label `label_name`."""
    posts = inputs.read_labeled_posts([source], [label_name])
    from modsieve.tools.datasets import LabeledDataset

    return LabeledDataset.from_posts(
        posts, label_name, limit=limit, limit_per_class=limit_per_class
    )


def print_study(
    name: str, tables: Sequence[StudyTable], report_directory: Path | None, as_json: bool = False
) -> None:
    """Print `tables`. With `report_directory`, also write `<name>.json` and `<name>.png` there."""
    if should_write_json(as_json):
        write_json(build_json_document(tables))
    else:
        for table in tables:
            print_rows(table.rows, title=table.title)
    if report_directory:
        from modsieve.tools.research.report import write_report

        write_report(tables, report_directory, name)
        print_stderr(f"wrote {report_directory / name}.json and .png")
