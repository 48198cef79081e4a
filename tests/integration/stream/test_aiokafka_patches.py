"""Each patch to aiokafka, beside the stock behavior that requires it.

When a `test_stock_*` test fails, aiokafka has changed: remove the patch if it is no longer needed.
"""

import asyncio
import socket
import time
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.cluster import BrokerMetadata
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.produce import ProduceRequest
from confluent_kafka import Producer

from modsieve.errors import WorkerError
from modsieve.stream.aiokafka_patches import MAX_POLL_BYTES
from modsieve.stream.clients import open_consumer, open_producer
from modsieve.stream.metadata_protocol import TopicMetadataRequest
from modsieve.stream.settings import load_settings
from tests.support.kafka_client import EAGER_COMPACTION, TIMEOUT

CODECS = ["gzip", "snappy", "lz4", "zstd"]
MAX_BATCH_BYTES = 2 << 20


def build_settings(topics, **overrides):
    return load_settings(**vars(topics), **overrides)


@asynccontextmanager
async def open_test_consumer(topics, *, is_patched, max_batch_bytes=None, **options):
    """Open a consumer that is assigned partition 0 of the input topic."""
    if is_patched:
        context = open_consumer(build_settings(topics, max_batch_bytes=max_batch_bytes), **options)
    else:
        context = AIOKafkaConsumer(
            bootstrap_servers=topics.bootstrap_servers,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            enable_auto_commit=False,
            **options,
        )
    async with context as consumer:
        consumer.assign([TopicPartition(topics.input_topic, 0)])
        yield consumer


def open_test_producer(topics, *, is_patched, max_request_size=1_000_000):
    if is_patched:
        return open_producer(build_settings(topics, max_output_bytes=max_request_size))
    return AIOKafkaProducer(
        bootstrap_servers=topics.bootstrap_servers,
        enable_idempotence=True,
        max_request_size=max_request_size,
    )


async def poll_records(consumer):
    """Return the records of the first poll that has any."""
    async with asyncio.timeout(TIMEOUT):
        while True:
            for records in (await consumer.getmany(timeout_ms=100)).values():
                return records


async def fetch_offset_during_error(topics, monkeypatch, error_code, *, is_patched):
    """Commit offset 7, then fetch it while the first response carries a top-level error."""
    partition = TopicPartition(topics.input_topic, 0)
    send = AIOKafkaConnection.send
    error_codes = [error_code]

    async def send_with_error(connection, request, **options):
        response = await send(connection, request, **options)
        if isinstance(request, OffsetFetchRequest) and error_codes:
            response.topics = []
            response.error_code = error_codes.pop()
        return response

    options = {"is_patched": is_patched, "group_id": topics.group_id}
    async with open_test_consumer(topics, **options) as consumer:
        await consumer.position(partition)
        await consumer.commit({partition: 7})
        monkeypatch.setattr(AIOKafkaConnection, "send", send_with_error)
        return await consumer.committed(partition)


@pytest.mark.parametrize("error_code", [14, 15, 16])
async def test_offset_fetch_retries_coordinator_error(topics, monkeypatch, error_code):
    assert await fetch_offset_during_error(topics, monkeypatch, error_code, is_patched=True) == 7


async def test_stock_offset_fetch_ignores_coordinator_error(topics, monkeypatch):
    assert await fetch_offset_during_error(topics, monkeypatch, 16, is_patched=False) is None


@pytest.fixture(scope="module")
def emptied_control_batch_topics(broker):
    """An input topic whose first batch is a transaction marker that compaction has emptied."""
    topics = broker.topics(**EAGER_COMPACTION)
    broker.write_emptied_marker(topics.input_topic, broker, b"current")
    return topics


async def test_emptied_control_batch_is_skipped(emptied_control_batch_topics):
    async with open_test_consumer(emptied_control_batch_topics, is_patched=True) as consumer:
        assert (await poll_records(consumer))[0].value == b"current"


async def test_stock_consumer_raises_on_emptied_control_batch(emptied_control_batch_topics):
    async with open_test_consumer(emptied_control_batch_topics, is_patched=False) as consumer:
        with pytest.raises(errors.KafkaError, match="Control batch did not contain any records"):
            await poll_records(consumer)


async def produce_across_sequence_wrap(topics, *, is_patched):
    async with open_test_producer(topics, is_patched=is_patched) as producer:
        partition = TopicPartition(topics.input_topic, 0)
        producer._txn_manager.increment_sequence_number(partition, 2**31 - 2)
        for number in range(4):
            await producer.send_and_wait(topics.input_topic, b"%d" % number)


async def test_sequence_number_wraps_to_zero(kafka, topics):
    await produce_across_sequence_wrap(topics, is_patched=True)
    assert kafka.read(topics.input_topic) == [0, 1, 2, 3]


async def test_stock_sequence_number_is_refused_after_wrap(topics):
    with pytest.raises(errors.BrokerResponseError):
        await produce_across_sequence_wrap(topics, is_patched=False)


def send_compressed(kafka, topics, codec, values):
    producer = Producer(kafka.config(compression_type=codec, message_max_bytes=10_000_000))
    kafka.send(topics.input_topic, values, producer)


@pytest.mark.parametrize("codec", CODECS)
async def test_oversized_batch_is_reported_after_earlier_records(kafka, topics, codec):
    small_value = b"x" * (MAX_BATCH_BYTES - 100)
    send_compressed(kafka, topics, codec, [small_value])
    send_compressed(kafka, topics, codec, [b"x" * MAX_BATCH_BYTES])
    options = {"is_patched": True, "max_batch_bytes": MAX_BATCH_BYTES}
    async with open_test_consumer(topics, **options) as consumer:
        assert [record.value for record in await poll_records(consumer)] == [small_value]
        with pytest.raises(WorkerError, match="offsets 1 to 1 of partition 0") as raised:
            await poll_records(consumer)
        assert raised.value.code == "batch_too_large"
        assert await consumer.position(TopicPartition(topics.input_topic, 0)) == 1


