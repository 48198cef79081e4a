"""A Numba cache that works when it is read-only and was filled on another CPU model.

Numba's default cache requires a writable directory and matches only the exact CPU model, so every
container would compile the kernels at start-up.
"""

import platform
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, codegen

from modsieve.file_utils import hash_file
from modsieve.models.config import get_cache_directory

_AVX2_FEATURES = {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_AVX512_FEATURES = {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}


def get_portable_targets() -> dict[str, set[str]]:
    """Return this architecture's vendor-neutral LLVM CPU names, fastest first.

    Each name maps to the CPU features that its machine code requires.
    """
    if platform.machine() == "x86_64":
        return {"x86-64-v4": _AVX2_FEATURES | _AVX512_FEATURES, "x86-64-v3": _AVX2_FEATURES}
    return {"generic": set()}


def list_supported_targets() -> list[str]:
    """Return the portable targets that this CPU can run, fastest first."""
    numba_config: Any = numba.config
    if numba_config.CPU_NAME:  # NUMBA_CPU_NAME selects one target exactly
        return []
    host_features = codegen.get_host_cpu_features().split(",")
    enabled_features = {name[1:] for name in host_features if name.startswith("+")}
    targets = get_portable_targets()
    return [name for name, features in targets.items() if features <= enabled_features]


class _Locator(caching.UserProvidedCacheLocator):
    def __init__(self, function: Any, source_file: str) -> None:
        super().__init__(function, source_file)  # type: ignore[no-untyped-call]
        self._source_file = Path(source_file)
        subdirectory = self.get_suitable_cache_subpath(source_file)  # type: ignore[no-untyped-call]
        self._cache_path = str(get_cache_directory() / "kernels" / subdirectory)

    @classmethod
    def from_function(cls, function: Any, source_file: str) -> "_Locator":
        """Unlike the base class, do not require a writable directory."""
        return cls(function, source_file)

    def get_source_stamp(self) -> str:
        """Older Numba releases use the modification time, which image layers truncate."""
        return hash_file(self._source_file)


class _CacheImplementation(caching.CompileResultCacheImpl):
    _locator_classes = [_Locator]  # noqa: RUF012


class KernelCache(caching.FunctionCache):
    """Stores one kernel's machine code beside the converted models."""

    _impl_class = _CacheImplementation

    def _load_overload(self, signature: Any, target_context: Any) -> Any:
        """Load the code for this CPU model, or else for the best portable target, or None."""
        native_key = self._index_key(signature, target_context.codegen())  # type: ignore[no-untyped-call]
        _, (triple, _, _), bytecode_hashes = native_key
        keys = [native_key]
        for cpu_name in list_supported_targets():
            keys.append((signature, (triple, cpu_name, ""), bytecode_hashes))
        for key in keys:
            with suppress(OSError):
                payload = self._cache_file.load(key)
                if payload is not None:
                    return self._impl.rebuild(target_context, payload)
        return None

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store the code if possible. A read-only or full disk only costs a later compilation."""
        with suppress(OSError):
            super().save_overload(signature, compile_result)  # type: ignore[no-untyped-call]
