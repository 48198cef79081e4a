"""Java's default partitioner, for a whole batch of keys at once."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_SEED = 0x9747B28C
_MULTIPLIER = np.uint32(0x5BD1E995)


def assign_partitions(keys: Sequence[bytes], partition_count: int) -> list[int]:
    """Return each key's partition. aiokafka's `murmur2` is pure Python, and too slow per record."""
    partitions = np.zeros(len(keys), np.int64)
    if partition_count > 1:
        indices_by_length = defaultdict(list)
        for index, key in enumerate(keys):
            indices_by_length[len(key)].append(index)
        for length, indices in indices_by_length.items():
            hashes = _compute_murmur2([keys[index] for index in indices], length)
            partitions[indices] = (hashes & 0x7FFFFFFF) % partition_count
    return list(partitions.tolist())


def _compute_murmur2(keys: Sequence[bytes], length: int) -> NDArray[np.uint32]:
    """Hash keys that all have `length` bytes."""
    padding = bytes(-length % 4)
    words = np.frombuffer(padding.join(keys) + padding, "<u4").reshape(len(keys), (length + 3) // 4)
    mixed_words = words[:, : length // 4] * _MULTIPLIER
    mixed_words = (mixed_words ^ (mixed_words >> 24)) * _MULTIPLIER
    hashes = np.full(len(keys), _SEED ^ length, np.uint32)
    for column in mixed_words.T:
        hashes = (hashes * _MULTIPLIER) ^ column
    if padding:
        hashes = (hashes ^ words[:, -1]) * _MULTIPLIER
    hashes = (hashes ^ (hashes >> 13)) * _MULTIPLIER
    return np.asarray(hashes ^ (hashes >> 15), np.uint32)
