"""Compile the CPU kernels for every portable target into MODSIEVE_CACHE_DIR.

The image build runs `python -m modsieve.models.backends.precompile`. No kernel is executed, so
the build machine need not support the targets.
"""

import os
import subprocess
import sys
from typing import Any

from numba import types

from modsieve.models.backends import cpu_kernels
from modsieve.models.backends.kernel_cache import get_portable_targets

_VECTOR = types.Array(types.float32, 1, "C")
_MATRIX = types.Array(types.float32, 2, "C")
_BYTE_MATRIX = types.Array(types.uint8, 2, "C")
_OFFSETS = types.Array(types.int64, 1, "C")

KERNEL_SIGNATURES: dict[Any, tuple[types.Type, ...]] = {
    cpu_kernels.quantize_rows: (_MATRIX, _VECTOR, types.int64, _BYTE_MATRIX, _VECTOR),
    cpu_kernels.dequantize_rows: (_MATRIX, _VECTOR, _VECTOR),
    cpu_kernels.apply_gelu: (_MATRIX,),
    cpu_kernels.add_low_rank: (_MATRIX, _MATRIX, _MATRIX, _MATRIX),
    cpu_kernels.add_layer_norm: (_MATRIX, _MATRIX, _VECTOR, _VECTOR, types.float64),
    cpu_kernels.compute_attention: (_MATRIX, _OFFSETS, types.int64, _MATRIX),
}
"""The argument types that the encoder passes to each kernel."""


def main() -> None:
    """Compile for NUMBA_CPU_NAME if it is set, or else for each target in a child process."""
    if os.environ.get("NUMBA_CPU_NAME"):
        for kernel, signature in KERNEL_SIGNATURES.items():
            kernel.compile(signature)
        return
    for cpu_name in get_portable_targets():  # Numba's target is fixed for the life of a process
        environment = os.environ | {"NUMBA_CPU_NAME": cpu_name, "NUMBA_CPU_FEATURES": ""}
        subprocess.run([sys.executable, "-m", __spec__.name], env=environment, check=True)


if __name__ == "__main__":
    main()
