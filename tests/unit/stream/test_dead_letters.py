import json

import pytest
from aiokafka import ConsumerRecord
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from modsieve.errors import PostError
from modsieve.stream.dead_letters import DeadLetter
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.serializer import OutputSerializer
from modsieve.stream.settings import load_settings

ERROR = PostError("missing_text", "no text")


def create_record(key, value, headers, offset=17):
    return ConsumerRecord("posts", 3, offset, 1000, 0, key, value, None, -1, -1, tuple(headers))


def test_fallback_id_survives_two_redrives():
    record = create_record(None, b'{"body": "hello"}', [("traceparent", b"1"), ("empty", None)])
    for offset in (50, 90):
        record = create_record(
            *DeadLetter.from_record(record, ERROR, 10_000).decode_original(), offset
        )
    assert [name for name, _ in record.headers] == ["traceparent", "empty", "modsieve-origin"]
    assert RecordDeserializer(load_settings(text_field="body")).to_post(record).id == "posts:3:17"


@pytest.mark.parametrize(
    ("size", "header_count", "is_truncated"),
    [(100, 1, False), (5000, 50, True), (3 << 20, 1, True)],
)
def test_dead_letter_fits_output_limit(size, header_count, is_truncated):
    headers = [("baggage", b"b" * 1000)] * header_count + [("modsieve-origin", b"\xff" * 1000)]
    record = create_record(b"\xff" * 1000, b"{" * size, headers)
    serializer = OutputSerializer(load_settings(max_output_bytes=20_000))
    ((_, key, value, headers),) = serializer.serialize_error(record, ERROR)
    assert DefaultRecordBatchBuilder.estimate_size_in_bytes(key, value, headers) <= 20_000
    assert json.loads(value)["truncated"] == is_truncated
    assert json.loads(value)["value_bytes"] == size
