"""Reads a batch, processes it, writes its verdicts, and only then saves the checkpoint."""

import asyncio
import hashlib
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import asdict, dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson
import structlog
from aiokafka import ConsumerRecord, TopicPartition

from modsieve.engine.frontend import Frontend
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.offset_tracker import InFlightRecord, OffsetTracker
from modsieve.stream.processor import RecordProcessor
from modsieve.stream.ranges import Bounds, open_reader
from modsieve.stream.replay.checkpoint import (
    ReplayCheckpoint,
    acquire_checkpoint_lock,
    load_checkpoint,
)
from modsieve.stream.replay.sinks import Sink, open_file_sink, open_topic_sink
from modsieve.stream.serializer import OutputSerializer
from modsieve.stream.settings import Settings
from modsieve.verdicts import PolicyId

_DESERIALIZER_SETTINGS = {
    "text_field", "id_field", "amr_field", "value_format", "decoder", "filter",
}  # fmt: skip

log = structlog.get_logger()


@dataclass(frozen=True)
class ReplayRequest:
    """What to replay, and where to write the verdicts."""

    topic: str
    bounds: Bounds = field(default_factory=Bounds)
    sample_rate: float = 1.0
    output_file: Path | None = None
    output_topic: str | None = None
    checkpoint_file: Path | None = None
    """Without it, an interrupted replay starts again."""
    restart: bool = False


async def run_replay(
    request: ReplayRequest,
    settings: Settings,
    frontend: Frontend[InFlightRecord],
    on_progress: Callable[[ReplayCheckpoint], object],
    sink: Sink | None = None,
) -> ReplayCheckpoint:
    """Replay the range, resuming from the checkpoint file if it exists, and return the totals.

    Args:
        request: The range and the output.
        settings: The connection, and how records are deserialized.
        frontend: The policy and its engine.
        on_progress: Called at the start and after each batch.
        sink: Receives the verdicts if `request` names no file or topic.

    Raises:
        WorkerError: If Kafka or the models fail, or the checkpoint cannot be used.
    """
    serializer = OutputSerializer(settings) if request.output_topic else None
    deserializer = RecordDeserializer(settings, keep_labels=True)
    processor = RecordProcessor(settings, frontend, deserializer, serializer)
    identity = describe_request(request, settings, frontend.pipeline.policy.id)
    checkpoint_file = request.checkpoint_file
    async with AsyncExitStack() as stack:
        checkpoint = None
        if checkpoint_file:
            stack.enter_context(acquire_checkpoint_lock(checkpoint_file))
            checkpoint = None if request.restart else load_checkpoint(checkpoint_file, identity)
        reader = await stack.enter_async_context(open_reader(settings))
        full_range = await reader.resolve_range(request.topic, request.bounds)
        checkpoint = checkpoint or ReplayCheckpoint(
            request=identity, remaining_range=full_range, total_offsets=full_range.size
        )
        if request.output_topic:
            sink = await stack.enter_async_context(open_topic_sink(request.output_topic, settings))
        if checkpoint_file:
            checkpoint.save(checkpoint_file)
        if request.output_file:
            sink = await stack.enter_async_context(open_file_sink(request.output_file, checkpoint))
        assert sink

        on_progress(checkpoint)
        async for records in reader.read_batches(checkpoint.remaining_range):
            records = [record for record in records if _is_sampled(record, request.sample_rate)]
            # The next records are fetched meanwhile.
            items = await asyncio.to_thread(_process_records, processor, records)
            await sink([item for item in items if item.verdict])
            checkpoint.count_records(items)
            if checkpoint_file:
                checkpoint.save(checkpoint_file)
            on_progress(checkpoint)
        if checkpoint_file:
            checkpoint_file.unlink()
    return checkpoint


def _process_records(
    processor: RecordProcessor, records: Sequence[ConsumerRecord]
) -> list[InFlightRecord]:
    """Return the finished records, in input order."""
    tracker = OffsetTracker()  # replay saves its own checkpoints, and commits nothing
    items = []
    for partition, run in groupby(
        records, lambda record: TopicPartition(record.topic, record.partition)
    ):
        items += tracker.track_records(partition, list(run))
    processor.submit(items)
    finished_count = 0
    while finished_count < len(items):
        finished_count += len(processor.step())
    for item in items:
        if item.error:
            location = {**item.partition._asdict(), "offset": item.record.offset}
            log.warning("not_judged", **location, code=item.error.code, cause=str(item.error))
    return items


def _is_sampled(record: ConsumerRecord, sample_rate: float) -> bool:
    """Sample by the record's location, so that every run and every policy gets the same records."""
    if sample_rate == 1:
        return True
    location = f"{record.topic}:{record.partition}:{record.offset}".encode()
    return int.from_bytes(hashlib.blake2b(location, digest_size=6).digest()) / 2**48 < sample_rate


def describe_request(
    request: ReplayRequest, settings: Settings, policy: PolicyId
) -> dict[str, Any]:
    """Return everything that determines the output, as the checkpoint file stores it."""
    identity = {
        "topic": request.topic,
        "policy": policy,
        "sample": request.sample_rate,
        "output": request.output_topic or (request.output_file and request.output_file.name),
        "meta_field": ",".join(settings.meta_field),
        **asdict(request.bounds),
        **settings.model_dump(include=_DESERIALIZER_SETTINGS),
        **settings.model_dump(include={"community_field"}, exclude_defaults=True),
    }
    return dict(orjson.loads(orjson.dumps(identity)))
