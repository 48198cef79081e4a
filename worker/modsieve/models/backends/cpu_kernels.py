"""Fused Numba kernels for the operations between matrix products. Each reads its input once.

As separate torch operations, they would take as long as the matrix products.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy import float32 as f32
from numpy.typing import NDArray

from modsieve.array_types import Float32Array, Int64Array
from modsieve.models.backends.kernel_cache import KernelCache

F = TypeVar("F", bound=Callable[..., Any])

# erf(x) is 1 - (1 + a1 x + ... + a6 x^6)^-16 to within 3e-7 (Abramowitz and Stegun, 7.1.28).
_ERF = tuple(
    map(f32, (4.30638e-5, 2.765672e-4, 1.520143e-4, 9.2705272e-3, 0.0422820123, 0.0705230784))
)
VECTOR_LANES = 32
_ONE = f32(1)
_HALF = f32(0.5)
# Sums may be reordered, but NaN must propagate.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz"}


def _kernel(function: F) -> F:
    """Compile `function` on its first call, unless `KernelCache` has its machine code."""
    dispatcher: Any = numba.njit(function, nogil=True, fastmath=_FAST_MATH, error_model="numpy")
    dispatcher._cache = KernelCache(function)  # type: ignore[no-untyped-call]
    return cast(F, dispatcher)


@_kernel
def quantize_rows(
    rows: Float32Array,
    scale: Float32Array,
    max_level: int,
    out: NDArray[np.uint8],
    abs_max: Float32Array,
) -> None:
    """Quantize `rows * scale` by row into `out`, with zero point `max_level + 1`.

    Each row's largest magnitude maps to `max_level`, and is written to `abs_max`.
    """
    scaled = np.empty_like(scale)
    bits = scaled.view(np.int32)
    abs_max_bits = abs_max.view(np.int32)
    shift = f32(max_level + 1.5)  # the extra 0.5 turns truncation into rounding
    for i in range(len(rows)):
        for j in range(len(scale)):
            scaled[j] = rows[i, j] * scale[j]
        maximum = np.int32(1 << 24)  # unsigned float bits sort as integers, NaN highest
        for j in range(len(scale)):
            maximum = max(maximum, np.int32(bits[j] & 0x7FFFFFFF))
        abs_max_bits[i] = maximum
        step = f32(max_level) / abs_max[i]
        for j in range(len(scale)):
            out[i, j] = np.int32(scaled[j] * step + shift)


@_kernel
def _gelu(x: f32) -> f32:
    z = min(abs(x) * f32(0.5**0.5), f32(6))
    series = f32(0)
    for coefficient in _ERF:
        series = (series + coefficient) * z
    power = _ONE + series
    for _ in range(4):
        power *= power
    return _HALF * (x + abs(x) * (_ONE - _ONE / power))


@_kernel
def dequantize_rows(outputs: Float32Array, abs_max: Float32Array, bias: Float32Array) -> None:
    """In place: multiply each row by its `abs_max` from `quantize_rows`, and add `bias`."""
    for i in range(len(outputs)):
        for j in range(len(bias)):
            outputs[i, j] = outputs[i, j] * abs_max[i] + bias[j]


@_kernel
def apply_gelu(rows: Float32Array) -> None:
    """In place: apply GELU."""
    flat = rows.reshape(-1)
    for k in range(len(flat)):
        flat[k] = _gelu(flat[k])


@_kernel
def add_low_rank(
    outputs: Float32Array, rows: Float32Array, down: Float32Array, up: Float32Array
) -> None:
    """In place: add `rows @ down.T @ up`. Two rows share each pass over the factors."""
    rank = len(up)
    last_row = len(rows) - 1
    projected = np.zeros((2, rank + 3), f32)
    for i in range(0, len(rows), 2):
        first, second = rows[i], rows[min(i + 1, last_row)]
        for r in range(rank):
            first_dot = second_dot = f32(0)
            for j in range(len(first)):
                first_dot += first[j] * down[r, j]
                second_dot += second[j] * down[r, j]
            projected[0, r], projected[1, r] = first_dot, second_dot
        for r in range(0, rank, 4):
            ra, rb, rc, rd = up[r], up[(r + 1) % rank], up[(r + 2) % rank], up[(r + 3) % rank]
            for k in range(min(2, len(rows) - i)):
                out = outputs[i + k]
                a, b, c, d = projected[k, r : r + 4]
                for j in range(len(out)):
                    out[j] += a * ra[j] + b * rb[j] + c * rc[j] + d * rd[j]


@_kernel
def add_layer_norm(
    rows: Float32Array,
    residual: Float32Array,
    weight: Float32Array,
    bias: Float32Array,
    epsilon: float,
) -> None:
    """In place: compute the layer norm of `rows + residual`."""
    hidden_size = len(weight)
    for i in range(len(rows)):
        total = f32(0)
        for j in range(hidden_size):
            rows[i, j] += residual[i, j]
        for j in range(hidden_size):
            total += rows[i, j]
        mean = total / f32(hidden_size)
        sum_of_squares = f32(0)
        for j in range(hidden_size):
            sum_of_squares += (rows[i, j] - mean) * (rows[i, j] - mean)
        scale = f32(1 / np.sqrt(sum_of_squares / hidden_size + epsilon))
        for j in range(hidden_size):
            rows[i, j] = (rows[i, j] - mean) * scale * weight[j] + bias[j]


@_kernel
def _exp(x: f32) -> f32:
    """For x <= 0: a short series at x / 64, raised to the 64th power."""
    y = max(x, f32(-30)) * f32(1 / 64)
    power = _ONE + y * (_ONE + y * (_HALF + y * (f32(1 / 6) + y * f32(1 / 24))))
    for _ in range(6):
        power *= power
    return power


def _define_weighted_sum(
    typing: Any,
    out: Any,
    out_offset: Any,
    weights: Any,
    first: Any,
    count: Any,
    matrix: Any,
    start: Any,
    stride: Any,
) -> Any:
    """Define an intrinsic over flat arrays that computes, `VECTOR_LANES` elements wide:

        out[out_offset:] = sum(weights[first + k] * matrix[start + k * stride:] for k < count)

    Numba does not vectorize loops this short, so the vector type is explicit.
    """

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), VECTOR_LANES)

        def get_address(argument: int, offset: Any) -> Any:
            array = context.make_array(signature.args[argument])(context, builder, values[argument])
            return builder.gep(array.data, [offset])

        _, out_offset, _, first, count, _, start, stride = values
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, count) as loop:
            weight = builder.load(get_address(2, builder.add(first, loop.index)))
            scalar = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            broadcast = builder.shuffle_vector(
                scalar, scalar, ir.VectorType(ir.IntType(32), VECTOR_LANES)(None)
            )
            row = get_address(5, builder.add(start, builder.mul(loop.index, stride)))
            lanes = builder.load(builder.bitcast(row, vector.as_pointer()), align=4)
            term = builder.fmul(broadcast, lanes, flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        target = builder.bitcast(get_address(0, out_offset), vector.as_pointer())
        builder.store(builder.load(total), target, align=4)

    index_type = numba.intp
    return numba.void(
        out, index_type, weights, index_type, index_type, matrix, index_type, index_type
    ), build


_weighted_sum: Any = intrinsic(_define_weighted_sum)


@_kernel
def compute_attention(
    qkv: Float32Array, cu_seqlens: Int64Array, num_heads: int, out: Float32Array
) -> None:
    """Write per-sequence self-attention to `out`. The head size must be a multiple of the lanes."""
    hidden_size = out.shape[1]
    head_size = hidden_size // num_heads
    for sequence in range(len(cu_seqlens) - 1):
        start = cu_seqlens[sequence]
        length = cu_seqlens[sequence + 1] - start
        padded_length = (length + VECTOR_LANES - 1) // VECTOR_LANES * VECTOR_LANES
        keys = np.zeros((head_size, padded_length), f32)
        values = np.empty((length, head_size), f32)
        scores = np.empty((length, padded_length), f32)
        flat = scores.reshape(-1)
        for head in range(0, hidden_size, head_size):
            query_offset = start * 3 * hidden_size + head
            for j in range(length):
                key = qkv[start + j, hidden_size + head : hidden_size + head + head_size]
                value = qkv[start + j, 2 * hidden_size + head : 2 * hidden_size + head + head_size]
                for d in range(head_size):
                    keys[d, j], values[j, d] = key[d], value[d]
            for i in range(length):
                for j in range(0, padded_length, VECTOR_LANES):
                    _weighted_sum(
                        scores,
                        i * padded_length + j,
                        qkv,
                        query_offset + i * 3 * hidden_size,
                        head_size,
                        keys,
                        j,
                        padded_length,
                    )
            for i in range(length):
                maximum = scores[i, 0]
                for j in range(length):
                    maximum = max(maximum, scores[i, j])
                for j in range(padded_length):
                    scores[i, j] -= maximum
            for k in range(len(flat)):
                flat[k] = _exp(flat[k])
            for i in range(length):
                total = f32(0)
                for j in range(length):
                    total += scores[i, j]
                for j in range(padded_length):
                    scores[i, j] /= total
            for i in range(length):
                for d in range(0, head_size, VECTOR_LANES):
                    out_offset = (start + i) * hidden_size + head + d
                    _weighted_sum(
                        out, out_offset, scores, i * padded_length, length, values, d, head_size
                    )
