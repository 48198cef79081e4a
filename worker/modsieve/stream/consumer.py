"""The consumer group member: polling, committing and rebalancing."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, suppress

import structlog
from aiokafka import ConsumerRebalanceListener, TopicPartition, errors

from modsieve.errors import WorkerError, format_redacted_error
from modsieve.stream.aiokafka_patches import PatchedConsumer
from modsieve.stream.assignor import create_assignor
from modsieve.stream.clients import broker_timeout, open_consumer
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.offset_tracker import OffsetTracker
from modsieve.stream.processor import RecordProcessor
from modsieve.stream.settings import PREFIX, Settings
from modsieve.stream.start_offsets import PartitionPositioner

MAX_IN_FLIGHT_BATCHES = 4
MAX_IN_FLIGHT_BYTES = 16 << 20
MAX_POLL_RECORDS = 512  # `PatchedConsumer` also limits a poll in bytes
COMMIT_INTERVAL_SECONDS = 0.5

log = structlog.get_logger()


def open_group_consumer(settings: Settings) -> AbstractAsyncContextManager[PatchedConsumer]:
    """Open the Kafka client that a `GroupConsumer` needs."""
    return open_consumer(
        settings,
        group_id=settings.group_id,
        partition_assignment_strategy=[create_assignor(settings.filter)],
        auto_offset_reset="none",  # otherwise aiokafka skips deleted offsets without an error
        # Backpressure stops polling, which keeps the prefetched records; `pause` would drop them.
        # The stall timeout detects a worker that is stuck.
        max_poll_interval_ms=2**31 - 1,
    )


class GroupConsumer(ConsumerRebalanceListener):  # type: ignore[misc]
    """Polls records into the processor, and commits the offsets of finished records.

    Args:
        consumer: From `open_group_consumer`.
        processor: Receives the records.
        progress: Must be set whenever records finish.
        settings: The worker's settings.
        metrics: The worker's metrics.

    Attributes:
        tracker: The offsets of the current assignment. Every rebalance replaces it.
        join_start_time: The `time.monotonic()` at which a rebalance in progress began.
    """

    def __init__(
        self,
        consumer: PatchedConsumer,
        processor: RecordProcessor,
        progress: asyncio.Event,
        settings: Settings,
        metrics: WorkerMetrics,
    ) -> None:
        self.consumer = consumer
        self.tracker = OffsetTracker()
        self.has_joined = False
        self.join_start_time: float | None = time.monotonic()
        self._processor = processor
        self._progress = progress
        self._settings = settings
        self._metrics = metrics
        self._positioner = PartitionPositioner(consumer, settings, metrics)
        self._commit_lock = asyncio.Lock()
        metrics.pending.set_function(lambda: self.tracker.record_count)
        metrics.partitions.set_function(lambda: len(self.tracker.partitions))

    async def run_poll_loop(self) -> None:
        """Join the group, and poll until cancelled.

        Raises:
            WorkerError: If the group refuses this member, or the input cannot be read.
        """
        self.consumer.subscribe(list(self._settings.input_topic), listener=self)
        next_sync_time = 0.0
        try:
            while True:
                while self._is_full():
                    await self._wait_for_progress()
                await self._poll_records()
                if time.monotonic() >= next_sync_time:
                    next_sync_time = time.monotonic() + COMMIT_INTERVAL_SECONDS
                    await self._sync_positions()
        finally:
            self._positioner.stop_seeking()

    async def run_commit_loop(self) -> None:
        """Commit periodically until cancelled."""
        while True:
            await asyncio.sleep(COMMIT_INTERVAL_SECONDS)
            self._positioner.check_topics()
            await self.commit_offsets()

    async def commit_offsets(self) -> None:
        """Commit every partition up to its first unfinished record.

        Raises:
            WorkerError: If Kafka refuses the commit other than for a rebalance, or times out.
        """
        async with self._commit_lock, broker_timeout(self._settings, "commit offsets"):
            tracker = self.tracker
            offsets = {
                partition: offset
                for partition, offset in tracker.get_committable_offsets().items()
                if offset != tracker.committed_offsets.get(partition)
                and self._partitions_exist([partition])
            }
            try:
                if offsets and await self._commit_unless_deleted(offsets):
                    tracker.committed_offsets |= offsets
            except (errors.CommitFailedError, errors.IllegalStateError):
                self._metrics.commit_failures.inc()
                log.warning("commit_refused", effect="the partitions' next owner repeats the work")

    async def drain_records(self) -> None:
        """Wait for the started records, up to the drain timeout. Polling must have stopped."""
        tracker = self.tracker
        tracker.abandon_records(self._processor.pop_unstarted_records())
        with suppress(TimeoutError):
            async with asyncio.timeout(self._settings.drain_timeout_seconds):
                await self._wait_until_finished(tracker)
                return
        log.warning(
            "drain_timed_out", unfinished=tracker.record_count, effect="they will be read again"
        )

    async def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Drain and commit. aiokafka blocks `getmany` from now until the next assignment."""
        self._positioner.stop_seeking()
        try:
            await self.drain_records()
            await self.commit_offsets()
        except WorkerError as error:
            log.warning("commit_refused", cause=str(error))
        finally:
            self.tracker.is_closed = True
            self.tracker = OffsetTracker()
            self.join_start_time = time.monotonic()
            self._metrics.lag.clear()
            self._metrics.uncommitted_transaction_records.clear()
            self._progress.set()

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        """Start consuming `assigned`."""
        self.tracker.partitions = set(assigned)
        self._positioner.start_seeking(self.tracker.partitions, self.tracker.set_position)
        self.has_joined = True
        self.join_start_time = None
        self._metrics.rebalances.inc()
        log.info("assigned", partitions=[f"{topic}:{number}" for topic, number in sorted(assigned)])

    def _is_full(self) -> bool:
        return (
            self.tracker.record_count >= MAX_IN_FLIGHT_BATCHES * self._settings.batch_posts
            or self.tracker.byte_count >= MAX_IN_FLIGHT_BYTES
        )

    async def _wait_for_progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    async def _wait_until_finished(self, tracker: OffsetTracker) -> None:
        while tracker.record_count and not tracker.is_closed:
            await self._wait_for_progress()

    def _partitions_exist(self, partitions: Iterable[TopicPartition]) -> bool:
        return all(
            number in (self.consumer.partitions_for_topic(topic) or ())
            for topic, number in partitions
        )

    async def _commit_unless_deleted(self, offsets: dict[TopicPartition, int]) -> bool:
        """Commit `offsets`, or return False if a partition is deleted; aiokafka retries forever."""
        commit = self.consumer.commit(self._positioner.attach_topic_states(offsets))
        commit_task = asyncio.create_task(commit)
        try:
            while self._partitions_exist(offsets):
                await asyncio.wait([commit_task], timeout=COMMIT_INTERVAL_SECONDS)
                if commit_task.done():
                    commit_task.result()
                    return True
            return False
        finally:
            commit_task.cancel()

    async def _poll_records(self) -> None:
        try:
            records_by_partition = await self.consumer.getmany(
                timeout_ms=COMMIT_INTERVAL_SECONDS * 1000, max_records=MAX_POLL_RECORDS
            )
        except errors.OffsetOutOfRangeError as error:
            for partition, offset in error.args[0].items():
                await self._reset_offset(partition, offset)
        except errors.InconsistentGroupProtocolError:
            raise WorkerError(
                "filter_mismatch",
                f"group `{self._settings.group_id}` has a member with a different {PREFIX}FILTER "
                "or assignment strategy, so each would skip the other's posts: set another "
                f"{PREFIX}GROUP_ID, or stop the group's other members first",
            ) from None
        except Exception as error:
            # Finish the earlier records, so that the final commit ends at an unreadable batch.
            await self._wait_until_finished(self.tracker)
            raise _build_read_error(error) from None
        else:
            for partition, records in records_by_partition.items():
                self._processor.submit(self.tracker.track_records(partition, records))

    async def _sync_positions(self) -> None:
        # Only between polls is every record before the position in the tracker. A tracker has no
        # partitions until they are assigned, so it never takes a position of the last assignment.
        tracker = self.tracker
        for partition in tracker.partitions:
            # Before the first fetch response, the position may be a placeholder.
            if self.consumer.highwater(partition) is not None:
                tracker.set_position(partition, await self.consumer.position(partition))

    async def _reset_offset(self, partition: TopicPartition, invalid_offset: int) -> None:
        """Continue at the beginning of a partition that does not contain `invalid_offset`."""
        tracker = self.tracker
        async with broker_timeout(self._settings, "list offsets"):
            await self.consumer.refresh_metadata()
            if self._positioner.check_topics():
                return  # the rebalance starts the recreated topic at its beginning
            start_offset = (await self.consumer.beginning_offsets([partition]))[partition]
        if tracker.is_closed or partition not in tracker.partitions:
            return
        self.consumer.seek(partition, start_offset)
        tracker.set_position(partition, start_offset)
        self._positioner.report_reset(partition, start_offset, "out_of_range")
        expired_count = max(0, start_offset - invalid_offset)
        self._metrics.expired.inc(expired_count)
        log.error(
            "offsets_expired" if expired_count else "offsets_rewound",
            **partition._asdict(),
            wanted=invalid_offset,  # these field names are released
            resumed_at=start_offset,
            missed=expired_count,
        )


def _build_read_error(error: Exception) -> WorkerError:
    if isinstance(error, WorkerError):
        return error
    cause = str(error) if isinstance(error, errors.KafkaError) else format_redacted_error(error)
    return WorkerError("read_failed", f"cannot read the input: {cause}")
