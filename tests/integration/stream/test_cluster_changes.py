"""No post is lost or delayed without a signal when topics, partitions or the group change."""

import asyncio
import time

import pytest
from aiokafka import TopicPartition
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.commit import OffsetFetchRequest
from confluent_kafka import Producer

from modsieve.stream import clients
from modsieve.stream.settings import load_settings
from tests.support.fake_models import FakeModels
from tests.support.kafka_client import EAGER_COMPACTION, TIMEOUT, wait_until


def build_posts(prefix, count):
    return [{"id": f"{prefix}-{index}", "text": "hello"} for index in range(count)]


def wait_for_verdicts(kafka, topics, worker, posts):
    """Wait until all `posts` have a verdict, and return the post ids of all verdicts."""

    def read_post_ids():
        post_ids = [verdict["post_id"] for verdict in kafka.read(topics.output_topic)]
        return post_ids if {post["id"] for post in posts} <= set(post_ids) else None

    return worker.wait_for(read_post_ids, "the verdicts", timeout=25)


def wait_for_initial_offsets(kafka, topics):
    def has_offsets():
        partitions = kafka.describe_offsets(topics.group_id, topics.input_topic)
        return all(partition.offset >= 0 for partition in partitions)

    wait_until(has_offsets, "the initial offsets")


def recreate_topic(kafka, topic, posts, partitions=1):
    kafka.delete_topic(topic)
    kafka.create_topics(topic, partitions=partitions)
    kafka.send(topic, posts, Producer(kafka.config()))


def commit_offset(topics, offset, metadata=""):
    """Commit in partition 0, with aiokafka because confluent-kafka appends a NUL to `metadata`."""

    async def commit():
        settings = load_settings(**vars(topics))
        async with clients.open_consumer(settings, group_id=topics.group_id) as consumer:
            partition = TopicPartition(topics.input_topic, 0)
            consumer.assign([partition])
            await consumer.commit({partition: (offset, metadata)})

    asyncio.run(commit())


def test_coordinator_error_is_not_a_missing_offset(
    kafka, topics, start_worker, fake_models, monkeypatch
):
    posts = build_posts("post", 5)
    kafka.send(topics.input_topic, posts)
    commit_offset(topics, 2)
    send = AIOKafkaConnection.send
    error_codes = [16]  # NOT_COORDINATOR

    async def send_with_error(connection, request, **options):
        response = await send(connection, request, **options)
        if isinstance(request, OffsetFetchRequest) and error_codes:
            response.topics = []
            response.error_code = error_codes.pop()
        return response

    monkeypatch.setattr(AIOKafkaConnection, "send", send_with_error)
    worker = start_worker(topics, fake_models, start_from="latest")
    kafka.wait_for_commit(topics)
    assert not error_codes
    assert len(kafka.read(topics.output_topic)) == 3
    assert worker.get_metric("offset_resets_total") == 0


def test_start_without_offset_is_counted(kafka, start_worker, fake_models):
    topics = kafka.topics(partitions=2)
    worker = start_worker(topics, fake_models)
    wait_for_initial_offsets(kafka, topics)
    assert worker.get_metric("offset_resets_total", reason="no_offset") == 2


@pytest.mark.parametrize("other_filter", ["kind=comment", ()])
def test_worker_with_another_filter_is_refused(kafka, start_worker, fake_models, other_filter):
    topics = kafka.topics(partitions=2)
    worker = start_worker(topics, fake_models, filter="kind=post").wait_ready()
    error = start_worker(topics, FakeModels(), filter=other_filter).wait_for_exit()
    assert error.code == "filter_mismatch"
    assert "MODSIEVE_GROUP_ID" in str(error)
    assert worker.get_metric("assigned_partitions") == 2


def test_worker_with_equivalent_filter_joins(kafka, start_worker, fake_models):
    topics = kafka.topics(partitions=2)
    start_worker(topics, fake_models, filter="kind=post|reply,text").wait_ready()
    worker = start_worker(topics, FakeModels(), filter="text, kind = reply | post").wait_ready()
    assert worker.get_metric("assigned_partitions") == 1


@pytest.mark.parametrize(("start_from", "new_count"), [("earliest", 60), ("latest", 10)])
def test_recreated_topic_is_read_from_start(
    broker, start_worker, fake_models, start_from, new_count
):
    topics = broker.topics()
    worker = start_worker(topics, fake_models, start_from=start_from)
    wait_for_initial_offsets(broker, topics)
    broker.send(topics.input_topic, build_posts("old", 20))
    broker.wait_for_commit(topics)
    posts = build_posts("new", new_count)
    with worker.freeze_event_loop():
        recreate_topic(broker, topics.input_topic, posts)
    wait_for_verdicts(broker, topics, worker, posts)


def test_offset_committed_for_deleted_topic_is_ignored(broker, start_worker, fake_models):
    """A worker can commit in the new topic, and exit before it notices the new id."""
    topics = broker.topics()
    worker = start_worker(topics, fake_models)
    wait_for_initial_offsets(broker, topics)
    worker.stop()
    (committed,) = broker.describe_offsets(topics.group_id, topics.input_topic)
    posts = build_posts("new", 10)
    recreate_topic(broker, topics.input_topic, posts)
    commit_offset(topics, 10, committed.metadata)
    worker = start_worker(topics, FakeModels(), start_from="latest")
    wait_for_verdicts(broker, topics, worker, posts)
    assert worker.get_metric("offset_resets_total", reason="topic_recreated") == 1


