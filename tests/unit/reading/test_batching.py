import threading

import pytest

from modsieve.posts import MAX_TEXT_CHARS, Post
from modsieve.reading import InputError
from modsieve.reading.batching import MAX_BATCH_CHARS, MAX_BATCH_ITEMS, batch_available_items


def test_batch_does_not_wait_for_more_input():
    may_continue = threading.Event()

    def generate_posts():
        yield Post("a")
        may_continue.wait(30)
        yield Post("b")

    batches = batch_available_items(generate_posts())
    assert next(batches) == [Post("a")]
    may_continue.set()
    assert list(batches) == [[Post("b")]]


@pytest.mark.parametrize(
    ("text_length", "max_batch_size"),
    [(1, MAX_BATCH_ITEMS), (MAX_TEXT_CHARS, MAX_BATCH_CHARS // MAX_TEXT_CHARS)],
)
def test_batches_are_bounded_and_ordered(text_length, max_batch_size):
    text = "a" * text_length
    posts = [Post(text, str(index)) for index in range(3 * max_batch_size)]
    batches = list(batch_available_items(posts))
    assert max(map(len, batches)) <= max_batch_size
    assert [post for batch in batches for post in batch] == posts


def test_error_follows_earlier_posts():
    def generate_posts():
        yield Post("a")
        raise InputError("truncated")

    batches = batch_available_items(generate_posts())
    assert next(batches) == [Post("a")]
    with pytest.raises(InputError, match="truncated"):
        next(batches)
