import json

import jsonschema
import pytest
from aiokafka import ConsumerRecord

from modsieve.decisions import Decision
from modsieve.errors import PostError
from modsieve.stream.dead_letters import DeadLetter
from schemas.generate import generate_schemas
from tests.support.paths import ROOT


def validate_json(name, encoded):
    jsonschema.validate(json.loads(encoded), json.loads(generate_schemas()[f"{name}.schema.json"]))


def test_schemas_are_current():
    """If not, run `make schemas`."""
    assert {
        path.name: path.read_text("utf-8") for path in (ROOT / "schemas").glob("*.json")
    } == generate_schemas()


def test_real_output_validates(default_moderator):
    texts = ["good morning", "Refugees are fucking subhuman"]
    for text, verdict in zip(texts, default_moderator.classify(texts), strict=True):
        validate_json("verdict", verdict.to_json())
        validate_json("review-record", verdict.with_text(text).to_json())
        validate_json("decision", Decision.on(verdict.with_text(text), {"hate": 1}).to_json())
    record = ConsumerRecord("posts", 0, 7, 0, 0, b"key", b"\xff", None, 3, 1, [("trace", b"1")])
    validate_json(
        "dead-letter",
        DeadLetter.from_record(record, PostError("not_json", "why"), 10_000).to_json(),
    )


def test_post_requires_text():
    validate_json("post", '{"id": 42, "text": "hello", "labels": {"hate": 0}}')
    with pytest.raises(jsonschema.ValidationError):
        validate_json("post", '{"id": "42"}')
