"""Produces output records. An input record is finished once Kafka acknowledges all of them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable

import structlog
from aiokafka import AIOKafkaProducer, errors

from modsieve.errors import WorkerError
from modsieve.stream.clients import broker_timeout
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.offset_tracker import InFlightRecord, OutputRecord
from modsieve.stream.partitioner import assign_partitions
from modsieve.stream.settings import PREFIX, Settings

log = structlog.get_logger()


class OutputProducer:
    """Produces output records in order, with one batch in flight.

    Records added while a batch awaits acknowledgement are sent in the next batch.

    Args:
        settings: The timeouts.
        metrics: Counts the acknowledged records.
        on_finished: Called after each batch's input records are marked as finished.
    """

    def __init__(
        self, settings: Settings, metrics: WorkerMetrics, on_finished: Callable[[], None]
    ) -> None:
        self.finished_count = 0
        self._settings = settings
        self._metrics = metrics
        self._on_finished = on_finished
        self._waiting: list[InFlightRecord] = []
        self._has_records = asyncio.Event()

    def add_records(self, items: list[InFlightRecord]) -> None:
        """Queue processed records. Call it on the event loop."""
        self._waiting += items
        self._has_records.set()

    async def run(self, producer: AIOKafkaProducer) -> None:
        """Produce until cancelled.

        Raises:
            WorkerError: If Kafka refuses a write, or does not acknowledge it in time.
        """
        while True:
            await self._has_records.wait()
            self._has_records.clear()
            items = [item for item in self._waiting if not item.tracker.is_closed]
            self._waiting = []
            outputs_by_topic = defaultdict(list)
            for item in items:
                for output in item.outputs:
                    outputs_by_topic[output[0]].append(output)
            await asyncio.gather(
                *(
                    produce_records(producer, self._settings, topic, outputs)
                    for topic, outputs in outputs_by_topic.items()
                )
            )
            for item in items:
                item.tracker.finish_record(item)
            self.finished_count += len(items)
            self._on_finished()
            self._metrics.count_finished_records(items)
            _log_dead_letters(items)


async def produce_records(
    producer: AIOKafkaProducer, settings: Settings, topic: str, outputs: list[OutputRecord]
) -> None:
    """Write `outputs` to `topic`, keyed as Java's producer would, and await the acknowledgements.

    Raises:
        WorkerError: If Kafka refuses a write, or does not acknowledge it in time.
    """
    async with broker_timeout(settings, f"acknowledge a write to topic `{topic}`"):
        try:
            partition_count = len(await producer.partitions_for(topic))
            partitions = assign_partitions([output[1] for output in outputs], partition_count)
            outputs_by_partition = defaultdict(list)
            for partition, output in zip(partitions, outputs, strict=True):
                outputs_by_partition[partition].append(output)
            await asyncio.gather(
                *(
                    _send_batches(producer, topic, partition, partition_outputs)
                    for partition, partition_outputs in outputs_by_partition.items()
                )
            )
        except errors.KafkaTimeoutError:
            raise
        except errors.KafkaError as error:
            raise _build_produce_error(topic, error) from None


async def _send_batches(
    producer: AIOKafkaProducer, topic: str, partition: int, outputs: list[OutputRecord]
) -> None:
    """Send whole batches, because `send` costs a coroutine and a future for each record."""
    timestamp = int(time.time() * 1000)
    batch = producer.create_batch()
    for _, key, value, headers in outputs:
        while not batch.append(key=key, value=value, timestamp=timestamp, headers=headers):
            await (await producer.send_batch(batch, topic, partition=partition))
            batch = producer.create_batch()
    await (await producer.send_batch(batch, topic, partition=partition))


def _log_dead_letters(items: list[InFlightRecord]) -> None:
    items_by_code = defaultdict(list)
    for item in items:
        if item.error:
            items_by_code[item.error.code].append(item)
    for code, failed_items in items_by_code.items():
        last_item = failed_items[-1]
        last_location = {**last_item.partition._asdict(), "offset": last_item.record.offset}
        log.warning("dead_letters", code=code, count=len(failed_items), last=last_location)


def _build_produce_error(topic: str, error: Exception) -> WorkerError:
    match error:
        case errors.MessageSizeTooLargeError() | errors.RecordListTooLargeError():
            fix = f"raise its max.message.bytes, or lower {PREFIX}MAX_OUTPUT_BYTES to that"
        case errors.TopicAuthorizationFailedError() | errors.ClusterAuthorizationFailedError():
            fix = "grant this user Write on it"
        case errors.UnknownTopicOrPartitionError() | errors.NotLeaderForPartitionError():
            fix = "check that it still exists and has a leader"
        case _:
            fix = "see the broker's log"
    return WorkerError(
        "write_refused", f"topic `{topic}` refused a write ({type(error).__name__}): {fix}"
    )
