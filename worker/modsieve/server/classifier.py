"""The event loop's interface to the model thread: admission control, and a future per request."""

import asyncio
import time
from typing import NamedTuple

from modsieve.engine.host import FrontendFactory
from modsieve.errors import WorkerError
from modsieve.policy import Policy
from modsieve.posts import Post
from modsieve.server.api_error import ApiError, create_overload_error
from modsieve.server.batcher import PendingRequest, RequestBatcher
from modsieve.server.config import ServerConfig
from modsieve.server.metrics import ServerMetrics
from modsieve.server.process import run_in_daemon_thread
from modsieve.text.windows import estimate_tokens
from modsieve.verdicts import Verdict

_MAX_QUEUED_BATCHES = 8
_MAX_BATCHES_COUNTED_PER_REQUEST = 2  # so that one large request cannot fill the queue
_STALL_CHECK_INTERVAL_SECONDS = 0.25


class _Waiter(NamedTuple):
    future: asyncio.Future[None]
    token_count: int


class AsyncClassifier:
    """Classifies posts for coroutines. Create it inside a running event loop.

    Args:
        config: The server's settings.
        frontend_factory: The engine.
        metrics: Receives the engine's and the verdicts' measurements.
        max_requests: The most requests that may wait for verdicts.
    """

    def __init__(
        self,
        config: ServerConfig,
        frontend_factory: FrontendFactory,
        metrics: ServerMetrics,
        max_requests: int,
    ) -> None:
        self._config = config
        self._frontend_factory = frontend_factory
        self._metrics = metrics
        self._max_requests = max_requests
        self._loop = asyncio.get_running_loop()
        self._batcher: RequestBatcher | None = None
        self._waiters: dict[PendingRequest, _Waiter] = {}
        self._queued_tokens = 0
        self._is_closed = False
        metrics.pending_requests.set_function(lambda: len(self._waiters))

    @property
    def is_loaded(self) -> bool:
        """Whether the models are warm. `get_policy` and `classify` require that."""
        return self._batcher is not None

    def get_policy(self) -> Policy:
        """Return the policy for new posts."""
        assert self._batcher
        return self._batcher.frontend.pipeline.policy

    async def run(self) -> None:
        """Load and run the models until `close` is called.

        Raises:
            WorkerError: With code `model_broken` or `stalled`.
        """
        thread_result = run_in_daemon_thread(self._run_batcher, "request-batcher")
        timeout = self._config.stall_timeout_seconds
        try:
            while not thread_result.done():
                await asyncio.wait([thread_result], timeout=_STALL_CHECK_INTERVAL_SECONDS)
                is_stalled = self._batcher and self._batcher.stalled_seconds > timeout
                if is_stalled and not thread_result.done():
                    raise WorkerError("stalled", f"a model step took over {timeout:g} s")
            thread_result.result()
        finally:
            thread_result.cancel()

    async def classify(
        self, posts: list[Post], arrival_time: float, deadline: float | None = None
    ) -> list[Verdict]:
        """Return one verdict for each post, in order. Times are `time.monotonic()` values.

        Raises:
            ApiError: With status 429 if the queue is full, 500 if a model fails on a post, or
                503 after `close`.
        """
        assert self._batcher
        if self._is_closed:
            raise _create_stopped_error()
        batch_tokens = self._batcher.token_capacity
        if len(self._waiters) >= self._max_requests:
            raise create_overload_error("concurrent requests")
        if self._queued_tokens >= _MAX_QUEUED_BATCHES * batch_tokens:
            raise create_overload_error("queued posts")
        token_count = sum([estimate_tokens(post.text) for post in posts])
        token_count = min(token_count, _MAX_BATCHES_COUNTED_PER_REQUEST * batch_tokens)
        request = PendingRequest(posts, arrival_time, deadline)
        future = self._loop.create_future()
        self._waiters[request] = _Waiter(future, token_count)
        self._queued_tokens += token_count
        self._batcher.submit(request)
        try:
            await future
        except asyncio.CancelledError:
            request.is_cancelled = True
            raise
        return [request.verdicts[index] for index in range(len(posts))]

    def close(self) -> None:
        """Stop the models, and fail the requests that are still waiting."""
        self._is_closed = True
        self._frontend_factory.close()
        if self._batcher:
            self._batcher.stop()
        for waiter in self._waiters.values():
            if not waiter.future.done():
                waiter.future.set_exception(_create_stopped_error())

    def _run_batcher(self) -> None:
        """Load on the thread that will run the models, so that torch keeps one warm thread pool."""
        frontend = self._frontend_factory.create_frontend(
            self._metrics,
            max_consecutive_failures=self._config.max_model_failures,
            recheck_rate=self._config.recheck_rate,
        )
        self._batcher = RequestBatcher(self._config, frontend)
        if not self._is_closed:
            self._batcher.run(
                lambda requests: self._loop.call_soon_threadsafe(self._resolve_requests, requests)
            )

    def _resolve_requests(self, requests: list[PendingRequest]) -> None:
        now = time.monotonic()
        early_latency = self._metrics.latency.labels("early")
        judged_latency = self._metrics.latency.labels("judged")
        verdicts: list[Verdict] = []
        for request in requests:
            future, token_count = self._waiters.pop(request)
            self._queued_tokens -= token_count
            if future.done():  # the client disconnected, or the server stopped
                continue
            if request.error:
                future.set_exception(ApiError(500, request.error.code, str(request.error)))
                continue
            future.set_result(None)
            verdicts += request.verdicts.values()
            if request.judged_count:
                self._metrics.judged.inc(request.judged_count)
                judged_latency.observe(now - request.arrival_time)
            else:
                early_latency.observe(now - request.arrival_time)
        self._metrics.count_verdicts(verdicts)


def _create_stopped_error() -> ApiError:
    return ApiError(503, "unavailable", "the server stopped before the request finished: retry")
