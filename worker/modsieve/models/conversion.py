"""Converts a checkpoint to one precision, in a directory that loads quickly."""

from dataclasses import asdict
from pathlib import Path

import orjson
import torch
from safetensors.torch import save_file
from torch import Tensor

from modsieve.errors import PolicyError
from modsieve.models.backends.base import Linear
from modsieve.models.checkpoint import Checkpoint
from modsieve.models.config import LINEAR_NAMES, DeviceConfig, EncoderConfig
from modsieve.models.encoder import Encoder, EncoderLayer
from modsieve.models.packed_batch import PackedBatch
from modsieve.models.tensor_files import Tensors, check_tensor_shape

# Outlier channels are a property of the model, not of the text, so a few varied texts find them.
_CALIBRATION_TEXTS = (
    "ok",
    "@user thanks so much, see you at 7:30 on friday! link",
    "what a stupid, useless idiot. shut the hell up and never come back",
    "The committee published its report on housing, migration and schools. Nobody read it.",
    "lol i can't believe y'all did that face with tears of joy",
    "why do people hate each other? women, men, muslims, jews and christians all live here.",
    "buy now!! 50% off (today only) - free shipping on orders over $20",
    'he said "i\'ll kill you" and then we both died laughing... best game ever',
    "das ist nicht so einfach, спасибо, 谢谢",
    "if the server crashes again, restart it, check the logs, and tell me what they say.",
)


@torch.no_grad()
def convert_checkpoint(
    checkpoint: Checkpoint,
    tuned_tensors: Tensors,
    device_config: DeviceConfig,
    output_directory: Path,
) -> None:
    """Write `checkpoint` in the device's precision, holding one layer in memory at a time.

    Args:
        checkpoint: The base model.
        tuned_tensors: Replacements for its tensors, named `outer.*` and `layer.<N>.*`.
        device_config: The target. The conversion itself runs on the CPU.
        output_directory: An existing directory.

    Raises:
        PolicyError: If a tuned tensor has an unknown name or the wrong shape.
    """
    config = checkpoint.config
    tokenizer = checkpoint.load_tokenizer()
    (output_directory / "config.json").write_bytes(orjson.dumps(asdict(config)))
    tokenizer.save(str(output_directory / "tokenizer.json"))
    unused_tensors = dict(tuned_tensors)

    outer_tensors = _apply_tuned(checkpoint.read_outer_tensors(), "outer", unused_tensors)
    embedder = Encoder(
        config, DeviceConfig(torch.device("cpu"), "fp32"), tokenizer, outer_tensors, []
    )
    hidden_states, batch, _ = embedder.embed_batch(embedder.tokenize(_CALIBRATION_TEXTS))
    if device_config.precision != "fp32":
        outer_tensors["words"] = outer_tensors["words"].half()
    save_file(outer_tensors, output_directory / "outer.safetensors")
    del outer_tensors, embedder

    for index in range(config.num_layers):
        tensors = _apply_tuned(checkpoint.read_layer(index), f"layer.{index}", unused_tensors)
        if device_config.precision == "int8":
            hidden_states = _quantize_layer(tensors, config, hidden_states, batch)
        else:
            for name, tensor in tensors.items():
                dtype = (
                    device_config.activation_dtype if "norm" in name else device_config.weight_dtype
                )
                tensors[name] = tensor.to(dtype)
        save_file(tensors, output_directory / f"layer-{index}.safetensors")
    if unused_tensors:
        raise PolicyError(
            f"the tuned weights have {len(unused_tensors)} tensors that the model does not have, "
            f"such as `{min(unused_tensors)}`"
        )


def _apply_tuned(
    tensors: dict[str, Tensor], prefix: str, tuned_tensors: dict[str, Tensor]
) -> dict[str, Tensor]:
    """Move the matching entries of `tuned_tensors` into `tensors`."""
    for name, base_tensor in tensors.items():
        tuned_tensor = tuned_tensors.pop(f"{prefix}.{name}", None)
        if tuned_tensor is not None:
            check_tensor_shape(f"{prefix}.{name}", tuned_tensor, tuple(base_tensor.shape))
            tensors[name] = tuned_tensor.float()
    return tensors


def _quantize_layer(
    tensors: dict[str, Tensor], config: EncoderConfig, hidden_states: Tensor, batch: PackedBatch
) -> Tensor:
    """Quantize `tensors` in place, calibrated on `hidden_states`. Return its fp32 output."""
    from modsieve.models.backends.int8_linear import quantize_weight  # imports Numba

    input_abs_max: dict[str, Tensor] = {}

    def observe_inputs(name: str, linear: Linear) -> Linear:
        def forward(inputs: Tensor) -> Tensor:
            input_abs_max[name] = inputs.abs().amax(0)
            return linear(inputs)

        return forward

    layer = EncoderLayer(tensors, config)
    layer.linears = {name: observe_inputs(name, linear) for name, linear in layer.linears.items()}
    hidden_states = layer(hidden_states, batch)
    for name in LINEAR_NAMES:
        quantized = quantize_weight(tensors[f"{name}.weight"], input_abs_max[name])
        tensors |= {f"{name}.{part}": tensor for part, tensor in quantized.items()}
    return hidden_states
