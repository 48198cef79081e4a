"""Dispatches the encoder's operations to the int8 and Numba kernels where they apply."""

import ctypes
import platform
from collections.abc import Mapping

import torch
from torch import Tensor

from modsieve.models.backends import cpu_kernels
from modsieve.models.backends.base import Backend, Linear
from modsieve.models.backends.int8_linear import Int8Linear
from modsieve.models.packed_batch import PackedBatch

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def _supports_kernels(*tensors: Tensor) -> bool:
    return all(tensor.dtype == torch.float32 and not tensor.requires_grad for tensor in tensors)


class CpuBackend(Backend):
    """Tensors that need gradients take the base class's implementations."""

    def __init__(self) -> None:
        # By default glibc unmaps each large tensor when it is freed, and every layer page-faults.
        if platform.libc_ver()[0] == "glibc":
            libc = ctypes.CDLL(None)
            libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            libc.mallopt(_M_TRIM_THRESHOLD, 128 << 20)

    def create_linear(self, tensors: Mapping[str, Tensor]) -> Linear:
        if tensors["weight"].dtype == torch.int8:
            return Int8Linear(**tensors)
        return super().create_linear(tensors)

    def apply_gelu(self, inputs: Tensor) -> Tensor:
        if not _supports_kernels(inputs):
            return super().apply_gelu(inputs)
        cpu_kernels.apply_gelu(inputs.numpy())
        return inputs

    def add_low_rank(self, outputs: Tensor, inputs: Tensor, down: Tensor, up: Tensor) -> Tensor:
        if not _supports_kernels(outputs, down, up):
            return super().add_low_rank(outputs, inputs, down, up)
        down_transposed = down.T.contiguous()
        cpu_kernels.add_low_rank(
            outputs.numpy(), inputs.numpy(), down_transposed.numpy(), up.numpy()
        )
        return outputs

    def add_layer_norm(
        self, inputs: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float
    ) -> Tensor:
        if not _supports_kernels(inputs, residual, weight):
            return super().add_layer_norm(inputs, residual, weight, bias, epsilon)
        cpu_kernels.add_layer_norm(
            inputs.numpy(), residual.numpy(), weight.numpy(), bias.numpy(), epsilon
        )
        return inputs

    def compute_attention(self, qkv: Tensor, batch: PackedBatch, num_heads: int) -> Tensor:
        hidden_size = qkv.shape[1] // 3
        if not _supports_kernels(qkv) or hidden_size // num_heads % cpu_kernels.VECTOR_LANES:
            return super().compute_attention(qkv, batch, num_heads)
        context = torch.empty(len(qkv), hidden_size)
        cpu_kernels.compute_attention(qkv.numpy(), batch.cu_seqlens, num_heads, context.numpy())
        return context
