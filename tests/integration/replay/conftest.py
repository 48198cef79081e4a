import pytest

from tests.support.kafka import broker, kafka, topics  # noqa: F401


@pytest.fixture
def run(invoke_cli, topics, monkeypatch, tmp_path):  # noqa: F811
    """Run a command in an empty directory, with the settings of the test's worker."""
    monkeypatch.chdir(tmp_path)
    for name, value in topics.env(policy="fast", device="cpu").items():
        monkeypatch.setenv(name, value)
    return invoke_cli
