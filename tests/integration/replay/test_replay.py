import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from modsieve.engine.model_runner import TorchModelRunner
from modsieve.errors import ModsieveError
from modsieve.reading import Layout, read_posts
from modsieve.stream.replay.checkpoint import ReplayCheckpoint, acquire_checkpoint_lock
from tests.support.kafka_client import wait_until


@pytest.fixture
def replay(run, topics):
    return lambda *options: run("replay", "--topic", topics.input_topic, *options)


def create_posts(count, start=0):
    return [{"id": str(index), "text": "good morning"} for index in range(start, start + count)]


def parse_rows(text):
    return [json.loads(line) for line in text.splitlines()]


def parse_post_ids(text):
    return [int(row["post_id"]) for row in parse_rows(text)]


@pytest.fixture
def interrupt(replay, monkeypatch):
    """Stop a replay after it writes its second batch, and before it saves the checkpoint."""

    def interrupt_replay(*options):
        save = ReplayCheckpoint.save
        calls = []

        def save_or_fail(self, path):
            calls.append(path)
            if len(calls) == 3:
                raise OSError(28, "No space left on device")
            save(self, path)

        with monkeypatch.context() as patch, pytest.raises(ModsieveError, match="No space left"):
            patch.setattr(ReplayCheckpoint, "save", save_or_fail)
            replay(*options)

    monkeypatch.setattr("modsieve.stream.ranges._MAX_POLL_RECORDS", 10)
    return interrupt_replay


def test_output_file_supports_evaluation(kafka, topics, replay, fast_moderator):
    profane_post = {
        "id": "a",
        "text": "fuck this shit",
        "meta": {"old": 0.9},
        "labels": {"profane": 1},
    }
    kafka.send(topics.input_topic, [profane_post, {"text": "good morning"}])
    assert replay("--out", "week.jsonl").exit_code == 0

    first, second = parse_rows(Path("week.jsonl").read_text())
    assert (
        first["labels"]
        == json.loads(fast_moderator.classify([profane_post["text"]])[0].to_json())["labels"]
    )
    assert first["labels"]["profane"]["flagged"] and first["truth"] == {"profane": 1}
    assert second["source"] == {"topic": topics.input_topic, "partition": 0, "offset": 1}
    assert "truth" not in second
    assert list(Path().iterdir()) == [Path("week.jsonl")]
    post, _ = read_posts(Path("week.jsonl"), Layout(requested_labels=("profane",)))
    assert [post.id, post.text, post.meta, post.labels] == list(profane_post.values())


def test_output_topic_leaves_production_unchanged(kafka, topics, replay):
    trial = f"{topics.group_id}-trial"
    kafka.create_topics(trial)
    padded = {"id": "2", "text": "hello", "meta": {"pad": "x" * 30_000}}
    kafka.send(topics.input_topic, [*create_posts(2), padded, b"junk"])
    assert replay("--to-topic", trial, "--max-output-bytes", 20_000).exit_code == 0
    assert [record.key() for record in kafka.records(trial)] == [b"0", b"1", b"2"]
    assert not any("text" in verdict for verdict in kafka.read(trial))
    assert kafka.get_committed_offsets(topics.group_id, topics.input_topic) == [0]
    for name in (topics.output_topic, topics.review_topic, topics.dead_letter_topic):
        assert kafka.get_end_offsets(name) == [0]


