"""Every change to aiokafka's behavior, and the only module that uses its private attributes.

The patches apply to `PatchedConsumer` and `PatchedProducer`. Other aiokafka clients in the process
behave as released. tests/integration/stream/test_aiokafka_patches.py runs the stock classes too,
and fails when a patch is no longer needed.
"""

import asyncio
import mmap
import random
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import cramjam
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, ConsumerRecord, TopicPartition, errors
from aiokafka.client import AIOKafkaClient, ConnectionGroup
from aiokafka.codec import _detect_xerial_stream
from aiokafka.consumer.fetcher import FetchResult
from aiokafka.producer.message_accumulator import MessageAccumulator
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.record._crecords import default_records, legacy_records
from aiokafka.record.control_record import ABORT_MARKER, ControlRecord
from aiokafka.structs import OffsetAndMetadata

from modsieve.errors import WorkerError
from modsieve.stream.metadata_protocol import TopicMetadataRequest, split_topic_ids
from modsieve.stream.settings import PREFIX

# A poll ends with the record that reaches this size.
MAX_POLL_BYTES = 2 << 20
# The size of a produce request's header, or of one batch's topic and partition fields, at most.
PRODUCE_OVERHEAD_BYTES = 300

_HEADER_OVERHEAD_BYTES = 100  # memory of the Python objects for one record header
_METADATA_HEDGE_SECONDS = 0.5
_XERIAL_HEADER_BYTES = 16
# Most batches fit in this reused buffer, which is faster than mapping memory for each.
_SCRATCH_BUFFER_BYTES = 1 << 20


