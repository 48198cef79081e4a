"""Input records to output records: deserialize, classify through the frontend, serialize.

It runs on its own thread, so the event loop stays free for heartbeats and probes.
"""

import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress

from modsieve.engine.frontend import Completion, Frontend
from modsieve.errors import PostError
from modsieve.posts import Post
from modsieve.stream.deserializer import RecordDeserializer
from modsieve.stream.offset_tracker import InFlightRecord, OffsetTracker
from modsieve.stream.reorder_buffer import ReorderBuffer
from modsieve.stream.serializer import OutputSerializer
from modsieve.stream.settings import Settings
from modsieve.text.windows import estimate_tokens

_MAX_DESERIALIZED_BYTES = 4 << 20  # as Python objects, a record can take 40 times its size
_MAX_IDLE_WAIT_SECONDS = 0.2


class RecordProcessor:
    """Micro-batches records. Other threads may call `submit`, `pop_unstarted_records` and `stop`.

    Args:
        settings: The micro-batch limits.
        frontend: The connection to the engine.
        deserializer: Turns records into posts.
        serializer: Fills each record's `outputs`. If None, records keep their `post` instead.
    """

    def __init__(
        self,
        settings: Settings,
        frontend: Frontend[InFlightRecord],
        deserializer: RecordDeserializer,
        serializer: OutputSerializer | None,
    ) -> None:
        self._settings = settings
        self._frontend = frontend
        self._deserializer = deserializer
        self._serializer = serializer
        self._metrics = frontend.metrics
        self._waiting: deque[InFlightRecord] = deque()
        self._reorder_buffer = ReorderBuffer()
        self._deserialized_bytes = 0
        self._latest_tracker: OffsetTracker | None = None
        self._step_start_time = time.monotonic()
        self._is_stopped = False

    @property
    def stalled_seconds(self) -> float:
        """How long the current step has been running, beyond any wait for input."""
        return time.monotonic() - self._step_start_time - _MAX_IDLE_WAIT_SECONDS

    def submit(self, items: list[InFlightRecord]) -> None:
        """Queue records, in input order."""
        self._waiting.extend(items)
        self._frontend.client.wake()

    def pop_unstarted_records(self) -> list[InFlightRecord]:
        """Take back the queued records. They were consumed last, so nothing is repeated."""
        items = []
        with suppress(IndexError):
            while True:
                items.append(self._waiting.pop())
        return items

    def stop(self) -> None:
        """Make `run` return after its current step."""
        self._is_stopped = True
        self._frontend.client.wake()

    def run(self, deliver: Callable[[list[InFlightRecord]], object]) -> None:
        """Pass finished records to `deliver` until `stop` is called."""
        while not self._is_stopped:
            finished = self.step()
            if finished:
                deliver(finished)

    def step(self) -> list[InFlightRecord]:
        """Submit a micro-batch if one is due, poll the engine, and return the finished records.

        Records with the same post id and partition are returned in input order.
        """
        self._step_start_time = time.monotonic()
        if self._latest_tracker and self._latest_tracker.is_closed:
            self._discard_started_records()
        finished: list[InFlightRecord] = []
        token_capacity = self._frontend.get_token_capacity()
        timeout = _MAX_IDLE_WAIT_SECONDS
        if token_capacity and self._deserialized_bytes < _MAX_DESERIALIZED_BYTES:
            timeout = min(timeout, self._get_seconds_until_batch())
        if timeout == 0:
            finished += self._submit_batch(min(token_capacity, self._settings.batch_tokens))
        for completion in self._frontend.poll(timeout):
            finished += self._finish_records(completion)
        return finished

    def _get_seconds_until_batch(self) -> float:
        if len(self._waiting) >= self._settings.batch_posts:
            return 0
        try:
            due_time = self._waiting[0].consume_time + self._settings.batch_wait_ms / 1000
        except IndexError:
            return _MAX_IDLE_WAIT_SECONDS
        return max(0, due_time - time.monotonic())

    def _submit_batch(self, max_tokens: int) -> list[InFlightRecord]:
        """Deserialize and submit one micro-batch. Return its records that are not posts."""
        start_time = time.monotonic()
        items: list[InFlightRecord] = []
        posts: list[Post] = []
        finished = []
        token_count = 0
        for _ in range(self._settings.batch_posts):
            if token_count >= max_tokens or self._deserialized_bytes >= _MAX_DESERIALIZED_BYTES:
                break
            try:
                item = self._waiting.popleft()
            except IndexError:
                break
            self._latest_tracker = item.tracker
            item.post = post = self._deserialize(item)
            if post is None:
                finished.append(item)
                continue
            items.append(item)
            posts.append(post)
            token_count += estimate_tokens(post.text)
            self._deserialized_bytes += item.size_bytes
            self._reorder_buffer.add_record(_get_ordering_key(item, post), item)
        self._metrics.frontend_busy_seconds.inc(time.monotonic() - start_time)
        if posts:
            self._frontend.submit(posts, items)
        return finished

    def _deserialize(self, item: InFlightRecord) -> Post | None:
        """Return the record's post, or else set its outcome."""
        try:
            post = self._deserializer.to_post(item.record)
        except PostError as error:
            self._fail_record(item, error)
            return None
        if post is None:
            item.outcome = "tombstone" if item.record.value is None else "filtered"
        return post

    def _finish_records(self, completion: Completion[InFlightRecord]) -> list[InFlightRecord]:
        start_time = time.monotonic()
        ready = []
        for index, item in enumerate(completion.tags):
            post = item.post
            assert post
            if completion.error:
                self._fail_record(item, completion.error)
            else:
                item.outcome = "verdict"
                item.verdict = completion.verdicts[index]
                item.was_judged = completion.was_judged
            if self._serializer:
                self._serialize_verdict(self._serializer, item, post)
            self._deserialized_bytes -= item.size_bytes
            ready += self._reorder_buffer.pop_ready_records(_get_ordering_key(item, post))
        self._metrics.frontend_busy_seconds.inc(time.monotonic() - start_time)
        return ready

    def _serialize_verdict(
        self, serializer: OutputSerializer, item: InFlightRecord, post: Post
    ) -> None:
        """Fill `item.outputs`, and free the parsed `meta`, which only they need."""
        item.post = None
        verdict = item.verdict
        if verdict:
            try:
                item.outputs = serializer.serialize_verdict(item, post.text, verdict)
            except PostError as error:
                self._fail_record(item, error)
            verdict.meta = {}

    def _fail_record(self, item: InFlightRecord, error: PostError) -> None:
        item.outcome = "dead_letter"
        item.verdict = None
        item.error = PostError(error.code, str(error))  # a copy, without the traceback's frames
        if self._serializer:
            item.outputs = self._serializer.serialize_error(item.record, error)

    def _discard_started_records(self) -> None:
        """Drop the work for revoked partitions. Every earlier tracker is closed too."""
        self._frontend.abort_all()
        self._reorder_buffer = ReorderBuffer()
        self._deserialized_bytes = 0
        self._latest_tracker = None


def _get_ordering_key(item: InFlightRecord, post: Post) -> Hashable:
    return item.partition, post.id
