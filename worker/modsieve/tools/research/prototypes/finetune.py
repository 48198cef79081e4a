"""Fine-tunes any transformers encoder or decoder as a binary classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from modsieve.errors import ModsieveError
from modsieve.models.device import select_training_device
from modsieve.policy import ModelConfig
from modsieve.tools.datasets import LabeledDataset, sample_items
from modsieve.tools.research.prototypes.transformers_adapter import (
    load_pretrained,
    pad_batch,
    tokenize_texts,
)
from modsieve.tools.research.training_examples import build_training_examples
from modsieve.tools.training.corpus import Example
from modsieve.tools.training.loop import create_batches, train_parameters

_CLASS_NAMES = ("harmless", "flagged")


@dataclass(frozen=True)
class FinetuneConfig:
    """Hyperparameters. The defaults are the paper's."""

    epochs: int = 3
    learning_rate: float = 1e-5
    batch_size: int = 64
    seed: int = 0


def finetune_model(
    base_model: ModelConfig,
    dataset: LabeledDataset,
    config: FinetuneConfig,
    output_directory: Path,
    device: str = "auto",
) -> ModelConfig:
    """Train with frozen token embeddings and balanced class weights, and save the model.

    Raises:
        ModsieveError: If `output_directory` already contains a model, or `base_model` cannot be
            loaded.
    """
    if (output_directory / "config.json").exists():
        raise ModsieveError(f"{output_directory} already contains a model: use another directory")
    device_config = select_training_device(device)
    torch_device = device_config.device
    torch.manual_seed(config.seed)
    model, tokenizer = load_pretrained(base_model, torch.float32, num_labels=len(_CLASS_NAMES))
    model.config.id2label = dict(enumerate(_CLASS_NAMES))
    model.config.label2id = {name: index for index, name in enumerate(_CLASS_NAMES)}
    model.to(torch_device).train()
    model.get_input_embeddings().requires_grad_(False)
    positive_rate = float(dataset.targets.mean())
    class_weights = 0.5 / torch.tensor([1 - positive_rate, positive_rate], device=torch_device)
    use_bf16 = device_config.precision == "bf16"

    def compute_loss(batch: Sequence[Example]) -> Tensor:
        token_ids = tokenize_texts(tokenizer, [example.text for example in batch])
        with torch.autocast(torch_device.type, torch.bfloat16, enabled=use_bf16):
            logits = model(**pad_batch(tokenizer, token_ids, torch_device)).logits
        targets = [int(example.labels[dataset.label_name]) for example in batch]
        target_tensor = torch.tensor(targets, device=torch_device)
        return functional.cross_entropy(logits.float(), target_tensor, class_weights)

    examples = sample_items(build_training_examples(dataset, config.epochs), seed=config.seed)
    batches = create_batches(examples, config.batch_size, pool=8)
    parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
    output_directory.mkdir(parents=True, exist_ok=True)
    checkpoint_path = output_directory / "tuning.pt"
    train_parameters(
        output_directory.name,
        parameters,
        lambda _: config.learning_rate,
        batches,
        compute_loss,
        checkpoint_path,
        run_settings=(base_model, config),
    )
    tokenizer.save_pretrained(output_directory)
    model.save_pretrained(output_directory)
    checkpoint_path.unlink()
    return ModelConfig(model=str(output_directory.resolve()))