class _PatchedClient(AIOKafkaClient):  # type: ignore[misc]
    """Fail over from an unresponsive broker, never create topics, and report OffsetFetch errors."""

    # aiokafka's one lock lets a connection attempt to a frozen broker block all other brokers.
    _get_conn_lock = nullcontext()

    cluster_id: str | None
    topic_ids: dict[str, str]
    _connect_tasks: dict[tuple[int, int], asyncio.Task[Any]]

    @classmethod
    def convert(cls, client: AIOKafkaClient) -> None:
        """Change the class of `client`, which aiokafka constructs without an injection point."""
        client.__class__ = cls
        client.cluster_id = None
        client.topic_ids = {}
        client._connect_tasks = {}

    async def send(self, node_id: int, request: Any, **options: Any) -> Any:
        response = await super().send(node_id, request, **options)
        # aiokafka ignores the top-level error code, and so reads "not the coordinator" as "no
        # committed offset". On this exception it looks the coordinator up again and retries.
        error_code: int = getattr(response, "error_code", 0)
        if isinstance(request, OffsetFetchRequest) and error_code:
            raise errors.for_code(error_code)()
        return response

    async def close(self) -> None:
        for task in self._connect_tasks.values():
            task.cancel()
        await super().close()

    async def _get_conn(self, node_id: int, *, group: int = ConnectionGroup.DEFAULT) -> Any:
        key = (node_id, group)
        if not self._is_connected(key):
            task = self._connect_tasks.get(key)
            if task is None or task.done():
                task = asyncio.create_task(super()._get_conn(node_id, group=group))
                self._connect_tasks[key] = task
            await asyncio.wait([task])
            if task.cancelled() or task.result() is None:
                return None
        return self._conns.get(key)

    def _is_connected(self, key: tuple[int, int]) -> bool:
        return key in self._conns and self._conns[key].connected()

    async def _metadata_update(self, cluster_metadata: Any, topics: Iterable[str] | None) -> bool:
        response = await self._request_metadata_hedged(TopicMetadataRequest(topics))
        if response is None:
            return False
        response, self.topic_ids = split_topic_ids(response)
        self.cluster_id = response.cluster_id
        cluster_metadata.update_metadata(response)
        self._disconnect_removed_brokers()
        return True

    async def _request_metadata_hedged(self, request: TopicMetadataRequest) -> Any:
        """Return the first response, asking one more broker after every failure or delay."""
        node_ids = [broker.nodeId for broker in self.cluster.brokers()]
        random.shuffle(node_ids)
        node_ids.sort(key=lambda node_id: self._is_connected((node_id, ConnectionGroup.DEFAULT)))
        pending: set[asyncio.Task[Any]] = set()
        try:
            while node_ids or pending:
                if node_ids:
                    pending.add(asyncio.create_task(self._try_send(node_ids.pop(), request)))
                done, pending = await asyncio.wait(
                    pending, timeout=_METADATA_HEDGE_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for task in done:
                    response = task.result()
                    if response is not None and response.brokers:
                        return response
            return None
        finally:
            for task in pending:
                task.cancel()

    async def _try_send(self, node_id: int, request: TopicMetadataRequest) -> Any:
        try:
            return await self.send(node_id, request)
        except errors.KafkaError:
            return None

    def _disconnect_removed_brokers(self) -> None:
        """Fail the requests to a fenced broker now, rather than at their request timeout."""
        for key, task in self._connect_tasks.items():
            if self.cluster.broker_metadata(key[0]) is None:
                task.cancel()
                if key in self._conns:
                    self._conns[key].close()


@dataclass
class _PollState:
    """The limits and the outcome of one `getmany` call."""

    max_batch_bytes: int
    scratch_buffer: memoryview
    remaining_bytes: int = MAX_POLL_BYTES
    error: Exception | None = None


_poll_state: ContextVar[_PollState | None] = ContextVar("poll_state", default=None)


class PatchedConsumer(AIOKafkaConsumer):  # type: ignore[misc]
    """A consumer whose `getmany` is bounded in bytes, and which exposes topic ids."""

    def __init__(self, *topics: str, max_batch_bytes: int, **options: Any) -> None:
        super().__init__(*topics, **options)
        _PatchedClient.convert(self._client)
        self._max_batch_bytes = max_batch_bytes
        self._scratch_buffer = memoryview(bytearray(min(max_batch_bytes, _SCRATCH_BUFFER_BYTES)))
        self._deferred_error: Exception | None = None

    async def getmany(self, *partitions: TopicPartition, **options: Any) -> Any:
        """Return about `MAX_POLL_BYTES` of records at most.

        Raises:
            WorkerError: `batch_too_large`, if a batch decompresses to more than `max_batch_bytes`.
                As for a corrupt batch, the records before it are returned first.
        """
        if self._deferred_error is not None:
            error, self._deferred_error = self._deferred_error, None
            raise error
        state = _PollState(self._max_batch_bytes, self._scratch_buffer)
        token = _poll_state.set(state)
        try:
            return await super().getmany(*partitions, **options)
        finally:
            _poll_state.reset(token)
            self._deferred_error = state.error

    def get_cluster_id(self) -> str | None:
        """Return the cluster id from the cached metadata."""
        return self._client.cluster_id  # type: ignore[no-any-return]

    def get_topic_id(self, topic: str) -> str | None:
        """Return the cached id of `topic`; None if it is missing or the broker has no topic ids."""
        return self._client.topic_ids.get(topic)  # type: ignore[no-any-return]

    async def refresh_metadata(self) -> bool:
        """Update the cached metadata, and return whether a broker responded."""
        return bool(await self._client.force_metadata_update())

    async def fetch_committed_offsets(
        self, partitions: list[TopicPartition]
    ) -> dict[TopicPartition, OffsetAndMetadata]:
        """Return the group's offsets with their metadata, omitting partitions without one."""
        return dict(await self._coordinator.fetch_committed_offsets(partitions))

    def request_rebalance(self) -> None:
        """Rejoin the group, which revokes and assigns the partitions again."""
        self._coordinator.request_rejoin()


class _BatchIterator:
    """Wrap a partition's fetched batches, so that an error can name the current batch."""

    def __init__(self, batches: Any) -> None:
        self.has_next = batches.has_next
        self.current_batch: Any = None
        self._batches = batches

    def next_batch(self) -> Any:
        self.current_batch = self._batches.next_batch()
        return self.current_batch


def _contains_abort_marker(batch: Any) -> bool:
    """aiokafka raises on a control batch that log compaction has emptied."""
    record = next(batch, None)
    return record is not None and bool(ControlRecord.parse(record.key) == ABORT_MARKER)


def _take_records(result: FetchResult, max_records: int | None = None) -> list[ConsumerRecord]:
    """Replace `FetchResult.getall`, which has no limit in bytes."""
    state = _poll_state.get()
    if state is None:
        return _stock_getall(result, max_records)  # type: ignore[no-any-return]
    partition = result._topic_partition
    if state.remaining_bytes <= 0 or not result.check_assignment(partition):
        return []
    source = result._partition_records
    if not isinstance(source._records, _BatchIterator):
        source._records = _BatchIterator(source._records)
        source._contains_abort_marker = _contains_abort_marker

    records = []
    remaining_bytes = state.remaining_bytes
    has_more = False
    try:
        for record in source._records_iterator:
            records.append(record)
            remaining_bytes -= record.serialized_key_size + record.serialized_value_size
            for name, value in record.headers:
                remaining_bytes -= _HEADER_OVERHEAD_BYTES + len(name) + len(value or b"")
            if remaining_bytes <= 0 or len(records) == max_records:
                has_more = True
                break
    except BufferError:
        remaining_bytes = 0
        state.error = WorkerError(
            "batch_too_large",
            f"the batch at offsets {source.next_fetch_offset} to "
            f"{source._records.current_batch.next_offset - 1} of partition {partition.partition} "
            f"of topic `{partition.topic}` decompresses to more than {state.max_batch_bytes:,} "
            f"bytes: raise {PREFIX}MAX_BATCH_BYTES, or move the offset past the batch",
        )
    except Exception as error:
        remaining_bytes = 0
        state.error = error
    state.remaining_bytes = remaining_bytes
    result._update_position()
    if not has_more:
        result._partition_records = None
    return records


def _decompress_snappy_into(payload: Any, output: memoryview) -> int:
    """Decompress raw Snappy, or the length-prefixed blocks that Java clients write."""
    data = memoryview(payload)
    blocks = [data]
    if _detect_xerial_stream(data):
        blocks = []
        position = _XERIAL_HEADER_BYTES
        while position < len(data):
            (length,) = struct.unpack_from("!I", data, position)
            blocks.append(data[position + 4 : position + 4 + length])
            position += 4 + length
    size = 0
    for block in blocks:
        if size + cramjam.snappy.decompress_raw_len(block) > len(output):
            raise BufferError
        size += cramjam.snappy.decompress_raw_into(block, output[size:])
    return size


def _decompress_bounded(
    stock_decode: Callable[[Any], Any], decompress_into: Callable[[Any, Any], int], payload: Any
) -> Any:
    """Decompress one batch, and raise `BufferError` as soon as it exceeds `max_batch_bytes`."""
    state = _poll_state.get()
    if state is None:
        return stock_decode(payload)
    try:
        return bytes(_fill_buffer(decompress_into, payload, state.scratch_buffer))
    except BufferError:
        # Only the pages that are written use memory.
        buffer = mmap.mmap(-1, state.max_batch_bytes, flags=mmap.MAP_PRIVATE)
        return _fill_buffer(decompress_into, payload, memoryview(buffer))


def _fill_buffer(
    decompress_into: Callable[[Any, Any], int], payload: Any, output: memoryview
) -> memoryview:
    try:
        return output[: decompress_into(payload, output)]
    except cramjam.DecompressionError as error:
        if "failed to write whole buffer" in str(error):
            raise BufferError from None
        raise


class _PatchedTransactionManager(TransactionManager):  # type: ignore[misc]
    def increment_sequence_number(self, partition: TopicPartition, increment: int) -> None:
        """Wrap to 0 as the broker expects. aiokafka wraps to a negative number."""
        self._sequence_numbers[partition] = (self._sequence_numbers[partition] + increment) % 2**31


class _PatchedAccumulator(MessageAccumulator):  # type: ignore[misc]
    max_request_bytes: int

    def drain_by_nodes(self, ignore_nodes: Any, muted_partitions: Any = frozenset()) -> Any:
        """Defer the batches that would take a broker's request past `max_request_bytes`.

        aiokafka applies `max_request_size` only to single records.
        """
        deferred_partitions = set(muted_partitions)
        request_bytes: Counter[int | None] = Counter()
        for partition, batches in self._batches.items():
            if partition in muted_partitions:
                continue
            leader = self._cluster.leader_for_partition(partition)
            batch_bytes = batches[0]._builder.size() + PRODUCE_OVERHEAD_BYTES
            total_bytes = PRODUCE_OVERHEAD_BYTES + request_bytes[leader] + batch_bytes
            if request_bytes[leader] and total_bytes > self.max_request_bytes:
                deferred_partitions.add(partition)
            else:
                request_bytes[leader] += batch_bytes
        return super().drain_by_nodes(ignore_nodes, deferred_partitions)


class PatchedProducer(AIOKafkaProducer):  # type: ignore[misc]
    """An idempotent producer whose requests stay within `max_request_size`.

    A batch waits `delivery_timeout_seconds` for a partition leader, not only one request timeout.
    """

    def __init__(
        self, *, max_request_size: int, delivery_timeout_seconds: float, **options: Any
    ) -> None:
        super().__init__(enable_idempotence=True, max_request_size=max_request_size, **options)
        _PatchedClient.convert(self.client)
        self._txn_manager.__class__ = _PatchedTransactionManager
        self._message_accumulator.__class__ = _PatchedAccumulator
        self._message_accumulator.max_request_bytes = max_request_size
        self._message_accumulator._batch_ttl = delivery_timeout_seconds


def _patch_decoders() -> None:
    decoders: dict[str, Callable[[Any, Any], int]] = {
        "gzip_decode": cramjam.gzip.decompress_into,
        "lz4_decode": cramjam.lz4.decompress_into,
        "snappy_decode": _decompress_snappy_into,
        "zstd_decode": cramjam.zstd.decompress_into,
    }
    for module in (default_records, legacy_records):
        for name in decoders.keys() & vars(module).keys():
            decoder = partial(_decompress_bounded, getattr(module, name), decoders[name])
            setattr(module, name, decoder)


# These two have no per-client hook. Outside `PatchedConsumer.getmany` they call the stock code.
_stock_getall = FetchResult.getall
FetchResult.getall = _take_records
_patch_decoders()
