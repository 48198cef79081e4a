"""Every post gets its output, and no offset is committed before that is acknowledged."""

import base64
import time

import pytest
from confluent_kafka import Producer

from tests.support.fake_models import FakeModels
from tests.support.kafka_client import wait_until
from tests.support.kafka_posts import build_posts, get_offsets


def test_invalid_record_becomes_dead_letter(kafka, topics, start_worker, fake_models):
    kafka.send(
        topics.input_topic, [*build_posts("fine"), b"\xff{", {"id": 2, "text": "RUDE words"}]
    )
    worker = start_worker(topics, fake_models).wait_finished(3)
    assert worker.stop() is None

    assert get_offsets(kafka.read(topics.output_topic)) == [0, 2]
    assert [record["text"] for record in kafka.read(topics.review_topic)] == ["RUDE words"]
    (dead_letter,) = kafka.read(topics.dead_letter_topic)
    assert dead_letter["error"]["code"] == "not_json"
    assert dead_letter["source"] == {"topic": topics.input_topic, "partition": 0, "offset": 1}
    assert base64.b64decode(dead_letter["value"]) == b"\xff{"
    assert worker.get_metric("dead_letters_total", code="not_json") == 1
    assert kafka.get_lag(topics) == 0


def test_early_exits_overtake_only_other_post_ids(kafka, topics, start_worker, fake_models):
    fake_models.judge_may_finish.clear()
    edits = [("a", "fine"), ("b", "UNCERTAIN"), ("b", "an edit"), ("c", "fine")]
    kafka.send(topics.input_topic, [{"id": name, "text": text} for name, text in edits])
    worker = start_worker(topics, fake_models).wait_finished(2)
    wait_until(lambda: kafka.get_committed_offsets(topics.group_id, topics.input_topic) == [1])
    worker.wait_for(lambda: worker.get_metric("lag_records") == 3)
    assert get_offsets(kafka.read(topics.output_topic)) == [0, 3]

    fake_models.judge_may_finish.set()
    kafka.wait_for_commit(topics)
    assert get_offsets(kafka.read(topics.output_topic)) == [0, 3, 1, 2]


def test_judge_backlog_applies_backpressure(kafka, topics, start_worker, fake_models):
    fake_models.judge_may_finish.clear()
    kafka.send(topics.input_topic, build_posts(*["UNCERTAIN about this one"] * 10_000))
    worker = start_worker(topics, fake_models, session_timeout_seconds=6).wait_ready()
    worker.wait_for(lambda: worker.get_metric("lag_records") == 10_000)
    time.sleep(7)  # longer than the session
    assert worker.get_metric("pending_records") < 2100
    assert sum(fake_models.screen_batch_sizes) < 1100
    assert kafka.get_end_offsets(topics.output_topic) == [0]

    fake_models.judge_may_finish.set()
    worker.wait_finished(10_000)
    assert worker.get_metric("exits_total", label="hate", stage="judge") == 10_000
    assert worker.get_metric("rebalances_total") == 1


def test_in_flight_records_are_bounded_in_bytes(kafka, topics, start_worker, fake_models):
    fake_models.judge_may_finish.clear()
    zstd_producer = Producer(kafka.config(compression_type="zstd"))
    padded_post = {"text": "UNCERTAIN", "padding": "x" * 500_000}
    kafka.send(topics.input_topic, [padded_post] * 200, zstd_producer)
    worker = start_worker(topics, fake_models).wait_ready()
    worker.wait_for(lambda: worker.get_metric("lag_records") == 200)
    assert worker.get_metric("pending_records") < 40  # 16 MiB, and one poll of 2 MiB
    fake_models.judge_may_finish.set()
    worker.wait_finished(200)


