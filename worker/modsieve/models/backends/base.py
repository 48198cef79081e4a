"""The encoder's operations in plain PyTorch. They run on any device and support autograd."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from modsieve.models.packed_batch import PackedBatch

Linear = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class FloatLinear:
    """A linear layer that computes in the weight's dtype and returns the input's."""

    weight: Tensor
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        outputs = functional.linear(inputs.to(self.weight.dtype), self.weight, self.bias)
        return outputs.to(inputs.dtype)


class Backend:
    """Tensors are `[tokens, features]`. A method may overwrite its first argument."""

    def create_linear(self, tensors: Mapping[str, Tensor]) -> Linear:
        """Build a linear layer from its stored tensors."""
        return FloatLinear(**tensors)

    def apply_gelu(self, inputs: Tensor) -> Tensor:
        """Apply the exact (erf) GELU."""
        return functional.gelu(inputs)

    def add_low_rank(self, outputs: Tensor, inputs: Tensor, down: Tensor, up: Tensor) -> Tensor:
        """Return `outputs + inputs @ down @ up`."""
        return outputs.addmm_(inputs @ down, up)

    def add_layer_norm(
        self, inputs: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float
    ) -> Tensor:
        """Return the layer norm of `inputs + residual`."""
        return functional.layer_norm(inputs.add_(residual), weight.shape, weight, bias, epsilon)

    def compute_attention(self, qkv: Tensor, batch: PackedBatch, num_heads: int) -> Tensor:
        """Compute self-attention within each sequence. The queries in `qkv` are already scaled."""
        # Adjacent sequences of equal length form one dense batch, so sorted input is fastest.
        lengths = np.diff(batch.cu_seqlens)
        run_starts = np.flatnonzero(np.diff(lengths, prepend=0))
        run_token_counts = np.diff(batch.cu_seqlens[run_starts], append=len(qkv))
        head_size = qkv.shape[1] // (3 * num_heads)
        outputs = []
        for length, run in zip(
            lengths[run_starts], qkv.split(run_token_counts.tolist()), strict=True
        ):
            heads = run.view(-1, int(length), 3, num_heads, head_size)
            query, key, value = heads.permute(2, 0, 3, 1, 4)
            context = (query @ key.mT).softmax(-1) @ value
            outputs.append(context.transpose(1, 2).reshape(len(run), -1))
        return torch.cat(outputs)


@cache
def get_backend(device: torch.device) -> Backend:
    """Return the fastest backend for `device`. Only the CPU's imports Numba."""
    if device.type == "cuda":
        from modsieve.models.backends.cuda import CudaBackend

        return CudaBackend(device)
    from modsieve.models.backends.cpu import CpuBackend

    return CpuBackend()
