import gzip
import json
import os
import pty
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from modsieve import ModsieveError
from modsieve.reading import read_posts

COMMAND = [sys.executable, "-m", "modsieve", "classify"]


@pytest.fixture(scope="module")
def rules_policy(tmp_path_factory):
    """A policy without models, which flags the word `idiot`."""
    directory = tmp_path_factory.mktemp("policy")
    (directory / "rules.toml").write_text(
        '[[rules]]\nname = "insults"\neffect = "flag"\nlabel = "abuse"\nwords = ["idiot"]\n'
    )
    (directory / "policy.toml").write_text(
        'name = "words"\nrules = ["rules.toml"]\n[labels.abuse]\nmeaning = "insults someone"\n'
    )
    return directory


def write_json_lines(directory, records):
    path = directory / "posts.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def parse_output(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@contextmanager
def open_pipe(*arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *arguments], bufsize=0, **pipes) as process:
        yield process


def send_line(process, line):
    """Write one line, and return the reply's action or error code."""
    process.stdin.write(line + b"\n")
    reply = json.loads(process.stdout.readline())
    return reply["error"]["code"] if "error" in reply else reply["action"]


def test_output_matches_python_api(invoke_cli, fast_moderator, tmp_path):
    texts = ["you idiot", "lovely weather", "nobody wants you here"] * 10
    path = write_json_lines(tmp_path, [{"text": text, "meta": {"a": 1}} for text in texts])
    verdicts = fast_moderator.classify(read_posts(path))
    result = invoke_cli("classify", path, "--policy", "fast", "--device", "cpu")
    assert result.exit_code == 0
    assert result.stdout_bytes == b"".join(verdict.to_json() + b"\n" for verdict in verdicts)


def test_text_options(invoke_cli, rules_policy):
    result = invoke_cli("classify", "--policy", rules_policy, "--text", "you idiot", "--text", "")
    actions = [(verdict["post_id"], verdict["action"]) for verdict in parse_output(result)]
    assert actions == [("1", "review"), ("2", "allow")]


def test_stdin_accepts_compressed_table(invoke_cli, rules_policy):
    table = gzip.compress(b"id,text,lang\n7,you idiot,en\n")
    [verdict] = parse_output(invoke_cli("classify", "-", "--policy", rules_policy, stdin=table))
    assert verdict["post_id"] == "7"
    assert verdict["meta"] == {"lang": "en"}


def test_records_option(invoke_cli, rules_policy, tmp_path):
    path = write_json_lines(tmp_path, [{"messages": [{"text": "hi"}, {"text": "you idiot"}]}])
    result = invoke_cli("classify", path, "--policy", rules_policy, "--records", "messages")
    assert [verdict["action"] for verdict in parse_output(result)] == ["allow", "review"]


def test_unmatched_column_is_a_warning(invoke_cli, rules_policy, tmp_path):
    path = write_json_lines(tmp_path, [{"text": "hi"}])
    result = invoke_cli("classify", path, "--policy", rules_policy, "--community-field", "room")
    assert result.exit_code == 0
    assert "no row has a value at `room`" in result.stderr


def test_bad_row_sets_exit_status(invoke_cli, rules_policy, tmp_path):
    records = [{"text": "a"}, {"text": 5}, {"text": "b", "labels": "are not read here"}]
    result = invoke_cli("classify", write_json_lines(tmp_path, records), "--policy", rules_policy)
    assert [verdict["post_id"] for verdict in parse_output(result)] == ["1", "3"]
    assert result.exit_code == 3
    assert "line 2: `text` is a number" in result.stderr


def test_missing_file_is_named(invoke_cli, rules_policy, tmp_path):
    with pytest.raises(ModsieveError, match=r"absent\.csv: No such file"):
        invoke_cli("classify", tmp_path / "absent.csv", "--policy", rules_policy)


@pytest.mark.timeout(120)
def test_plain_pipe_replies_to_every_line(rules_policy):
    with open_pipe("--policy", rules_policy) as process:
        for line, expected in [
            (b"", "blank_line"),
            (b"hi", "allow"),
            (b"you\ridiot", "review"),
            (b" ", "blank_line"),
            (b"bye", "allow"),
        ]:
            assert send_line(process, line) == expected
        process.stdout.close()  # as `head` does, while the input stays open
        process.stdin.write(b"one more\n")
        assert process.wait() == 1
        assert process.stderr.read() == b""


@pytest.mark.timeout(120)
def test_json_pipe_replies_to_bad_lines(rules_policy):
    with open_pipe("--policy", rules_policy, "--format", "jsonl") as process:
        for line, expected in [
            (b"[", "not_json"),
            (b'{"text": "you idiot"}', "review"),
            (b'{"text": null}', "missing_text"),
            (b"\xff", "bad_encoding"),
            (b"", "blank_line"),
            (b'{"text": "bye"}', "allow"),
        ]:
            assert send_line(process, line) == expected
        process.stdin.close()
        assert process.stdout.read() == b""
        assert process.wait() == 3
        assert b"3 bad rows" in process.stderr.read()


def test_terminal_output_escapes_post(rules_policy):
    arguments = ["--policy", rules_policy, "--text", "[red]idiot[/] \x1b[2J\x9b1m"]
    parent_fd, child_fd = pty.openpty()
    output = b""
    environment = os.environ | {"COLUMNS": "200"}
    with subprocess.Popen([*COMMAND, *arguments], stdout=child_fd, env=environment) as process:
        os.close(child_fd)
        with suppress(OSError):  # Linux raises EIO when the child closes the terminal
            while data := os.read(parent_fd, 1 << 16):
                output += data
    os.close(parent_fd)
    assert process.returncode == 0
    assert b"action" in output
    assert rb"[red]idiot[/] \x1b[2J\x9b1m" in output
    assert b"\x1b[2J" not in output
