import time

import pytest

from modsieve.errors import SettingsError, WorkerError
from modsieve.stream.ranges import Bounds, Range, open_reader, read_topic
from modsieve.stream.settings import load_settings

HOUR_MS = 3_600_000


def build_settings(topics, **overrides):
    return load_settings(**vars(topics), **overrides)


def read_values(topics, **bounds):
    records = read_topic(build_settings(topics), topics.input_topic, Bounds(**bounds))
    return sorted(int(record.value) for record in records)


def test_read_topic_skips_markers_and_uncommitted_records(kafka):
    topics = kafka.topics(partitions=4)
    producer = kafka.create_transactional_producer()
    for partition, numbers, end_transaction in [
        (0, [1, 2], producer.commit_transaction),
        (0, [66], producer.abort_transaction),
        (0, [3], producer.commit_transaction),
        (1, [67], producer.abort_transaction),
        (2, [4], producer.commit_transaction),
    ]:
        producer.begin_transaction()
        kafka.send(topics.input_topic, numbers, producer, partition=partition)
        end_transaction(30)
    producer.begin_transaction()
    kafka.send(topics.input_topic, [68], producer, partition=2)  # still open
    assert read_values(topics) == [1, 2, 3, 4]
    producer.abort_transaction(30)


def test_read_topic_ends_on_empty_topic(topics):
    assert read_values(topics) == []


def test_read_topic_excludes_later_records(kafka, topics):
    kafka.send(topics.input_topic, range(2500))
    records = read_topic(build_settings(topics), topics.input_topic)
    first_record = next(records)
    kafka.send(topics.input_topic, range(2500, 2600))
    assert [int(record.value) for record in (first_record, *records)] == list(range(2500))


def test_read_topic_applies_offset_and_partition_bounds(kafka):
    topics = kafka.topics(partitions=3)
    for partition in range(3):
        kafka.send(
            topics.input_topic, range(partition * 10, partition * 10 + 4), partition=partition
        )
    assert read_values(topics, from_offset=1, to_offset=3) == [1, 2, 11, 12, 21, 22]
    assert read_values(topics, partitions=(1,), from_offset=3, to_offset=99) == [13]
    assert read_values(topics, from_offset=50) == []
    assert read_values(topics, shard=0, shards=2) == [0, 1, 2, 3, 20, 21, 22, 23]
    assert read_values(topics, shard=1, shards=2) == [10, 11, 12, 13]
    assert read_values(topics, shard=3, shards=4) == []
    with pytest.raises(SettingsError, match="no partition 3"):
        read_values(topics, partitions=(3,))


def test_read_topic_applies_time_bounds_to_unordered_timestamps(kafka, topics):
    now = int(time.time() * 1000)
    for hours_ago in (9, 5, 1, 8, 4, 2):
        kafka.send(topics.input_topic, [hours_ago], timestamp=now - hours_ago * HOUR_MS)
    assert read_values(topics, since="6h", until="3h") == [4, 5]
    assert read_values(topics, since=str(now - 5 * HOUR_MS), until=str(now - 2 * HOUR_MS)) == [4, 5]
    assert read_values(topics, since="10m") == []


def test_read_topic_names_missing_topic(topics):
    with pytest.raises(WorkerError, match="`no-such-topic` does not exist"):
        list(read_topic(build_settings(topics), "no-such-topic"))


async def test_reader_counts_expired_offsets(kafka, topics):
    kafka.send(topics.input_topic, range(10))
    async with open_reader(build_settings(topics)) as reader:
        remaining = await reader.resolve_range(topics.input_topic, Bounds(from_offset=1))
        kafka.delete_records(topics.input_topic, 4)
        offsets = [
            record.offset async for batch in reader.read_batches(remaining) for record in batch
        ]
    assert offsets == [4, 5, 6, 7, 8, 9]
    assert remaining.expired == 3


async def test_reader_rejects_offset_past_end(topics):
    async with open_reader(build_settings(topics)) as reader:
        with pytest.raises(WorkerError, match="recreated"):
            await anext(reader.read_batches(Range(topics.input_topic, {0: (50, 60)})))


async def test_reader_times_out_on_frozen_broker(broker):
    topics = broker.topics()
    broker.send(topics.input_topic, range(10))
    async with open_reader(build_settings(topics, broker_timeout_seconds=1.5)) as reader:
        remaining = await reader.resolve_range(topics.input_topic, Bounds())
        broker.pause()
        try:
            with pytest.raises(WorkerError, match="did not deliver"):
                await anext(reader.read_batches(remaining))
        finally:
            broker.resume()
