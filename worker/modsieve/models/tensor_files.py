"""Versioned safetensors files, named by content: screen weights, prototypes and hypotheses."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypeVar

import orjson
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from modsieve.errors import PolicyError
from modsieve.file_utils import hash_file, write_atomically
from modsieve.policy import ModelConfig

T = TypeVar("T")
Tensors = Mapping[str, Tensor]
TensorFileKind = Literal["screen", "prototypes", "hypothesis"]

_FORMAT = 1


def filter_by_prefix(tensors: Mapping[str, T], prefix: str) -> dict[str, T]:
    """Return the entries named `<prefix>.*`, without the prefix."""
    return {
        name.removeprefix(f"{prefix}."): tensor
        for name, tensor in tensors.items()
        if name.startswith(f"{prefix}.")
    }


def get_checkpoint_id(model: ModelConfig) -> str:
    """Identify a model's weights. A local directory stands for the hub model of the same name."""
    return hash_file(model.weights)[:16] if model.weights else Path(model.model).name


def write_tensor_file(
    output_directory: Path, kind: TensorFileKind, tensors: Tensors, model: ModelConfig
) -> Path:
    """Write `tensors`, which are valid only for `model`, and return the file's path.

    Raises:
        ModsieveError: If the file cannot be written.
    """
    metadata = {"format": _FORMAT, "kind": kind, "made_for": get_checkpoint_id(model)}
    host_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    content = save(host_tensors, {"modsieve": orjson.dumps(metadata).decode()})
    path = output_directory / f"{kind}-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"
    write_atomically(path, content)
    return path


def read_tensor_file(path: Path, kind: TensorFileKind, model: ModelConfig) -> dict[str, Tensor]:
    """Read a file that `write_tensor_file` wrote.

    Raises:
        PolicyError: If it is unreadable, has another kind or a newer format, was written for
            another model, or has a value that is not finite.
    """
    try:
        with safe_open(path, "pt") as file:
            metadata = orjson.loads((file.metadata() or {}).get("modsieve", "{}"))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise PolicyError(f"{path} is not a readable safetensors file: {error}") from None
    if metadata.get("kind") != kind:
        raise PolicyError(f"{path} is not a modsieve {kind} file")
    if metadata["format"] > _FORMAT:
        raise PolicyError(f"{path} has format {metadata['format']}: upgrade modsieve to read it")
    checkpoint_id = get_checkpoint_id(model)
    if metadata["made_for"] != checkpoint_id:
        raise PolicyError(
            f"{path} was made for the checkpoint {metadata['made_for']}, not {checkpoint_id}: "
            "build it again"
        )
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise PolicyError(f"{path}: tensor `{name}` has values that are not finite")
    return tensors


def check_tensor_shape(name: str, tensor: Tensor, expected_shape: tuple[int, ...]) -> None:
    """Raise `PolicyError` unless `tensor` has `expected_shape`."""
    if tuple(tensor.shape) != expected_shape:
        raise PolicyError(
            f"tensor `{name}` has shape {tuple(tensor.shape)}, but the model needs {expected_shape}"
        )
