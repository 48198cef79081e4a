"""The arrays that cross between the pipeline and the models, and so between processes.

Every field has one row for each window. Label axes follow the order of `policy.labels`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from modsieve.array_types import BoolArray, Float32Array, Int64Array
from modsieve.pipeline.ragged_array import RaggedArray


@dataclass
class WindowArrays:
    """Base class that selects and concatenates rows in all fields at once."""

    def __getitem__(self, rows: slice | Int64Array) -> Self:
        return type(self)(*(_select_rows(column, rows) for column in vars(self).values()))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Return the rows of all `parts`, in order."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(_concatenate_rows, columns))


def _select_rows(column: Any, rows: slice | Int64Array) -> Any:
    if isinstance(column, tuple):
        return tuple(item[rows] for item in column)
    return column[rows]


def _concatenate_rows(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], tuple):
        return tuple(map(RaggedArray.concatenate, zip(*parts, strict=True)))
    return np.concatenate(parts)


@dataclass
class ScreenInput(WindowArrays):
    """Tokenized windows and their exit conditions."""

    token_counts: Int64Array
    """`[windows]`: the cost of each window, for batching."""
    token_ids: tuple[RaggedArray, ...]
    """For each screen model, the token ids of each window."""
    label_mask: BoolArray
    """`[windows, labels]`: true for the pairs to score."""
    window_penalty: Float32Array
    """`[windows, labels]`: subtracted from the log-odds before the exit test."""
    exit_shifts: Float32Array
    """`[windows, labels, 2]`: added to the lower and upper exit thresholds.

    `(-inf, inf)` disables early exit.
    """


@dataclass
class ScreenOutput(WindowArrays):
    """The screen's result at each pair's exit layer, or at the last layer if it did not exit."""

    log_odds: Float32Array
    """`[windows, labels]`, with the window penalty subtracted."""
    exit_layer: Int64Array
    """`[windows, labels]`, counted from 1. It is 0 for a pair that was not scored."""
    has_exited: BoolArray
    """`[windows, labels]`: true if the log-odds crossed an exit threshold."""
    similarities: Float32Array
    """`[windows, labels, 2]`: cosine similarity with the negative and the positive prototype."""
    token_margins: tuple[RaggedArray, ...]
    """For each screen model and window, `[tokens, that model's labels]` at the first layer."""


@dataclass
class JudgeInput(WindowArrays):
    """Windows for the judge, which tokenizes them with each hypothesis."""

    token_counts: Int64Array
    """`[windows]`: the estimated cost of each window, for batching."""
    premises: NDArray[np.object_]
    """`[windows]`: normalized texts."""
    logit_thresholds: Float32Array
    """`[windows, labels]`: the logit below which the label is not flagged.

    `inf` marks a pair that is not requested, and `-inf` disables early exit.
    """


@dataclass
class JudgeOutput(WindowArrays):
    """The judge's raw scores."""

    logits: Float32Array
    """`[windows, labels]`. Only the requested pairs are meaningful."""
