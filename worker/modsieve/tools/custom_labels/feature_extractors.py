"""Model features for `label add`. Each text is encoded once, and the encoding is timed."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from more_itertools import chunked
from torch.nn import functional

from modsieve.array_types import Float32Array, Float64Array, Int64Array
from modsieve.models.config import DeviceConfig
from modsieve.models.hypothesis import Hypothesis
from modsieve.models.judge import Judge, get_nli_head
from modsieve.models.loader import load_encoder
from modsieve.models.parallel import parallel_map, split_balanced_batches
from modsieve.models.screen import pool_layers
from modsieve.policy import ModelConfig
from modsieve.text.windows import estimate_tokens
from modsieve.tools.progress import track_progress

_TEXTS_PER_PROGRESS_STEP = 256


class FeatureExtractor(ABC):
    """Caches one model's features by text."""

    def __init__(self, model: ModelConfig, device_config: DeviceConfig) -> None:
        self.model = model
        self._encoder = load_encoder(model, device_config)
        self._cache: dict[str, Float32Array] = {}
        self._elapsed_seconds = 0.0

    @abstractmethod
    def _compute_features(self, texts: Sequence[str]) -> Float32Array: ...

    def extract_features(self, texts: Sequence[str]) -> Float32Array:
        """Return one row for each of the normalized `texts`."""
        uncached_texts = [text for text in dict.fromkeys(texts) if text not in self._cache]
        chunks = list(chunked(uncached_texts, _TEXTS_PER_PROGRESS_STEP))
        for chunk in track_progress(chunks, "encoding"):
            start_time = time.perf_counter()
            self._cache.update(zip(chunk, self._compute_features(chunk), strict=True))
            self._elapsed_seconds += time.perf_counter() - start_time
        return np.stack([self._cache[text] for text in texts])

    @property
    def seconds_per_text(self) -> float:
        """The mean wall-clock time of all layers, over the texts encoded so far."""
        return self._elapsed_seconds / len(self._cache)


class ScreenFeatureExtractor(FeatureExtractor):
    """Features are `[texts, layers, hidden_size]` mean-pooled hidden states of unit length."""

    def _compute_features(self, texts: Sequence[str]) -> Float32Array:
        return functional.normalize(pool_layers(self._encoder, texts), dim=-1).numpy()


class JudgeFeatureExtractor(FeatureExtractor):
    """Features are `[texts, hidden_size]`: the input of the judge's output head."""

    def __init__(
        self,
        model: ModelConfig,
        device_config: DeviceConfig,
        hypothesis: Hypothesis,
        label_name: str,
    ) -> None:
        super().__init__(model, device_config)
        self.hypothesis = hypothesis
        self._judge = Judge(self._encoder, hypothesis, [label_name])
        head = hypothesis.heads.get(label_name, get_nli_head(self._encoder))
        self._head_weight = head.weight.float().cpu().numpy()
        self._head_bias = float(head.bias)

    def _compute_features(self, texts: Sequence[str]) -> Float32Array:
        @torch.inference_mode()
        def encode_batch(rows: Int64Array) -> Float32Array:
            return self._judge.compute_features([texts[row] for row in rows]).cpu().numpy()

        device_config = self._encoder.device_config
        batches = split_balanced_batches(list(map(estimate_tokens, texts)), device_config)
        return np.concatenate(parallel_map(encode_batch, batches, device_config))

    def compute_logits(self, texts: Sequence[str]) -> Float64Array:
        """Return the `[texts]` logits of `hypothesis`, without any head fitted on examples."""
        logits = self.extract_features(texts) @ self._head_weight + self._head_bias
        return np.asarray(logits, np.float64)