async def test_java_snappy_framing_is_decompressed(topics):
    value = bytes(range(256)) * 1000  # several blocks
    async with open_producer(build_settings(topics, compression="snappy")) as producer:
        await producer.send_and_wait(topics.input_topic, value)
    async with open_test_consumer(topics, is_patched=True) as consumer:
        assert (await poll_records(consumer))[0].value == value


async def test_stock_consumer_ignores_fetch_limits_when_decompressing(kafka, topics):
    send_compressed(kafka, topics, "zstd", [b"x" * 5_000_000])
    options = {"is_patched": False, "fetch_max_bytes": MAX_BATCH_BYTES}
    async with open_test_consumer(topics, **options) as consumer:
        assert len((await poll_records(consumer))[0].value) == 5_000_000


@pytest.mark.parametrize("is_header", [False, True])
async def test_poll_is_bounded_in_bytes(kafka, topics, is_header):
    payload = b"x" * (MAX_POLL_BYTES // 4)
    producer = Producer(kafka.config(compression_type="zstd"))
    if is_header:
        kafka.send(topics.input_topic, [b""] * 12, producer, headers=[("padding", payload)])
    else:
        kafka.send(topics.input_topic, [payload] * 12, producer, key="key")
    async with open_test_consumer(topics, is_patched=True) as consumer:
        for start in (0, 4, 8):
            offsets = [record.offset for record in await poll_records(consumer)]
            assert offsets == list(range(start, start + 4))


async def test_poll_returns_many_small_records(kafka, topics):
    kafka.send(topics.input_topic, [b"x" * 100] * 3000)
    async with open_test_consumer(topics, is_patched=True) as consumer:
        assert len(await poll_records(consumer)) == 3000


async def test_stock_poll_is_unbounded_in_bytes(kafka, topics):
    send_compressed(kafka, topics, "zstd", [b"x" * (MAX_POLL_BYTES // 4)] * 12)
    async with open_test_consumer(topics, is_patched=False) as consumer:
        assert len(await poll_records(consumer)) == 12


async def measure_largest_request(kafka, monkeypatch, *, is_patched):
    """Produce 30 kB to each of 8 partitions with a request limit of 100 kB."""
    topics = kafka.topics(partitions=8)
    send = AIOKafkaConnection.send
    request_sizes = []

    def send_and_measure(connection, request, **options):
        if isinstance(request, ProduceRequest):
            request_sizes.append(len(request.prepare(connection._versions).encode()))
        return send(connection, request, **options)

    monkeypatch.setattr(AIOKafkaConnection, "send", send_and_measure)
    options = {"is_patched": is_patched, "max_request_size": 100_000}
    async with open_test_producer(topics, **options) as producer:
        acknowledgements = [
            await producer.send(topics.input_topic, b"x" * 30_000, partition=number)
            for number in range(8)
        ]
        await asyncio.gather(*acknowledgements)
    assert kafka.get_end_offsets(topics.input_topic) == [1] * 8
    return max(request_sizes)


async def test_produce_request_stays_within_limit(kafka, monkeypatch):
    assert 90_000 < await measure_largest_request(kafka, monkeypatch, is_patched=True) <= 100_000


async def test_stock_produce_request_exceeds_limit(kafka, monkeypatch):
    assert await measure_largest_request(kafka, monkeypatch, is_patched=False) > 100_000


@pytest.mark.parametrize("max_version", [9, 10])
async def test_metadata_request_creates_no_topic(broker, monkeypatch, max_version):
    topics = broker.topics()
    versions = {MetadataRequest.API_KEY: (0, max_version)}
    prepare = TopicMetadataRequest.prepare
    monkeypatch.setattr(TopicMetadataRequest, "prepare", lambda self, _: prepare(self, versions))
    async with open_test_producer(topics, is_patched=True) as producer:
        assert await producer.partitions_for(topics.input_topic) == {0}
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(producer.partitions_for(f"{topics.group_id}-typo"), 0.5)
    assert not broker.describe_partitions(f"{topics.group_id}-typo")


async def test_stock_metadata_request_creates_topic(broker):
    topics = broker.topics()
    async with open_test_producer(topics, is_patched=False) as producer:
        assert await producer.partitions_for(f"{topics.group_id}-typo") == {0}


def test_stock_metadata_request_has_no_topic_ids():
    assert MetadataRequest([]).prepare({MetadataRequest.API_KEY: (0, 12)}).API_VERSION < 10


@asynccontextmanager
async def connect_to_frozen_broker(client):
    """Add a broker that never responds to the cached metadata, and start connecting to it."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        client.cluster._brokers[99] = BrokerMetadata(99, *server.getsockname(), None)
        task = asyncio.create_task(client.ready(99))
        await asyncio.sleep(0.05)
        try:
            yield task
        finally:
            task.cancel()


async def test_request_to_fenced_broker_fails_before_request_timeout(topics):
    async with (
        open_test_producer(topics, is_patched=True) as producer,
        connect_to_frozen_broker(producer.client) as connect_task,
    ):
        start_time = time.monotonic()
        assert await connect_task is False
        assert time.monotonic() - start_time < 10  # the request timeout is 15 s


async def test_stock_client_blocks_all_connections_on_frozen_broker(topics):
    async with open_test_producer(topics, is_patched=False) as producer:
        (node,) = producer.client.cluster.brokers()
        async with connect_to_frozen_broker(producer.client):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(producer.client.ready(node.nodeId, group=1), 0.5)
