import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from modsieve.engine.policy_watcher import PolicyWatcher
from modsieve.stream.multiprocess import create_worker
from modsieve.stream.settings import load_settings
from tests.support.fake_models import FakeModels
from tests.support.kafka import broker, kafka, topics  # noqa: F401
from tests.support.kafka_client import TIMEOUT, wait_until
from tests.support.kafka_worker import sum_metric

_MODEL_LOAD_TIMEOUT_SECONDS = 280


class WorkerThread:
    """The real worker on a thread of this process, so that a test does not import torch again."""

    def __init__(self, settings, models):
        self._created = Future()
        self._exit_error = Future()
        threading.Thread(target=self._run_worker, args=(settings, models), daemon=True).start()
        self._loop, self.worker = self._created.result(TIMEOUT)

    def _run_worker(self, settings, models):
        async def run():
            worker = create_worker(settings, models or PolicyWatcher(settings.policy))
            self._created.set_result((asyncio.get_running_loop(), worker))
            try:
                await worker.run()
            except Exception as error:
                self._exit_error.set_result(error)
            else:
                self._exit_error.set_result(None)

        asyncio.run(run())

    @contextmanager
    def freeze_event_loop(self):
        """Block the worker's Kafka clients for the duration of the context."""
        frozen = threading.Event()
        resumed = threading.Event()

        def block_loop():
            frozen.set()
            resumed.wait(TIMEOUT)

        self._loop.call_soon_threadsafe(block_loop)
        frozen.wait(TIMEOUT)
        try:
            yield
        finally:
            resumed.set()

    def wait_for_exit(self):
        """Return the error that ended the worker, or None."""
        return self._exit_error.result(TIMEOUT)

    def request_stop(self):
        if not self._exit_error.done():
            self._loop.call_soon_threadsafe(self.worker.stop)

    def stop(self):
        self.request_stop()
        return self.wait_for_exit()

    def wait_for(self, condition, description="the worker", timeout=TIMEOUT):
        def check_condition():
            assert not self._exit_error.done(), f"the worker exited: {self.wait_for_exit()!r}"
            return condition()

        return wait_until(check_condition, description, timeout)

    def wait_ready(self):
        self.wait_for(
            lambda: self.worker.get_status() == "ready", "readiness", _MODEL_LOAD_TIMEOUT_SECONDS
        )
        return self

    def wait_finished(self, record_count):
        self.wait_for(
            lambda: self.get_metric("records_total") >= record_count,
            f"{record_count} records",
            _MODEL_LOAD_TIMEOUT_SECONDS,
        )
        return self

    def get_metric(self, name, /, **labels):
        return sum_metric(self.worker.metrics.registry.collect(), f"modsieve_{name}", **labels)


@pytest.fixture
def fake_models():
    return FakeModels()


@pytest.fixture
def start_worker():
    """`start_worker(topics, models, **settings)`. Without `models`, the policy's models run."""
    workers = []

    def start(topics, models=None, **settings):  # noqa: F811
        workers.append(WorkerThread(load_settings(**vars(topics) | settings), models))
        return workers[-1]

    yield start
    for worker in workers:
        worker.stop()
