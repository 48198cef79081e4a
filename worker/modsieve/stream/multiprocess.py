"""`--processes N`: this process runs the engine, and supervises N frontend processes.

Each frontend is a full member of the consumer group, and commits its own offsets, so the delivery
guarantees do not depend on the engine. If any process exits, all of them do.
"""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from multiprocessing import Pipe

from prometheus_client import Metric

from modsieve.engine.client import PolicyUpdate
from modsieve.engine.host import EngineHost, PolicySource
from modsieve.engine.remote import EngineServer
from modsieve.errors import WorkerError
from modsieve.server.endpoints import serve_endpoints
from modsieve.server.process import Service, run_in_daemon_thread
from modsieve.stream.frontend_process import (
    STATUS_INTERVAL_SECONDS,
    FrontendOptions,
    FrontendStatus,
)
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.settings import Settings
from modsieve.stream.worker import Worker

_FRONTEND_PROGRAM = "from modsieve.stream.frontend_process import main; main()"
_POLL_SECONDS = 0.1
_EXIT_GRACE_SECONDS = 12  # after the drain: the final commit, and closing the clients
_STATUS_PRECEDENCE = ("draining", "loading", "joining", "waiting for Kafka", "ready")
_MINIMUM_SAMPLES = (
    "_created",
    "modsieve_broker_up",
    "process_start_time_seconds",
    "process_max_fds",
)


def create_worker(settings: Settings, source: PolicySource) -> Service:
    """Return a single-process or a multi-process worker, according to `settings.processes`."""
    host = EngineHost(source, settings.policy_poll_seconds, settings.judge_queue_tokens)
    process_count = settings.processes or source.get_default_process_count()
    if process_count == 1:
        return Worker(settings, host)
    return MultiprocessWorker(settings, host, process_count)


