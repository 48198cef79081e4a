"""A binary classifier: a fine-tuned transformers encoder, mean pooling and a linear head.

`python -m benchmarks.rules.classifier` checks its training options on a few sentences.
"""

import random
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from more_itertools import chunked
from torch import Tensor
from torch.nn import functional
from transformers import AutoModel, AutoTokenizer

from modsieve.array_types import Float64Array
from modsieve.text.normalizer import normalize_text
from modsieve.tools.progress import track_progress

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"

_MAX_TOKENS = 128
_HEAD_LEARNING_RATE_MULTIPLIER = 10
_WARMUP_FRACTION = 0.04
_DECAY_FRACTION = 1 / 1.4
_BATCHES_PER_SORTED_POOL = 8
_INFERENCE_BATCH_SIZE = 64


@dataclass(frozen=True)
class TrainingConfig:
    """The options of one training run."""

    use_normalizer: bool = True
    use_class_weights: bool = True
    """Whether the loss gives both classes the same total weight."""
    epoch_count: int = 2
    learning_rate: float = 1e-4
    batch_size: int = 32


class BinaryClassifier:
    """The embeddings are frozen, and dropout is off."""

    def __init__(self, model_name: str, revision: str | None, config: TrainingConfig) -> None:
        self._config = config
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._tokenizer = AutoTokenizer.from_pretrained(model_name, revision=revision)
        self.encoder = AutoModel.from_pretrained(model_name, revision=revision)
        self.encoder.to(self._device).eval()
        self.encoder.get_submodule("embeddings").requires_grad_(False)
        self._head = torch.nn.Linear(self.encoder.config.hidden_size, 2, device=self._device)
        for parameter in self._head.parameters():
            torch.nn.init.zeros_(parameter)

    def load_encoder_weights(self, other: "BinaryClassifier") -> None:
        """Warm-start from the fine-tuned encoder of `other`, without its head."""
        self.encoder.load_state_dict(other.encoder.state_dict())

    def fit(self, texts: Sequence[str], y_true: Sequence[bool]) -> None:
        """Fine-tune on `texts`. `y_true` must have both classes."""
        config = self._config
        targets = torch.tensor(y_true, dtype=torch.int64, device=self._device)
        class_counts = torch.bincount(targets, minlength=2)
        if not class_counts.all():
            raise ValueError(f"y_true must have both classes; counts are {class_counts.tolist()}")
        class_weights = len(targets) / (2 * class_counts) if config.use_class_weights else None
        inputs = self._preprocess_texts(texts)
        batches = _create_batches(inputs, config)

        head_learning_rate = config.learning_rate * _HEAD_LEARNING_RATE_MULTIPLIER
        groups = [
            {"params": self.encoder.parameters()},
            {"params": self._head.parameters(), "lr": head_learning_rate},
        ]
        optimizer = torch.optim.AdamW(groups, config.learning_rate, (0.9, 0.99), weight_decay=0.0)

        def get_lr_multiplier(step: int) -> float:
            warmup = (step + 1) / (_WARMUP_FRACTION * len(batches))
            decay = (1 - step / len(batches)) / _DECAY_FRACTION
            return min(warmup, decay, 1.0)

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, get_lr_multiplier)
        parameters = [*self.encoder.parameters(), *self._head.parameters()]
        for indexes in track_progress(batches, "Training"):
            logits = self._compute_logits([inputs[index] for index in indexes])
            functional.cross_entropy(logits, targets[indexes], class_weights).backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    @torch.no_grad()
    def predict_probabilities(self, texts: Sequence[str]) -> Float64Array:
        """Return the probability of the positive class for every text."""
        inputs = self._preprocess_texts(texts)
        order = sorted(range(len(inputs)), key=lambda index: len(inputs[index]))
        probabilities = np.empty(len(inputs))
        for indexes in chunked(order, _INFERENCE_BATCH_SIZE):
            logits = self._compute_logits([inputs[index] for index in indexes])
            probabilities[indexes] = logits.softmax(1)[:, 1].tolist()
        return probabilities

    def _preprocess_texts(self, texts: Sequence[str]) -> list[str]:
        if self._config.use_normalizer:
            return list(map(normalize_text, texts))
        return list(texts)

    def _compute_logits(self, texts: list[str]) -> Tensor:
        batch = self._tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        ).to(self._device)
        hidden_states = self.encoder(**batch).last_hidden_state
        mask = batch["attention_mask"].unsqueeze(-1)
        logits: Tensor = self._head((hidden_states * mask).sum(1) / mask.sum(1))
        return logits


def _create_batches(texts: Sequence[str], config: TrainingConfig) -> list[list[int]]:
    """Return shuffled batches of indexes for all epochs. A batch's texts have similar lengths."""
    generator = random.Random(0)
    batches = []
    for _ in range(config.epoch_count):
        order = generator.sample(range(len(texts)), len(texts))
        epoch_batches = []
        for pool in chunked(order, config.batch_size * _BATCHES_PER_SORTED_POOL):
            pool.sort(key=lambda index: len(texts[index]))
            epoch_batches += chunked(pool, config.batch_size)
        generator.shuffle(epoch_batches)
        batches += epoch_batches
    return batches


def _fit_small_dataset(texts: list[str], y_true: list[bool], **options: bool) -> BinaryClassifier:
    config = TrainingConfig(epoch_count=4, batch_size=len(texts), **options)
    classifier = BinaryClassifier(DEFAULT_MODEL, DEFAULT_REVISION, config)
    classifier.fit(texts, y_true)
    return classifier


def check_training_options() -> list[str]:
    """Return a message for every option of `TrainingConfig` that does not have its effect."""
    failures = []
    for is_enabled in (True, False):
        texts = ["you idiot", "lovely day today"]
        classifier = _fit_small_dataset(texts, [True, False], use_normalizer=is_enabled)
        positive, negative, obfuscated = classifier.predict_probabilities([*texts, "you 1d10t"])
        if not negative < 0.5 < positive:
            failures.append(f"use_normalizer={is_enabled}: the classes are not separated")
        if (abs(obfuscated - positive) < 1e-5) != is_enabled:
            failures.append(f"use_normalizer={is_enabled}: unexpected score for obfuscated text")

        # One of three identical texts is positive, which wins only with class weights.
        texts = ["same", "same", "same", "other"]
        y_true = [True, False, False, False]
        classifier = _fit_small_dataset(texts, y_true, use_class_weights=is_enabled)
        if (classifier.predict_probabilities(["same"])[0] > 0.5) != is_enabled:
            failures.append(f"use_class_weights={is_enabled}: unexpected score for the rare class")
    return failures


if __name__ == "__main__":
    sys.exit("\n".join(check_training_options()) or None)