def test_invalid_records_are_reported_without_text(kafka, topics, replay):
    kafka.send(
        topics.input_topic, [b"secret words", None, {"body": "x"}, *create_posts(1)], key=b"k"
    )
    result = replay()
    assert parse_post_ids(result.stdout) == [0]
    reported = [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")]
    assert [(event["offset"], event["code"]) for event in reported] == [
        (0, "not_json"),
        (2, "missing_text"),
    ]
    assert "not classified: 2" in result.stderr and "filtered events: 1" in result.stderr
    assert "secret" not in result.stderr


def test_worker_flags_apply(kafka, topics, replay):
    kafka.send(topics.input_topic, [{"record": {"body": "hello"}}])
    assert parse_rows(replay("--text-field", "record.body").stdout)[0]["text"] == "hello"
    with pytest.raises(ModsieveError, match="--text-field"):
        replay()


def test_terminal_table_escapes_text(kafka, topics, replay, monkeypatch):
    kafka.send(topics.input_topic, [{"text": "[red]hi\x1b[2J"}])
    monkeypatch.setattr("modsieve.cli.commands.replay.should_write_json", bool)
    output = replay().stdout
    assert "allow" in output and "[red]hi\\x1b[2J" in output


def test_samples_are_deterministic_and_nested(kafka, topics, replay):
    kafka.send(topics.input_topic, create_posts(1000))
    small, repeated, large = (
        parse_post_ids(replay("--sample", rate).stdout) for rate in (0.1, 0.1, 0.3)
    )
    assert small == repeated and set(small) < set(large)
    assert 50 < len(small) < 150 and 220 < len(large) < 380


def test_model_failure_is_isolated_to_post(kafka, topics, replay, monkeypatch):
    run_screen = TorchModelRunner.run_screen

    def fail_on_long_post(self, inputs):
        if inputs.token_counts.max() > 50:
            raise MemoryError
        return run_screen(self, inputs)

    records = create_posts(6)
    records[3]["text"] = "a very long post " * 20
    kafka.send(topics.input_topic, records)
    monkeypatch.setattr(TorchModelRunner, "run_screen", fail_on_long_post)
    result = replay()
    assert parse_post_ids(result.stdout) == [0, 1, 2, 4, 5] and "1 model_failed" in result.stderr
    monkeypatch.setattr(TorchModelRunner, "run_screen", lambda *_: 1 / 0)
    with pytest.raises(ModsieveError, match="every post"):
        replay()


def test_killed_replay_resumes_exactly(kafka, topics, replay):
    kafka.send(topics.input_topic, create_posts(4000))
    output_path = Path("all.jsonl")
    command = [
        sys.executable,
        "-m",
        "modsieve",
        "replay",
        "--topic",
        topics.input_topic,
        "--out",
        output_path,
    ]
    with subprocess.Popen(command, env=os.environ) as process:
        try:
            wait_until(
                lambda: output_path.exists() and output_path.stat().st_size,
                timeout=280,
                poll_interval=0.01,
            )
        finally:
            process.kill()
    assert output_path.read_text().count("\n") < 4000
    kafka.send(topics.input_topic, create_posts(5, start=4000))  # after the range was fixed
    assert "verdicts: 4,000" in replay("--out", output_path).stderr
    assert parse_post_ids(output_path.read_text()) == list(range(4000))


def test_compressed_output_resumes(kafka, topics, replay, interrupt):
    kafka.send(topics.input_topic, create_posts(35))
    interrupt("--out", "all.jsonl.gz", "--since", "1h")
    assert "at 10 of 35" in replay("--out", "all.jsonl.gz", "--since", "1h").stderr
    assert parse_post_ids(gzip.decompress(Path("all.jsonl.gz").read_bytes())) == list(range(35))


def test_resumed_topic_repeats_at_most_one_batch(kafka, topics, replay, interrupt):
    kafka.send(topics.input_topic, create_posts(35))
    interrupt("--to-topic", topics.output_topic)
    replay("--to-topic", topics.output_topic)
    verdicts = kafka.read(topics.output_topic)
    assert (len(verdicts), len({verdict["id"] for verdict in verdicts})) == (45, 35)


def test_checkpoint_of_other_request_is_refused(kafka, topics, replay, interrupt):
    kafka.send(topics.input_topic, create_posts(35))
    interrupt("--out", "a.jsonl")
    Path("strict.toml").write_text('extend = "fast"\n[labels.hate]\nthreshold = 0.01\n')
    with pytest.raises(ModsieveError, match="another policy"):
        replay("--out", "a.jsonl", "--policy", "strict.toml")
    with (
        acquire_checkpoint_lock(Path("a.jsonl.progress")),
        pytest.raises(ModsieveError, match="is using"),
    ):
        replay("--out", "a.jsonl")
    Path("a.jsonl").write_text("")
    with pytest.raises(ModsieveError, match="lost verdicts"):
        replay("--out", "a.jsonl")
    replay("--out", "a.jsonl", "--policy", "strict.toml", "--restart")
    assert [row["policy"]["name"] for row in parse_rows(Path("a.jsonl").read_text())] == [
        "strict"
    ] * 35


def test_missing_topic_keeps_existing_file(run):
    Path("kept.jsonl").write_text("kept")
    with pytest.raises(ModsieveError, match="does not exist"):
        run("replay", "--topic", "mistyped", "--out", "kept.jsonl")
    assert Path("kept.jsonl").read_text() == "kept"


@pytest.mark.parametrize(
    "options",
    [
        ["--sample", 10],
        ["--to-topic", "posts"],
        ["--to-topic", "trial", "--out", "a"],
        ["--out", "."],
        ["--out", "nowhere/a"],
        ["--out", "a", "--progress-file", "a"],
    ],
)
def test_invalid_options_are_refused(invoke_cli, options):
    result = invoke_cli("replay", "--topic", "posts", *options)
    assert result.exit_code == 2 and options[-2] in result.stderr
