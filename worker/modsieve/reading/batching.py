"""Batches the posts of a pipe as they arrive."""

import threading
from collections.abc import Iterable, Iterator

from modsieve.posts import Post
from modsieve.reading.errors import RowError

MAX_BATCH_ITEMS = 2_000
MAX_BATCH_CHARS = 4_000_000


def batch_available_items(items: Iterable[Post | RowError]) -> Iterator[list[Post | RowError]]:
    """Start reading `items` in a thread, and return batches of those that have arrived.

    A slow writer gets batches of one item, and a fast one gets full batches. An exception from
    `items` is raised after the items that precede it.
    """
    buffer = _BatchBuffer()
    threading.Thread(target=buffer.fill, args=(items,), name="input-reader", daemon=True).start()
    return iter(buffer.pop_batch, [])


class _BatchBuffer:
    """A bounded buffer between one producer thread and one consumer."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._items: list[Post | RowError] = []
        self._char_count = 0
        self._is_finished = False
        self._error: BaseException | None = None

    def fill(self, items: Iterable[Post | RowError]) -> None:
        try:
            for item in items:
                with self._condition:
                    self._condition.wait_for(self._has_capacity)
                    self._items.append(item)
                    if isinstance(item, Post):
                        self._char_count += len(item.text)
                    self._condition.notify()
        except BaseException as error:
            self._error = error
        with self._condition:
            self._is_finished = True
            self._condition.notify()

    def pop_batch(self) -> list[Post | RowError]:
        """Wait for items, and remove them all. Return an empty list at the end of the input."""
        with self._condition:
            self._condition.wait_for(lambda: self._items or self._is_finished)
            batch = self._items
            self._items = []
            self._char_count = 0
            self._condition.notify()
        if not batch and self._error:
            raise self._error
        return batch

    def _has_capacity(self) -> bool:
        return len(self._items) < MAX_BATCH_ITEMS and self._char_count < MAX_BATCH_CHARS
