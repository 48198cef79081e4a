"""Resend dead letters to their source topics."""

import asyncio
from base64 import b64decode
from collections import Counter
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import structlog
from aiokafka import AIOKafkaProducer, ConsumerRecord
from aiokafka.errors import MessageSizeTooLargeError
from pydantic import TypeAdapter

from modsieve.errors import PostError
from modsieve.stream.clients import broker_timeout, open_producer, require_topics
from modsieve.stream.dead_letters import DeadLetter, OriginalRecord
from modsieve.stream.ranges import Bounds, Range, RangeReader, open_reader
from modsieve.stream.settings import Settings

_DEAD_LETTER_ADAPTER = TypeAdapter(DeadLetter)
_UNLIMITED_BYTES = 1 << 62

log = structlog.get_logger()


@dataclass
class RedriveResult:
    """The numbers of dead letters that were resent and skipped."""

    sent: Counter[str] = field(default_factory=Counter)
    """By the dead letter's error code."""
    not_sent: Counter[str] = field(default_factory=Counter)
    """By the reason for skipping."""


async def redrive(
    settings: Settings, bounds: Bounds | None = None, *, dry_run: bool = False
) -> RedriveResult:
    """Resend dead letters, starting from the offsets that the previous redrive committed.

    Args:
        settings: Names the dead-letter topic and the group.
        bounds: Resend exactly this range instead, and neither read nor commit offsets.
        dry_run: Count the dead letters without producing or committing.
    """
    group_id = None if bounds else f"{settings.group_id}-redrive"
    async with AsyncExitStack() as stack:
        reader = await stack.enter_async_context(open_reader(settings, group_id))
        # The end offsets are fixed here, so a post that fails again is not resent in a loop.
        remaining = await reader.resolve_range(settings.dead_letter_topic, bounds or Bounds())
        if group_id:
            async with broker_timeout(settings, f"fetch the offsets of group `{group_id}`"):
                await _skip_committed_offsets(reader, remaining)
        producer = await stack.enter_async_context(open_producer(settings))
        source_reader = await stack.enter_async_context(open_reader(settings))
        sender = _DeadLetterSender(settings, producer, source_reader, dry_run)

        async for records in reader.read_batches(remaining):
            await sender.resend_records(records)
            if group_id and not dry_run:
                async with broker_timeout(settings, f"commit the offsets of group `{group_id}`"):
                    await _commit_offsets(reader, remaining)
    return sender.result


async def _skip_committed_offsets(reader: RangeReader, remaining: Range) -> None:
    for partition in remaining.get_next_offsets():
        committed_offset = await reader.consumer.committed(partition)
        remaining.advance_partition(partition.partition, committed_offset or 0)


async def _commit_offsets(reader: RangeReader, remaining: Range) -> None:
    offsets = {}
    for partition in reader.consumer.assignment():
        offsets[partition], _ = remaining.offsets[partition.partition]
    await reader.consumer.commit(offsets)


@dataclass
class _DeadLetterSender:
    settings: Settings
    producer: AIOKafkaProducer
    source_reader: RangeReader
    dry_run: bool
    result: RedriveResult = field(default_factory=RedriveResult)

    async def resend_records(self, records: list[ConsumerRecord]) -> None:
        """Resend the originals of the dead letters in `records`, and wait for acknowledgement."""
        messages = []
        for record in records:
            try:
                dead_letter, original = await self._parse_record(record)
            except PostError as error:
                self._record_skipped(record, error)
            else:
                messages.append((record, dead_letter, original))
        topics = {dead_letter.source.topic for _, dead_letter, _ in messages}
        await require_topics(self.producer, topics)
        async with broker_timeout(self.settings, "accept the posts"):
            acknowledgements = []
            for record, dead_letter, original in messages:
                try:
                    if not self.dry_run:
                        acknowledgements.append(await self._enqueue_original(dead_letter, original))
                except MessageSizeTooLargeError:
                    cause = (
                        f"the record has {dead_letter.value_bytes:,} bytes: "
                        "raise --max-output-bytes"
                    )
                    self._record_skipped(record, PostError("too_large", cause))
                else:
                    self.result.sent[dead_letter.error.code] += 1
            await asyncio.gather(*acknowledgements)

    async def _parse_record(self, record: ConsumerRecord) -> tuple[DeadLetter, OriginalRecord]:
        format_error = PostError(
            "not_a_dead_letter", "the record is not a dead letter with schema 1"
        )
        try:
            dead_letter = _DEAD_LETTER_ADAPTER.validate_json(record.value or b"")
            original = dead_letter.decode_original()
        except ValueError:
            raise format_error from None
        if original.value is None:  # it would be resent as a tombstone
            raise format_error
        if dead_letter.truncated:
            original = await self._fetch_original_record(dead_letter)
        return dead_letter, original

    async def _fetch_original_record(self, truncated: DeadLetter) -> OriginalRecord:
        """Read a truncated dead letter's complete record from its source topic."""
        source = truncated.source
        bounds = Bounds(from_offset=source.offset, to_offset=source.offset + 1)
        remaining = await self.source_reader.resolve_range(source.topic, bounds)
        remaining.offsets = {
            number: offsets
            for number, offsets in remaining.offsets.items()
            if number == source.partition
        }
        batches = [batch async for batch in self.source_reader.read_batches(remaining)]
        for record in (record for batch in batches for record in batch):
            complete = DeadLetter.from_record(
                record, PostError(truncated.error.code, ""), _UNLIMITED_BYTES
            )
            if (
                complete.timestamp == truncated.timestamp
                and complete.value_bytes == truncated.value_bytes
                and record.value.startswith(b64decode(truncated.value or ""))
            ):
                return complete.decode_original()
        raise PostError(
            "cut", f"the dead letter is truncated, and `{source.topic}` no longer has the original"
        )

    async def _enqueue_original(
        self, dead_letter: DeadLetter, original: OriginalRecord
    ) -> Awaitable[object]:
        source = dead_letter.source
        # Use the source partition, because the original producer's partitioner may differ.
        partition = None
        if source.partition in await self.producer.partitions_for(source.topic):
            partition = source.partition
        acknowledgement: Awaitable[object] = await self.producer.send(
            source.topic, original.value, original.key, partition, headers=original.headers
        )
        return acknowledgement

    def _record_skipped(self, record: ConsumerRecord, error: PostError) -> None:
        log.warning(
            "not_sent",
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            code=error.code,
            cause=str(error),
        )
        self.result.not_sent[error.code] += 1
