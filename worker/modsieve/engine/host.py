"""Owns the engine and its models, and reloads them when the policy changes."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from modsieve.engine.client import InProcessClient, PolicyUpdate
from modsieve.engine.config import EngineConfig
from modsieve.engine.engine import Engine, ModelRunner
from modsieve.engine.frontend import Frontend
from modsieve.engine.metrics import EngineMetrics
from modsieve.errors import format_redacted_error
from modsieve.pipeline.pipeline import Pipeline

log = structlog.get_logger()


@dataclass(frozen=True)
class LoadedPolicy:
    """A policy that is warm and ready to serve."""

    pipeline: Pipeline
    runner: ModelRunner
    max_batch_tokens: int
    precision: str


class PolicySource(Protocol):
    """Where the models come from. It keeps torch out of the transports."""

    def load(self) -> LoadedPolicy:
        """Load and warm the current policy."""

    def has_changed(self) -> bool:
        """Return true once for each change to the policy."""

    def get_default_process_count(self) -> int:
        """Return how many frontend processes suit the device."""


class FrontendFactory(Protocol):
    """Connects a transport to an engine, in this process or another."""

    def create_frontend(self, metrics: EngineMetrics, **options: Any) -> Frontend[Any]:
        """Block until the models are warm. `options` go to `Frontend`."""

    def close(self) -> None:
        """Stop any background work."""


class EngineHost:
    """The `FrontendFactory` for an engine in this process.

    Args:
        source: The models.
        poll_seconds: The interval between checks for a changed policy; 0 disables reloading.
        judge_queue_tokens: Overrides the device's default.
    """

    def __init__(
        self, source: PolicySource, poll_seconds: float = 0, judge_queue_tokens: int | None = None
    ) -> None:
        self._source = source
        self._poll_seconds = poll_seconds
        self._judge_queue_tokens = judge_queue_tokens
        self._closed = threading.Event()

    def create_engine(self, metrics: EngineMetrics) -> tuple[Engine, Pipeline]:
        """Load the policy as `runner_id` 0. Call it on the thread that will step the engine."""
        loaded = self._source.load()
        config = EngineConfig.for_device(loaded.max_batch_tokens, self._judge_queue_tokens)
        engine = Engine(config, metrics)
        engine.runners[0] = loaded.runner
        metrics.set_policy(loaded.pipeline.policy.id)
        log.info("warm", policy=loaded.pipeline.policy.id, precision=loaded.precision)
        return engine, loaded.pipeline

    def create_frontend(self, metrics: EngineMetrics, **options: Any) -> Frontend[Any]:
        engine, pipeline = self.create_engine(metrics)
        client = InProcessClient(engine)
        self.start_reloading(engine, metrics, client.policy_updates.put)
        return Frontend(pipeline, client, engine.config, metrics, **options)

    def close(self) -> None:
        self._closed.set()

    def start_reloading(
        self, engine: Engine, metrics: EngineMetrics, publish: Callable[[PolicyUpdate], None]
    ) -> None:
        """On a background thread, load each changed policy beside the old, then `publish` it."""

        def reload_until_closed() -> None:
            runner_ids = itertools.count(1)
            while not self._closed.wait(self._poll_seconds):
                self._reload_if_changed(engine, metrics, publish, next(runner_ids))

        if self._poll_seconds:
            threading.Thread(target=reload_until_closed, name="policy-reload", daemon=True).start()

    def _reload_if_changed(
        self,
        engine: Engine,
        metrics: EngineMetrics,
        publish: Callable[[PolicyUpdate], None],
        runner_id: int,
    ) -> None:
        try:
            if not self._source.has_changed():
                return
            loaded = self._source.load()
        except Exception as error:
            metrics.policy_stale.set(1)
            metrics.policy_reloads.labels("rejected").inc()
            cause = format_redacted_error(error)
            log.error("policy_rejected", cause=cause, effect="the previous policy stays in use")
            return
        engine.runners[runner_id] = loaded.runner
        publish(PolicyUpdate(loaded.pipeline, runner_id))
        metrics.policy_stale.set(0)
        metrics.policy_reloads.labels("loaded").inc()
        metrics.set_policy(loaded.pipeline.policy.id)
        log.info("policy_loaded", policy=loaded.pipeline.policy.id)
