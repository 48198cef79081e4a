"""The options of every command that reads posts, and the reporting of bad rows.

    @app.command()
    @add_input_options  # adds --format, --text-column, --label-column and others
    def count(files: FilesArgument, inputs: Inputs) -> None:
        for post in inputs.read_posts(files[0]): ...  # streamed; labels are not read
        examples = inputs.read_labeled_posts(files, ["hate"])  # the posts with this label

A source is a file, `-` for standard input, or `topic:NAME[@SINCE]`. It contains posts, replayed
verdicts or moderators' decisions. Bad rows are reported on standard error with their line numbers,
and the command continues and finally exits with status 3.
"""

import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from more_itertools import peekable

from modsieve.cli.output import print_stderr
from modsieve.decisions import deduplicate_decisions
from modsieve.posts import Post
from modsieve.reading import Entry, Format, InputError, LabelColumn, Layout, RowError
from modsieve.reading.batching import batch_available_items
from modsieve.reading.containers import is_pipe
from modsieve.reading.entries import parse_entries, parse_row, parse_verdicts, skip_bad_rows
from modsieve.reading.json_reader import parse_json_row
from modsieve.reading.lines import BLANK_LINE_CODE
from modsieve.reading.rows import Row, read_rows
from modsieve.verdicts import Verdict

T = TypeVar("T")

BAD_ROWS_STATUS = 3
TOPIC_PREFIX = "topic:"
_MAX_REPORTED_ROWS = 100

_SOURCE_HELP = "JSON, CSV, TSV, Parquet, xlsx or plain lines, compressed or not; -; or topic:NAME."
FileArgument = Annotated[Path, typer.Argument(metavar="FILE", help=_SOURCE_HELP)]
FilesArgument = Annotated[list[Path], typer.Argument(metavar="FILE...", help=_SOURCE_HELP)]


@dataclass
class Inputs:
    """Reads sources with a command's options. `bad_row_count` counts the rows that were skipped."""

    layout: Layout
    bootstrap_servers: str | None = None
    bad_row_count: int = 0

    def read_posts(self, source: Path) -> Iterator[Post]:
        """Stream the posts of `source`, without labels."""
        return (entry.post for entry in self.read_entries([source], None))

    def read_labeled_posts(self, sources: Iterable[Path], names: Iterable[str]) -> list[Post]:
        """Return the posts with a label in `names`. With one name, a `label` column is that label.

        Raises:
            InputError: If no post has such a label.
        """
        names = tuple(names)
        posts = deduplicate_decisions(entry.post for entry in self.read_entries(sources, names))
        labeled_posts = [post for post in posts if not post.labels.keys().isdisjoint(names)]
        if not labeled_posts:
            raise build_missing_labels_error(names)
        return labeled_posts

    def read_entries(self, sources: Iterable[Path], names: Iterable[str] | None) -> Iterator[Entry]:
        """Stream every post with its stored verdict. If `names` is None, labels are not read."""
        layout = replace(self.layout, requested_labels=None if names is None else tuple(names))
        for source in sources:
            results = parse_entries(self._read_rows(source, layout), layout, _print_warning)
            yield from skip_bad_rows(results, self._report_bad_row)

    def read_verdicts(self, source: Path) -> Iterator[Verdict]:
        """Stream the stored verdicts of `source`."""
        rows = self._read_rows(source, Layout(format=Format.JSON))
        return skip_bad_rows(parse_verdicts(rows), self._report_bad_row)

    def read_records(self, sources: Iterable[Path], parse: Callable[[Any], T]) -> Iterator[T]:
        """Stream `parse(record)` for every row, and report those that raise `PostError`."""
        for source in sources:
            rows = self._read_rows(source, self.layout)
            results = (parse_row(row, lambda record, _: parse(record)) for row in rows)
            yield from skip_bad_rows(results, self._report_bad_row)

    def exit_if_rows_were_bad(self) -> None:
        """Print how many rows were skipped and exit with `BAD_ROWS_STATUS`, if any were."""
        if self.bad_row_count:
            print_stderr(_format_bad_row_summary(self.bad_row_count))
            raise typer.Exit(BAD_ROWS_STATUS)

    def read_batches(self, source: Path) -> Iterable[Iterable[Post | RowError]]:
        """Return the posts of `source` in batches, after each of which output must be flushed.

        A file is one lazy batch of posts. A pipe's batches contain the rows that have arrived,
        including an error for every bad or blank line.
        """
        if is_pipe(source):
            return batch_available_items(self._read_pipe(source))
        posts = peekable(self.read_posts(source))
        posts.peek(None)  # an unreadable file fails before the caller loads models
        return [posts]

    def _read_pipe(self, source: Path) -> Iterator[Post | RowError]:
        layout = replace(self.layout, requested_labels=None)
        rows = read_rows(source, layout, _print_warning, every_line=True)
        for result in parse_entries(rows, layout, _print_warning):
            if isinstance(result, Entry):
                yield result.post
                continue
            if result.cause.code != BLANK_LINE_CODE:
                self._report_bad_row(result)
            yield result

    def _read_rows(self, source: Path, layout: Layout) -> Iterator[Row]:
        if not str(source).startswith(TOPIC_PREFIX):
            return read_rows(source, layout, _print_warning)
        if layout.records:
            raise InputError(f"{source}: --records applies only to JSON files")
        return self._read_topic_rows(str(source).removeprefix(TOPIC_PREFIX))

    def _read_topic_rows(self, topic_and_start: str) -> Iterator[Row]:
        from modsieve.log_config import configure_logs
        from modsieve.stream.ranges import Bounds, read_topic
        from modsieve.stream.settings import load_settings

        configure_logs("warning")
        topic, _, since = topic_and_start.partition("@")
        settings = load_settings(bootstrap_servers=self.bootstrap_servers)
        for record in read_topic(settings, topic, Bounds(since=since or None)):
            if record.value is not None:
                position = f"{record.partition}:{record.offset}"
                yield Row(f"topic {topic}", "record", position, parse_json_row(record.value))

    def _report_bad_row(self, error: RowError) -> None:
        self.bad_row_count += 1
        if self.bad_row_count <= _MAX_REPORTED_ROWS:
            print_stderr(str(error))


