"""Fine-tunes the screen's layers, with a pair of prototypes for each label at each layer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from tokenizers import Encoding
from torch import Tensor
from torch.nn import functional

from modsieve.models.checkpoint import Checkpoint
from modsieve.models.config import DeviceConfig
from modsieve.models.encoder import Encoder, EncoderLayer
from modsieve.models.packed_batch import PackedBatch
from modsieve.models.parallel import run_to_completion
from modsieve.models.tensor_files import Tensors, filter_by_prefix
from modsieve.pipeline.ragged_array import RaggedArray
from modsieve.tools.training.corpus import Example, overlaps_any_span
from modsieve.tools.training.loop import (
    compute_label_loss,
    create_batches,
    hash_tensors,
    train_parameters,
)

_BATCH_SIZE = 48
_LEARNING_RATES = {"layer": 2e-4, "prototypes": 2e-3}  # by parameter name prefix
_MARGIN_LOGIT_SCALE = 14.0
_RATIONALE_LABEL = "offensive"
_RATIONALE_MARGIN = 0.25  # a token counts as a rationale only above this cosine margin
_NEGATIVE_TOKEN_WEIGHT = 0.2


@dataclass(frozen=True)
class TunedScreen:
    """The contents of a screen's two tensor files."""

    weights: Tensors
    prototypes: Tensors
    """By label: `[layers, (negative, positive), hidden_size]`."""


def tune_screen(
    base: Checkpoint,
    device_config: DeviceConfig,
    examples: Sequence[Example],
    label_weights: Mapping[str, float],
    checkpoint_path: Path,
    max_steps: int | None = None,
) -> TunedScreen:
    """Train every layer and the prototypes. The embeddings stay frozen, which preserves rare words.

    Raises:
        ModsieveError: If the checkpoint belongs to a run with other inputs.
    """
    config = base.config
    device = device_config.device
    label_names = list(label_weights)
    parameters = _create_parameters(base, len(label_names), device)
    outer_tensors = {name: tensor.to(device) for name, tensor in base.read_outer_tensors().items()}
    encoder = Encoder(
        config, DeviceConfig(device, "fp32"), base.load_tokenizer(), outer_tensors, []
    )
    # Most posts exit at the first layer and the hardest at the last, so those weigh the most.
    layer_weights = torch.tensor([0.8, *[0.5] * (config.num_layers - 2), 1.5], device=device)

    def build_layer(index: int) -> EncoderLayer:
        tensors = scale_queries(filter_by_prefix(parameters, f"layer.{index}"), config.query_scale)
        for name, tensor in tensors.items():
            if "norm" not in name:
                tensors[name] = tensor.to(device_config.weight_dtype)
        return EncoderLayer(tensors, config)

    def compute_loss(batch: Sequence[Example]) -> Tensor:
        # Adjacent sequences of equal length share one attention call.
        batch = sorted(batch, key=lambda example: len(encoder.tokenizer.encode(example.text)))
        encodings = [encoder.tokenizer.encode(example.text) for example in batch]
        unit_prototypes = functional.normalize(parameters["prototypes"], dim=-1)
        directions = unit_prototypes[:, :, 1] - unit_prototypes[:, :, 0]
        margins = []
        rationale_loss = torch.zeros((), device=device)

        def collect_margins(index: int, hidden_states: Tensor, packed_batch: PackedBatch) -> None:
            nonlocal rationale_loss
            pooled = functional.normalize(packed_batch.mean_pool(hidden_states))
            margins.append(pooled @ directions[index].T)
            if index == 0 and _RATIONALE_LABEL in label_names:
                direction = directions[0, label_names.index(_RATIONALE_LABEL)]
                token_margins = functional.normalize(hidden_states) @ direction
                rationale_loss = _compute_rationale_loss(token_margins, batch, encodings)

        encoder.layers = [build_layer(index) for index in range(config.num_layers)]
        token_ids = RaggedArray.from_lists([encoding.ids for encoding in encodings])
        hidden_states, packed_batch, _ = encoder.embed_batch(token_ids)
        run_to_completion(encoder.run_layers(hidden_states, packed_batch, collect_margins))
        logits = _MARGIN_LOGIT_SCALE * torch.stack(margins)
        layer_losses = compute_label_loss(logits, batch, label_weights)
        return rationale_loss + 2 * layer_losses @ layer_weights / layer_weights.sum()

    train_parameters(
        "screen",
        parameters,
        lambda name: _LEARNING_RATES[name.partition(".")[0]],
        create_batches(examples, _BATCH_SIZE, pool=4),
        compute_loss,
        checkpoint_path,
        max_steps,
        run_settings=(dict(label_weights), hash_tensors(outer_tensors)),
    )
    prototypes = parameters.pop("prototypes").cpu()
    weights = scale_queries(parameters, config.query_scale)
    return TunedScreen(
        {name: tensor.half().cpu() for name, tensor in weights.items()},
        dict(zip(label_names, prototypes.unbind(1), strict=True)),
    )


def scale_queries(tensors: Tensors, factor: float) -> dict[str, Tensor]:
    """Multiply the query rows by `factor`. Stored queries are scaled, but train unscaled."""
    scaled_tensors = dict(tensors)
    for name, tensor in tensors.items():
        if "qkv." in name:
            query, key, value = tensor.chunk(3)
            scaled_tensors[name] = torch.cat([query * factor, key, value])
    return scaled_tensors


def _create_parameters(
    base: Checkpoint, label_count: int, device: torch.device
) -> dict[str, Tensor]:
    config = base.config
    parameters = {
        f"layer.{index}.{name}": tensor
        for index in range(config.num_layers)
        for name, tensor in base.read_layer(index).items()
    }
    parameters = scale_queries(parameters, 1 / config.query_scale)
    shape = (config.num_layers, label_count, 2, config.hidden_size)
    parameters["prototypes"] = 0.05 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    return {name: tensor.to(device) for name, tensor in parameters.items()}


def _compute_rationale_loss(
    token_margins: Tensor, batch: Sequence[Example], encodings: Sequence[Encoding]
) -> Tensor:
    """Train the first layer's `[tokens]` margins to predict the annotated rationale spans."""
    targets = []
    weights = []
    for example, encoding in zip(batch, encodings, strict=True):
        weight = 0.0
        if example.spans:
            weight = 1.0
        elif example.labels.get(_RATIONALE_LABEL) == 0:
            weight = _NEGATIVE_TOKEN_WEIGHT
        weights += [weight] * len(encoding)
        targets += [overlaps_any_span(span, example.spans or ()) for span in encoding.offsets]
    logits = _MARGIN_LOGIT_SCALE * (token_margins - _RATIONALE_MARGIN)
    total_loss = functional.binary_cross_entropy_with_logits(
        logits, logits.new_tensor(targets), logits.new_tensor(weights), reduction="sum"
    )
    return total_loss / (4 * len(batch))
