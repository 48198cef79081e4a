import json

import pytest

from modsieve.errors import ModsieveError, PostError
from modsieve.stream.dead_letters import DeadLetter
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.ranges import Bounds, read_topic
from modsieve.stream.settings import load_settings


def read_input(topics, start=0):
    settings = load_settings(**vars(topics))
    return list(read_topic(settings, topics.input_topic, Bounds(from_offset=start)))


def write_dead_letters(kafka, topics, start=0, max_bytes=20_000):
    """Write a dead letter for every input record from offset `start`."""
    error = PostError("missing_text", "no text")
    letters = [
        DeadLetter.from_record(record, error, max_bytes).to_json()
        for record in read_input(topics, start)
    ]
    kafka.send(topics.dead_letter_topic, letters, partition=0)


def test_redrive_resends_original_records_once(kafka, run):
    topics = kafka.topics(partitions=3)
    flags = ["--dead-letter-topic", topics.dead_letter_topic]
    values = [b"\xff\x00", b"", b"{}"]
    headers = [("traceparent", b"00-1"), ("empty", None)]
    kafka.send(topics.input_topic, values, key=b"\xfe", partition=2, headers=headers)
    write_dead_letters(kafka, topics)

    assert "would send back: 3 (3 missing_text)" in run("redrive", "--dry-run", *flags).stderr
    assert "sent back: 3" in run("redrive", *flags).stderr
    assert "sent back: 0" in run("redrive", *flags).stderr
    records = read_input(topics, 3)
    assert [record.value for record in records] == values
    for record in records:
        assert record.partition == 2
        assert record.key == b"\xfe"
        assert list(record.headers[:2]) == headers
    assert kafka.get_committed_offsets(topics.group_id, topics.input_topic) == [0, 0, 0]


def test_redrive_preserves_fallback_id(kafka, topics, run):
    kafka.send(topics.input_topic, [{"body": "hello"}])
    for start in (0, 1):
        write_dead_letters(kafka, topics, start)
        run("redrive")
    deserializer = RecordDeserializer(load_settings(text_field="body"))
    assert [deserializer.to_post(record).id for record in read_input(topics)] == [
        f"{topics.input_topic}:0:0"
    ] * 3


def test_redrive_resends_truncated_record_only_in_full(kafka, topics, run):
    expired_value, retained_value = (json.dumps({"text": char * 50_000}).encode() for char in "ab")
    kafka.send(topics.input_topic, [expired_value, retained_value])
    write_dead_letters(kafka, topics)
    kafka.delete_records(topics.input_topic, 1)

    result = run("redrive", "--max-output-bytes", 20_000)
    assert result.exit_code == 1
    assert "2 (1 cut, 1 too_large)" in result.stderr
    assert read_input(topics, 2) == []
    assert run("redrive", "--from-offset", 1).exit_code == 0  # an explicit range is resent
    assert [record.value for record in read_input(topics, 2)] == [retained_value]


def test_redrive_skips_invalid_records(kafka, topics, run):
    kafka.send(topics.input_topic, [b"one"])
    letter = json.loads(
        DeadLetter.from_record(read_input(topics)[0], PostError("x", ""), 20_000).to_json()
    )
    invalid_letters = [
        letter | change for change in ({"schema": 2}, {"value": "%%"}, {"value": None})
    ]
    kafka.send(topics.dead_letter_topic, [b"junk", None, [], *invalid_letters, letter], key=b"k")
    result = run("redrive")
    assert result.exit_code == 1
    assert "6 not_a_dead_letter" in result.stderr
    assert [record.value for record in read_input(topics, 1)] == [b"one"]


def test_redrive_commits_nothing_after_refused_write(kafka, topics, run):
    small_topic = f"{topics.group_id}-small"
    kafka.create_topics(small_topic, max_message_bytes=1000)
    kafka.send(topics.input_topic, [b"x" * 2000])
    letter = json.loads(
        DeadLetter.from_record(read_input(topics)[0], PostError("x", ""), 20_000).to_json()
    )
    kafka.send(
        topics.dead_letter_topic, [letter | {"source": letter["source"] | {"topic": small_topic}}]
    )
    with pytest.raises(ModsieveError, match="refused to accept"):
        run("redrive")
    assert "sent back: 1" in run("redrive", "--compression", "gzip").stderr
