"""One interface to the per-layer pooled states of any encoder or decoder, with early exit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from modsieve.array_types import BoolArray, Int64Array
from modsieve.pipeline.batching import batch_by_token_count
from modsieve.policy import ModelConfig

Pooling = Literal["mean", "paper"]
"""`mean` is the screen's pooling. `paper` is an encoder's first token or a decoder's last."""
PooledStateCallback = Callable[[int, Int64Array, Tensor], BoolArray]
"""Called with a layer's index, the active texts' indices and their pooled states on the CPU.

It returns a mask of the active texts that exit at this layer.
"""


@dataclass(frozen=True)
class EncodedTexts:
    """The result of running every layer."""

    pooled_states: Tensor
    """`[texts, layers, hidden_size]`"""
    head_predictions: BoolArray | None
    """The predictions of the model's classification head, if it has one."""


class LayerwiseModel(ABC):
    """Batches texts by length. A subclass tokenizes them and runs one batch."""

    def __init__(
        self, model_config: ModelConfig, pooling: Pooling, num_layers: int, max_batch_tokens: int
    ) -> None:
        self.model_config = model_config
        self.pooling = pooling
        self.num_layers = num_layers
        self._max_batch_tokens = max_batch_tokens

    @abstractmethod
    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]: ...

    @abstractmethod
    def _run_batch(
        self,
        token_ids: list[list[int]],
        text_indices: Int64Array,
        on_layer: PooledStateCallback,
        skipped_layer: int | None,
    ) -> Tensor | None:
        """Return the classification logits, or None if there is no head or a text exited early."""

    @torch.inference_mode()
    def run_texts(
        self, texts: Sequence[str], on_layer: PooledStateCallback, skipped_layer: int | None = None
    ) -> BoolArray | None:
        """Run the model, removing from each batch the texts for which `on_layer` returns true.

        Args:
            texts: Normalized texts.
            on_layer: Observes the pooled states, and decides the exits.
            skipped_layer: The index of a layer to replace with the identity function.

        Returns:
            The classification head's predictions, or None if any text has none.
        """
        token_ids = self._tokenize(texts)
        lengths = [len(ids) for ids in token_ids]
        sorted_indices = sorted(range(len(texts)), key=lengths.__getitem__)
        predictions = np.zeros(len(texts), np.bool_)
        has_all_predictions = True
        for indices in batch_by_token_count(
            sorted_indices, lengths.__getitem__, self._max_batch_tokens
        ):
            batch_ids = [token_ids[index] for index in indices]
            logits = self._run_batch(batch_ids, np.array(indices), on_layer, skipped_layer)
            if logits is None:
                has_all_predictions = False
            else:
                predictions[indices] = _predict_from_logits(logits).cpu().numpy()
        return predictions if has_all_predictions else None

    def encode_texts(self, texts: Sequence[str], skipped_layer: int | None = None) -> EncodedTexts:
        """Run every layer except `skipped_layer`, without early exit."""
        states_by_layer: list[list[Tensor]] = [[] for _ in range(self.num_layers)]
        processing_order: list[int] = []

        def store_states(layer_index: int, text_indices: Int64Array, pooled: Tensor) -> BoolArray:
            states_by_layer[layer_index].append(pooled)
            if layer_index == 0:
                processing_order.extend(text_indices)
            return np.zeros(len(text_indices), np.bool_)

        head_predictions = self.run_texts(texts, store_states, skipped_layer)
        pooled_states = torch.stack([torch.cat(states) for states in states_by_layer], 1)
        return EncodedTexts(pooled_states[np.argsort(processing_order)], head_predictions)


def _predict_from_logits(logits: Tensor) -> Tensor:
    """Two outputs are (negative, positive). Any other number is a multi-label head."""
    if logits.shape[1] == 2:
        return logits[:, 1] > logits[:, 0]
    return (logits > 0).any(1)
