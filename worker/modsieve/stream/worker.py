"""The Kafka worker. A record passes through these steps, in order:

1. `GroupConsumer` polls it, registers it in the `OffsetTracker`, and submits it to the processor.
2. `RecordProcessor` deserializes it, classifies it through the engine, and serializes its output.
3. `OutputProducer` writes that output and, once Kafka has acknowledged all of it, finishes it.
4. `GroupConsumer` commits each partition up to its first unfinished record.

If any task fails, the whole worker stops, and whatever was not committed is consumed again.
"""

import asyncio
from collections.abc import Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Any

import structlog

from modsieve.engine.host import FrontendFactory
from modsieve.errors import WorkerError
from modsieve.server.endpoints import serve_endpoints
from modsieve.server.process import run_in_daemon_thread
from modsieve.stream.clients import open_producer, require_topics
from modsieve.stream.consumer import GroupConsumer, open_group_consumer
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.processor import RecordProcessor
from modsieve.stream.producer import OutputProducer
from modsieve.stream.serializer import OutputSerializer
from modsieve.stream.settings import Settings
from modsieve.stream.watchdog import Watchdog

FINAL_COMMIT_TIMEOUT_SECONDS = 5

log = structlog.get_logger()


class Worker:
    """One consumer group member. Create it inside a running event loop, and `await run()`.

    Args:
        settings: The worker's settings.
        frontend_factory: The engine, in this process or another.
        metrics: By default, a new registry.
    """

    def __init__(
        self,
        settings: Settings,
        frontend_factory: FrontendFactory,
        metrics: WorkerMetrics | None = None,
    ) -> None:
        self.settings = settings
        self.metrics = metrics or WorkerMetrics()
        self._frontend_factory = frontend_factory
        self._loop = asyncio.get_running_loop()
        self._stop_requested = asyncio.Event()
        self._progress = asyncio.Event()
        self._deserializer = RecordDeserializer(settings)
        self.metrics.export_field_matches(self._deserializer.field_match_counts)
        self._processor: asyncio.Future[RecordProcessor] = self._loop.create_future()
        self._producer = OutputProducer(settings, self.metrics, self._progress.set)
        self._watchdog = Watchdog(settings, self.metrics)
        self._consumer: GroupConsumer | None = None
        self._tasks: list[asyncio.Future[Any]] = []
        self._failure: asyncio.Future[BaseException] = self._loop.create_future()
        self.metrics.ready.set_function(lambda: self.get_status() == "ready")

    def stop(self) -> None:
        """Ask `run` to finish the records that it has started, commit them, and return."""
        self._stop_requested.set()

    @property
    def finished_record_count(self) -> int:
        """The records whose output is acknowledged."""
        return self._producer.finished_count

    def get_status(self) -> str:
        """Return `loading`, `joining`, `ready`, `waiting for Kafka` or `draining`."""
        if self._stop_requested.is_set():
            return "draining"
        if not self._processor.done():
            return "loading"
        if not (self._consumer and self._consumer.has_joined):
            return "joining"
        return "ready" if self._watchdog.broker_is_up else "waiting for Kafka"

    async def run(self) -> None:
        """Run until `stop` is called, or raise the first error of any task."""
        settings = self.settings
        async with AsyncExitStack() as resources:
            await resources.enter_async_context(
                serve_endpoints(
                    settings.http_host, settings.http_port, self.metrics.registry, self.get_status
                )
            )
            try:
                self._supervise(run_in_daemon_thread(self._run_processor, "record-processor"))
                consume_task = self._start_task(self._join_and_consume(resources))
                await self._await_or_raise(self._stop_requested.wait())
                self._tasks.remove(consume_task)
                consume_task.cancel()
                if self._consumer:
                    log.info("draining", records=self._consumer.tracker.record_count)
                    await self._await_or_raise(self._consumer.drain_records())
            except Exception:
                with suppress(WorkerError):
                    await self._cancel_tasks_and_commit()
                raise
            else:
                await self._cancel_tasks_and_commit()
            finally:
                self._cancel_tasks()

    def _run_processor(self) -> None:
        """Load on the thread that will run the models, so that torch keeps one warm thread pool."""
        settings = self.settings
        frontend = self._frontend_factory.create_frontend(
            self.metrics,
            max_consecutive_failures=settings.max_model_failures,
            recheck_rate=settings.recheck_rate,
        )
        serializer = OutputSerializer(settings)
        processor = RecordProcessor(settings, frontend, self._deserializer, serializer)
        self._loop.call_soon_threadsafe(self._publish_processor, processor)
        processor.run(
            lambda items: self._loop.call_soon_threadsafe(self._producer.add_records, items)
        )

    def _publish_processor(self, processor: RecordProcessor) -> None:
        self._processor.set_result(processor)
        if not self._tasks:  # the worker stopped while the models loaded
            processor.stop()

    async def _join_and_consume(self, resources: AsyncExitStack) -> None:
        settings = self.settings
        producer = await resources.enter_async_context(open_producer(settings))
        await require_topics(producer, (*settings.input_topic, *settings.output_topics))
        consumer = await resources.enter_async_context(open_group_consumer(settings))
        processor = await asyncio.shield(self._processor)
        self._consumer = GroupConsumer(consumer, processor, self._progress, settings, self.metrics)
        self._start_task(self._producer.run(producer))
        self._start_task(self._consumer.run_commit_loop())
        self._start_task(self._watchdog.run(self._consumer, processor))
        await self._consumer.run_poll_loop()

    def _start_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Future[Any]:
        return self._supervise(asyncio.create_task(coroutine))

    def _supervise(self, task: asyncio.Future[Any]) -> asyncio.Future[Any]:
        """Treat the task's completion as a failure, because it should run until it is cancelled.

        `asyncio.TaskGroup` would wait for cancelled tasks, and aiokafka can swallow a cancellation.
        """

        def record_failure(_: object) -> None:
            error = None if task.cancelled() else task.exception()
            if task in self._tasks and not self._failure.done():
                self._failure.set_result(error or RuntimeError("a task ended unexpectedly"))

        self._tasks.append(task)
        task.add_done_callback(record_failure)
        return task

    async def _await_or_raise(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """Await `coroutine`, but raise as soon as a supervised task fails."""
        task = asyncio.create_task(coroutine)
        try:
            await asyncio.wait([task, self._failure], return_when=asyncio.FIRST_COMPLETED)
        finally:
            task.cancel()
        if self._failure.done():
            raise self._failure.result()
        task.result()

    def _cancel_tasks(self) -> None:
        self._stop_requested.set()
        self._frontend_factory.close()
        if self._processor.done():
            self._processor.result().stop()
        while self._tasks:
            self._tasks.pop().cancel()

    async def _cancel_tasks_and_commit(self) -> None:
        self._cancel_tasks()
        if self._consumer:
            try:
                await asyncio.wait_for(
                    self._consumer.commit_offsets(), FINAL_COMMIT_TIMEOUT_SECONDS
                )
            except TimeoutError:
                message = "Kafka did not accept the final commit; that work will be repeated"
                raise WorkerError("broker_timeout", message) from None