class _FrontendProcess:
    """A child process, and the latest status that it sent."""

    def __init__(self, options: FrontendOptions) -> None:
        self.latest = FrontendStatus("loading", ())
        self.report_time: float | None = None
        self._index = options.index
        parent_ends, child_ends = zip(*(Pipe() for _ in range(3)), strict=True)
        self.engine_connection, self._status_connection, self._exit_connection = parent_ends
        descriptors = [connection.fileno() for connection in child_ends]
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _FRONTEND_PROGRAM, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=os.environ | {"OMP_NUM_THREADS": "1", "RAYON_NUM_THREADS": "1"},  # one core each
        )
        for connection in child_ends:
            connection.close()
        self._status_connection.send(options)
        threading.Thread(target=self._receive_status, daemon=True).start()

    def _receive_status(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self.latest = self._status_connection.recv()
                self.report_time = time.monotonic()

    def read_exit_error(self, was_stopped: bool) -> WorkerError | None:
        """Return why the process, which has exited, failed. `was_stopped`: we sent it SIGTERM."""
        with suppress(EOFError, OSError):
            error: WorkerError | None = self._exit_connection.recv()
            if error:
                return error
        status = self.process.returncode
        # Before a frontend installs its signal handlers, it has consumed nothing.
        if was_stopped and status in (0, -signal.SIGTERM, -signal.SIGINT):
            return None
        return WorkerError("process_died", f"frontend {self._index} exited with status {status}")


class MultiprocessWorker:
    """Runs the engine, and serves one set of probes and metrics for all processes."""

    def __init__(self, settings: Settings, host: EngineHost, process_count: int) -> None:
        self._settings = settings
        self._host = host
        self._process_count = process_count
        self._metrics = WorkerMetrics()
        self._frontends: list[_FrontendProcess] = []
        self._server: EngineServer | None = None
        self._is_stopping = False

    def stop(self) -> None:
        """Ask every frontend to drain. The engine keeps serving until they have all exited."""
        self._is_stopping = True
        for frontend in self._frontends:
            frontend.process.terminate()

    def get_status(self) -> str:
        """Return the status of the frontend that is furthest from ready."""
        if self._is_stopping:
            return "draining"
        statuses = [frontend.latest.status for frontend in self._frontends]
        return min(statuses, key=_STATUS_PRECEDENCE.index, default="loading")

    def collect(self) -> Iterable[Metric]:
        """Merge the metrics of all processes, as a Prometheus collector."""
        is_ready = self.get_status() == "ready"
        self._metrics.broker_up.set(any(frontend.report_time for frontend in self._frontends))
        sources = [self._metrics.registry.collect()]
        sources += [frontend.latest.metrics for frontend in self._frontends]
        for family in merge_metrics(sources):
            if family.name == "modsieve_ready":
                family.samples = [family.samples[0]._replace(value=float(is_ready))]
            yield family

    async def run(self) -> None:
        """Run until `stop` is called, or raise the first error of any process."""
        settings = self._settings
        async with serve_endpoints(settings.http_host, settings.http_port, self, self.get_status):
            for index in range(self._process_count):
                options = FrontendOptions(settings, index, self._process_count, sys.path)
                self._frontends.append(_FrontendProcess(options))
            engine_task = run_in_daemon_thread(self._run_engine, "engine")
            try:
                await self._supervise(engine_task)
            finally:
                self.stop()
                await self._wait_for_frontends()
                self._host.close()
            if engine_task.done():
                engine_task.result()
            for frontend in self._frontends:
                error = frontend.read_exit_error(was_stopped=True)
                if error:
                    raise error

    def _run_engine(self) -> None:
        engine, pipeline = self._host.create_engine(self._metrics)
        server = EngineServer(engine, [frontend.engine_connection for frontend in self._frontends])
        server.publish_policy(PolicyUpdate(pipeline, 0))
        self._host.start_reloading(engine, self._metrics, server.publish_policy)
        self._server = server
        server.run()

    async def _supervise(self, engine_task: asyncio.Future[None]) -> None:
        """Return when a stop is requested, or raise when a process fails or stalls."""
        timeout = self._settings.stall_timeout_seconds
        while not self._is_stopping:
            if engine_task.done():
                engine_task.result()
            now = time.monotonic()
            step_start_time = self._server.engine.step_start_time if self._server else None
            if step_start_time and now - step_start_time > timeout:
                raise WorkerError("stalled", f"a model step took over {timeout:g} s")
            for frontend in self._frontends:
                if frontend.process.poll() is not None:
                    error = frontend.read_exit_error(was_stopped=False)
                    assert error
                    raise error
                if now - (frontend.report_time or now) > timeout + STATUS_INTERVAL_SECONDS:
                    raise WorkerError("stalled", f"a frontend was silent for over {timeout:g} s")
            await asyncio.sleep(_POLL_SECONDS)

    async def _wait_for_frontends(self) -> None:
        deadline = time.monotonic() + self._settings.drain_timeout_seconds + _EXIT_GRACE_SECONDS
        for frontend in self._frontends:
            while frontend.process.poll() is None:
                if time.monotonic() > deadline:
                    frontend.process.kill()
                await asyncio.sleep(_POLL_SECONDS)


def merge_metrics(sources: Iterable[Iterable[Metric]]) -> list[Metric]:
    """Combine equal series by their sum, or by their minimum for those in `_MINIMUM_SAMPLES`."""
    families: dict[str, Metric] = {}
    sample_indices: dict[object, int] = {}
    for source in sources:
        for family in source:
            if family.name not in families:
                families[family.name] = Metric(family.name, family.documentation, family.type)
            samples = families[family.name].samples
            for sample in family.samples:
                key = (sample.name, frozenset(sample.labels.items()))
                index = sample_indices.setdefault(key, len(samples))
                if index == len(samples):
                    samples.append(sample)
                    continue
                combine = min if sample.name.endswith(_MINIMUM_SAMPLES) else sum
                samples[index] = sample._replace(
                    value=combine([samples[index].value, sample.value])
                )
    return list(families.values())