def test_stop_under_load_repeats_nothing(kafka, start_worker, fake_models):
    topics = kafka.topics(partitions=3)
    kafka.send(topics.input_topic, build_posts(*["fine", "fine", "UNCERTAIN"] * 4000))
    fake_models.judge_may_finish.clear()
    first_worker = start_worker(topics, fake_models).wait_finished(1)
    first_worker.request_stop()
    first_worker.wait_for(lambda: first_worker.worker.get_status() == "draining")
    fake_models.judge_may_finish.set()
    assert first_worker.wait_for_exit() is None
    assert kafka.get_lag(topics) > 0

    start_worker(topics, fake_models)
    kafka.wait_for_commit(topics)
    ids = [int(verdict["post_id"]) for verdict in kafka.read(topics.output_topic)]
    assert sorted(ids) == list(range(12_000))


def test_drain_timeout_repeats_unfinished_records(kafka, start_worker, fake_models):
    topics = kafka.topics(partitions=2)
    for partition in range(2):
        kafka.send(
            topics.input_topic, [{"text": "UNCERTAIN"}, {"text": "fine"}], partition=partition
        )
    fake_models.judge_may_finish.clear()
    first_worker = start_worker(topics, fake_models, drain_timeout_seconds=0.2).wait_finished(2)
    second_worker = start_worker(topics, FakeModels()).wait_finished(2)
    first_worker.wait_finished(3)
    assert first_worker.get_metric("assigned_partitions") == 1
    assert second_worker.get_metric("assigned_partitions") == 1
    wait_until(
        lambda: sorted(kafka.get_committed_offsets(topics.group_id, topics.input_topic)) == [0, 2]
    )

    fake_models.judge_may_finish.set()
    kafka.wait_for_commit(topics)
    verdicts = kafka.read(topics.output_topic)
    assert sorted(get_offsets(verdicts)) == [0, 0, 1, 1, 1, 1]
    assert len({verdict["id"] for verdict in verdicts}) == 4


def test_aborted_records_are_skipped(kafka, topics, start_worker, fake_models):
    producer = kafka.create_transactional_producer()
    for name, is_committed in (
        ("first", True),
        ("aborted", False),
        ("last", True),
        ("aborted", False),
    ):
        producer.begin_transaction()
        kafka.send(topics.input_topic, [{"id": name, "text": "hello"}], producer)
        if is_committed:
            producer.commit_transaction(60)
        else:
            producer.abort_transaction(60)
    worker = start_worker(topics, fake_models)
    wait_until(lambda: kafka.get_committed_offsets(topics.group_id, topics.input_topic) == [8])
    assert [verdict["post_id"] for verdict in kafka.read(topics.output_topic)] == ["first", "last"]
    assert worker.get_metric("expired_records_total") == 0


def test_compacted_topic_is_read_to_final_tombstone(broker, start_worker, fake_models):
    topics = broker.topics(cleanup_policy="compact", segment_ms=1, min_cleanable_dirty_ratio=0)
    for key in ("a", "b", "a", "a"):
        broker.send(topics.input_topic, [{"text": "hello"}], key=key)
        time.sleep(0.01)
    broker.send(topics.input_topic, [None], key="c")
    wait_until(lambda: len(broker.records(topics.input_topic)) == 3, "compaction")
    worker = start_worker(topics, fake_models).wait_finished(3)
    broker.wait_for_commit(topics)
    assert get_offsets(broker.read(topics.output_topic)) == [1, 3]
    assert worker.get_metric("records_total", outcome="tombstone") == 1
    assert worker.get_metric("expired_records_total") == 0


def test_expired_offsets_are_reported(kafka, topics, start_worker, fake_models):
    kafka.send(topics.input_topic, build_posts("a", "b"))
    start_worker(topics, fake_models).wait_finished(2).stop()
    kafka.send(topics.input_topic, build_posts(*"cdefg"))
    kafka.delete_records(topics.input_topic, 5)
    worker = start_worker(topics, fake_models).wait_finished(2)
    assert worker.get_metric("expired_records_total") == 3
    assert worker.get_metric("offset_resets_total", reason="out_of_range") == 1
    assert get_offsets(kafka.read(topics.output_topic)) == [0, 1, 5, 6]


