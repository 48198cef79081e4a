import shutil

import pytest

from tests.e2e.deploy.cluster import start_cluster
from tests.e2e.deploy.image import build_image
from tests.support.kafka import broker, kafka, topics  # noqa: F401


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster")) as running_cluster:
        yield running_cluster


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    """The `cpu` target, with only the `fast` policy and the torch build in uv's cache."""
    directory = tmp_path_factory.mktemp("image")
    yield build_image("cpu", directory, POLICIES="fast", TORCH_OPTIONS="", UV_COMPILE_BYTECODE="0")
    shutil.rmtree(directory)
