"""Properties of ragged arrays and the token batcher, on seeded random inputs."""

import random
from itertools import chain, pairwise

import numpy as np
import pytest

from modsieve.pipeline.batching import batch_by_token_count
from modsieve.pipeline.ragged_array import RaggedArray


def to_lists(array):
    return [array.get_row(index).tolist() for index in range(len(array))]


@pytest.mark.parametrize("seed", range(10))
def test_ragged_array_behaves_like_lists(seed):
    generator = random.Random(seed)
    rows = [generator.choices(range(100), k=generator.randrange(4)) for _ in range(12)]
    array = RaggedArray.from_lists(rows)
    indices = generator.choices(range(12), k=5)
    assert to_lists(array[np.array(indices)]) == [rows[index] for index in indices]
    middle = generator.randrange(13)
    rotated = RaggedArray.concatenate([array[middle:], array[:middle]])
    assert to_lists(rotated) == rows[middle:] + rows[:middle]


@pytest.mark.parametrize("seed", range(10))
def test_batches_are_ordered_bounded_and_full(seed):
    token_counts = random.Random(seed).choices(range(1, 30), k=40)
    batches = list(batch_by_token_count(token_counts, int, 20))
    assert list(chain.from_iterable(batches)) == token_counts
    assert all(sum(batch) <= 20 or len(batch) == 1 for batch in batches)
    assert all(sum(batch) + following[0] > 20 for batch, following in pairwise(batches))
