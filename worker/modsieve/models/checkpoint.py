"""Reads a Hugging Face BERT or RoBERTa checkpoint, a layer at a time, under our names."""

from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors import safe_open
from tokenizers import Tokenizer
from torch import Tensor

from modsieve.errors import ModelError
from modsieve.models.config import EncoderConfig

_FILES = ["config.json", "model.safetensors", "tokenizer*.json", "vocab.*", "merges.txt"]
_LAYER_NAMES = {
    "mix": "attention.output.dense",
    "mix_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "down_norm": "output.LayerNorm",
}
_HEAD_NAMES = {
    "bert": {"pool": "pooler.dense", "classes": "classifier"},
    "roberta": {"pool": "classifier.dense", "classes": "classifier.out_proj"},
}
_LEGACY_SUFFIXES = {".gamma": ".weight", ".beta": ".bias"}
_PARTS = ("weight", "bias")


def _download(model: str, revision: str | None) -> Path:
    if Path(model).is_dir():
        return Path(model)
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=_FILES))
    except Exception as error:  # the hub's errors share no base class
        raise ModelError(
            f"cannot download the base model {model} ({type(error).__name__}): run `modsieve "
            "policy fetch` with access to the hub, or name a local model directory in the policy"
        ) from error


class Checkpoint:
    """A downloaded base model. Tensors are returned in fp32.

    Raises:
        ModelError: If `model` cannot be downloaded, or is not a supported architecture.
    """

    def __init__(self, model: str, revision: str | None = None) -> None:
        from transformers import AutoConfig  # takes seconds, and a converted model never needs it

        self._directory = _download(model, revision)
        for file_name in ("config.json", "model.safetensors"):
            if not (self._directory / file_name).is_file():
                raise ModelError(f"the base model {model} has no {file_name}")
        config = AutoConfig.from_pretrained(self._directory)
        if config.model_type not in _HEAD_NAMES or config.hidden_act != "gelu":
            raise ModelError(f"{model} is a {config.model_type}, not a BERT or RoBERTa with GELU")
        self._head_names = _HEAD_NAMES[config.model_type]
        self._stored_names: dict[str, str] = {}
        with safe_open(self._directory / "model.safetensors", "pt") as file:
            for stored_name in file.keys():  # noqa: SIM118
                name = Path(stored_name.removeprefix(f"{config.model_type}."))
                self._stored_names[name.stem + _LEGACY_SUFFIXES.get(name.suffix, name.suffix)] = (
                    stored_name
                )
        self._first_position = config.pad_token_id + 1 if config.model_type == "roberta" else 0
        has_head = f"{self._head_names['classes']}.weight" in self._stored_names
        self.config = EncoderConfig(
            num_layers=config.num_hidden_layers,
            hidden_size=config.hidden_size,
            intermediate_size=config.intermediate_size,
            num_heads=config.num_attention_heads,
            max_length=config.max_position_embeddings - self._first_position,
            layer_norm_epsilon=config.layer_norm_eps,
            class_names=[name.lower() for _, name in sorted(config.id2label.items()) if has_head],
        )

    def _read(self, name: str) -> Tensor:
        # Opened each time, so that the mapped pages are released.
        with safe_open(self._directory / "model.safetensors", "pt") as file:
            tensor: Tensor = file.get_tensor(self._stored_names[name])
        return tensor.float()

    def load_tokenizer(self) -> Tokenizer:
        """Return the tokenizer, with padding and truncation disabled."""
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(self._directory).backend_tokenizer
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer

    def read_outer_tensors(self) -> dict[str, Tensor]:
        """Return the tensors outside the layers: the embeddings and any classification head."""
        positions = self._read("embeddings.position_embeddings.weight")[self._first_position :]
        segments = self._read("embeddings.token_type_embeddings.weight")
        tensors = {
            "words": self._read("embeddings.word_embeddings.weight"),
            "positions": positions + segments[0],
            "second_segment": segments[-1] - segments[0],
        }
        names = {"norm": "embeddings.LayerNorm"}
        if self.config.class_names:
            names |= self._head_names
        return tensors | self._read_modules("", names)

    def read_layer(self, index: int) -> dict[str, Tensor]:
        """Return one layer's tensors, with the attention scale folded into the queries."""
        prefix = f"encoder.layer.{index}."
        tensors = self._read_modules(prefix, _LAYER_NAMES)
        for part in _PARTS:
            query, key, value = (
                self._read(f"{prefix}attention.self.{role}.{part}")
                for role in ("query", "key", "value")
            )
            tensors[f"qkv.{part}"] = torch.cat([query * self.config.query_scale, key, value])
        return tensors

    def _read_modules(self, prefix: str, names: dict[str, str]) -> dict[str, Tensor]:
        return {
            f"{name}.{part}": self._read(f"{prefix}{checkpoint_name}.{part}")
            for name, checkpoint_name in names.items()
            for part in _PARTS
        }
