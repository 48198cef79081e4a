"""Rows of different lengths in one flat array."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from modsieve.array_types import Int64Array


def compute_offsets(lengths: ArrayLike) -> Int64Array:
    """Return the cumulative sum of `lengths`, with a leading 0."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


def gather_ranges(offsets: Int64Array, indices: Int64Array) -> tuple[Int64Array, Int64Array]:
    """Concatenate the ranges `offsets[i]:offsets[i + 1]` for each `i` in `indices`.

    Returns:
        The concatenated element indices, and the offsets of the ranges within them.
    """
    starts = offsets[indices]
    lengths = offsets[indices + 1] - starts
    new_offsets = compute_offsets(lengths)
    shifts = np.repeat(starts - new_offsets[:-1], lengths)
    return np.arange(new_offsets[-1]) + shifts, new_offsets


@dataclass(frozen=True, slots=True)
class RaggedArray:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: NDArray[Any]
    offsets: Int64Array

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> "RaggedArray":
        """Pack lists of integers, such as token ids, as int32."""
        values = np.fromiter(chain.from_iterable(rows), np.int32)
        return cls(values, compute_offsets([len(row) for row in rows]))

    @classmethod
    def concatenate(cls, parts: Sequence["RaggedArray"]) -> "RaggedArray":
        """Return the rows of all `parts`, in order."""
        lengths = np.concatenate([part.lengths for part in parts])
        return cls(np.concatenate([part.values for part in parts]), compute_offsets(lengths))

    @property
    def lengths(self) -> Int64Array:
        """The length of each row."""
        return self.offsets[1:] - self.offsets[:-1]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice | Int64Array) -> "RaggedArray":
        """Select rows. A slice, which must have step 1, shares memory with this array."""
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : stop + 1]
            return RaggedArray(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])
        element_indices, offsets = gather_ranges(self.offsets, rows)
        return RaggedArray(self.values.take(element_indices, axis=0), offsets)

    def get_row(self, index: int) -> NDArray[Any]:
        """Return a view of one row."""
        return self.values[self.offsets[index] : self.offsets[index + 1]]