def test_new_group_starts_at_latest(kafka, topics, start_worker, fake_models):
    kafka.send(topics.input_topic, build_posts("old"))
    worker = start_worker(topics, fake_models, start_from="latest")
    kafka.wait_for_commit(topics)
    kafka.send(topics.input_topic, build_posts("new"))
    worker.wait_finished(1)
    assert get_offsets(kafka.read(topics.output_topic)) == [1]


def test_all_codecs_are_read_from_several_topics(kafka, topics, start_worker, fake_models):
    codecs = ("none", "gzip", "snappy", "lz4", "zstd")
    names = [f"{topics.input_topic}-{codec}" for codec in codecs]
    kafka.create_topics(*names)
    for codec, name in zip(codecs, names, strict=True):
        kafka.send(
            name, build_posts("again " * 500), Producer(kafka.config(compression_type=codec))
        )
    start_worker(
        topics, fake_models, input_topic=",".join(names), compression="zstd"
    ).wait_finished(5)
    assert {verdict["source"]["topic"] for verdict in kafka.read(topics.output_topic)} == set(names)


def test_output_has_java_partitioning_and_trace_headers(kafka, start_worker, fake_models):
    topics = kafka.topics(partitions=2)
    headers = [("traceparent", b"00-ab-cd-01"), ("X-B3-TraceId", b"ab"), ("cookie", b"private")]
    kafka.send(topics.input_topic, [*build_posts(*["RUDE"] * 20), b"{"], headers=headers)
    start_worker(topics, fake_models).wait_finished(21)
    for topic in (topics.output_topic, topics.review_topic, topics.dead_letter_topic):
        assert {tuple(record.headers()) for record in kafka.records(topic)} == {tuple(headers[:2])}

    murmur2_producer = Producer(kafka.config(partitioner="murmur2_random"))
    for key in range(20):
        kafka.send(topics.output_topic, [{}], murmur2_producer, key=str(key))
    key_partitions = {
        (record.key(), record.partition()) for record in kafka.records(topics.output_topic)
    }
    assert len(key_partitions) == 20


@pytest.mark.parametrize(
    ("limit", "value", "expected_size"), [("batch_posts", 7, 7), ("batch_tokens", 100, 5)]
)
def test_micro_batches_are_bounded(
    kafka, topics, start_worker, fake_models, limit, value, expected_size
):
    kafka.send(topics.input_topic, build_posts(*["x" * 32] * 100))
    start_worker(topics, fake_models, **{limit: value}).wait_finished(100)
    assert max(fake_models.screen_batch_sizes) == expected_size


def test_rechecks_do_not_change_verdicts(kafka, topics, start_worker, fake_models):
    kafka.send(topics.input_topic, build_posts("fine", "fine", "DRIFTED", "UNCERTAIN"))
    worker = start_worker(topics, fake_models, recheck_rate=1).wait_finished(4)
    worker.wait_for(lambda: worker.get_metric("rechecks_total", label="hate") == 3)
    assert worker.get_metric("rechecks_total", label="hate", result="disagree") == 1
    assert [verdict["action"] for verdict in kafka.read(topics.output_topic)] == ["allow"] * 4


def test_field_matches_are_counted(kafka, topics, start_worker, fake_models):
    kafka.send(topics.input_topic, [{"title": "a", "body": "b"}, {"body": "c"}])
    worker = start_worker(topics, fake_models, text_field="title,body,tpyo").wait_finished(2)
    (family,) = [
        family
        for family in worker.worker.metrics.registry.collect()
        if family.name == "modsieve_field_matches"
    ]
    assert {sample.name for sample in family.samples} == {"modsieve_field_matches_total"}
    counts = {sample.labels["field"]: sample.value for sample in family.samples}
    assert counts == {"title": 1, "body": 2, "tpyo": 0}
