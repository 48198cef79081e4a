"""`modsieve review export` and `modsieve review import`"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import typer

from modsieve.cli.inputs import Inputs, create_option
from modsieve.cli.output import print_stderr, write_json
from modsieve.errors import ModsieveError
from modsieve.file_utils import write_atomically
from modsieve.reading import Format, Layout

app = typer.Typer(
    name="review",
    help="Export the review queue to moderators, and import their decisions.",
    no_args_is_help=True,
)

OutputOption = Annotated[
    Path | None, create_option("--out", "FILE", "Write to this file instead of standard output.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Replace the --out file if it exists.")]


@app.command("export")
def export_command(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="SOURCE...",
            help="topic:NAME[@SINCE], a file of review records or of replay's output, or -.",
        ),
    ],
    output_format: Annotated[
        Literal["csv", "label-studio"], typer.Option("--format", help="The output format.")
    ] = "csv",
    output_path: OutputOption = None,
    labeling_config_path: Annotated[
        Path | None,
        create_option(
            "--labeling-config", "F.xml", "Write the Label Studio project's configuration."
        ),
    ] = None,
    label_names: Annotated[
        list[str] | None, create_option("--label", "NAME", "Ask only about this label. Repeatable.")
    ] = None,
    limit: Annotated[
        int | None, create_option("--limit", "N", "Export at most this many posts.", min=1)
    ] = None,
    sample_fraction: Annotated[
        float,
        create_option(
            "--sample-fraction",
            "P",
            "The part of --limit that is sampled at random, if the queue has audit samples.",
            min=0,
            max=1,
        ),
    ] = 0.2,
    bootstrap_servers: Annotated[
        str | None,
        create_option("--bootstrap-servers", "HOST:PORT", "The brokers, for topic:NAME."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Write the posts that need review, most urgent first, for a spreadsheet or Label Studio."""
    from modsieve.tools.review import exporter

    _check_output_paths(sources, output_path, force, labeling_config_path)
    inputs = Inputs(Layout(format=Format.JSON), bootstrap_servers)
    config = exporter.ExportConfig(
        output_format=output_format,
        label_names=label_names or (),
        limit=limit,
        sample_fraction=sample_fraction,
    )
    records = inputs.read_records(sources, exporter.parse_exportable_record)
    result = exporter.export_queue(records, config)
    if labeling_config_path:
        write_atomically(labeling_config_path, result.labeling_config)
    if output_path:
        write_atomically(output_path, result.content)
    else:
        sys.stdout.buffer.write(result.content)
    print_stderr("\n".join(result.messages))
    if output_format == "label-studio" and not labeling_config_path:
        print_stderr("Pass --labeling-config F.xml to also write the project's configuration.")
    inputs.exit_if_rows_were_bad()


@app.command("import")
def import_command(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="The answered CSV or xlsx file, or Label Studio's export."
        ),
    ],
    output_path: OutputOption = None,
    encoding: Annotated[
        str | None,
        create_option("--encoding", "NAME", "The text encoding if not UTF-8, as in cp1252."),
    ] = None,
    force: ForceOption = False,
) -> None:
    """Convert moderators' answers to decisions, which `eval` and `calibrate` read."""
    from modsieve.tools.review import importer

    _check_output_paths(files, output_path, force)
    inputs = Inputs(importer.build_layout(encoding))
    result = importer.import_decisions(inputs.read_records(files, importer.parse_reviewed_row))
    if output_path:
        write_atomically(output_path, result.to_json_lines())
    else:
        for decision in result.decisions:
            write_json(decision)
    print_stderr("\n".join(result.messages))
    inputs.exit_if_rows_were_bad()


def _check_output_paths(
    sources: Iterable[Path], output_path: Path | None, force: bool, config_path: Path | None = None
) -> None:
    used_paths = {source.resolve() for source in sources}
    for path in filter(None, (output_path, config_path)):
        if path.resolve() in used_paths:
            raise ModsieveError(f"{path} is an input or another output, and would be overwritten")
        used_paths.add(path.resolve())
    if output_path and output_path.exists() and not force:
        raise ModsieveError(
            f"{output_path} exists and may contain moderators' answers: pass --force to replace it"
        )
