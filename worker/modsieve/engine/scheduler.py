"""Chooses the next batch. It does no I/O and runs no model."""

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from modsieve.engine.config import EngineConfig
from modsieve.engine.request import InferenceRequest, ModelStage

# While screen batches are ready, start a partial judge batch only after its oldest request has
# waited this long. Behind a backlog the timeout is longer, because full batches clear it fastest.
JUDGE_BATCH_TIMEOUT_SECONDS = 0.25
JUDGE_BACKLOG_TIMEOUT_SECONDS = 3.0


@dataclass(slots=True, eq=False)
class QueuedRequest:
    """A request and its progress."""

    request: InferenceRequest
    arrival_time: float
    remaining_tokens: int
    next_row: int = 0
    outputs: list[Any] = field(default_factory=list)
    """One for each slice that has run."""


class RequestSlice(NamedTuple):
    """The rows `start:stop` of a request."""

    queued: QueuedRequest
    start: int
    stop: int


class Scheduler:
    """Shares the device equally between the screen and the judge when both have work.

    Requests run in arrival order, except that a post larger than `request_tokens` runs one slice
    at a time, and each batch has at most one such slice. So a large post delays no other for long.
    """

    def __init__(self, config: EngineConfig, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._limits = {"screen": config.screen, "judge": config.judge, "recheck": config.judge}
        self._queues: dict[str, deque[QueuedRequest]] = {stage: deque() for stage in self._limits}
        self._judge_credit_seconds = 0.0

    def add_request(self, request: InferenceRequest) -> None:
        """Queue `request` behind the others of its stage."""
        token_count = int(request.inputs.token_counts.sum())
        self._queues[request.stage].append(QueuedRequest(request, self._clock(), token_count))

    def abort_requests(self, request_ids: Collection[int]) -> None:
        """Remove the unscheduled rows of these requests."""
        for stage, queue in self._queues.items():
            self._queues[stage] = deque(
                queued for queued in queue if queued.request.request_id not in request_ids
            )

    def select_stage(self, running_stages: Collection[ModelStage]) -> ModelStage | None:
        """Return the stage for the next step, or None if there is no work.

        Args:
            running_stages: The stages that have a batch paused between layers.
        """
        is_judge_running = "judge" in running_stages
        if self._queues["screen"] and not self._is_judge_due(is_judge_running):
            return "screen"
        if is_judge_running or self._queues["judge"]:
            return "judge"
        if "recheck" in running_stages or self._queues["recheck"]:
            return "recheck"
        return None

    def record_step(self, stage: ModelStage, seconds: float) -> None:
        """Account for a step: after a screen step, the judge may run for as long as that took."""
        if stage == "screen":
            self._judge_credit_seconds = seconds
        elif stage == "judge":
            self._judge_credit_seconds -= seconds

    def _is_judge_due(self, is_judge_running: bool) -> bool:
        if self._judge_credit_seconds <= 0:
            return False
        if is_judge_running:
            return True
        if not self._queues["judge"]:
            return False
        if self._count_tokens("judge") >= self._limits["judge"].batch_tokens:
            return True
        has_backlog = self._count_tokens("screen") >= self._limits["screen"].request_tokens
        timeout = JUDGE_BACKLOG_TIMEOUT_SECONDS if has_backlog else JUDGE_BATCH_TIMEOUT_SECONDS
        return self._clock() - self._queues["judge"][0].arrival_time >= timeout

    def _count_tokens(self, stage: ModelStage) -> int:
        return sum(queued.remaining_tokens for queued in self._queues[stage])

    def schedule_batch(self, stage: ModelStage) -> list[RequestSlice]:
        """Take the next batch from the stage's queue, which must not be empty.

        All of its slices have the same `runner_id`.
        """
        queue = self._queues[stage]
        limits = self._limits[stage]
        runner_id = queue[0].request.runner_id
        batch: list[RequestSlice] = []
        batch_tokens = 0
        skipped: list[QueuedRequest] = []
        has_large_post = False
        while queue and batch_tokens < limits.batch_tokens:
            queued = queue.popleft()
            request = queued.request
            is_large_post = request.post_count == 1 and (
                queued.next_row > 0 or queued.remaining_tokens > limits.request_tokens
            )
            if request.runner_id != runner_id or (is_large_post and has_large_post):
                skipped.append(queued)
                continue
            token_counts = request.inputs.token_counts[queued.next_row :]
            if is_large_post:
                has_large_post = True
                row_count = np.searchsorted(token_counts.cumsum(), limits.request_tokens, "right")
                token_counts = token_counts[: max(1, row_count)]
            token_count = int(token_counts.sum())
            if batch and batch_tokens + token_count > limits.batch_tokens:
                skipped.append(queued)
                break
            batch.append(RequestSlice(queued, queued.next_row, queued.next_row + len(token_counts)))
            batch_tokens += token_count
            queued.next_row += len(token_counts)
            queued.remaining_tokens -= token_count
        queue.extendleft(reversed(skipped))
        for queued, _, stop in batch:
            if stop < len(queued.request.inputs.token_counts):
                queue.append(queued)
        return batch
