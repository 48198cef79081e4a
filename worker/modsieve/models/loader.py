"""The cache of converted models. Each is converted once, and loaded memory-mapped."""

import hashlib
import shutil
from functools import lru_cache
from pathlib import Path
from weakref import WeakValueDictionary

import orjson
import structlog
from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file
from tokenizers import Tokenizer

from modsieve.errors import ModelError
from modsieve.file_utils import hash_file
from modsieve.models.config import DeviceConfig, EncoderConfig, get_cache_directory
from modsieve.models.encoder import Encoder, EncoderLayer
from modsieve.models.tensor_files import read_tensor_file
from modsieve.pipeline.tokenizer import parse_tokenizer
from modsieve.policy import ModelConfig

_CACHE_VERSION = 2  # increment it when conversion changes; older entries are then ignored
_loaded_encoders: WeakValueDictionary[tuple[Path, DeviceConfig], Encoder] = WeakValueDictionary()


def ensure_converted_model(model: ModelConfig, device_config: DeviceConfig) -> Path:
    """Return the model's cache directory, downloading and converting the model if necessary.

    Raises:
        ModelError: If the model cannot be downloaded, or the cache cannot be written.
        PolicyError: If its tuned weights are invalid.
    """
    directory = _get_model_directory(model, device_config)
    if directory.is_dir():
        return directory
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not directory.is_dir():
                _convert_atomically(model, device_config, directory)
    except (OSError, SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ModelError(
            f"cannot write the converted {model.model} to {directory.parent} ({cause}): "
            "set MODSIEVE_CACHE_DIR to a writable directory with enough free space"
        ) from error
    return directory


def _get_model_directory(model: ModelConfig, device_config: DeviceConfig) -> Path:
    version = model.revision
    local_weights = Path(model.model, "model.safetensors")
    if local_weights.is_file():
        status = local_weights.stat()
        version = _hash_local_weights(local_weights, status.st_size, status.st_mtime_ns)
    tuned_hash = hash_file(model.weights) if model.weights else None
    identity = [_CACHE_VERSION, model.model, version, tuned_hash, device_config.device.type]
    key = hashlib.sha256(orjson.dumps(identity)).hexdigest()[:16]
    return get_cache_directory() / f"{Path(model.model).name}-{device_config.precision}-{key}"


@lru_cache(maxsize=16)
def _hash_local_weights(path: Path, size: int, mtime_ns: int) -> str:
    """Image layers rewrite modification times, so those only invalidate this in-process cache."""
    return hash_file(path)


def _convert_atomically(model: ModelConfig, device_config: DeviceConfig, directory: Path) -> None:
    from modsieve.models.checkpoint import Checkpoint
    from modsieve.models.conversion import convert_checkpoint

    structlog.get_logger().info("converting", model=model.model, precision=device_config.precision)
    tuned_tensors = {}
    if model.weights:
        base_model = model.model_copy(update={"weights": None})
        tuned_tensors = read_tensor_file(model.weights, "screen", base_model)
    checkpoint = Checkpoint(model.model, model.revision)
    partial_directory = Path(f"{directory}.partial")
    try:
        partial_directory.mkdir(exist_ok=True)
        convert_checkpoint(checkpoint, tuned_tensors, device_config, partial_directory)
        for path in partial_directory.iterdir():
            path.chmod(0o644)  # an image is built by one user and run by another
        partial_directory.rename(directory)
    finally:
        shutil.rmtree(partial_directory, ignore_errors=True)


def read_encoder_config(directory: Path) -> EncoderConfig:
    """Read the architecture from a directory that `ensure_converted_model` returned."""
    return EncoderConfig(**orjson.loads((directory / "config.json").read_bytes()))


def read_tokenizer(directory: Path) -> Tokenizer:
    """Read the tokenizer from a directory that `ensure_converted_model` returned."""
    return parse_tokenizer((directory / "tokenizer.json").read_text("utf-8"))


def load_encoder(model: ModelConfig, device_config: DeviceConfig) -> Encoder:
    """Load a model onto the device. Policies that are in use at the same time share one copy."""
    directory = ensure_converted_model(model, device_config)
    encoder = _loaded_encoders.get((directory, device_config))
    if encoder is None:
        encoder = _read_encoder(directory, device_config)
        _loaded_encoders[directory, device_config] = encoder
    return encoder


def _read_encoder(directory: Path, device_config: DeviceConfig) -> Encoder:
    device = str(device_config.device)
    config = read_encoder_config(directory)
    outer_tensors = load_file(directory / "outer.safetensors", device)
    for name in outer_tensors.keys() - {"words"}:
        outer_tensors[name] = outer_tensors[name].to(device_config.activation_dtype)
    layers = []
    for index in range(config.num_layers):
        tensors = load_file(directory / f"layer-{index}.safetensors", device)
        # int8 weights are repacked, so copying the vectors too releases the file mapping.
        tensors |= {name: tensor.clone() for name, tensor in tensors.items() if tensor.ndim == 1}
        layers.append(EncoderLayer(tensors, config))
    return Encoder(config, device_config, read_tokenizer(directory), outer_tensors, layers)