def test_offset_mirrored_from_another_cluster_is_used(kafka, topics, start_worker, fake_models):
    posts = build_posts("post", 3)
    kafka.send(topics.input_topic, posts)
    metadata = '{"cluster_id": "other", "topic_id": "other", "initial_partition_count": 1}'
    commit_offset(topics, 2, metadata)
    assert wait_for_verdicts(kafka, topics, start_worker(topics, fake_models), posts[2:]) == [
        "post-2"
    ]


def test_topic_that_returns_after_absence_is_read(broker, start_worker, fake_models):
    topics = broker.topics(partitions=2)
    worker = start_worker(topics, fake_models).wait_ready()
    broker.delete_topic(topics.input_topic)
    worker.wait_for(lambda: worker.get_metric("assigned_partitions") == 0)
    time.sleep(1)  # past the metadata requests that the rebalance caused
    broker.create_topics(topics.input_topic)
    posts = build_posts("new", 3)
    broker.send(topics.input_topic, posts)
    wait_for_verdicts(broker, topics, worker, posts)


def test_mistyped_topic_is_not_created(broker, start_worker, fake_models, monkeypatch):
    monkeypatch.setattr(clients, "_TOPIC_TIMEOUT_SECONDS", 1)
    topics = broker.topics()
    mistyped_topic = f"{topics.input_topic}-typo"
    assert (
        start_worker(topics, fake_models, input_topic=mistyped_topic).wait_for_exit().code
        == "missing_topic"
    )
    assert not broker.describe_partitions(mistyped_topic)


def test_open_transaction_is_reported_as_lag(kafka, topics, start_worker, fake_models):
    producer = kafka.create_transactional_producer()
    producer.begin_transaction()
    kafka.send(topics.input_topic, build_posts("open", 1), producer)
    posts = build_posts("blocked", 50)
    kafka.send(topics.input_topic, posts)
    worker = start_worker(topics, fake_models)
    worker.wait_for(lambda: worker.get_metric("lag_records") == 51, timeout=25)
    labels = {"topic": topics.input_topic, "partition": "0"}
    assert worker.get_metric("uncommitted_transaction_records", **labels) == 51

    producer.abort_transaction(TIMEOUT)
    assert len(wait_for_verdicts(kafka, topics, worker, posts)) == 50
    worker.wait_for(lambda: worker.get_metric("uncommitted_transaction_records") == 0)


def test_compacted_transactional_topic_is_read(broker, start_worker, fake_models):
    topics = broker.topics(**EAGER_COMPACTION)
    (post,) = build_posts("post", 1)
    broker.write_emptied_marker(topics.input_topic, broker, post)
    wait_for_verdicts(broker, topics, start_worker(topics, fake_models), [post])


@pytest.mark.parametrize("is_running", [True, False])
def test_added_partition_is_read_from_start(kafka, topics, start_worker, fake_models, is_running):
    kafka.send(topics.input_topic, build_posts("old", 1))
    worker = start_worker(topics, fake_models, start_from="latest")
    kafka.wait_for_commit(topics)
    posts = build_posts("new", 3)

    def add_partition():
        kafka.add_partitions(topics.input_topic, 2)
        kafka.send(topics.input_topic, posts, Producer(kafka.config()), partition=1)

    if is_running:
        with worker.freeze_event_loop():
            add_partition()
    else:
        worker.stop()
        add_partition()
        worker = start_worker(topics, FakeModels(), start_from="latest")
    assert len(wait_for_verdicts(kafka, topics, worker, posts)) == 3


def test_initial_partition_without_offset_starts_at_latest(kafka, start_worker, fake_models):
    """The members of a new group commit at different times."""
    topics = kafka.topics(partitions=2)
    kafka.send(topics.input_topic, build_posts("old", 3), partition=1)
    commit_offset(topics, 0, '{"cluster_id": null, "topic_id": null, "initial_partition_count": 2}')
    start_worker(topics, fake_models, start_from="latest")
    kafka.wait_for_commit(topics)
    assert kafka.read(topics.output_topic) == []


def test_oversized_batch_stops_worker_at_its_offset(kafka, topics, start_worker, fake_models):
    kafka.send(topics.input_topic, build_posts("before", 3))
    producer = Producer(kafka.config(compression_type="zstd"))
    kafka.send(topics.input_topic, [{"text": "hello", "padding": "x" * 500_000}], producer)
    error = start_worker(topics, fake_models, max_batch_bytes=100_000).wait_for_exit()
    assert error.code == "batch_too_large"
    assert "offsets 3 to 3" in str(error)
    assert kafka.get_committed_offsets(topics.group_id, topics.input_topic) == [3]

    start_worker(topics, FakeModels())
    kafka.wait_for_commit(topics)
    assert len(kafka.read(topics.output_topic)) == 4
