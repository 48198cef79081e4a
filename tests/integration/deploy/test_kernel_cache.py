import pytest
from numba.core import codegen
from numba.core.dispatcher import Dispatcher

from modsieve.models.backends import cpu_kernels, kernel_cache
from modsieve.models.backends.precompile import KERNEL_SIGNATURES

AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
AVX512 = "+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"


@pytest.mark.parametrize(
    ("machine", "features", "expected_targets"),
    [
        ("x86_64", f"{AVX2},{AVX512}", ["x86-64-v4", "x86-64-v3"]),
        ("x86_64", f"{AVX2},+avx512f,-avx512vl", ["x86-64-v3"]),
        ("x86_64", AVX2.replace("+avx2", "-avx2"), []),
        ("aarch64", "+neon", ["generic"]),
    ],
)
def test_only_supported_targets_are_loaded(machine, features, expected_targets, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: machine)
    monkeypatch.setattr(codegen, "get_host_cpu_features", lambda: features)
    assert kernel_cache.list_supported_targets() == expected_targets


def test_precompiled_signatures_cover_the_encoder(default_moderator):
    default_moderator.warm_up()
    default_moderator.classify(["good morning", "I will kill you tomorrow. " * 40])
    assert cpu_kernels.compute_attention.signatures
    for name, kernel in vars(cpu_kernels).items():
        if not name.startswith("_") and isinstance(kernel, Dispatcher):
            assert set(kernel.signatures) <= {KERNEL_SIGNATURES[kernel]}, name
