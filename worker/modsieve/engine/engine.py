"""The step loop: schedule a batch, run it, and split its output between the requests."""

import time
from collections.abc import Callable, Collection, Generator, Iterable
from typing import Any, Protocol

import structlog

from modsieve.engine.config import EngineConfig
from modsieve.engine.metrics import EngineMetrics
from modsieve.engine.request import InferenceRequest, InferenceResult, ModelStage
from modsieve.engine.scheduler import RequestSlice, Scheduler
from modsieve.errors import WorkerError, format_redacted_error
from modsieve.pipeline.model_io import JudgeInput, JudgeOutput, ScreenInput, ScreenOutput

log = structlog.get_logger()


class ModelRunner(Protocol):
    """One policy's models: arrays in, arrays out."""

    def run_screen(self, inputs: ScreenInput) -> ScreenOutput:
        """Score every window."""

    def run_judge(self, inputs: JudgeInput) -> Generator[None, None, JudgeOutput]:
        """Score the requested pairs, yielding wherever other work may interleave."""

    def check_health(self, stage: ModelStage) -> None:
        """Run the stage's model on built-in text, and raise if that fails."""


class Engine:
    """Runs requests from any number of frontends. One thread calls its methods.

    Attributes:
        runners: The models by `runner_id`. Another thread may add one.
        step_start_time: When the current step began, or None. Another thread may read it.
    """

    def __init__(
        self,
        config: EngineConfig,
        metrics: EngineMetrics,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.config = config
        self.runners: dict[int, ModelRunner] = {}
        self.step_start_time: float | None = None
        self._metrics = metrics
        self._clock = clock
        self._scheduler = Scheduler(config, clock)
        self._running_batches: dict[ModelStage, Generator[None, None, None]] = {}
        self._results: list[InferenceResult] = []

    def submit(self, requests: Iterable[InferenceRequest]) -> None:
        """Queue requests. Each gets one result from `step`, unless it is aborted first."""
        for request in requests:
            self._scheduler.add_request(request)

    def abort(self, request_ids: Collection[int]) -> None:
        """Drop queued requests. One that is already running may still get a result."""
        self._scheduler.abort_requests(request_ids)

    def has_work(self) -> bool:
        """Return whether `step` has anything to do."""
        return self._scheduler.select_stage(self._running_batches) is not None

    def step(self) -> list[InferenceResult]:
        """Run one screen batch or one step of a judge batch, and return the finished requests.

        Raises:
            WorkerError: With code `model_broken`, if a model fails its health check.
        """
        stage = self._scheduler.select_stage(self._running_batches)
        if stage is None:
            return []
        self.step_start_time = start_time = self._clock()
        if stage not in self._running_batches:
            batch = self._scheduler.schedule_batch(stage)
            runner = self.runners[batch[0].queued.request.runner_id]
            post_count = sum(queued.request.post_count for queued, _, _ in batch)
            if stage != "recheck":
                self._metrics.batch_posts.labels(stage).observe(post_count)
            self._running_batches[stage] = self._run_batch(runner, stage, batch)
        try:
            next(self._running_batches[stage])
        except StopIteration:
            del self._running_batches[stage]
        self.step_start_time = None
        seconds = self._clock() - start_time
        self._scheduler.record_step(stage, seconds)
        self._metrics.busy_seconds.labels(stage).inc(seconds)
        results = self._results
        self._results = []
        return results

    def _run_batch(
        self,
        runner: ModelRunner,
        stage: ModelStage,
        batch: list[RequestSlice],
        is_retry: bool = False,
    ) -> Generator[None, None, None]:
        """Run `batch`. If that fails, bisect it, so that one request does not fail the others."""
        parts: list[Any] = [queued.request.inputs[start:stop] for queued, start, stop in batch]
        inputs = type(parts[0]).concatenate(parts)
        output: ScreenOutput | JudgeOutput
        try:
            if isinstance(inputs, ScreenInput):
                output = runner.run_screen(inputs)
            else:
                output = yield from runner.run_judge(inputs)
        except Exception as error:
            # Leaving this block frees the traceback, and the tensors that it references.
            cause = format_redacted_error(error)
        else:
            self._distribute_output(batch, output)
            return

        post_count = sum(queued.request.post_count for queued, _, _ in batch)
        self._metrics.model_errors.labels(stage).inc()
        log.warning("model_error", stage=stage, posts=post_count, cause=cause)
        if len(batch) > 1:
            yield from self._run_batch(runner, stage, batch[: len(batch) // 2])
            yield from self._run_batch(runner, stage, batch[len(batch) // 2 :])
        elif post_count == 1 and not is_retry:
            yield from self._run_batch(runner, stage, batch, is_retry=True)
        else:
            _require_healthy_model(runner, stage)
            request_id = batch[0].queued.request.request_id
            self._scheduler.abort_requests({request_id})
            self._results.append(InferenceResult(request_id, error=cause))

    def _distribute_output(self, batch: list[RequestSlice], output: Any) -> None:
        row = 0
        for queued, start, stop in batch:
            queued.outputs.append(output[row : row + stop - start])
            row += stop - start
            if stop == len(queued.request.inputs.token_counts):
                request_output = type(output).concatenate(queued.outputs)
                self._results.append(InferenceResult(queued.request.request_id, request_output))


def _require_healthy_model(runner: ModelRunner, stage: ModelStage) -> None:
    try:
        runner.check_health(stage)
    except Exception as error:  # the check reads no user's post, so the message is safe to log
        message = f"the models fail on every post: {type(error).__name__}: {error}"
        raise WorkerError("model_broken", message) from None
