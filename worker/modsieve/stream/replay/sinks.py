"""Where a replay's verdicts go. When a sink returns, they are durably stored."""

import gzip
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import orjson

from modsieve.errors import WorkerError
from modsieve.stream.clients import open_producer, require_topics
from modsieve.stream.offset_tracker import InFlightRecord
from modsieve.stream.producer import produce_records
from modsieve.stream.replay.checkpoint import ReplayCheckpoint
from modsieve.stream.settings import Settings

Sink = Callable[[Sequence[InFlightRecord]], Awaitable[None]]

_GZIP_LEVEL = 3


def build_output_row(item: InFlightRecord) -> dict[str, Any]:
    """Return enough to classify the post again and to score the verdict without Kafka."""
    assert item.post and item.verdict
    row = dict(vars(item.verdict.with_text(item.post.text, item.timestamp)))
    if item.post.amr:
        row["amr"] = item.post.amr
    if item.post.labels:
        row["truth"] = item.post.labels
    return row


@asynccontextmanager
async def open_file_sink(path: Path, checkpoint: ReplayCheckpoint) -> AsyncIterator[Sink]:
    """Append JSON Lines after `checkpoint.output_bytes`, and keep that field up to date."""
    is_gzip = path.suffix.lower() == ".gz"
    with path.open("ab") as file:
        if file.tell() < checkpoint.output_bytes:
            raise WorkerError(
                "bad_progress", f"{path} has lost verdicts since the replay stopped: add --restart"
            )
        file.truncate(checkpoint.output_bytes)

        async def write_rows(items: Sequence[InFlightRecord]) -> None:
            content = b"".join(orjson.dumps(build_output_row(item)) + b"\n" for item in items)
            if is_gzip:  # one gzip member for each batch, so the file can be truncated between two
                content = gzip.compress(content, _GZIP_LEVEL)
            checkpoint.output_bytes += file.write(content)
            file.flush()
            os.fsync(file)

        yield write_rows


@asynccontextmanager
async def open_topic_sink(topic: str, settings: Settings) -> AsyncIterator[Sink]:
    """Produce plain verdicts, without review records or dead letters."""
    async with open_producer(settings) as producer:
        await require_topics(producer, [topic])

        async def produce_verdicts(items: Sequence[InFlightRecord]) -> None:
            await produce_records(producer, settings, topic, [item.outputs[0] for item in items])

        yield produce_verdicts
