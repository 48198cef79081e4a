"""CUDA graphs over packed batches, which are padded to a few fixed token counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import structlog
import torch
from numpy.typing import NDArray
from torch import Tensor

from modsieve.array_types import Int64Array
from modsieve.models.packed_batch import PackedBatch, pack_arrays, unpack_arrays, upload_arrays
from modsieve.pipeline.ragged_array import compute_offsets

TOKEN_BUCKETS = (128, 256, 512, 1024, 2048, 4096)
TOKENS_PER_SEQUENCE_SLOT = 16
_MAX_ABSOLUTE_ERROR = 0.25  # in logits; fp16 products vary with the batch's shape

Forward = Callable[[PackedBatch, list[Tensor]], Tensor]
"""Maps a batch and its per-token tensors to an output with one row for each sequence."""
GraphCapture = Callable[[Callable[[], Tensor], torch.device], Callable[[], Tensor]]
"""Records a function of static inputs, and returns a function that replays it."""


def capture_cuda_graph(
    function: Callable[[], Tensor], device: torch.device
) -> Callable[[], Tensor]:
    """The `GraphCapture` for a GPU. Each replay overwrites the previous output."""
    with torch.cuda.device(device):
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            function()  # initializes cuBLAS on this stream, which is not allowed during capture
        graph = torch.cuda.CUDAGraph()
        # During a policy reload, the engine thread keeps using the device.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            output = function()

    def replay() -> Tensor:
        graph.replay()
        return output

    return replay


def pad_cu_seqlens(cu_seqlens: Int64Array, token_count: int, max_length: int) -> Int64Array | None:
    """Append padding sequences until the batch has the fixed shape of the bucket `token_count`.

    Every padding sequence has 1 to `max_length` tokens, so every token has defined outputs.

    Returns:
        The padded cumulative lengths, or None if the batch does not fit the bucket.
    """
    padding_sequences = token_count // TOKENS_PER_SEQUENCE_SLOT - (len(cu_seqlens) - 1)
    padding_tokens = token_count - int(cu_seqlens[-1])
    if not 0 < padding_sequences <= padding_tokens <= padding_sequences * max_length:
        return None
    padding_lengths = np.full(padding_sequences, padding_tokens // padding_sequences)
    padding_lengths[: padding_tokens % padding_sequences] += 1
    return compute_offsets(np.concatenate([np.diff(cu_seqlens), padding_lengths]))


def _pad_arrays(cu_seqlens: Int64Array, token_arrays: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    padding = np.zeros(cu_seqlens[-1] - len(token_arrays[0]), np.int32)
    padded_arrays = [np.concatenate([array, padding]) for array in token_arrays]
    return [cu_seqlens.astype(np.int32), *padded_arrays]


@dataclass(frozen=True)
class _Graph:
    token_count: int
    input_buffer: Tensor
    replay: Callable[[], Tensor]


class BucketedGraphs:
    """One graph for each of `TOKEN_BUCKETS`. Per-token arrays are int32, and padded with zeros."""

    def __init__(self, max_length: int) -> None:
        self._max_length = max_length
        self._graphs: list[_Graph] = []

    @classmethod
    def try_capture(
        cls,
        forward: Forward,
        cu_seqlens: Int64Array,
        token_arrays: Sequence[NDArray[Any]],
        max_length: int,
        device: torch.device,
        capture: GraphCapture,
    ) -> "BucketedGraphs | None":
        """Capture `forward` on padding only, and compare each graph with eager output.

        Args:
            forward: It must have static shapes and must not synchronize.
            cu_seqlens: A small batch for the comparison.
            token_arrays: That batch's per-token arrays.
            max_length: The model's maximum sequence length.
            device: Where the model is.
            capture: Records one graph.

        Returns:
            None, after logging the cause, if a capture or a comparison fails.
        """
        graphs = cls(max_length)
        try:
            arrays = [cu_seqlens.astype(np.int32), *token_arrays]
            device_cu_seqlens, *tensors = upload_arrays(arrays, device)
            expected = forward(PackedBatch.create(cu_seqlens, device_cu_seqlens), tensors)
            for token_count in TOKEN_BUCKETS:
                graph = graphs._capture_bucket(forward, token_count, len(tensors), device, capture)
                actual = graphs._replay_graph(graph, cu_seqlens, token_arrays)
                if actual is not None:  # a long hypothesis does not fit the smallest buckets
                    torch.testing.assert_close(actual, expected, atol=_MAX_ABSOLUTE_ERROR, rtol=0)
                    graphs._graphs.append(graph)
        except (RuntimeError, AssertionError) as error:  # no user's post was involved
            cause = f"{type(error).__name__}: {' '.join(str(error).split())}"
            structlog.get_logger().warning("cuda_graphs_disabled", cause=cause)
            return None
        return graphs

    def _capture_bucket(
        self,
        forward: Forward,
        token_count: int,
        array_count: int,
        device: torch.device,
        capture: GraphCapture,
    ) -> _Graph:
        cu_seqlens = np.arange(0, token_count + 1, TOKENS_PER_SEQUENCE_SLOT)
        arrays = _pad_arrays(cu_seqlens, [np.zeros(0, np.int32)] * array_count)
        input_buffer = pack_arrays(arrays).to(device)
        device_cu_seqlens, *tensors = unpack_arrays(input_buffer, arrays)
        max_length = min(token_count, self._max_length)

        def run_static() -> Tensor:
            # CUDA kernels read only the device's lengths. The CPU's read the host's.
            lengths = cu_seqlens if input_buffer.is_cuda else device_cu_seqlens.long().numpy()
            return forward(PackedBatch.create(lengths, device_cu_seqlens, max_length), tensors)

        return _Graph(token_count, input_buffer, capture(run_static, device))

    def replay(self, cu_seqlens: Int64Array, token_arrays: Sequence[NDArray[Any]]) -> Tensor | None:
        """Run a batch on the smallest graph that fits it, or return None if none does.

        The result is valid until the next call.
        """
        for graph in self._graphs:
            output = self._replay_graph(graph, cu_seqlens, token_arrays)
            if output is not None:
                return output
        return None

    def _replay_graph(
        self, graph: _Graph, cu_seqlens: Int64Array, token_arrays: Sequence[NDArray[Any]]
    ) -> Tensor | None:
        padded_cu_seqlens = pad_cu_seqlens(cu_seqlens, graph.token_count, self._max_length)
        if padded_cu_seqlens is None:
            return None
        arrays = _pad_arrays(padded_cu_seqlens, token_arrays)
        host_buffer = pack_arrays(arrays, pin_memory=graph.input_buffer.is_cuda)
        graph.input_buffer.copy_(host_buffer, non_blocking=True)
        return graph.replay()[: len(cu_seqlens) - 1]
