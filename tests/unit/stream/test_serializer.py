import json

import pytest
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.record.default_records import DefaultRecordBatchBuilder

from modsieve.errors import PostError
from modsieve.stream.offset_tracker import OffsetTracker
from modsieve.stream.serializer import OutputSerializer
from modsieve.stream.settings import load_settings
from modsieve.verdicts import PolicyId, Verdict


def serialize(text, meta, headers=()):
    record = ConsumerRecord("posts", 3, 17, 1000, 0, None, b"{}", None, -1, -1, headers)
    (item,) = OffsetTracker().track_records(TopicPartition("posts", 3), [record])
    verdict = Verdict(
        id="0", post_id="k" * 2000, action="review", priority=0.5, explanation="", labels={},
        policy=PolicyId("test", "0"), meta=meta,
    )  # fmt: skip
    serializer = OutputSerializer(load_settings(max_output_bytes=20_000))
    outputs = serializer.serialize_verdict(item, text, verdict)
    for _, *output in outputs:
        assert DefaultRecordBatchBuilder.estimate_size_in_bytes(*output) <= 20_000
    return {topic: json.loads(value) for topic, _, value, _ in outputs}


def test_oversized_meta_is_dropped():
    outputs = serialize("rude", {"padding": "x" * 30_000})
    assert outputs["review"]["text"] == "rude"
    assert outputs["review"]["meta"] == {}
    assert "`meta` was left out" in outputs["verdicts"]["notes"][0]


def test_oversized_text_is_an_error():
    with pytest.raises(PostError) as error:
        serialize("rude" * 9000, {})
    assert error.value.code == "output_too_large"


def test_headers_are_limited():
    assert list(serialize("rude", {}, [("baggage", b"b" * 1000)] * 50)) == ["verdicts", "review"]
