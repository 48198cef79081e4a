"""Encoder architecture and device settings."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from platformdirs import user_cache_path

Precision = Literal["int8", "bf16", "fp16", "fp32"]

LINEAR_NAMES = ("qkv", "mix", "up", "down")
"""The stored names of a layer's projections: attention input and output, then the MLP's two."""
_HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class EncoderConfig:
    """The architecture of a BERT or RoBERTa encoder."""

    num_layers: int
    hidden_size: int
    intermediate_size: int
    num_heads: int
    max_length: int
    layer_norm_epsilon: float
    class_names: list[str]
    """The outputs of the classification head; empty if there is none."""

    @property
    def query_scale(self) -> float:
        """The attention scale, which conversion folds into the query weights."""
        return math.pow(self.hidden_size // self.num_heads, -0.5)

    @property
    def linear_shapes(self) -> dict[str, tuple[int, int]]:
        """The input and output size of each projection in `LINEAR_NAMES`."""
        return {
            "qkv": (self.hidden_size, 3 * self.hidden_size),
            "mix": (self.hidden_size, self.hidden_size),
            "up": (self.hidden_size, self.intermediate_size),
            "down": (self.intermediate_size, self.hidden_size),
        }


@dataclass(frozen=True)
class DeviceConfig:
    """Where the models run, and in which number format."""

    device: torch.device
    precision: Precision
    thread_count: int = 1
    """The number of batches that run in parallel."""
    compaction_interval: int = 1
    """Exited sequences are dropped at every this many layers. Each time, CUDA synchronizes."""

    @property
    def is_cuda(self) -> bool:
        """Whether the device is a GPU."""
        return self.device.type == "cuda"

    @property
    def weight_dtype(self) -> torch.dtype:
        """The dtype of unquantized weights."""
        return _HALF_DTYPES.get(self.precision, torch.float32)

    @property
    def activation_dtype(self) -> torch.dtype:
        """On a CPU, the operations between matrix products are fastest in fp32."""
        return self.weight_dtype if self.is_cuda else torch.float32

    @property
    def max_batch_tokens(self) -> int:
        """The tokens in flight across all threads. The engine derives its limits from this.

        A CPU is fastest while a batch fits in its caches; a GPU needs far more to be saturated.
        """
        return 32_768 if self.is_cuda else 1024 * self.thread_count


def get_cache_directory() -> Path:
    """Return the directory for converted models and compiled kernels."""
    return Path(os.environ.get("MODSIEVE_CACHE_DIR") or user_cache_path("modsieve"))
