"""`modsieve replay` and `modsieve redrive`."""

import itertools
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modsieve.cli.commands.classify import build_verdict_row
from modsieve.cli.options import DeviceOption, PolicyOption, PrecisionOption, load_moderator
from modsieve.cli.output import (
    JsonOption,
    create_console,
    print_stderr,
    should_write_json,
    write_json,
)
from modsieve.errors import ModsieveError

if TYPE_CHECKING:
    from modsieve.stream.offset_tracker import InFlightRecord
    from modsieve.stream.replay.checkpoint import ReplayCheckpoint
    from modsieve.stream.replay.sinks import Sink

app = typer.Typer()

_WORKER_FLAGS: dict[str, Any] = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True},
    "epilog": "It also takes the flags and variables of `modsieve run`, such as "
    "--bootstrap-servers and --text-field.",
}
_LOG_INTERVAL_SECONDS = 10


def _create_option(metavar: str, help_text: str, *names: str, **limits: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help_text, **limits)


Since = Annotated[
    str | None, _create_option("TIME", "From this time (2026-03-01T12:00, UTC) or age (7d).")
]
Until = Annotated[str | None, _create_option("TIME", "Up to this time or age, not included.")]
FromOffset = Annotated[
    int | None, _create_option("N", "From this offset in each partition.", min=0)
]
ToOffset = Annotated[int | None, _create_option("N", "Up to this offset, not included.")]
Partitions = Annotated[
    list[int] | None, _create_option("N", "Only this partition; repeat it for more.")
]


@app.command("replay", **_WORKER_FLAGS)
def replay_topic(
    context: typer.Context,
    topic: Annotated[str, _create_option("NAME", "The topic to read.", "--topic")],
    output_file: Annotated[
        Path | None, _create_option("FILE", "Write JSON Lines here; .gz compresses.", "--out")
    ] = None,
    output_topic: Annotated[
        str | None, _create_option("NAME", "Write plain verdicts to this topic.", "--to-topic")
    ] = None,
    since: Since = None,
    until: Until = None,
    from_offset: FromOffset = None,
    to_offset: ToOffset = None,
    partition: Partitions = None,
    shard: Annotated[
        int, _create_option("I", "This process's shard of the partitions, from 0.")
    ] = 0,
    shards: Annotated[int, _create_option("N", "The number of shards.", min=1)] = 1,
    sample_rate: Annotated[
        float, _create_option("FRACTION", "Classify this fraction of records.", "--sample")
    ] = 1.0,
    progress_file: Annotated[
        Path | None, _create_option("FILE", "The checkpoint file. [default: OUTPUT.progress]")
    ] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Ignore saved progress.")] = False,
    policy: PolicyOption = "default",
    device: DeviceOption = "auto",
    precision: PrecisionOption = "auto",
    as_json: JsonOption = False,
) -> None:
    """Classify a range of a topic, without touching the workers' group.

    If it is stopped, the same command resumes it.
    """
    import asyncio

    from modsieve.log_config import route_library_logs
    from modsieve.stream.ranges import Bounds
    from modsieve.stream.replay.runner import ReplayRequest, run_replay
    from modsieve.stream.settings import load_settings

    if output_file == Path("-"):
        output_file = None
    _check_outputs(topic, output_file, output_topic, progress_file)
    if not 0 < sample_rate <= 1:
        raise typer.BadParameter("--sample must be above 0 and at most 1; 1% is 0.01")
    bounds = Bounds(
        since, until, from_offset or 0, to_offset, tuple(partition or ()), shard, shards
    )
    settings = load_settings(context.args)
    uses_stdout = not (output_file or output_topic)
    if not (progress_file or uses_stdout):
        progress_file = Path(f"{output_file or f'{output_topic}-{shard}'}.progress")
    request = ReplayRequest(
        topic, bounds, sample_rate, output_file, output_topic, progress_file, restart
    )
    moderator = load_moderator(policy, device, precision, settings.threads, settings.log_level)
    frontend = moderator.create_frontend(settings.max_model_failures)
    route_library_logs()
    sink = _create_stdout_sink(should_write_json(as_json))
    # As a container's first process, it would otherwise ignore SIGTERM.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with _open_progress_display(uses_stdout) as show_progress:
            totals = asyncio.run(run_replay(request, settings, frontend, show_progress, sink))
    except BrokenPipeError:
        raise
    except OSError as error:
        path = error.filename or output_file
        raise ModsieveError(f"cannot write {path}: {error.strerror}") from None
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    _print_summary(totals)


