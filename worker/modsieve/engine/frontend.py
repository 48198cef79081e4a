"""Drives posts through the pipeline and the engine. Every transport uses this one class."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple, TypeVar

from modsieve.engine.client import EngineClient
from modsieve.engine.config import EngineConfig
from modsieve.engine.drift_monitor import DriftMonitor
from modsieve.engine.metrics import EngineMetrics
from modsieve.engine.request import InferenceRequest, InferenceResult, ModelStage
from modsieve.errors import PostError, WorkerError, format_redacted_error
from modsieve.pipeline.batching import batch_by_token_count
from modsieve.pipeline.model_io import JudgeInput, JudgeOutput, ScreenInput, ScreenOutput
from modsieve.pipeline.pipeline import Pipeline
from modsieve.pipeline.post_batch import PostBatch
from modsieve.posts import Post
from modsieve.text.windows import estimate_tokens
from modsieve.verdicts import Verdict

T = TypeVar("T")

_MIN_BATCH_TOKENS = 512
_MAX_PENDING_RECHECKS = 8
_TIMEOUT_REASON = "the request timed out before the judge had checked it"


class Completion(NamedTuple, Generic[T]):
    """Finished posts: a verdict for each tag, or an error for a single tag."""

    tags: list[T]
    verdicts: list[Verdict]
    was_judged: bool = False
    error: PostError | None = None


@dataclass(slots=True)
class _PostGroup(Generic[T]):
    """Posts that go through a stage together, under the policy that preprocessed them."""

    pipeline: Pipeline
    runner_id: int
    posts: list[Post]
    tags: list[T]
    deadline: float | None
    stage: ModelStage = "screen"
    batch: PostBatch | None = None
    token_count: int = 0

    def select(self, indices: Sequence[int]) -> "_PostGroup[T]":
        return replace(
            self,
            posts=[self.posts[index] for index in indices],
            tags=[self.tags[index] for index in indices],
            batch=self.batch and self.batch.select(list(indices)),
        )


class Frontend(Generic[T]):
    """`submit` posts with a tag each, then call `poll` until every tag has completed.

    One thread calls its methods. Posts complete out of order: early exits overtake judged posts.

    Args:
        pipeline: The policy for new posts.
        client: The engine, in which `runner_id` 0 has that policy's models.
        config: The engine's limits.
        metrics: Receives this frontend's measurements.
        max_consecutive_failures: `poll` raises when this many posts in a row fail in one stage.
        recheck_rate: The fraction of early exits that the drift monitor samples.
        request_ids: Ids that no other frontend of the same engine uses.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        client: EngineClient,
        config: EngineConfig,
        metrics: EngineMetrics,
        *,
        max_consecutive_failures: int = 20,
        recheck_rate: float = 0.0,
        request_ids: Iterator[int] | None = None,
    ) -> None:
        self.pipeline = pipeline
        self.client = client
        self._runner_id = 0
        self._retired_runner_ids: set[int] = set()
        self._config = config
        self.metrics = metrics
        self._max_consecutive_failures = max_consecutive_failures
        self._consecutive_failures: Counter[str] = Counter()
        self._drift_monitor = DriftMonitor(recheck_rate, metrics)
        self._request_ids = request_ids or itertools.count()
        self._in_flight: dict[int, _PostGroup[T]] = {}
        self._unsent_requests: list[InferenceRequest] = []
        self._completions: list[Completion[T]] = []
        self._judged_token_fraction = 0.0

    def get_token_capacity(self) -> int:
        """Return how many tokens to submit next, at most. It is 0 while the engine is saturated.

        In a traffic spike this shrinks to what the judge's queue can take, so a drain stays short.
        """
        queued_tokens: Counter[str] = Counter()
        for group in self._in_flight.values():
            limits = self._config.screen if group.stage == "screen" else self._config.judge
            # A large post runs one slice at a time, so it counts as one.
            max_tokens = limits.request_tokens if len(group.posts) == 1 else group.token_count
            queued_tokens[group.stage] += min(group.token_count, max_tokens)
        screen_capacity = self._config.screen.batch_tokens - queued_tokens["screen"]
        expected_tokens = (
            queued_tokens["judge"] + self._judged_token_fraction * queued_tokens["screen"]
        )
        judge_capacity = self._config.judge_queue_tokens - expected_tokens
        if screen_capacity <= 0 or judge_capacity <= 0:
            return 0
        if self._judged_token_fraction:
            screen_capacity = min(
                screen_capacity, int(judge_capacity / self._judged_token_fraction)
            )
        return max(_MIN_BATCH_TOKENS, screen_capacity)

    def submit(
        self, posts: Sequence[Post], tags: Sequence[T], deadline: float | None = None
    ) -> None:
        """Preprocess `posts`, and queue them for the screen.

        Args:
            posts: Texts within `MAX_TEXT_CHARS`, without lone surrogates.
            tags: One value for each post, which its `Completion` returns.
            deadline: A `time.monotonic()` value. Posts that still need the judge then get a
                verdict that says so, with at least the action `review`.
        """
        start_time = time.monotonic()
        self._apply_policy_updates()
        group = _PostGroup(self.pipeline, self._runner_id, list(posts), list(tags), deadline)
        token_counts = [estimate_tokens(post.text) for post in posts]
        max_tokens = self._config.screen.request_tokens
        for indices in batch_by_token_count(
            range(len(posts)), token_counts.__getitem__, max_tokens
        ):
            self._submit_to_screen(group.select(indices))
        self._flush_requests()
        self.metrics.frontend_busy_seconds.inc(time.monotonic() - start_time)

    def poll(self, timeout: float | None = None) -> list[Completion[T]]:
        """Process the engine's next results, and return the posts that completed, possibly none.

        Args:
            timeout: The longest wait if there is nothing to do. `client.wake()` ends it early.

        Raises:
            WorkerError: With code `model_broken`, if the models fail regardless of the post.
        """
        deadlines = [
            group.deadline
            for group in self._in_flight.values()
            if group.deadline is not None and group.stage == "judge"
        ]
        if deadlines:
            seconds_to_deadline = max(0.0, min(deadlines) - time.monotonic())
            timeout = seconds_to_deadline if timeout is None else min(timeout, seconds_to_deadline)
        results = self.client.get_results(0 if self._completions else timeout)
        start_time = time.monotonic()
        for result in results:
            self._process_result(result)
        self._flush_requests()
        if deadlines:
            self._expire_judge_requests()
        self._apply_policy_updates()
        self._release_retired_runners()
        self.metrics.judge_queue.set(
            sum(len(group.posts) for group in self._in_flight.values() if group.stage == "judge")
        )
        if results:
            self.metrics.frontend_busy_seconds.inc(time.monotonic() - start_time)
        completions = self._completions
        self._completions = []
        return completions

    def abort_all(self) -> None:
        """Drop every post in flight. None of them completes."""
        self._abort(list(self._in_flight))
        self._completions.clear()

    def _submit_to_screen(self, group: _PostGroup[T]) -> None:
        try:
            group.batch, inputs = group.pipeline.preprocessor.preprocess(group.posts)
        except Exception as error:
            self.metrics.model_errors.labels("screen").inc()
            self._retry_or_fail(group, format_redacted_error(error))
        else:
            self._add_request(group, inputs)

    def _submit_to_judge(self, group: _PostGroup[T], stage: ModelStage = "judge") -> None:
        assert group.batch
        group.stage = stage
        self._add_request(group, group.pipeline.router.build_judge_input(group.batch))

    def _add_request(self, group: _PostGroup[T], inputs: ScreenInput | JudgeInput) -> None:
        request_id = next(self._request_ids)
        group.token_count = int(inputs.token_counts.sum())
        self._in_flight[request_id] = group
        self._unsent_requests.append(
            InferenceRequest(request_id, group.runner_id, group.stage, inputs, len(group.posts))
        )

    def _flush_requests(self) -> None:
        if self._unsent_requests:
            self.client.submit(self._unsent_requests)
            self._unsent_requests = []

    def _abort(self, request_ids: list[int]) -> None:
        if request_ids:
            self.client.abort(set(request_ids))
        for request_id in request_ids:
            del self._in_flight[request_id]

    def _process_result(self, result: InferenceResult) -> None:
        group = self._in_flight.pop(result.request_id, None)
        if group is None:  # it was aborted while it ran
            return
        assert group.batch
        if group.stage == "recheck":
            if isinstance(result.output, JudgeOutput):
                self._drift_monitor.record_result(group.pipeline, group.batch, result.output)
        elif isinstance(result.output, ScreenOutput):
            self._route(group, result.output)
        elif isinstance(result.output, JudgeOutput):
            group.pipeline.router.apply_judge_output(group.batch, result.output)
            self._complete(group, was_judged=True)
        else:
            self._retry_or_fail(group, str(result.error))

    def _route(self, group: _PostGroup[T], output: ScreenOutput) -> None:
        """Complete the posts that the screen decided, and queue the others for the judge."""
        assert group.batch
        judge_tokens = group.pipeline.router.apply_screen_output(group.batch, output)
        self._judged_token_fraction = sum(judge_tokens.values()) / max(1, group.token_count)
        max_tokens = self._config.judge.request_tokens
        for indices in batch_by_token_count(judge_tokens, judge_tokens.__getitem__, max_tokens):
            self._submit_to_judge(group.select(indices))
        if len(judge_tokens) == len(group.posts):
            self._consecutive_failures["screen"] = 0
            return
        if judge_tokens:
            group = group.select([i for i in range(len(group.posts)) if i not in judge_tokens])
        self._complete(group, was_judged=False)
        self._submit_rechecks(group)

    def _submit_rechecks(self, group: _PostGroup[T]) -> None:
        assert group.batch
        pending_count = sum(other.stage == "recheck" for other in self._in_flight.values())
        max_count = _MAX_PENDING_RECHECKS - pending_count
        if group.runner_id == self._runner_id:
            for sample in self._drift_monitor.sample_posts(group.pipeline, group.batch, max_count):
                # The sample may wait for a long time, so it must not keep the post's `meta`.
                sample.states = [replace(sample.states[0], post=Post(""))]
                recheck = replace(group, posts=[Post("")], tags=[], batch=sample)
                self._submit_to_judge(recheck, "recheck")

    def _complete(self, group: _PostGroup[T], *, was_judged: bool) -> None:
        assert group.batch
        try:
            verdicts = group.pipeline.postprocessor.build_verdicts(group.batch)
        except Exception as error:
            self.metrics.model_errors.labels(group.stage).inc()
            for half in self._bisect(group, format_redacted_error(error)):
                self._complete(half, was_judged=was_judged)
        else:
            self._consecutive_failures[group.stage] = 0
            self._completions.append(Completion(group.tags, verdicts, was_judged))

    def _retry_or_fail(self, group: _PostGroup[T], cause: str) -> None:
        for half in self._bisect(group, cause):
            if group.stage == "screen":
                self._submit_to_screen(half)
            else:
                self._submit_to_judge(half)

    def _bisect(self, group: _PostGroup[T], cause: str) -> list[_PostGroup[T]]:
        """Return the halves of a failed group. A single post has none, and completes as failed."""
        post_count = len(group.posts)
        if post_count > 1:
            middle = post_count // 2
            return [group.select(range(middle)), group.select(range(middle, post_count))]
        self._consecutive_failures[group.stage] += 1
        failure_count = self._consecutive_failures[group.stage]
        if failure_count >= self._max_consecutive_failures:
            raise WorkerError(
                "model_broken",
                f"the {group.stage} failed on {failure_count} posts in a row ({cause}); if the "
                "posts are the cause, raise MODSIEVE_MAX_MODEL_FAILURES to pass them",
            )
        error = PostError("model_failed", f"the {group.stage} failed on this post alone: {cause}")
        self._completions.append(Completion(group.tags, [], error=error))
        return []

    def _expire_judge_requests(self) -> None:
        now = time.monotonic()
        expired = {
            request_id: group
            for request_id, group in self._in_flight.items()
            if group.stage == "judge" and group.deadline is not None and group.deadline <= now
        }
        self._abort(list(expired))
        for group in expired.values():
            assert group.batch
            group.pipeline.router.cancel_judge(group.batch, _TIMEOUT_REASON)
            self._complete(group, was_judged=False)

    def _release_retired_runners(self) -> None:
        if self._retired_runner_ids:
            used_runner_ids = {group.runner_id for group in self._in_flight.values()}
            for runner_id in self._retired_runner_ids - used_runner_ids:
                self.client.release_runner(runner_id)
            self._retired_runner_ids &= used_runner_ids

    def _apply_policy_updates(self) -> None:
        """Switch the policy for new posts. Posts in flight finish under their own."""
        while not self.client.policy_updates.empty():
            self._abort([key for key, group in self._in_flight.items() if group.stage == "recheck"])
            self._retired_runner_ids.add(self._runner_id)
            self.pipeline, self._runner_id = self.client.policy_updates.get()
