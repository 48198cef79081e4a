import subprocess
import sys

import pytest

from modsieve import Moderator
from modsieve.policy import ModelConfig


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run each directory's tests in one process, so that its expensive fixtures are built once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(item.path.parent)))


@pytest.fixture(scope="session")
def fast_moderator():
    return Moderator.load("fast", device="cpu")


@pytest.fixture(scope="session")
def default_moderator():
    return Moderator.load("default", device="cpu")


@pytest.fixture(scope="session")
def small_judge():
    return ModelConfig(
        model="cross-encoder/nli-MiniLM2-L6-H768",
        revision="b95119ce93d3e065de6214e38cd4a97b0f2f2c6d",
    )


@pytest.fixture
def invoke_cli():
    """Run a command in this process, so that torch is imported only once."""
    from typer.testing import CliRunner

    from modsieve.cli.app import app

    def run(*arguments, stdin=None):
        return CliRunner().invoke(app, list(map(str, arguments)), stdin, catch_exceptions=False)

    return run


@pytest.fixture
def run_cli_subprocess():
    """Run a command in its own process, as a user would."""

    def run(*arguments, stdin=None, **options):
        command = [sys.executable, "-m", "modsieve", *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, **options)

    return run