@app.command("redrive", **_WORKER_FLAGS)
def redrive_dead_letters(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count the letters.")] = False,
    since: Since = None,
    until: Until = None,
    from_offset: FromOffset = None,
    to_offset: ToOffset = None,
    partition: Partitions = None,
) -> None:
    """Send dead letters back to the topics that they came from, once.

    Given a range of the dead-letter topic, it sends exactly that range, even if it has before.
    """
    import asyncio

    from modsieve.log_config import configure_logs, route_library_logs
    from modsieve.stream.ranges import Bounds
    from modsieve.stream.redrive import redrive
    from modsieve.stream.settings import load_settings

    settings = load_settings(context.args)
    bounds = None
    if any(value is not None for value in (since, until, from_offset, to_offset)) or partition:
        bounds = Bounds(since, until, from_offset or 0, to_offset, tuple(partition or ()))
    configure_logs(settings.log_level)
    route_library_logs()
    outcome = asyncio.run(redrive(settings, bounds, dry_run=dry_run))
    print_stderr(f"{'would send' if dry_run else 'sent'} back: {_format_counts(outcome.sent)}")
    if outcome.not_sent:
        counts = _format_counts(outcome.not_sent)
        print_stderr(f"not sent, and still in `{settings.dead_letter_topic}`: {counts}")
        raise typer.Exit(1)


def _check_outputs(
    topic: str, output_file: Path | None, output_topic: str | None, progress_file: Path | None
) -> None:
    if output_topic == topic:
        raise typer.BadParameter("--to-topic must not be the topic that is read")
    if not output_file:
        return
    if output_topic:
        raise typer.BadParameter("give --out or --to-topic, not both")
    if output_file.exists() and not output_file.is_file():
        raise typer.BadParameter(f"--out takes a plain file, and {output_file} is not one")
    if not output_file.parent.is_dir():
        raise typer.BadParameter(f"--out: there is no directory {output_file.parent}")
    if progress_file and output_file.resolve() == progress_file.resolve():
        raise typer.BadParameter("--progress-file must not be the output")


def _create_stdout_sink(as_json: bool) -> "Sink":
    from modsieve.stream.replay.sinks import build_output_row

    row_indices = itertools.count()

    async def print_verdicts(items: Sequence["InFlightRecord"]) -> None:
        for item in items:
            if as_json:
                write_json(build_output_row(item))
            elif item.post and item.verdict:
                row = build_verdict_row(item.post, item.verdict, with_header=next(row_indices) == 0)
                create_console().print(row)
        sys.stdout.flush()

    return print_verdicts


@contextmanager
def _open_progress_display(uses_stdout: bool) -> Iterator[Callable[["ReplayCheckpoint"], None]]:
    """Show a bar on a terminal, and otherwise a periodic line, as for a Job's log."""
    from rich.console import Console
    from rich.progress import Progress

    has_bar = sys.stderr.isatty() and not (uses_stdout and sys.stdout.isatty())
    next_log_time = 0.0
    with Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not has_bar
    ) as bar:
        task = bar.add_task("replaying", total=None)

        def show_progress(checkpoint: "ReplayCheckpoint") -> None:
            nonlocal next_log_time
            total = checkpoint.total_offsets
            completed = total - checkpoint.remaining_range.size
            bar.update(task, total=total, completed=completed)
            if not has_bar and time.monotonic() >= next_log_time:
                next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
                print_stderr(f"at {completed:,} of {total:,} offsets")

        yield show_progress


def _print_summary(totals: "ReplayCheckpoint") -> None:
    print_stderr(f"verdicts: {_format_counts(totals.action_counts)}")
    if totals.skipped_count:
        print_stderr(f"tombstones and filtered events: {totals.skipped_count:,}")
    expired_count = totals.remaining_range.expired
    if expired_count:
        print_stderr(f"offsets that Kafka deleted before they were read: {expired_count:,}")
    if totals.error_counts:
        print_stderr(f"records not classified: {_format_counts(totals.error_counts)}")
        if not totals.action_counts:
            raise ModsieveError("no record was a post: check --text-field and --value-format")


def _format_counts(counts: Counter[str]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.most_common())
    return f"{counts.total():,} ({parts})" if parts else "0"
