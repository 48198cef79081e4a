"""The paper's prototypes, which are each class's mean state at each layer, and their files."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from modsieve.array_types import BoolArray, Float64Array
from modsieve.errors import ModsieveError
from modsieve.file_utils import hash_file
from modsieve.models.tensor_files import read_tensor_file, write_tensor_file
from modsieve.policy import ModelConfig
from modsieve.tools.research.prototypes.layerwise_model import LayerwiseModel, Pooling

_WEIGHTS_DIGEST_TENSOR = "@weights"


def compute_class_means(states: Tensor, targets: BoolArray, *, normalize: bool = True) -> Tensor:
    """Reduce `[texts, ..., hidden_size]` to `[..., (negative, positive), hidden_size]`.

    `normalize` first scales each state to unit length. The authors' code has both variants.
    """
    if normalize:
        states = functional.normalize(states, dim=-1)
    is_positive = torch.from_numpy(targets)
    return torch.stack([states[~is_positive].mean(0), states[is_positive].mean(0)], -2)


def compute_cosine_margins(states: Tensor, prototypes: Tensor) -> Float64Array:
    """Return the cosine with the positive prototype minus that with the negative prototype."""
    negative, positive = functional.normalize(prototypes, dim=-1).unbind(-2)
    return (functional.normalize(states, dim=-1) * (positive - negative)).sum(-1).double().numpy()


def _hash_local_weights(model_config: ModelConfig) -> bytes:
    """Identify a local model, which may be retrained under the same name. Empty for a hub model."""
    paths = sorted(Path(model_config.model).glob("*.safetensors"))
    return b"".join(bytes.fromhex(hash_file(path)) for path in paths)


def _get_tensor_name(label_name: str, pooling: Pooling) -> str:
    """The suffix keeps a policy, whose screen uses mean pooling, from loading other prototypes."""
    return label_name if pooling == "mean" else f"{label_name}@{pooling}"


def save_prototypes(
    prototypes: Tensor, label_name: str, model: LayerwiseModel, output_directory: Path
) -> Path:
    """Write `[layers, 2, hidden_size]` prototypes, and return the file's path."""
    tensors = {_get_tensor_name(label_name, model.pooling): prototypes}
    digest = _hash_local_weights(model.model_config)
    if digest:
        tensors[_WEIGHTS_DIGEST_TENSOR] = torch.tensor(list(digest), dtype=torch.uint8)
    return write_tensor_file(output_directory, "prototypes", tensors, model.model_config)


def load_prototypes(path: Path, label_name: str, model: LayerwiseModel) -> Tensor:
    """Read a file that `save_prototypes` wrote.

    Raises:
        ModsieveError: If it is invalid, or is for another model, label or pooling.
    """
    model_config = model.model_config
    tensors = read_tensor_file(path, "prototypes", model_config)
    digest = tensors.pop(_WEIGHTS_DIGEST_TENSOR, None)
    if digest is not None and bytes(digest.tolist()) != _hash_local_weights(model_config):
        raise ModsieveError(f"{path} was made for other weights than those in {model_config.model}")
    name = _get_tensor_name(label_name, model.pooling)
    if name not in tensors:
        raise ModsieveError(
            f"{path} has prototypes for {', '.join(tensors)}, not {name}: see --label and --pooling"
        )
    return tensors[name].float()
