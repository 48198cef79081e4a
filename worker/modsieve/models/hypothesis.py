"""A judge hypothesis and its tuned tensors. Only this module knows their stored names.

| Stored name                | Field         | Shape                                       |
|----------------------------|---------------|---------------------------------------------|
| `vectors`                  | `soft_prompt` | `[hypothesis tokens, hidden_size]`          |
| `layer.<N>.<linear>.a`     | `adapters`    | `[inputs, rank]`                            |
| `layer.<N>.<linear>.b`     | `adapters`    | `[rank, outputs]`                           |
| `readout.<label>`          | `heads`       | `[hidden_size + 1]`: weights, bias          |
| `exit.<N>.<label>`         | `exit_heads`  | `[hidden_size + 2]`: weights, bias, stddev  |
| `sentence` (optional)      | `text`        | UTF-8 bytes                                 |
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from modsieve.errors import PolicyError
from modsieve.models.config import LINEAR_NAMES, DeviceConfig, EncoderConfig
from modsieve.models.tensor_files import (
    Tensors,
    check_tensor_shape,
    read_tensor_file,
    write_tensor_file,
)
from modsieve.policy import ModelConfig

MAX_HYPOTHESIS_TOKENS = 96
_TEXT_TENSOR = "sentence"


class LoraWeights(NamedTuple):
    """Adds `inputs @ down @ up` to a projection's output."""

    down: Tensor
    up: Tensor


class LinearHead(NamedTuple):
    """Maps `[..., hidden_size]` features to a logit."""

    weight: Tensor
    bias: Tensor


class ExitHead(NamedTuple):
    """Estimates the final logit from one layer's mean-pooled hidden state."""

    weight: Tensor
    bias: Tensor
    stddev: Tensor
    """The standard deviation of the estimate's error."""


LayerAdapter = dict[str, LoraWeights]


