"""Files stored by release 0.1.0 still open, and its policy gives the same verdicts."""

import json
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from modsieve import Moderator
from modsieve.policy import load_policy
from modsieve.reading import Layout, read_posts
from modsieve.stream.dead_letters import DeadLetter
from modsieve.stream.replay.checkpoint import load_checkpoint
from modsieve.stream.replay.runner import ReplayRequest, describe_request
from modsieve.stream.settings import load_settings
from tests.support.paths import RELEASE_FIXTURES


def read_lines(file_name):
    return (RELEASE_FIXTURES / file_name).read_text("utf-8").splitlines()


def approximate_floats(value):
    if isinstance(value, dict):
        return {key: approximate_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [approximate_floats(item) for item in value]
    return pytest.approx(value, abs=1e-3) if isinstance(value, float) else value


def test_stored_policy_reproduces_released_verdicts():
    records = [json.loads(line) for line in read_lines("review-records.jsonl")]
    moderator = Moderator.load(RELEASE_FIXTURES / "policy", device="cpu", precision="fp32")
    verdicts = moderator.classify([record.pop("text") for record in records])
    for verdict, expected in zip(verdicts, records, strict=True):
        if expected["audit_rate"]:
            expected["priority"] = 0.0  # audit samples now rank below every flag
        actual = verdict.to_dict()
        assert {key: actual[key] for key in expected} == approximate_floats(expected)


def test_stored_policy_keeps_version():
    record = json.loads(read_lines("review-records.jsonl")[0])
    assert load_policy(RELEASE_FIXTURES / "policy").id.version == record["policy"]["version"]


@pytest.mark.parametrize("file_name", ["review-records.jsonl", "decisions.jsonl"])
def test_stored_records_open_as_posts(file_name):
    records = [json.loads(line) for line in read_lines(file_name)]
    posts = list(read_posts(RELEASE_FIXTURES / file_name))
    assert [post.text for post in posts] == [record["text"] for record in records]
    assert [post.id for post in posts] == [record["post_id"] for record in records]


def test_stored_decisions_keep_labels():
    posts = read_posts(RELEASE_FIXTURES / "decisions.jsonl", Layout(requested_labels=("spam",)))
    assert [post.labels for post in posts] == [{"spam": 1}] * 2


def test_stored_dead_letter_opens():
    (line,) = read_lines("dead-letter.json")
    key, value, headers = TypeAdapter(DeadLetter).validate_json(line).decode_original()
    assert (key, value) == (b"key", b'{"event": "like"}')
    assert headers == [("traceparent", b"00-1"), ("modsieve-origin", b"posts:0:17")]


def test_stored_replay_checkpoint_resumes():
    path = RELEASE_FIXTURES / "replay-progress.json"
    request = ReplayRequest("posts", output_file=Path("out.jsonl"))
    policy_id = load_policy(RELEASE_FIXTURES / "policy").id
    identity = describe_request(request, load_settings(), policy_id)
    stored = json.loads(path.read_text())
    assert identity == stored["request"]
    assert json.loads(load_checkpoint(path, identity).model_dump_json(by_alias=True)) == stored
