"""Variable-length sequences concatenated without padding, and their upload to the device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from modsieve.array_types import BoolArray, Int32Array, Int64Array
from modsieve.pipeline.ragged_array import compute_offsets

_ALIGNMENT_BYTES = 16


def pack_arrays(arrays: Sequence[NDArray[Any]], *, pin_memory: bool = False) -> Tensor:
    """Copy `arrays` into one aligned uint8 buffer on the host."""
    offsets = _compute_byte_offsets(arrays)
    buffer = torch.empty(offsets[-1], dtype=torch.uint8, pin_memory=pin_memory)
    buffer_bytes = buffer.numpy()
    for array, offset in zip(arrays, offsets, strict=False):
        buffer_bytes[offset : offset + array.nbytes] = array.ravel().view(np.uint8)
    return buffer


def unpack_arrays(buffer: Tensor, arrays: Sequence[NDArray[Any]]) -> list[Tensor]:
    """Return views of `buffer`, a copy of `pack_arrays(arrays)` on any device."""
    return [
        buffer[offset : offset + array.nbytes]
        .view(getattr(torch, array.dtype.name))
        .view(array.shape)
        for array, offset in zip(arrays, _compute_byte_offsets(arrays), strict=False)
    ]


def _compute_byte_offsets(arrays: Sequence[NDArray[Any]]) -> list[int]:
    offsets = [0]
    for array in arrays:
        padding = -array.nbytes % _ALIGNMENT_BYTES
        offsets.append(offsets[-1] + array.nbytes + padding)
    return offsets


def upload_arrays(arrays: Sequence[NDArray[Any]], device: torch.device) -> list[Tensor]:
    """Return `arrays` as tensors on `device`, with one asynchronous transfer."""
    if device.type == "cpu":
        return [torch.from_numpy(array) for array in arrays]
    buffer = pack_arrays(arrays, pin_memory=True)
    return unpack_arrays(buffer.to(device, non_blocking=True), arrays)


def compute_positions(cu_seqlens: Int64Array) -> Int32Array:
    """Return each token's index within its sequence."""
    starts = np.repeat(cu_seqlens[:-1], np.diff(cu_seqlens))
    return (np.arange(cu_seqlens[-1]) - starts).astype(np.int32)


@dataclass(frozen=True)
class PackedBatch:
    """Locates each sequence among the rows of a `[tokens, hidden_size]` tensor."""

    cu_seqlens: Int64Array
    """`[sequences + 1]` cumulative lengths, on the host."""
    device_cu_seqlens: Tensor
    """The same as int32, on the device."""
    sequence_indices: Tensor
    """Each sequence's index in the batch as it was before any compaction."""
    max_length: int
    """An upper bound on the lengths."""

    @classmethod
    def create(
        cls, cu_seqlens: Int64Array, device_cu_seqlens: Tensor, max_length: int | None = None
    ) -> "PackedBatch":
        """Describe a new batch. `max_length` defaults to the longest sequence's length."""
        sequence_indices = torch.arange(len(cu_seqlens) - 1, device=device_cu_seqlens.device)
        max_length = max_length or int(np.diff(cu_seqlens).max())
        return cls(cu_seqlens, device_cu_seqlens, sequence_indices, max_length)

    def __len__(self) -> int:
        return len(self.cu_seqlens) - 1

    def mean_pool(self, hidden_states: Tensor) -> Tensor:
        """Reduce `[tokens, hidden_size]` to `[sequences, hidden_size]` in fp32.

        Unlike `index_add_` on CUDA, `embedding_bag` sums in a fixed order, so it is deterministic.
        """
        offsets = self.device_cu_seqlens
        token_indices = torch.arange(len(hidden_states), dtype=offsets.dtype, device=offsets.device)
        return functional.embedding_bag(
            token_indices, hidden_states.float(), offsets, mode="mean", include_last_offset=True
        )

    def select_first_tokens(self, hidden_states: Tensor) -> Tensor:
        """Reduce `[tokens, hidden_size]` to each sequence's first row."""
        return hidden_states.index_select(0, self.device_cu_seqlens[:-1])

    def compact(
        self, keep_mask: BoolArray, hidden_states: Tensor, sequence_state: Tensor
    ) -> tuple["PackedBatch", Tensor, Tensor]:
        """Drop the sequences where `keep_mask` is false.

        Returns:
            The smaller batch, its rows of `hidden_states` (one for each token), and its rows of
            `sequence_state` (one for each sequence).
        """
        lengths = np.diff(self.cu_seqlens)
        cu_seqlens = compute_offsets(lengths[keep_mask])
        arrays: list[NDArray[Any]] = [
            cu_seqlens.astype(np.int32),
            np.flatnonzero(keep_mask),
            np.flatnonzero(keep_mask.repeat(lengths)),
        ]
        device_cu_seqlens, sequences, tokens = upload_arrays(arrays, hidden_states.device)
        batch = PackedBatch(
            cu_seqlens,
            device_cu_seqlens,
            self.sequence_indices.index_select(0, sequences),
            int(lengths[keep_mask].max()),
        )
        return (
            batch,
            hidden_states.index_select(0, tokens),
            sequence_state.index_select(0, sequences),
        )