@dataclass(eq=False)
class Hypothesis:
    """With only `text`, the judge runs zero-shot."""

    text: str
    soft_prompt: Tensor | None = None
    """Replaces the input embeddings of the hypothesis tokens."""
    adapters: dict[int, LayerAdapter] = field(default_factory=dict)
    """By layer index, then by projection name."""
    heads: dict[str, LinearHead] = field(default_factory=dict)
    """By label. They replace the NLI head, so one forward pass scores several labels."""
    exit_heads: dict[int, dict[str, ExitHead]] = field(default_factory=dict)
    """By layer index, then by label."""

    @classmethod
    def from_tensors(cls, text: str, tensors: Tensors) -> "Hypothesis":
        """Parse stored names. The fields are views of `tensors`, so gradients flow to those.

        Raises:
            PolicyError: If a name is unknown, or an adapter lacks one of its two factors.
        """
        hypothesis = cls(text)
        for name, tensor in tensors.items():
            match name.split("."):
                case ["vectors"]:
                    hypothesis.soft_prompt = tensor
                case ["readout", label] if tensor.ndim == 1 and len(tensor) > 1:
                    hypothesis.heads[label] = LinearHead(tensor[:-1], tensor[-1])
                case ["exit", index, label] if (
                    index.isdecimal() and tensor.ndim == 1 and len(tensor) > 2
                ):
                    exit_head = ExitHead(tensor[:-2], tensor[-2], tensor[-1])
                    hypothesis.exit_heads.setdefault(int(index), {})[label] = exit_head
                case ["layer", index, linear, "a" | "b"] if (
                    index.isdecimal() and linear in LINEAR_NAMES
                ):
                    factor_names = [f"layer.{index}.{linear}.{factor}" for factor in "ab"]
                    if not all(factor_name in tensors for factor_name in factor_names):
                        raise PolicyError(f"an adapter needs both of the tensors {factor_names}")
                    weights = LoraWeights(*(tensors[factor_name] for factor_name in factor_names))
                    hypothesis.adapters.setdefault(int(index), {})[linear] = weights
                case _:
                    raise PolicyError(
                        f"`{name}` with shape {tuple(tensor.shape)} is not a hypothesis tensor"
                    )
        return hypothesis

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the tensors under their stored names. This is the inverse of `from_tensors`."""
        tensors = {}
        if self.soft_prompt is not None:
            tensors["vectors"] = self.soft_prompt
        for index, adapter in self.adapters.items():
            for linear, weights in adapter.items():
                tensors[f"layer.{index}.{linear}.a"] = weights.down
                tensors[f"layer.{index}.{linear}.b"] = weights.up
        for label, head in self.heads.items():
            tensors[f"readout.{label}"] = torch.hstack(head)
        for index, exit_heads in self.exit_heads.items():
            for label, exit_head in exit_heads.items():
                tensors[f"exit.{index}.{label}"] = torch.hstack(exit_head)
        return tensors

    def to_device(self, config: DeviceConfig) -> "Hypothesis":
        """Return a copy on the device, in its activation dtype. Heads stay in fp32."""
        tensors = {}
        for name, tensor in self.to_tensors().items():
            is_head = name.startswith(("readout.", "exit."))
            dtype = torch.float32 if is_head else config.activation_dtype
            tensors[name] = tensor.to(config.device, dtype)
        return Hypothesis.from_tensors(self.text, tensors)

    def validate(self, config: EncoderConfig, token_count: int) -> None:
        """Check the shapes against a model in which `text` has `token_count` tokens.

        Raises:
            PolicyError: If the hypothesis is empty or too long, or a tensor does not fit.
        """
        if not 0 < token_count <= MAX_HYPOTHESIS_TOKENS:
            raise PolicyError(
                f"a hypothesis must have 1 to {MAX_HYPOTHESIS_TOKENS} tokens, not {token_count}"
            )
        if self.soft_prompt is not None:
            check_tensor_shape("vectors", self.soft_prompt, (token_count, config.hidden_size))
        if max(self.adapters, default=0) >= config.num_layers:
            raise PolicyError(f"an adapter is past the model's {config.num_layers} layers")
        if max(self.exit_heads, default=-1) >= config.num_layers:
            raise PolicyError(f"an exit head is past the model's {config.num_layers} layers")
        for index, adapter in self.adapters.items():
            for linear, weights in adapter.items():
                input_size, output_size = config.linear_shapes[linear]
                rank = weights.down.numel() // input_size
                check_tensor_shape(f"layer.{index}.{linear}.a", weights.down, (input_size, rank))
                check_tensor_shape(f"layer.{index}.{linear}.b", weights.up, (rank, output_size))
        for label, head in self.heads.items():
            check_tensor_shape(f"readout.{label}", torch.hstack(head), (config.hidden_size + 1,))
        for index, exit_heads in self.exit_heads.items():
            for label, exit_head in exit_heads.items():
                stored = torch.hstack(exit_head)
                check_tensor_shape(f"exit.{index}.{label}", stored, (config.hidden_size + 2,))


def save_hypothesis(hypothesis: Hypothesis, model: ModelConfig, output_directory: Path) -> Path:
    """Write the tensors and the text, so that they cannot be used with another sentence."""
    text_bytes = torch.tensor(list(hypothesis.text.encode()), dtype=torch.uint8)
    tensors = hypothesis.to_tensors() | {_TEXT_TENSOR: text_bytes}
    return write_tensor_file(output_directory, "hypothesis", tensors, model)


def load_hypothesis(path: Path, model: ModelConfig, text: str | None = None) -> Hypothesis:
    """Read a hypothesis file onto the CPU.

    Args:
        path: The file.
        model: The judge that it will be used with.
        text: The expected sentence. It is required if the file does not store one.

    Raises:
        PolicyError: If the file is invalid, or was tuned for another model or sentence.
    """
    tensors = read_tensor_file(path, "hypothesis", model)
    stored_text = text
    if _TEXT_TENSOR in tensors:
        stored_text = bytes(tensors.pop(_TEXT_TENSOR).tolist()).decode()
    if stored_text is None:
        raise PolicyError(f"{path} does not store its sentence: name the policy that uses it")
    if text not in (None, stored_text):
        raise PolicyError(f"{path} was tuned for “{stored_text}”, not “{text}”")
    try:
        return Hypothesis.from_tensors(stored_text, tensors)
    except PolicyError as error:
        raise PolicyError(f"{path}: {error}") from None
