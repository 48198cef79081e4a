"""Tunes a hypothesis for a frozen judge: a soft prompt, and optionally an adapter and heads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from modsieve.models.config import EncoderConfig
from modsieve.models.encoder import Encoder
from modsieve.models.hypothesis import Hypothesis, LayerAdapter, LoraWeights
from modsieve.models.judge import Judge, get_nli_head
from modsieve.policy import ModelConfig
from modsieve.tools.training.corpus import Example
from modsieve.tools.training.loop import compute_label_loss, create_batches, train_parameters

_BATCH_SIZE = 16
_LEARNING_RATES = {"vectors": 2e-3, "layer": 4e-4, "readout": 5e-4}  # by stored name prefix


def create_adapters(config: EncoderConfig, rank: int) -> dict[int, LayerAdapter]:
    """Return seeded LoRA weights for every projection. They do not change the model's output."""
    generator = torch.Generator().manual_seed(0)
    adapters: dict[int, LayerAdapter] = {index: {} for index in range(config.num_layers)}
    for adapter in adapters.values():
        for name, (input_size, output_size) in config.linear_shapes.items():
            down = torch.randn(input_size, rank, generator=generator) / input_size**0.5
            adapter[name] = LoraWeights(down, torch.zeros(rank, output_size))
    return adapters


def tune_hypothesis(
    encoder: Encoder,
    text: str,
    examples: Sequence[Example],
    label_weights: Mapping[str, float],
    rank: int,
    checkpoint_path: Path,
    max_steps: int | None = None,
    *,
    base_model: ModelConfig | None = None,
) -> Hypothesis:
    """Tune the hypothesis `text` on `examples`.

    Args:
        encoder: An NLI model. Its weights are not changed.
        text: The hypothesis sentence, whose embeddings initialize the soft prompt.
        examples: The training set.
        label_weights: The loss weight of each label.
        rank: The LoRA rank. With 0, only the soft prompt is tuned, which suits a single label.
        checkpoint_path: Where progress is saved, and resumed from.
        max_steps: A limit on the number of batches.
        base_model: The encoder's source, so that a checkpoint is not resumed on another model.

    Raises:
        ModelError: If the encoder is not an NLI classifier.
        PolicyError: If `text` is empty or too long.
        ModsieveError: If the checkpoint belongs to a run with other inputs.
    """
    config = encoder.config
    device = encoder.device_config.device
    label_names = list(label_weights)
    initial_tensors = _create_initial_hypothesis(encoder, text, label_names, rank).to_tensors()
    parameters = {name: tensor.to(device) for name, tensor in initial_tensors.items()}
    # The stored query weights include the attention scale, so their adapter columns must too.
    query_scale = torch.ones(3 * config.hidden_size, device=device)
    query_scale[: config.hidden_size] = config.query_scale

    def build_hypothesis() -> Hypothesis:
        tensors = dict(parameters)
        for name, tensor in parameters.items():
            if name.endswith("qkv.b"):
                tensors[name] = tensor * query_scale
        return Hypothesis.from_tensors(text, tensors)

    def compute_loss(batch: Sequence[Example]) -> Tensor:
        judge = Judge(encoder, build_hypothesis(), label_names)
        logits = judge.forward([example.text for example in batch])
        return compute_label_loss(logits, batch, label_weights)

    with _use_onednn_matmul():
        train_parameters(
            "judge",
            parameters,
            lambda name: _LEARNING_RATES[name.partition(".")[0]],
            create_batches(examples, _BATCH_SIZE, pool=3),
            compute_loss,
            checkpoint_path,
            max_steps,
            run_settings=(text, dict(label_weights), base_model),
        )
    return build_hypothesis()


def _create_initial_hypothesis(
    encoder: Encoder, text: str, label_names: Sequence[str], rank: int
) -> Hypothesis:
    hypothesis = Hypothesis(text)
    token_count = len(encoder.tokenizer.encode(text, add_special_tokens=False))
    hypothesis.validate(encoder.config, token_count)
    # The hypothesis is immediately before the final special token of a sentence pair.
    token_ids = encoder.tokenizer.encode("a", text).ids[-1 - token_count : -1]
    device = encoder.device_config.device
    hypothesis.soft_prompt = encoder.embed_tokens(torch.tensor(token_ids, device=device)).float()
    if rank:
        hypothesis.adapters = create_adapters(encoder.config, rank)
        hypothesis.heads = dict.fromkeys(label_names, get_nli_head(encoder))
    return hypothesis


@contextmanager
def _use_onednn_matmul() -> Iterator[None]:
    """Route fp32 products to oneDNN: on AMD, MKL is several times slower at low-rank shapes."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    matmul.fp32_precision = "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = "none"
