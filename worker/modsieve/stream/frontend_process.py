"""The entry point of one frontend process: a `Worker` whose engine is the parent process."""

import asyncio
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from prometheus_client import Metric

from modsieve.engine.remote import RemoteEngineClient
from modsieve.errors import WorkerError
from modsieve.log_config import configure_logs
from modsieve.server.process import log_exit, run_service
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.settings import Settings
from modsieve.stream.worker import Worker

STATUS_INTERVAL_SECONDS = 0.5


@dataclass(frozen=True)
class FrontendOptions:
    """The parent's first message on the status connection."""

    settings: Settings
    index: int
    count: int
    import_paths: list[str]
    """The parent's `sys.path`, so that a custom decoder resolves as it does there."""


@dataclass(frozen=True)
class FrontendStatus:
    """Sent to the parent periodically."""

    status: str
    metrics: Iterable[Metric]


class _FrontendService:
    def __init__(
        self, options: FrontendOptions, engine_connection: Connection, status_connection: Connection
    ) -> None:
        settings = options.settings.model_copy(update={"http_port": None})
        client = RemoteEngineClient(
            engine_connection, options.index, options.count, settings.stall_timeout_seconds
        )
        self._worker = Worker(settings, client, WorkerMetrics(frontend_stage="frontend"))
        self._status_connection = status_connection

    def stop(self) -> None:
        self._worker.stop()

    async def run(self) -> None:
        reporter = asyncio.create_task(self._report_status())
        try:
            await self._worker.run()
        finally:
            reporter.cancel()

    async def _report_status(self) -> None:
        with suppress(OSError):  # the engine connection reports the parent's exit
            while True:
                metrics = list(self._worker.metrics.registry.collect())
                status = FrontendStatus(self._worker.get_status(), metrics)
                await asyncio.to_thread(self._status_connection.send, status)
                await asyncio.sleep(STATUS_INTERVAL_SECONDS)


def main() -> None:
    """Run with the file descriptors of the engine, status and exit connections as arguments."""
    connections: list[Connection] = [Connection(int(argument)) for argument in sys.argv[1:]]
    engine_connection, status_connection, exit_connection = connections
    options: FrontendOptions = status_connection.recv()
    sys.path[:] = options.import_paths
    configure_logs(options.settings.log_level)

    def report_exit(error: WorkerError | None) -> None:
        try:
            exit_connection.send(error)
        except OSError:  # there is no parent to log it
            log_exit(error)

    run_service(
        lambda: _FrontendService(options, engine_connection, status_connection), report_exit
    )
