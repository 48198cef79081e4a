import pytest

from tests.support.http_server import run_server


@pytest.fixture
async def server():
    async with run_server() as running_server:
        yield running_server
