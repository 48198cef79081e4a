"""Merges the posts of concurrent requests into batches, on the thread that runs the models."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field

from modsieve.engine.frontend import Completion, Frontend
from modsieve.errors import PostError
from modsieve.posts import Post
from modsieve.server.config import ServerConfig
from modsieve.text.windows import estimate_tokens
from modsieve.verdicts import Verdict

_MAX_IDLE_WAIT_SECONDS = 0.2
_DEADLINE_RESOLUTION_SECONDS = 0.005  # posts are preprocessed together only if deadlines are equal
_REQUESTS_PER_FULL_BATCH = 8


@dataclass(slots=True, eq=False)
class PendingRequest:
    """One request's posts and progress. After `submit`, other threads set only `is_cancelled`."""

    posts: list[Post]
    arrival_time: float
    deadline: float | None = None
    is_cancelled: bool = False
    verdicts: dict[int, Verdict] = field(default_factory=dict)
    """By the post's index."""
    judged_count: int = 0
    error: PostError | None = None
    submitted_count: int = 0
    in_flight_tokens: int = 0

    @property
    def has_unsubmitted_posts(self) -> bool:
        """Whether any post still needs to be submitted."""
        return self.submitted_count < len(self.posts) and not (self.is_cancelled or self.error)


PostTag = tuple[PendingRequest, int]
"""A post's request, and its index there."""


class RequestBatcher:
    """Schedules requests round-robin. Other threads may call `submit` and `stop`.

    A request has a limited number of tokens in the engine at a time, so a large request does not
    delay a small one for long.

    Attributes:
        token_capacity: The size of the engine's largest screen batch.
    """

    def __init__(self, config: ServerConfig, frontend: Frontend[PostTag]) -> None:
        self.frontend = frontend
        self.token_capacity = frontend.get_token_capacity()
        self._config = config
        self._max_in_flight_tokens = self.token_capacity // _REQUESTS_PER_FULL_BATCH
        self._new_requests: deque[PendingRequest] = deque()
        self._queued_requests: deque[PendingRequest] = deque()
        self._unfinished_requests: set[PendingRequest] = set()
        self._last_batch_request_count = 0
        self._step_start_time = time.monotonic()
        self._is_stopped = False

    @property
    def stalled_seconds(self) -> float:
        """How long the current step has been running, beyond any wait for input."""
        return time.monotonic() - self._step_start_time - _MAX_IDLE_WAIT_SECONDS

    def submit(self, request: PendingRequest) -> None:
        """Queue a request. `run` delivers it exactly once, even if it is cancelled."""
        self._new_requests.append(request)
        # In between, the model thread is already awake or is waiting for the batch to fill.
        if len(self._new_requests) in (1, self._config.batch_posts):
            self.frontend.client.wake()

    def stop(self) -> None:
        """Make `run` return after its current step."""
        self._is_stopped = True
        self.frontend.client.wake()

    def run(self, deliver: Callable[[list[PendingRequest]], object]) -> None:
        """Pass finished requests to `deliver` until `stop` is called."""
        while not self._is_stopped:
            finished_requests = self.step()
            if finished_requests:
                deliver(finished_requests)

    def step(self) -> list[PendingRequest]:
        """Submit a batch if one is due, poll the engine, and return the finished requests."""
        self._step_start_time = time.monotonic()
        timeout = self._get_seconds_until_batch()
        if timeout == 0:
            while self._new_requests:
                request = self._new_requests.popleft()
                self._queued_requests.append(request)
                self._unfinished_requests.add(request)
        updated_requests = self._submit_batch()
        for completion in self.frontend.poll(0 if updated_requests else timeout):
            updated_requests += self._record_completion(completion)
        finished_requests = []
        for request in updated_requests:
            is_finished = not (request.in_flight_tokens or request.has_unsubmitted_posts)
            if is_finished and request in self._unfinished_requests:
                self._unfinished_requests.remove(request)
                finished_requests.append(request)
        return finished_requests

    def _get_seconds_until_batch(self) -> float:
        """Wait for more requests only under concurrent load, so a single client never waits."""
        if not self._new_requests:
            return _MAX_IDLE_WAIT_SECONDS
        if self._last_batch_request_count <= 1:
            return 0
        if len(self._new_requests) >= self._config.batch_posts:
            return 0
        due_time = self._new_requests[0].arrival_time + self._config.batch_wait_ms / 1000
        return min(max(0, due_time - time.monotonic()), _MAX_IDLE_WAIT_SECONDS)

    def _submit_batch(self) -> list[PendingRequest]:
        """Submit posts from the queued requests, and return the requests that left the queue."""
        if not self._queued_requests:
            return []
        engine_capacity = self.frontend.get_token_capacity()
        tags_by_deadline: dict[float | None, list[PostTag]] = defaultdict(list)
        dequeued_requests = []
        served_requests = []
        skipped_requests = []
        post_count = 0
        token_count = 0
        for request in self._queued_requests:
            max_tokens = self._config.batch_tokens
            # A request with a deadline cannot wait for the judge's queue to shrink.
            if request.deadline is None:
                max_tokens = min(max_tokens, engine_capacity)
            first_index = request.submitted_count
            while (
                request.has_unsubmitted_posts
                and request.in_flight_tokens < self._max_in_flight_tokens
                and post_count < self._config.batch_posts
                and token_count < max_tokens
            ):
                index = request.submitted_count
                tags_by_deadline[_round_deadline(request.deadline)].append((request, index))
                post_tokens = estimate_tokens(request.posts[index].text)
                request.submitted_count += 1
                request.in_flight_tokens += post_tokens
                post_count += 1
                token_count += post_tokens
            if not request.has_unsubmitted_posts:
                dequeued_requests.append(request)
            elif request.submitted_count > first_index:
                served_requests.append(request)
            else:
                skipped_requests.append(request)
        self._queued_requests = deque(skipped_requests + served_requests)
        if post_count:
            self._last_batch_request_count = len(dequeued_requests) + len(served_requests)
        for deadline, tags in tags_by_deadline.items():
            self.frontend.submit([request.posts[index] for request, index in tags], tags, deadline)
        return dequeued_requests

    def _record_completion(self, completion: Completion[PostTag]) -> list[PendingRequest]:
        """Store the results in their requests, and return those requests."""
        for position, (request, index) in enumerate(completion.tags):
            request.in_flight_tokens -= estimate_tokens(request.posts[index].text)
            if completion.error:
                request.error = PostError(
                    completion.error.code, f"posts[{index}]: {completion.error}"
                )
                continue
            request.verdicts[index] = completion.verdicts[position]
            if completion.was_judged:
                request.judged_count += 1
        return [request for request, _ in completion.tags]


def _round_deadline(deadline: float | None) -> float | None:
    if deadline is None:
        return None
    return math.floor(deadline / _DEADLINE_RESOLUTION_SECONDS) * _DEADLINE_RESOLUTION_SECONDS
