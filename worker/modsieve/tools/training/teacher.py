"""Cached scores from the models that pseudo-label posts: `unitary/toxic-bert` and the judge."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch.nn import functional

from modsieve.models.config import DeviceConfig
from modsieve.models.encoder import Encoder
from modsieve.models.hypothesis import Hypothesis
from modsieve.models.judge import Judge
from modsieve.models.loader import load_encoder
from modsieve.models.parallel import run_to_completion
from modsieve.pipeline.batching import batch_by_token_count
from modsieve.pipeline.ragged_array import RaggedArray
from modsieve.policy import ModelConfig
from modsieve.tools.calibration.score_collection import iter_judge_logits
from modsieve.tools.training.score_cache import get_cached_scores

TEACHER = ModelConfig(
    model="unitary/toxic-bert", revision="4d6c22e74ba2fdd26bc4f7238f50766b045a0d94"
)
_MAX_TEACHER_TOKENS = 96


def get_teacher_scores(
    texts: Sequence[str], device_config: DeviceConfig, cache_path: Path
) -> dict[str, dict[str, float]]:
    """Return toxic-bert's probabilities by text, then by class name."""

    def score_texts(missing_texts: list[str]) -> Iterator[dict[str, float]]:
        encoder = load_encoder(TEACHER, device_config)
        encodings = encoder.tokenizer.encode_batch_fast(missing_texts)
        sequences = (_truncate_tokens(encoding.ids) for encoding in encodings)
        for batch in batch_by_token_count(sequences, len, device_config.max_batch_tokens):
            for probabilities in _compute_probabilities(encoder, batch):
                yield dict(zip(encoder.config.class_names, probabilities, strict=True))

    return get_cached_scores(texts, score_texts, cache_path)


def get_judge_logits(
    texts: Sequence[str],
    model: ModelConfig,
    hypothesis: Hypothesis,
    label: str,
    device_config: DeviceConfig,
    cache_path: Path,
) -> dict[str, float]:
    """Return the judge's logit for `label` by text. The model is loaded only on a cache miss."""

    def score_texts(missing_texts: list[str]) -> Iterator[float]:
        judge = Judge(load_encoder(model, device_config), hypothesis, [label])
        return (float(logits[0]) for logits in iter_judge_logits(judge, missing_texts))

    return get_cached_scores(texts, score_texts, cache_path)


def _truncate_tokens(token_ids: list[int]) -> list[int]:
    """Keep at most `_MAX_TEACHER_TOKENS`, including the final special token."""
    *content_ids, separator_id = token_ids
    return [*content_ids[: _MAX_TEACHER_TOKENS - 1], separator_id]


@torch.inference_mode()
def _compute_probabilities(encoder: Encoder, sequences: list[list[int]]) -> list[list[float]]:
    hidden_states, batch, _ = encoder.embed_batch(RaggedArray.from_lists(sequences))
    result = run_to_completion(encoder.run_layers(hidden_states, batch, first_token_only=True))
    assert result is not None
    weight = encoder.outer_tensors["classes.weight"].float()
    bias = encoder.outer_tensors["classes.bias"].float()
    return functional.linear(encoder.apply_pooler(result[0]), weight, bias).sigmoid().tolist()
