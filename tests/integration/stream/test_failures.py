"""The worker recovers, or stops with a named cause. It never commits past a failure."""

import threading

import pytest

from modsieve.stream import clients
from tests.support.kafka_posts import build_posts, get_offsets


def test_out_of_memory_batch_is_split(kafka, topics, start_worker, fake_models):
    fake_models.max_batch_size = 3
    kafka.send(topics.input_topic, build_posts(*["fine", "UNCERTAIN"] * 20))
    worker = start_worker(topics, fake_models).wait_finished(40)
    assert sorted(get_offsets(kafka.read(topics.output_topic))) == list(range(40))
    assert worker.get_metric("model_errors_total", stage="screen")
    assert worker.get_metric("model_errors_total", stage="judge")


@pytest.mark.parametrize("poison", ["SCREEN_POISON", "UNCERTAIN JUDGE_POISON"])
def test_failing_post_becomes_dead_letter(kafka, topics, start_worker, fake_models, poison):
    kafka.send(topics.input_topic, build_posts("fine", "UNCERTAIN", poison, "UNCERTAIN", "fine"))
    start_worker(topics, fake_models).wait_finished(5)
    assert sorted(get_offsets(kafka.read(topics.output_topic))) == [0, 1, 3, 4]
    (dead_letter,) = kafka.read(topics.dead_letter_topic)
    assert dead_letter["error"]["code"] == "model_failed"
    assert dead_letter["source"]["offset"] == 2
    assert "POISON" not in dead_letter["error"]["message"]


def test_broken_model_stops_worker(kafka, topics, start_worker, fake_models):
    kafka.send(topics.input_topic, build_posts("fine"))
    worker = start_worker(topics, fake_models).wait_finished(1)
    fake_models.is_broken = True
    kafka.send(topics.input_topic, build_posts(*["fine"] * 50))
    assert worker.wait_for_exit().code == "model_broken"
    assert "the device is gone" in str(worker.wait_for_exit())
    assert kafka.get_end_offsets(topics.dead_letter_topic) == [0]
    assert kafka.get_lag(topics) == 50


def test_consecutive_model_failures_stop_worker(kafka, topics, start_worker, fake_models):
    kafka.send(topics.input_topic, build_posts(*["UNCERTAIN JUDGE_POISON"] * 200))
    assert start_worker(topics, fake_models).wait_for_exit().code == "model_broken"
    assert kafka.get_end_offsets(topics.dead_letter_topic)[0] < 20
    assert kafka.get_end_offsets(topics.output_topic) == [0]
    assert kafka.get_lag(topics) > 180


def test_stalled_model_stops_worker(kafka, topics, start_worker, fake_models):
    released = threading.Event()
    screen = fake_models.run_screen
    fake_models.run_screen = lambda batch: released.wait() and screen(batch)
    kafka.send(topics.input_topic, build_posts("fine"))
    assert (
        start_worker(topics, fake_models, stall_timeout_seconds=0.5).wait_for_exit().code
        == "stalled"
    )
    assert kafka.get_lag(topics) == 1
    released.set()


def test_missing_output_topic_stops_startup(broker, start_worker, fake_models, monkeypatch):
    monkeypatch.setattr(clients, "_TOPIC_TIMEOUT_SECONDS", 2)
    topics = broker.topics()
    broker.send(topics.input_topic, build_posts("fine"))
    error = start_worker(topics, fake_models, review_topic="no-such-topic").wait_for_exit()
    assert error.code == "missing_topic"
    assert "`no-such-topic` does not exist" in str(error)
    assert not fake_models.screen_batch_sizes


def test_deleted_output_topic_stops_worker(broker, start_worker, fake_models):
    topics = broker.topics()
    worker = start_worker(topics, fake_models, broker_timeout_seconds=3).wait_ready()
    broker.delete_topic(topics.review_topic)
    broker.send(topics.input_topic, build_posts("RUDE", "fine"))
    assert topics.review_topic in str(worker.wait_for_exit())
    assert broker.get_lag(topics) == 2


def test_deleted_input_topic_stops_worker(broker, start_worker, fake_models):
    topics = broker.topics()
    worker = start_worker(topics, fake_models, broker_timeout_seconds=3).wait_ready()
    broker.delete_topic(topics.input_topic)
    assert topics.input_topic in str(worker.wait_for_exit())


def test_commit_does_not_pass_refused_write(kafka, topics, start_worker, fake_models):
    small_topic = f"{topics.review_topic}-limited"
    kafka.create_topics(small_topic, max_message_bytes=2000)
    fake_models.judge_may_finish.clear()
    kafka.send(
        topics.input_topic, build_posts("fine", "UNCERTAIN RUDE " + "long " * 1000, "fine", "fine")
    )
    worker = start_worker(topics, fake_models, review_topic=small_topic).wait_finished(3)
    fake_models.judge_may_finish.set()
    error = worker.wait_for_exit()
    assert error.code == "write_refused"
    assert small_topic in str(error)
    assert "max.message.bytes" in str(error)
    assert kafka.get_committed_offsets(topics.group_id, topics.input_topic) == [1]

    start_worker(topics, fake_models).wait_finished(3)
    assert get_offsets(kafka.read(topics.review_topic)) == [1]


@pytest.mark.parametrize("has_work", [False, True])
def test_frozen_broker_stops_worker(broker, start_worker, fake_models, has_work):
    topics = broker.topics()
    fake_models.judge_may_finish.clear()
    broker.send(topics.input_topic, build_posts("fine", "UNCERTAIN" if has_work else "fine"))
    worker = start_worker(topics, fake_models, broker_timeout_seconds=2).wait_finished(1)
    broker.pause()
    try:
        fake_models.judge_may_finish.set()
        error = worker.wait_for_exit()
    finally:
        broker.resume()
    assert error.code == "broker_timeout"
    assert broker.bootstrap in str(error)
    assert broker.get_lag(topics) >= int(has_work)


def test_offline_decoder_stops_worker(kafka, topics, start_worker, fake_models, tmp_path):
    (tmp_path / "custom_decoder.py").write_text("def decode(value):\n    raise ConnectionError\n")
    kafka.send(topics.input_topic, [b"anything"])
    assert (
        start_worker(topics, fake_models, decoder=f"{tmp_path}/custom_decoder.py:decode")
        .wait_for_exit()
        .code
        == "decoder_offline"
    )
    assert kafka.get_end_offsets(topics.dead_letter_topic) == [0]
    assert kafka.get_lag(topics) == 1
