"""Token-budget batching."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def batch_by_token_count(
    items: Iterable[T], count_tokens: Callable[[T], int], max_tokens: int
) -> Iterator[list[T]]:
    """Lazily split `items`, in order, into batches of at most `max_tokens`.

    An item that exceeds `max_tokens` on its own gets a batch to itself.
    """
    batch: list[T] = []
    batch_tokens = 0
    for item in items:
        token_count = count_tokens(item)
        if batch and batch_tokens + token_count > max_tokens:
            yield batch
            batch = []
            batch_tokens = 0
        batch.append(item)
        batch_tokens += token_count
    if batch:
        yield batch
