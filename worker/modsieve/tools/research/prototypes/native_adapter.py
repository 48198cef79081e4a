"""Runs BERT and RoBERTa models on the serving encoder."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from modsieve.array_types import Int64Array
from modsieve.models.encoder import Encoder, EncoderLayer
from modsieve.models.packed_batch import PackedBatch
from modsieve.models.parallel import run_to_completion
from modsieve.pipeline.ragged_array import RaggedArray
from modsieve.policy import ModelConfig
from modsieve.tools.research.prototypes.layerwise_model import (
    LayerwiseModel,
    PooledStateCallback,
    Pooling,
)


class _IdentityLayer(EncoderLayer):
    def __init__(self) -> None:
        """It has no weights."""

    def __call__(self, hidden_states: Tensor, *args: object, **kwargs: object) -> Tensor:
        return hidden_states


class NativeEncoderAdapter(LayerwiseModel):
    """A `LayerwiseModel` over `Encoder.run_layers`."""

    def __init__(self, model_config: ModelConfig, pooling: Pooling, encoder: Encoder) -> None:
        device_config = encoder.device_config
        super().__init__(
            model_config, pooling, encoder.config.num_layers, device_config.max_batch_tokens
        )
        # The callback must not see a text again after its exit, so every layer compacts.
        self._encoder = replace(
            encoder, device_config=replace(device_config, compaction_interval=1)
        )

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self._encoder.tokenizer.encode_batch_fast(texts)
        return [encoding.ids[: self._encoder.config.max_length] for encoding in encodings]

    def _run_batch(
        self,
        token_ids: list[list[int]],
        text_indices: Int64Array,
        on_layer: PooledStateCallback,
        skipped_layer: int | None,
    ) -> Tensor | None:
        encoder = self._encoder
        if skipped_layer is not None:
            encoder = replace(encoder, layers=list(encoder.layers))
            encoder.layers[skipped_layer] = _IdentityLayer()

        def test_exits(layer_index: int, hidden_states: Tensor, batch: PackedBatch) -> Tensor:
            if self.pooling == "mean":
                pooled = batch.mean_pool(hidden_states)
            else:
                pooled = batch.select_first_tokens(hidden_states).float()
            active_indices = text_indices[batch.sequence_indices.cpu().numpy()]
            should_exit = on_layer(layer_index, active_indices, pooled.cpu())
            return torch.from_numpy(should_exit[:, None]).to(hidden_states.device)

        hidden_states, batch, _ = encoder.embed_batch(RaggedArray.from_lists(token_ids))
        result = run_to_completion(encoder.run_layers(hidden_states, batch, test_exits))
        if result is None or not encoder.config.class_names:
            return None
        hidden_states, batch = result
        if len(batch) < len(token_ids):
            return None
        return functional.linear(
            encoder.apply_pooler(batch.select_first_tokens(hidden_states)),
            encoder.outer_tensors["classes.weight"].float(),
            encoder.outer_tensors["classes.bias"].float(),
        )
