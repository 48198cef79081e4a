"""Variable-length attention on CUDA."""

import torch
from torch import Tensor

from modsieve.models.backends.base import Backend
from modsieve.models.packed_batch import PackedBatch


class CudaBackend(Backend):
    """Calls the attention kernels directly.

    `torch.nn.attention.varlen` may select cuDNN, which builds and keeps a plan for every new shape.
    """

    def __init__(self, device: torch.device) -> None:
        self.supports_flash_attention = torch.cuda.get_device_capability(device) >= (8, 0)

    def compute_attention(self, qkv: Tensor, batch: PackedBatch, num_heads: int) -> Tensor:
        """Use FlashAttention, or the memory-efficient kernel before Ampere and in fp32."""
        query, key, value = qkv.view(len(qkv), 3, num_heads, -1).unbind(1)
        lengths = (batch.device_cu_seqlens,) * 2 + (batch.max_length,) * 2  # queries, then keys
        if self.supports_flash_attention and qkv.dtype != torch.float32:
            outputs = torch.ops.aten._flash_attention_forward(
                query, key, value, *lengths,
                dropout_p=0.0, is_causal=False, return_debug_mask=False, scale=1.0,
            )  # fmt: skip
        else:
            outputs = torch.ops.aten._efficient_attention_forward(
                query[None], key[None], value[None], None, *lengths,
                dropout_p=0.0, custom_mask_type=0, compute_log_sumexp=qkv.requires_grad, scale=1.0,
            )  # fmt: skip
        context: Tensor = outputs[0]
        return context.reshape(len(qkv), -1)
