"""How a frontend reaches the engine."""

import threading
from collections.abc import Collection
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from modsieve.engine.engine import Engine
from modsieve.engine.request import InferenceRequest, InferenceResult
from modsieve.pipeline.pipeline import Pipeline


class PolicyUpdate(NamedTuple):
    """A reloaded policy, whose models the engine already holds."""

    pipeline: Pipeline
    runner_id: int


class EngineClient(Protocol):
    """Only `wake` and `policy_updates` may be used from a thread other than the frontend's."""

    policy_updates: SimpleQueue[PolicyUpdate]

    def submit(self, requests: list[InferenceRequest]) -> None:
        """Queue requests."""

    def abort(self, request_ids: Collection[int]) -> None:
        """Drop requests, if they have not started."""

    def release_runner(self, runner_id: int) -> None:
        """Declare that this frontend has no more requests for these models."""

    def get_results(self, timeout: float | None) -> list[InferenceResult]:
        """Return finished requests, possibly none. If idle, wait for `timeout` or for `wake`."""

    def wake(self) -> None:
        """Make the current or next `get_results` return without waiting."""


class InProcessClient:
    """Steps the engine on the frontend's thread, so the two never compete for the GIL."""

    def __init__(self, engine: Engine) -> None:
        self.policy_updates: SimpleQueue[PolicyUpdate] = SimpleQueue()
        self._engine = engine
        self._wake_event = threading.Event()

    def submit(self, requests: list[InferenceRequest]) -> None:
        self._engine.submit(requests)

    def abort(self, request_ids: Collection[int]) -> None:
        self._engine.abort(request_ids)

    def release_runner(self, runner_id: int) -> None:
        del self._engine.runners[runner_id]

    def get_results(self, timeout: float | None) -> list[InferenceResult]:
        if self._engine.has_work():
            return self._engine.step()
        self._wake_event.wait(timeout)
        self._wake_event.clear()
        return []

    def wake(self) -> None:
        self._wake_event.set()
