"""The BERT and RoBERTa forward pass over packed sequences, with early exit."""

import copy
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn import functional

from modsieve.models.backends.base import FloatLinear, get_backend
from modsieve.models.config import LINEAR_NAMES, DeviceConfig, EncoderConfig
from modsieve.models.hypothesis import LayerAdapter
from modsieve.models.packed_batch import PackedBatch, compute_positions, upload_arrays
from modsieve.models.tensor_files import Tensors, filter_by_prefix
from modsieve.pipeline.ragged_array import RaggedArray

LayerCallback = Callable[[int, Tensor, PackedBatch], Tensor | None]
"""Called after a layer with its index, its `[tokens, hidden_size]` output and the current batch.

It may return a bool `[sequences, labels]` mask of the pairs that exit at this layer.
"""


class EncoderLayer:
    """One transformer layer. Gradients flow to any of `tensors` that requires them."""

    def __init__(self, tensors: Tensors, config: EncoderConfig) -> None:
        self._config = config
        self._backend = get_backend(tensors["qkv.weight"].device)
        self._norms = {name: filter_by_prefix(tensors, name) for name in ("mix_norm", "down_norm")}
        self.linears = {
            name: self._backend.create_linear(filter_by_prefix(tensors, name))
            for name in LINEAR_NAMES
        }

    def __call__(
        self,
        hidden_states: Tensor,
        batch: PackedBatch,
        adapter: LayerAdapter | None = None,
        *,
        first_token_only: bool = False,
    ) -> Tensor:
        """Map `[tokens, hidden_size]` to the same shape, or to one row for each sequence."""
        qkv = self._project("qkv", hidden_states, adapter)
        context = self._backend.compute_attention(qkv, batch, self._config.num_heads)
        if first_token_only:
            context = batch.select_first_tokens(context)
            hidden_states = batch.select_first_tokens(hidden_states)
        attention_output = self._project("mix", context, adapter)
        hidden_states = self._add_layer_norm("mix_norm", attention_output, hidden_states)
        intermediate = self._backend.apply_gelu(self._project("up", hidden_states, adapter))
        mlp_output = self._project("down", intermediate, adapter)
        return self._add_layer_norm("down_norm", mlp_output, hidden_states)

    def _project(self, name: str, inputs: Tensor, adapter: LayerAdapter | None) -> Tensor:
        outputs = self.linears[name](inputs)
        if adapter and name in adapter:
            return self._backend.add_low_rank(outputs, inputs, *adapter[name])
        return outputs

    def _add_layer_norm(self, name: str, inputs: Tensor, residual: Tensor) -> Tensor:
        norm = self._norms[name]
        epsilon = self._config.layer_norm_epsilon
        return self._backend.add_layer_norm(inputs, residual, norm["weight"], norm["bias"], epsilon)

    def merge_adapter(self, adapter: LayerAdapter) -> "EncoderLayer":
        """Return a copy with `adapter` added to its weights, which must not be quantized."""
        merged = copy.copy(self)
        merged.linears = dict(self.linears)
        for name, (down, up) in adapter.items():
            linear = self.linears[name]
            assert isinstance(linear, FloatLinear)
            weight = linear.weight.float() + (down.float() @ up.float()).T
            merged.linears[name] = FloatLinear(weight.to(linear.weight.dtype), linear.bias)
        return merged


