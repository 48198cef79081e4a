"""One engine process that serves several frontend processes, over a socket pair for each.

Messages are pickled. Both ends belong to one worker, and no other process can reach them.
"""

import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue
from typing import Any

from modsieve.engine.client import PolicyUpdate
from modsieve.engine.config import EngineConfig
from modsieve.engine.engine import Engine
from modsieve.engine.frontend import Frontend
from modsieve.engine.metrics import EngineMetrics
from modsieve.engine.request import InferenceRequest, InferenceResult
from modsieve.errors import WorkerError
from modsieve.pipeline.pipeline import Pipeline, PipelineSpec

_HEARTBEAT_SECONDS = 1.0


@dataclass(frozen=True)
class _Abort:
    request_ids: Collection[int]


@dataclass(frozen=True)
class _ReleaseRunner:
    runner_id: int


@dataclass(frozen=True)
class _NewPolicy:
    spec: PipelineSpec
    runner_id: int
    config: EngineConfig


class EngineServer:
    """The engine's end. Frontend `i` uses the request ids that equal `i` modulo the count.

    Each connection has its own receiver and sender thread, so a slow frontend delays no other.
    """

    def __init__(self, engine: Engine, connections: Sequence[Connection]) -> None:
        self.engine = engine
        self._connections = connections
        self._senders = [ThreadPoolExecutor(1, "engine-sender") for _ in connections]
        self._inbox: SimpleQueue[Any] = SimpleQueue()
        self._release_counts: Counter[int] = Counter()

    def publish_policy(self, update: PolicyUpdate) -> None:
        """Send a policy to every frontend. Any thread may call it."""
        self._broadcast(_NewPolicy(update.pipeline.spec, update.runner_id, self.engine.config))

    def run(self) -> None:
        """Serve until the engine raises, and then tell the frontends to stop."""
        for connection in self._connections:
            threading.Thread(target=self._receive, args=(connection,), daemon=True).start()
        next_heartbeat_time = 0.0
        try:
            while True:
                self._process_messages()
                self._send_results(self.engine.step())
                if time.monotonic() >= next_heartbeat_time:
                    next_heartbeat_time = time.monotonic() + _HEARTBEAT_SECONDS
                    self._broadcast([])
        finally:
            self._broadcast(None)

    def _receive(self, connection: Connection) -> None:
        with suppress(EOFError, OSError):  # the supervisor handles a frontend's exit
            while True:
                self._inbox.put(connection.recv())

    def _process_messages(self) -> None:
        """Apply every received message, waiting for one if the engine is idle."""
        with suppress(Empty):
            while True:
                message = self._inbox.get(not self.engine.has_work(), _HEARTBEAT_SECONDS)
                if isinstance(message, _Abort):
                    self.engine.abort(message.request_ids)
                elif isinstance(message, _ReleaseRunner):
                    self._release_counts[message.runner_id] += 1
                    if self._release_counts[message.runner_id] == len(self._connections):
                        del self.engine.runners[message.runner_id]
                else:
                    self.engine.submit(message)

    def _send_results(self, results: list[InferenceResult]) -> None:
        results_by_frontend = defaultdict(list)
        for result in results:
            results_by_frontend[result.request_id % len(self._connections)].append(result)
        for index, frontend_results in results_by_frontend.items():
            self._senders[index].submit(self._connections[index].send, frontend_results)

    def _broadcast(self, message: object) -> None:
        for sender, connection in zip(self._senders, self._connections, strict=True):
            sender.submit(connection.send, message)


class RemoteEngineClient:
    """A frontend's end: its `EngineClient` and its `FrontendFactory`.

    Args:
        connection: The other end of one of `EngineServer`'s connections.
        frontend_index: That connection's index.
        frontend_count: The number of connections.
        stall_timeout_seconds: `get_results` raises if the engine is silent for this long.
    """

    def __init__(
        self,
        connection: Connection,
        frontend_index: int,
        frontend_count: int,
        stall_timeout_seconds: float,
    ) -> None:
        self.policy_updates: SimpleQueue[PolicyUpdate] = SimpleQueue()
        self._connection = connection
        self._request_ids = itertools.count(frontend_index, frontend_count)
        self._timeout_seconds = stall_timeout_seconds + _HEARTBEAT_SECONDS
        self._inbox: SimpleQueue[list[InferenceResult] | Exception] = SimpleQueue()

    def create_frontend(self, metrics: EngineMetrics, **options: Any) -> Frontend[Any]:
        policy = self._receive_message(timeout=None)  # the first download can take minutes
        pipeline = _build_pipeline(policy)
        threading.Thread(target=self._receive, name="engine-receiver", daemon=True).start()
        return Frontend(
            pipeline, self, policy.config, metrics, request_ids=self._request_ids, **options
        )

    def close(self) -> None:
        """Do nothing: the connection closes when the process exits."""

    def submit(self, requests: list[InferenceRequest]) -> None:
        self._send(requests)

    def abort(self, request_ids: Collection[int]) -> None:
        self._send(_Abort(request_ids))

    def release_runner(self, runner_id: int) -> None:
        self._send(_ReleaseRunner(runner_id))

    def get_results(self, timeout: float | None) -> list[InferenceResult]:
        results: list[InferenceResult] = []
        with suppress(Empty):
            message = self._inbox.get(timeout=timeout)
            while not isinstance(message, Exception):
                results += message
                message = self._inbox.get_nowait()
            raise message
        return results

    def wake(self) -> None:
        self._inbox.put([])

    def _send(self, message: object) -> None:
        try:
            self._connection.send(message)
        except OSError:
            raise _create_engine_stopped_error() from None

    def _receive(self) -> None:
        try:
            while True:
                message = self._receive_message(self._timeout_seconds)
                if isinstance(message, _NewPolicy):
                    self.policy_updates.put(
                        PolicyUpdate(_build_pipeline(message), message.runner_id)
                    )
                else:
                    self._inbox.put(message)
        except Exception as error:
            self._inbox.put(error)

    def _receive_message(self, timeout: float | None) -> Any:
        try:
            if not self._connection.poll(timeout):
                raise WorkerError("stalled", f"the engine process was silent for {timeout:g} s")
            message = self._connection.recv()
        except (EOFError, OSError):
            message = None
        if message is None:
            raise _create_engine_stopped_error()
        return message


def _build_pipeline(policy: _NewPolicy) -> Pipeline:
    pipeline = Pipeline(policy.spec)
    pipeline.warm_up()
    return pipeline


def _create_engine_stopped_error() -> WorkerError:
    return WorkerError("process_died", "the engine process stopped")
