"""Int8 matrix products on x86 CPUs, through oneDNN."""

import os
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from modsieve.models.backends import cpu_kernels

# oneDNN compiles a kernel for each row count, so row counts are rounded up to these multiples.
_SMALL_ROW_MULTIPLE = 8
_LARGE_ROW_MULTIPLE = 32
_MAX_SMALL_ROW_COUNT = 128


def has_vnni() -> bool:
    """Return whether int8 products accumulate in 32 bits. AVX2 adds pairs in 16, and saturates."""
    if os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper() in ("AVX2", "AVX512_CORE"):
        return False
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_vnni") or capabilities.get("avx_vnni"))


def quantize_weight(weight: Tensor, input_abs_max: Tensor) -> dict[str, Tensor]:
    """Quantize with SmoothQuant, which moves part of the inputs' outliers into the weight.

    Args:
        weight: `[outputs, inputs]`.
        input_abs_max: `[inputs]`: the largest magnitude seen in each input channel.

    Returns:
        The arguments of `Int8Linear`, except `bias`.
    """
    smoothing = (weight.abs().amax(0).clamp(min=1e-3) / input_abs_max.clamp(min=0.5)).sqrt()
    # Rounded to half octaves, so that one processor's rounding errors do not change the result.
    input_scale = torch.exp2((2 * smoothing.log2()).round() / 2)
    smoothed_weight = weight / input_scale
    output_scale = smoothed_weight.abs().amax(1).clamp(min=1e-8) / 127
    return {
        "weight": (smoothed_weight / output_scale[:, None]).round().to(torch.int8),
        "input_scale": input_scale,
        "output_scale": output_scale,
    }


class Int8Linear:
    """Each input row is quantized with its own scale, so results are batch invariant."""

    def __init__(
        self, weight: Tensor, input_scale: Tensor, output_scale: Tensor, bias: Tensor
    ) -> None:
        self._packed_weight = torch.ops.onednn.qlinear_prepack(weight, None)
        self._input_scale = input_scale
        self._output_scale = output_scale
        self._bias = bias
        self._weight_zero_points = torch.zeros(len(weight), dtype=torch.long)
        self._max_level = 127 if has_vnni() else 63

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.requires_grad:
            outputs: Tensor = _Int8LinearFunction.apply(inputs, self)  # type: ignore[no-untyped-call, unused-ignore]
            return outputs
        return self.forward(inputs)

    def forward(self, inputs: Tensor) -> Tensor:
        """Map fp32 `[rows, inputs]` to fp32 `[rows, outputs]`, without autograd."""
        row_count = len(inputs)
        multiple = _SMALL_ROW_MULTIPLE if row_count <= _MAX_SMALL_ROW_COUNT else _LARGE_ROW_MULTIPLE
        padded_row_count = row_count + -row_count % multiple
        quantized = torch.empty(padded_row_count, inputs.shape[1], dtype=torch.uint8)
        row_abs_max = np.empty(row_count, np.float32)
        cpu_kernels.quantize_rows(
            inputs.detach().contiguous().numpy(),
            self._input_scale.numpy(),
            self._max_level,
            quantized.numpy(),
            row_abs_max,
        )
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            quantized, 1 / self._max_level, self._max_level + 1,
            self._packed_weight, self._output_scale, self._weight_zero_points,
            None, 1.0, 0, torch.float32, "none", [], "",
        ).resize_(row_count, len(self._bias))  # fmt: skip
        cpu_kernels.dequantize_rows(outputs.numpy(), row_abs_max, self._bias.numpy())
        return outputs

    @cached_property
    def transposed(self) -> "Int8Linear":
        """The layer that maps output gradients to input gradients."""
        weight = self._packed_weight.to_dense().contiguous()  # oneDNN stores [inputs, outputs]
        return Int8Linear(weight, self._output_scale, self._input_scale, torch.zeros(len(weight)))


class _Int8LinearFunction(torch.autograd.Function):
    """Runs the backward pass of a frozen layer in int8 too, which halves the time to tune."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, linear: Int8Linear) -> Tensor:
        ctx.linear = linear
        return linear.forward(inputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.linear.transposed.forward(gradients[0]), None
