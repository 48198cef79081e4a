import json

import pytest

from modsieve.reading import Layout, read_posts
from tests.support.paths import ROOT

TOPIC_DIRECTORY = ROOT / "benchmarks" / "labels" / "topics"


@pytest.fixture(scope="session")
def load_label_dataset():
    """Return a function that reads 75 positive and 75 negative model-written posts, shuffled."""
    return lambda name: list(
        read_posts(TOPIC_DIRECTORY / f"{name}.csv", Layout(requested_labels=(name,)))
    )


@pytest.fixture
def write_jsonl(tmp_path):
    def write_posts(posts, file_name="posts.jsonl"):
        rows = ({"text": post.text, "labels": post.labels, "meta": post.meta} for post in posts)
        path = tmp_path / file_name
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return write_posts


@pytest.fixture
def invoke_cli_json(invoke_cli):
    def run_command(*arguments):
        result = invoke_cli(*arguments)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout)

    return run_command


@pytest.fixture
def temporary_model_cache(tmp_path, monkeypatch):
    """Keep the conversions of a test's local models out of the user's cache."""
    monkeypatch.setenv("MODSIEVE_CACHE_DIR", str(tmp_path / "cache"))