@dataclass
class Encoder:
    """A loaded model. Use `embed_batch`, then `run_layers`."""

    config: EncoderConfig
    device_config: DeviceConfig
    tokenizer: Tokenizer
    outer_tensors: Tensors
    """`words`, `positions`, `second_segment`, `norm.*`, and `pool.*` and `classes.*` if present."""
    layers: list[EncoderLayer]

    def tokenize(self, texts: Sequence[str]) -> RaggedArray:
        """Return each text's token ids, including the special tokens."""
        encodings = self.tokenizer.encode_batch_fast(texts)
        return RaggedArray.from_lists([encoding.ids for encoding in encodings])

    def embed_tokens(self, token_ids: Tensor) -> Tensor:
        """Look up the `[tokens, hidden_size]` input embeddings."""
        embeddings = self.outer_tensors["words"].index_select(0, token_ids)
        return embeddings.to(self.device_config.activation_dtype)

    def add_positions(self, input_embeddings: Tensor, positions: Tensor) -> Tensor:
        """Add the position embeddings and normalize, which gives the first layer's input."""
        tensors = self.outer_tensors
        return functional.layer_norm(
            tensors["positions"].index_select(0, positions).add_(input_embeddings),
            [self.config.hidden_size],
            tensors["norm.weight"],
            tensors["norm.bias"],
            self.config.layer_norm_epsilon,
        )

    def embed_batch(
        self, token_ids: RaggedArray, *extra_arrays: NDArray[Any]
    ) -> tuple[Tensor, PackedBatch, list[Tensor]]:
        """Upload a batch in one transfer, and embed it.

        Returns:
            The first layer's input, the batch, and `extra_arrays` on the device.
        """
        offsets = token_ids.offsets
        arrays = [offsets.astype(np.int32), token_ids.values, compute_positions(offsets)]
        cu_seqlens, ids, positions, *extra_tensors = upload_arrays(
            [*arrays, *extra_arrays], self.device_config.device
        )
        hidden_states = self.add_positions(self.embed_tokens(ids), positions)
        return hidden_states, PackedBatch.create(offsets, cu_seqlens), extra_tensors

    def run_layers(
        self,
        hidden_states: Tensor,
        batch: PackedBatch,
        on_layer: LayerCallback | None = None,
        *,
        adapters: Mapping[int, LayerAdapter] | None = None,
        first_token_only: bool = False,
    ) -> Generator[None, None, tuple[Tensor, PackedBatch] | None]:
        """Run the layers, yielding after each so that the caller can interleave other work.

        Exit masks accumulate on the device. At every `compaction_interval` layers, the sequences
        whose labels have all exited are dropped from the batch.

        Args:
            hidden_states: The first layer's input, `[tokens, hidden_size]`.
            batch: Its sequences.
            on_layer: Observes each layer's output, and decides the exits.
            adapters: LoRA weights by layer index.
            first_token_only: Compute the last layer only for each sequence's first token.
                `on_layer` is then not called for that layer.

        Returns:
            The last layer's output and the sequences that reached it, or None if none did.
        """
        adapters = adapters or {}
        has_exited: Tensor | None = None
        for index, layer in enumerate(self.layers):
            is_last = index == len(self.layers) - 1
            is_pooled = is_last and first_token_only
            hidden_states = layer(
                hidden_states, batch, adapters.get(index), first_token_only=is_pooled
            )
            if on_layer and not is_pooled:
                should_exit = on_layer(index, hidden_states, batch)
                if should_exit is not None:
                    has_exited = should_exit if has_exited is None else has_exited | should_exit
            is_compaction_layer = index % self.device_config.compaction_interval == 0
            if has_exited is not None and is_compaction_layer and not is_last:
                keep_mask = np.asarray(~has_exited.cpu().numpy().all(axis=1))
                if not keep_mask.any():
                    return None
                if not keep_mask.all():
                    batch, hidden_states, has_exited = batch.compact(
                        keep_mask, hidden_states, has_exited
                    )
            yield
        return hidden_states, batch

    def apply_pooler(self, first_tokens: Tensor) -> Tensor:
        """Return the classification head's input, `[sequences, hidden_size]` in fp32."""
        tensors = self.outer_tensors
        pooled = functional.linear(first_tokens, tensors["pool.weight"], tensors["pool.bias"])
        return pooled.float().tanh()

    def merge_adapters(self, adapters: Mapping[int, LayerAdapter]) -> "Encoder":
        """Return a copy with `adapters` added to its weights, which must not be quantized."""
        layers = [
            layer.merge_adapter(adapters.get(index, {})) for index, layer in enumerate(self.layers)
        ]
        return replace(self, layers=layers)
