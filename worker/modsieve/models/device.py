"""Selects and checks the device, and sizes the thread pools."""

import os
import warnings
from pathlib import Path
from typing import cast

import structlog
import torch

from modsieve.errors import ModelError
from modsieve.models.config import DeviceConfig, Precision

_PRECISIONS = {"cpu": ["bf16", "fp32", "int8"], "cuda": ["bf16", "fp16"]}
_CUDA_COMPACTION_INTERVAL = 4
_NVIDIA_DEVICE_FILE = Path("/dev/nvidiactl")
_MIN_DRIVER_VERSIONS = {"12": 525, "13": 580}  # by CUDA major version


def select_device(
    device: str = "auto", precision: str = "auto", *, must_exist: bool = True
) -> DeviceConfig:
    """Resolve the `device` and `precision` settings.

    Args:
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        precision: `auto`, `int8`, `bf16`, `fp16` or `fp32`.
        must_exist: If false, accept a GPU that is absent, to convert models for another machine.

    Raises:
        ModelError: If a setting is invalid, or the requested GPU cannot be used.
    """
    if device == "auto":
        device = _detect_device()
    device_type, _, index = device.partition(":")
    if device_type not in _PRECISIONS or not (index or "0").isdigit():
        raise ModelError(f"device must be auto, cpu, cuda or cuda:N, not {device!r}")
    is_cuda = device_type == "cuda"
    if is_cuda and must_exist:
        cause = diagnose_cuda(torch.device(device))
        if cause:
            raise ModelError(f"device is {device}, but {cause}; or set the device to cpu")
    if precision == "auto":
        precision = "fp16" if is_cuda else _select_cpu_precision()
    if precision not in _PRECISIONS[device_type]:
        raise ModelError(
            f"precision on {device_type} must be auto or one of {_PRECISIONS[device_type]}"
        )
    if is_cuda:
        return DeviceConfig(
            torch.device(device),
            cast(Precision, precision),
            compaction_interval=_CUDA_COMPACTION_INTERVAL,
        )
    thread_count = min(count_available_cores(), torch.get_num_threads())
    return DeviceConfig(torch.device(device), cast(Precision, precision), thread_count)


def select_training_device(device: str = "auto") -> DeviceConfig:
    """Use bf16 where the hardware supports it, and otherwise fp32: fp16 gradients underflow."""
    config = select_device(device)
    if config.is_cuda:
        supports_bf16 = torch.cuda.get_device_capability(config.device) >= (8, 0)
    else:
        supports_bf16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    precision: Precision = "bf16" if supports_bf16 else "fp32"
    return DeviceConfig(config.device, precision, config.thread_count, config.compaction_interval)


def _detect_device() -> str:
    with warnings.catch_warnings(action="ignore"):
        if torch.cuda.is_available():
            return "cuda"
    if _NVIDIA_DEVICE_FILE.exists():
        cause = diagnose_cuda(torch.device("cuda"))
        structlog.get_logger().warning("gpu_unusable", cause=cause, effect="running on the CPU")
    return "cpu"


def diagnose_cuda(device: torch.device) -> str | None:
    """Run a kernel on `device`. Return why that fails and how to fix it, or None if it works."""
    if not torch.version.cuda:
        return f"PyTorch {torch.__version__} was built without CUDA: install a CUDA build"
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except RuntimeError as error:
        requirement = f"an NVIDIA driver for CUDA {torch.version.cuda}"
        min_driver_version = _MIN_DRIVER_VERSIONS.get(torch.version.cuda.partition(".")[0])
        if min_driver_version:
            requirement += f" (version {min_driver_version} or later)"
        first_line = str(error).partition("\n")[0]
        return (
            f"CUDA failed to start ({first_line}): give the process a GPU and {requirement}, "
            "with libcuda.so.1 on the library path"
        )
    return None


def _select_cpu_precision() -> Precision:
    if torch.cpu.get_capabilities().get("avx2") and torch.backends.mkldnn.is_available():
        return "int8"
    # Without oneDNN, as on Apple CPUs, bf16 is emulated and slower than fp32.
    if torch.cpu.get_capabilities().get("bf16") and torch.backends.mkldnn.is_available():
        return "bf16"
    return "fp32"


def count_available_cores(cgroup_directory: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the usable cores: the CPU affinity, limited by the cgroup quota rounded down."""
    core_count = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        core_count = len(os.sched_getaffinity(0))
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # v2, then v1
        paths = [cgroup_directory / name for name in names]
        if paths[0].exists():
            quota, period = " ".join(path.read_text() for path in paths).split()
            if quota.isdigit():
                return max(1, min(core_count, int(quota) // int(period)))
    return core_count


def set_thread_count(thread_count: int | None = None) -> int:
    """Size the torch and tokenizers thread pools, by default to the CPU quota. Return the size."""
    thread_count = thread_count or min(count_available_cores(), torch.get_num_threads())
    torch.set_num_threads(thread_count)
    os.environ.setdefault("RAYON_NUM_THREADS", str(thread_count))
    return thread_count
