"""An HTTP server on loopback, in the test's event loop.

`python -m tests.support.http_server` is `modsieve serve` with fake models.
"""

import asyncio
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp

from modsieve.cli.commands.serve import build_server_config
from modsieve.engine.host import EngineHost
from modsieve.log_config import configure_logs
from modsieve.server.config import ServerConfig
from modsieve.server.http_server import HttpServer
from modsieve.server.process import run_service
from modsieve.stream.settings import load_settings
from tests.support.fake_models import FakeModels


async def wait_until(condition, timeout_seconds=30):
    async with asyncio.timeout(timeout_seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.002)


@dataclass
class RunningServer:
    server: HttpServer
    task: asyncio.Task
    session: aiohttp.ClientSession
    models: FakeModels

    async def post(self, path, document=None, **options):
        """Return the response, with its parsed body as `document`."""
        async with self.session.post(path, json=document, **options) as response:
            response.document = await response.json()
            return response

    async def classify(self, *texts, **fields):
        return await self.post("/v1/classify", {"posts": [{"text": t} for t in texts], **fields})

    async def start_blocked_request(self, *texts):
        """Start a request that waits for the judge until `models.judge_may_finish` is set."""
        self.models.judge_may_finish.clear()
        pending_count = self.get_metric("http_pending_requests")
        task = asyncio.create_task(self.classify(*(texts or ["UNCERTAIN"])))
        await wait_until(lambda: self.get_metric("http_pending_requests") > pending_count)
        return task

    def get_metric(self, name, **labels):
        return self.server.metrics.registry.get_sample_value(f"modsieve_{name}", labels)


@asynccontextmanager
async def run_server(models=None, limiter=None, initial_status="ready", **settings):
    models = models or FakeModels()
    server = HttpServer(ServerConfig(http_port=0, **settings), EngineHost(models), limiter)
    task = asyncio.create_task(server.run())
    try:
        await wait_until(
            lambda: task.done() or (server.port and server.get_status() == initial_status), 280
        )
        async with aiohttp.ClientSession(f"http://127.0.0.1:{server.port}") as session:
            yield RunningServer(server, task, session, models)
    finally:
        task.cancel()
        await asyncio.wait([task])


if __name__ == "__main__":
    settings = load_settings(sys.argv[1:])
    configure_logs(settings.log_level)
    run_service(lambda: HttpServer(build_server_config(settings), EngineHost(FakeModels())))
