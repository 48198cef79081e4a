"""Tracks the records in flight, and how far each partition may be committed."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from aiokafka import ConsumerRecord, TopicPartition

from modsieve.errors import PostError
from modsieve.posts import Post
from modsieve.verdicts import Verdict

Outcome = Literal["verdict", "dead_letter", "filtered", "tombstone"]
OutputRecord = tuple[str, bytes, bytes, Sequence[tuple[str, bytes | None]]]
"""Topic, key, value and headers."""

_HEADER_OVERHEAD_BYTES = 100


@dataclass(slots=True, eq=False)
class InFlightRecord:
    """One input record, from when it is consumed until all of its output is acknowledged."""

    record: ConsumerRecord
    partition: TopicPartition
    tracker: "OffsetTracker"
    size_bytes: int
    consume_time: float
    post: Post | None = None
    outcome: Outcome | None = None
    """None until the record is processed."""
    verdict: Verdict | None = None
    was_judged: bool = False
    error: PostError | None = None
    outputs: Sequence[OutputRecord] = ()

    @property
    def timestamp(self) -> int | None:
        """The record's time in milliseconds, if its producer set one."""
        timestamp: int = self.record.timestamp or 0
        return timestamp if timestamp > 0 else None


class OffsetTracker:
    """One for each partition assignment. Only the event loop modifies it.

    Attributes:
        is_closed: The partitions were revoked, and their next owner repeats what is unfinished.
    """

    def __init__(self) -> None:
        self.partitions: set[TopicPartition] = set()
        self.is_closed = False
        self.record_count = 0
        self.byte_count = 0
        self.committed_offsets: dict[TopicPartition, int] = {}
        self._positions: dict[TopicPartition, int] = {}
        self._unfinished_offsets: dict[TopicPartition, set[int]] = defaultdict(set)

    def track_records(
        self, partition: TopicPartition, records: Sequence[ConsumerRecord]
    ) -> list[InFlightRecord]:
        """Start tracking a non-empty run of one partition's records."""
        now = time.monotonic()
        sizes = list(map(_measure_record, records))
        self._unfinished_offsets[partition].update([record.offset for record in records])
        self._positions[partition] = records[-1].offset + 1
        self.record_count += len(records)
        self.byte_count += sum(sizes)
        return [
            InFlightRecord(record, partition, self, size, now)
            for record, size in zip(records, sizes, strict=True)
        ]

    def set_position(self, partition: TopicPartition, position: int) -> None:
        """Pass offsets that deliver no record: transaction markers, aborted or deleted records."""
        self._positions[partition] = position

    def finish_record(self, item: InFlightRecord) -> None:
        """Allow commits past `item`. Call it only once all of its output is acknowledged."""
        self._unfinished_offsets[item.partition].discard(item.record.offset)
        self.record_count -= 1
        self.byte_count -= item.size_bytes

    def abandon_records(self, items: Iterable[InFlightRecord]) -> None:
        """Stop waiting for `items`. They stay unfinished, so no commit passes them."""
        for item in items:
            self.record_count -= 1
            self.byte_count -= item.size_bytes

    def get_committable_offsets(self) -> dict[TopicPartition, int]:
        """Return each partition's first unfinished offset, or its position if there is none."""
        return {
            partition: min([position, *self._unfinished_offsets[partition]])
            for partition, position in self._positions.items()
        }


def _measure_record(record: ConsumerRecord) -> int:
    size = len(record.value or b"") + len(record.key or b"")
    for name, value in record.headers:
        size += _HEADER_OVERHEAD_BYTES + len(name) + len(value or b"")
    return size
