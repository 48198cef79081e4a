"""The record processor, from input records to output records, with fake models."""

import json
import random

import pytest
from aiokafka import TopicPartition

from modsieve.engine.host import EngineHost
from modsieve.engine.metrics import EngineMetrics
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.offset_tracker import OffsetTracker
from modsieve.stream.processor import RecordProcessor
from modsieve.stream.serializer import OutputSerializer
from modsieve.stream.settings import load_settings
from tests.support.fake_models import FakeModels
from tests.support.reading import build_record


def process_values(values):
    """Return each value's outputs, as a dict from topic to parsed JSON."""
    settings = load_settings()
    frontend = EngineHost(FakeModels()).create_frontend(EngineMetrics())
    deserializer = RecordDeserializer(settings)
    processor = RecordProcessor(settings, frontend, deserializer, OutputSerializer(settings))
    records = [build_record(value) for value in values]
    items = OffsetTracker().track_records(TopicPartition("posts", 3), records)
    processor.submit(items)
    finished = []
    while len(finished) < len(items):
        finished += processor.step()
    assert set(finished) == set(items)
    return [{topic: json.loads(value) for topic, _, value, _ in item.outputs} for item in items]


def test_every_mutated_record_gets_a_verdict_or_a_dead_letter():
    generator = random.Random(0)
    original = json.dumps({"id": 7, "text": "RUDE UNCERTAIN é😀", "meta": {"tags": [1, None]}})
    values = []
    for _ in range(300):
        value = bytearray(original.encode())
        value[generator.randrange(len(value))] = generator.randrange(256)
        values.append(bytes(value))
    topics = {frozenset(outputs) - {"review"} for outputs in process_values(values)}
    assert topics == {frozenset({"verdicts"}), frozenset({"dead-letters"})}


@pytest.mark.parametrize(
    ("value", "code", "is_truncated"),
    [
        (b" " * (3 << 20), "record_too_large", True),
        (b'{"text": "' + b"a" * 100_001 + b'"}', "text_too_long", False),
        (b"[" * 100_000, "too_deep", False),
        (b'{"text": "", "meta": ' + b"[" * 99 + b"]" * 99 + b"}", "too_deep", False),
        (b"\xff" * 900_000, "not_json", True),
    ],
    ids=range(5),
)
def test_input_past_a_limit_is_a_dead_letter(value, code, is_truncated):
    (outputs,) = process_values([value])
    letter = outputs["dead-letters"]
    assert letter["error"]["code"] == code
    assert letter["truncated"] == is_truncated
    assert letter["value_bytes"] == len(value)