def build_missing_labels_error(names: Sequence[str]) -> InputError:
    """Return the error for input in which no post has a label in `names`."""
    return InputError(
        f"no post has a label for {' or '.join(names)}: name the column, as in "
        f"--label-column {names[0]}=COLUMN, and its values with --positive and --negative"
    )


def create_option(name: str, metavar: str, help_text: str, **options: Any) -> Any:
    """Create a Typer option with an explicit flag name."""
    return typer.Option(name, metavar=metavar, help=help_text, **options)


def add_input_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `inputs` parameter with the input options, and report bad rows."""
    input_parameters = inspect.signature(_build_inputs).parameters
    command_parameters = inspect.signature(command, eval_str=True).parameters

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        options = {name: arguments.pop(name) for name in input_parameters if name in arguments}
        inputs = _build_inputs(**options)
        try:
            command(inputs=inputs, **arguments)
        finally:
            if inputs.bad_row_count:
                print_stderr(_format_bad_row_summary(inputs.bad_row_count))
        if inputs.bad_row_count:
            raise typer.Exit(BAD_ROWS_STATUS)

    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for parameter in (*command_parameters.values(), *input_parameters.values())
        if parameter.name != "inputs"
    ]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _build_inputs(
    file_format: Annotated[
        Format, typer.Option("--format", help="auto uses the file name, then the first line.")
    ] = Format.AUTO,
    encoding: Annotated[
        str | None,
        create_option("--encoding", "NAME", "The text encoding if not UTF-8, as in cp1252."),
    ] = None,
    records_path: Annotated[
        str | None,
        create_option(
            "--records", "PATH", "The dotted path of the list of posts in a JSON document."
        ),
    ] = None,
    text_columns: Annotated[
        list[str] | None,
        create_option(
            "--text-column", "NAME", "A column or dotted path. Repeat it to join several."
        ),
    ] = None,
    id_columns: Annotated[
        list[str] | None, create_option("--id-column", "NAME", "The same, for the post's id.")
    ] = None,
    community_column: Annotated[
        str | None,
        create_option(
            "--community-field", "NAME", "The column or dotted path of the post's community."
        ),
    ] = None,
    label_columns: Annotated[
        list[str] | None,
        create_option(
            "--label-column",
            "LABEL=COLUMN[:VALUES]",
            "As in offensive=task_1, or profane=task_2:PRFN. Repeat it for each label.",
        ),
    ] = None,
    positive_values: Annotated[
        list[str] | None,
        create_option("--positive", "VALUES", "Label values that mean 1, as in HOF."),
    ] = None,
    negative_values: Annotated[
        list[str] | None,
        create_option(
            "--negative", "VALUES", "Those that mean 0. With only --positive: all others."
        ),
    ] = None,
    bootstrap_servers: Annotated[
        str | None,
        create_option("--bootstrap-servers", "HOST:PORT", "The brokers, for topic:NAME."),
    ] = None,
) -> Inputs:
    layout = Layout(
        format=file_format,
        encoding=encoding,
        records=records_path,
        text=tuple(text_columns or ()),
        id=tuple(id_columns or ()),
        community=community_column,
        label_columns=tuple(map(LabelColumn.parse, label_columns or ())),
        positive=_split_commas(positive_values),
        negative=_split_commas(negative_values),
    )
    return Inputs(layout, bootstrap_servers)


def _split_commas(option_values: list[str] | None) -> tuple[str, ...]:
    return tuple(item for value in option_values or () for item in value.split(","))


def _format_bad_row_summary(row_count: int) -> str:
    if row_count == 1:
        return "1 bad row was left out"
    summary = f"{row_count:,} bad rows were left out"
    if row_count > _MAX_REPORTED_ROWS:
        summary += f" (the first {_MAX_REPORTED_ROWS} are above)"
    return summary


def _print_warning(message: str) -> None:
    print_stderr(f"warning: {message}")
