"""Runs other architectures with transformers. Forward hooks pool states and drop exited rows."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer
from transformers.models.auto import modeling_auto

from modsieve.array_types import Int64Array
from modsieve.errors import ModelError
from modsieve.models.config import DeviceConfig
from modsieve.policy import ModelConfig
from modsieve.tools.research.prototypes.layerwise_model import (
    LayerwiseModel,
    PooledStateCallback,
    Pooling,
)

_MAX_TOKENS = 500


class _StopForwardError(Exception):
    """Ends a forward pass from inside a hook."""


def load_pretrained(
    model_config: ModelConfig, dtype: torch.dtype, num_labels: int | None = None
) -> tuple[Any, Any]:
    """Return a transformers model and its tokenizer.

    With `num_labels`, the model gets a classification head with that many outputs.

    Raises:
        ModelError: If the model cannot be loaded.
    """
    name = model_config.model
    hub_options: dict[str, Any] = {"revision": model_config.revision}
    try:
        config = AutoConfig.from_pretrained(name, **hub_options)
        if num_labels:
            config.num_labels = num_labels
            config.problem_type = None
        has_head = any(
            "SequenceClassification" in architecture for architecture in config.architectures or ()
        )
        model_class = AutoModelForSequenceClassification if num_labels or has_head else AutoModel
        model = model_class.from_pretrained(
            name,
            **hub_options,
            config=config,
            ignore_mismatched_sizes=bool(num_labels),
            dtype=dtype,
        )
        tokenizer = AutoTokenizer.from_pretrained(name, **hub_options)
    except (OSError, ValueError) as error:
        raise ModelError(f"cannot load {name}: {str(error).splitlines()[0]}") from None
    tokenizer.padding_side = "right"  # so that padding shifts no token's position
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model.config.pad_token_id = tokenizer.pad_token_id
    model.config.use_cache = False
    return model, tokenizer


def tokenize_texts(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Return each text's token ids, truncated and never empty."""
    max_length = min(tokenizer.model_max_length, _MAX_TOKENS)
    nonempty_texts = [text or "." for text in texts]  # a decoder adds no special tokens
    return list(tokenizer(nonempty_texts, truncation=True, max_length=max_length)["input_ids"])


def pad_batch(tokenizer: Any, token_ids: list[list[int]], device: torch.device) -> Any:
    """Return the model's keyword arguments for one batch."""
    return tokenizer.pad({"input_ids": token_ids}, return_tensors="pt").to(device)


def _select_rows(value: Any, rows: Tensor, batch_size: int) -> Any:
    """Select `rows` of any mask or position tensor that was built for the whole batch."""
    if isinstance(value, tuple):
        return tuple(_select_rows(item, rows, batch_size) for item in value)
    if isinstance(value, Tensor) and value.ndim > 1 and len(value) == batch_size:
        return value[rows]
    if isinstance(value, Tensor) and value.ndim == 3 and len(value) % batch_size == 0:
        return value.unflatten(0, (batch_size, -1))[rows].flatten(0, 1)  # [batch * heads, ...]
    return value


class TransformersAdapter(LayerwiseModel):
    """A `LayerwiseModel` over any transformers model with a single stack of layers.

    Raises:
        ModelError: If the model cannot be loaded, or has another structure.
    """

    def __init__(
        self, model_config: ModelConfig, pooling: Pooling, device_config: DeviceConfig
    ) -> None:
        model, self._tokenizer = load_pretrained(model_config, device_config.weight_dtype)
        config = model.config
        super().__init__(
            model_config, pooling, config.num_hidden_layers, device_config.max_batch_tokens
        )
        stacks = [
            module
            for module in model.modules()
            if isinstance(module, nn.ModuleList) and len(module) == self.num_layers
        ]
        if config.is_encoder_decoder or not stacks:
            raise ModelError(f"{model_config.model} is not one stack of encoder or decoder layers")
        self._model = model.to(device_config.device).eval()
        self._layers = stacks[0]
        self._is_decoder = (
            config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            and config.model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        )

    def _tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        return tokenize_texts(self._tokenizer, texts)

    def _pool_states(self, hidden_states: Tensor, attention_mask: Tensor) -> Tensor:
        lengths = attention_mask.sum(1)
        if self.pooling == "mean":
            return (hidden_states.float() * attention_mask[..., None]).sum(1) / lengths[:, None]
        if self._is_decoder:
            return hidden_states[range(len(hidden_states)), lengths - 1].float()
        return hidden_states[:, 0].to(torch.float32, copy=True)

    def _run_batch(
        self,
        token_ids: list[list[int]],
        text_indices: Int64Array,
        on_layer: PooledStateCallback,
        skipped_layer: int | None,
    ) -> Tensor | None:
        batch_size = len(token_ids)
        inputs = pad_batch(self._tokenizer, token_ids, self._model.device)
        active_rows = torch.arange(batch_size, device=self._model.device)

        def compact_inputs(_: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if len(active_rows) == batch_size:
                return None
            select = partial(_select_rows, rows=active_rows, batch_size=batch_size)
            return select(args), {name: select(value) for name, value in kwargs.items()}

        def test_exits(layer_index: int, _: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
            nonlocal active_rows
            outputs = output if isinstance(output, tuple) else (output,)
            hidden_states = args[0] if layer_index == skipped_layer else outputs[0]
            pooled = self._pool_states(hidden_states, inputs["attention_mask"][active_rows])
            active_indices = text_indices[active_rows.cpu().numpy()]
            keep_mask = torch.from_numpy(~on_layer(layer_index, active_indices, pooled.cpu()))
            if not keep_mask.all():
                hidden_states = hidden_states[keep_mask]
                active_rows = active_rows[keep_mask]
            is_last_layer = layer_index == self.num_layers - 1
            # The classification head cannot run on a compacted batch.
            if not len(active_rows) or (is_last_layer and len(active_rows) < batch_size):
                raise _StopForwardError
            return (hidden_states, *outputs[1:]) if isinstance(output, tuple) else hidden_states

        with ExitStack() as hooks, suppress(_StopForwardError):
            for index, layer in enumerate(self._layers):
                hooks.enter_context(
                    layer.register_forward_pre_hook(compact_inputs, with_kwargs=True)
                )
                hooks.enter_context(layer.register_forward_hook(partial(test_exits, index)))
            logits: Tensor | None = self._model(**inputs).get("logits")
            return logits
        return None
