"""Measures lag, and stops a worker that would otherwise wait forever."""

import asyncio
import time

import structlog
from aiokafka import TopicPartition, errors

from modsieve.errors import WorkerError
from modsieve.stream.consumer import GroupConsumer
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.processor import RecordProcessor
from modsieve.stream.settings import Settings

_CHECK_INTERVAL_SECONDS = 1
_PROBE_TIMEOUT_SECONDS = 5

log = structlog.get_logger()


class Watchdog:
    """Enforces the broker, join and stall timeouts."""

    def __init__(self, settings: Settings, metrics: WorkerMetrics) -> None:
        self.broker_is_up = False
        self._settings = settings
        self._metrics = metrics
        self._last_response_time = 0.0
        metrics.broker_up.set_function(lambda: self.broker_is_up)

    async def run(self, group_consumer: GroupConsumer, processor: RecordProcessor) -> None:
        """Run the checks periodically until cancelled.

        Raises:
            WorkerError: `broker_timeout`, `missing_topic`, `join_timeout` or `stalled`.
        """
        self.broker_is_up = True
        self._last_response_time = time.monotonic()
        stall_timeout_seconds = self._settings.stall_timeout_seconds
        while True:
            await asyncio.sleep(_CHECK_INTERVAL_SECONDS)
            self._update_broker_status(await self._probe_broker(group_consumer))
            self._check_join_timeout(group_consumer)
            if processor.stalled_seconds > stall_timeout_seconds:
                raise WorkerError(
                    "stalled", f"a model or the decoder took over {stall_timeout_seconds:g} s"
                )

    def _update_broker_status(self, error: WorkerError | None) -> None:
        was_up = self.broker_is_up
        self.broker_is_up = error is None
        if error is None:
            self._last_response_time = time.monotonic()
            if not was_up:
                log.info("broker_back")
            return
        if was_up:
            log.warning("broker_lost", cause=str(error))
        outage_seconds = time.monotonic() - self._last_response_time
        if outage_seconds > self._settings.broker_timeout_seconds:
            raise WorkerError(error.code, f"for {outage_seconds:.0f} s, {error}")

    def _check_join_timeout(self, group_consumer: GroupConsumer) -> None:
        settings = self._settings
        # A join may wait for another member to drain, or for a dead member's session to expire.
        timeout_seconds = (
            settings.broker_timeout_seconds
            + settings.drain_timeout_seconds
            + settings.session_timeout_seconds
        )
        start_time = group_consumer.join_start_time
        if start_time is not None and time.monotonic() - start_time > timeout_seconds:
            raise WorkerError(
                "join_timeout",
                f"could not join group `{settings.group_id}` in {timeout_seconds:g} s",
            )

    async def _probe_broker(self, group_consumer: GroupConsumer) -> WorkerError | None:
        """Send a request, because a poll returns nothing both when idle and when Kafka is down."""
        tracker = group_consumer.tracker
        consumer = group_consumer.consumer
        for topic in self._settings.input_topic:
            if group_consumer.has_joined and not consumer.partitions_for_topic(topic):
                return WorkerError("missing_topic", f"topic `{topic}` has been missing")
        servers = ",".join(self._settings.bootstrap_servers)
        timeout_error = WorkerError("broker_timeout", f"Kafka at {servers} has not responded")
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
                if not tracker.partitions:
                    return None if await consumer.refresh_metadata() else timeout_error
                # For a `read_committed` consumer, these are the last stable offsets.
                stable_offsets = await consumer.end_offsets(list(tracker.partitions))
        except (TimeoutError, errors.KafkaError):
            return timeout_error
        if not tracker.is_closed:
            self._update_lag_metrics(group_consumer, stable_offsets)
        return None

    def _update_lag_metrics(
        self, group_consumer: GroupConsumer, stable_offsets: dict[TopicPartition, int]
    ) -> None:
        for partition, offset in group_consumer.tracker.get_committable_offsets().items():
            stable_offset = stable_offsets.get(partition, 0)
            # The high watermark is from the last fetch, so under backpressure it can be older.
            high_watermark = max(stable_offset, group_consumer.consumer.highwater(partition) or 0)
            self._metrics.lag.labels(*partition).set(max(0, high_watermark - offset))
            uncommitted_records = self._metrics.uncommitted_transaction_records.labels(*partition)
            uncommitted_records.set(high_watermark - stable_offset)
