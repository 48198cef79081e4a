"""Read a bounded range of a topic, without joining a consumer group or committing offsets.

for record in read_topic(load_settings(), "decisions", Bounds(since="7d")):
    print(record.partition, record.offset, record.value)  # None is a tombstone
"""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

import structlog
from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import OffsetOutOfRangeError

from modsieve.errors import WorkerError
from modsieve.stream.clients import broker_timeout, open_consumer
from modsieve.stream.ranges_bounds import Bounds
from modsieve.stream.settings import Settings

__all__ = ["Bounds", "Range", "RangeReader", "open_reader", "read_topic"]

_MAX_POLL_RECORDS = 1000
_POLL_TIMEOUT_MS = 100

log = structlog.get_logger()


@dataclass
class Range:
    """The offsets that remain to be read. Reading advances it, and a copy can resume the read.

    Replay checkpoint files store these fields by name.
    """

    topic: str
    offsets: dict[int, tuple[int, int]]
    """Maps a partition number to its next offset and its exclusive end offset."""
    since: int | None = None
    until: int | None = None
    expired: int = 0
    """The number of offsets that Kafka deleted before they were read."""

    @property
    def size(self) -> int:
        """The number of remaining offsets, including gaps from transactions and compaction."""
        return sum(max(0, end - start) for start, end in self.offsets.values())

    def get_next_offsets(self) -> dict[TopicPartition, int]:
        """Return the next offset of every partition that has offsets remaining."""
        return {
            TopicPartition(self.topic, number): start
            for number, (start, end) in self.offsets.items()
            if start < end
        }

    def advance_partition(self, partition: int, position: int) -> None:
        """Move a partition's next offset forward to `position`, but not past its end."""
        start, end = self.offsets[partition]
        self.offsets[partition] = (max(start, min(position, end)), end)

    def includes_record(self, record: ConsumerRecord) -> bool:
        """Return whether `record` is before its partition's end and within the time bounds."""
        _, end = self.offsets[record.partition]
        return bool(
            record.offset < end
            and (self.since is None or record.timestamp >= self.since)
            and (self.until is None or record.timestamp < self.until)
        )


class RangeReader:
    """Resolve `Bounds` to a `Range`, and read it."""

    def __init__(self, consumer: AIOKafkaConsumer, settings: Settings) -> None:
        self.consumer = consumer
        self._settings = settings

    async def resolve_range(self, topic: str, bounds: Bounds) -> Range:
        """Resolve `bounds` to offsets. Records produced after this call are excluded.

        Raises:
            WorkerError: `missing_topic`, if `topic` does not exist or is not authorized.
        """
        consumer = self.consumer
        since, until = bounds.resolve_timestamps()
        async with broker_timeout(self._settings, f"list the offsets of `{topic}`"):
            if topic not in await consumer.topics():
                raise WorkerError(
                    "missing_topic",
                    f"topic `{topic}` does not exist, or this user is not authorized for it",
                )
            # The client loads a topic's partitions only when a request needs them.
            first_partition = TopicPartition(topic, 0)
            consumer.assign([first_partition])
            await consumer.end_offsets([first_partition])
            numbers = bounds.select_partitions(topic, consumer.partitions_for_topic(topic))
            partitions = [TopicPartition(topic, number) for number in numbers]
            start_offsets = await consumer.beginning_offsets(partitions)
            end_offsets = await consumer.end_offsets(partitions)
            # `until` is applied per record instead. Producers set the timestamps, so one record
            # from a clock that is ahead would end the range early.
            if since is not None:
                matches = await consumer.offsets_for_times(dict.fromkeys(partitions, since))
                for partition, match in matches.items():
                    start_offsets[partition] = match.offset if match else end_offsets[partition]
        offsets = {}
        for partition in partitions:
            start = max(start_offsets[partition], bounds.from_offset)
            end = end_offsets[partition]
            if bounds.to_offset is not None:
                end = min(end, bounds.to_offset)
            offsets[partition.partition] = (start, end)
        return Range(topic, offsets, since, until)

    async def read_batches(self, remaining: Range) -> AsyncIterator[list[ConsumerRecord]]:
        """Yield batches, possibly empty, advancing `remaining` past a batch before yielding it."""
        next_offsets = remaining.get_next_offsets()
        if next_offsets:
            self.consumer.assign(list(next_offsets))
        for partition, offset in next_offsets.items():
            self.consumer.seek(partition, offset)
        while remaining.size:
            previous_size = remaining.size
            # A poll also returns nothing when the broker is down, so progress needs a timeout.
            async with broker_timeout(self._settings, f"deliver records of `{remaining.topic}`"):
                while remaining.size == previous_size:
                    records = await self._poll_records(remaining)
            yield records

    async def _poll_records(self, remaining: Range) -> list[ConsumerRecord]:
        partitions = remaining.get_next_offsets().keys()
        try:
            records_by_partition = await self.consumer.getmany(
                *partitions, timeout_ms=_POLL_TIMEOUT_MS, max_records=_MAX_POLL_RECORDS
            )
        except OffsetOutOfRangeError as error:
            await self._skip_expired_offsets(remaining, *error.args[0])
            return []
        for partition in partitions:
            position = await self.consumer.position(partition)
            remaining.advance_partition(partition.partition, position)
        self.consumer.pause(*partitions - remaining.get_next_offsets().keys())
        return [
            record
            for records in records_by_partition.values()
            for record in records
            if remaining.includes_record(record)
        ]

    async def _skip_expired_offsets(self, remaining: Range, partition: TopicPartition) -> None:
        log_start_offset = (await self.consumer.beginning_offsets([partition]))[partition]
        start, end = remaining.offsets[partition.partition]
        if log_start_offset <= start:
            raise WorkerError(
                "topic_replaced",
                f"partition {partition.partition} of `{remaining.topic}` ends before offset "
                f"{start}: the topic was truncated or recreated, so start again",
            )
        expired_count = min(log_start_offset, end) - start
        log.warning("offsets_expired", **partition._asdict(), first=start, count=expired_count)
        remaining.expired += expired_count
        remaining.advance_partition(partition.partition, log_start_offset)
        self.consumer.seek(partition, log_start_offset)


@asynccontextmanager
async def open_reader(
    settings: Settings, group_id: str | None = None
) -> AsyncIterator[RangeReader]:
    """Open a `RangeReader`. Pass `group_id` only to store progress with `consumer.commit`."""
    async with open_consumer(settings, group_id=group_id, auto_offset_reset="none") as consumer:
        yield RangeReader(consumer, settings)


def read_topic(
    settings: Settings, topic: str, bounds: Bounds | None = None
) -> Iterator[ConsumerRecord]:
    """Yield the committed records that exist when reading starts, in order within a partition."""
    stack = AsyncExitStack()
    with asyncio.Runner() as runner:
        run_until_complete = runner.get_loop().run_until_complete
        try:
            reader = run_until_complete(stack.enter_async_context(open_reader(settings)))
            remaining = run_until_complete(reader.resolve_range(topic, bounds or Bounds()))
            batches = reader.read_batches(remaining)
            while (records := run_until_complete(anext(batches, None))) is not None:
                yield from records
        finally:
            run_until_complete(stack.aclose())
