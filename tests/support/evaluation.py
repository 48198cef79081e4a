"""Fixtures for the evaluation tests: policies without models, and a labeled file."""

import json

import pytest


@pytest.fixture(scope="session")
def create_word_policy(tmp_path_factory):
    """Return a function that writes a policy without models, which flags `abuse` on `words`."""

    def create(name, *words, audit_rate=0, extra_toml=""):
        directory = tmp_path_factory.mktemp(name)
        (directory / "rules.toml").write_text(
            f'[[rules]]\nname = "insults"\neffect = "flag"\nlabel = "abuse"\n'
            f"words = {json.dumps(words)}\n"
        )
        (directory / "policy.toml").write_text(
            f'name = "{name}"\nrules = ["rules.toml"]\naudit_rate = {audit_rate}\n'
            f'[labels.abuse]\nmeaning = "insults someone"\n{extra_toml}'
        )
        return directory

    return create


@pytest.fixture(scope="session")
def one_word_policy(create_word_policy):
    return create_word_policy("mild", "idiot")


@pytest.fixture(scope="session")
def two_word_policy(create_word_policy):
    return create_word_policy("strict", "idiot", "clown")


@pytest.fixture(scope="session")
def write_jsonl(tmp_path_factory):
    def write_rows(rows):
        path = tmp_path_factory.mktemp("rows") / "posts.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write_rows


@pytest.fixture(scope="session")
def labeled_file(write_jsonl):
    """`one_word_policy` has TP=10, FP=2, FN=12 and TN=20. `two_word_policy` has TP=18."""
    groups = [
        (10, "you idiot", {"abuse": 1}, "chat", "adults", 0.9),
        (2, "I felt like an idiot", {"abuse": 0}, "forum", "kids", 0.9),
        (8, "you clown", {"abuse": 1}, "chat", "kids", 0.6),
        (4, "nobody wants you here", {"abuse": 1}, "forum", "adults", 0.2),
        (20, "lovely weather", {"abuse": 0}, "forum", "adults", 0.1),
        (6, "what an idiot", {}, "chat", None, 0.9),
    ]
    rows = []
    for count, text, labels, channel, community, score in groups:
        meta = {"channel": channel, "old": {"toxicity": score}}
        rows += [{"text": text, "labels": labels, "meta": meta, "community": community}] * count
    return write_jsonl({"id": f"p{index}", **row} for index, row in enumerate(rows))


@pytest.fixture
def invoke_eval(invoke_cli):
    """Return a function that runs `modsieve eval` and parses its output."""

    def invoke(*arguments):
        result = invoke_cli("eval", *arguments)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return invoke
