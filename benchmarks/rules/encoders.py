"""Train the study's encoders. Predictions are cached, so a second run trains nothing."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.rules.classifier import BinaryClassifier, TrainingConfig
from benchmarks.rules.hasoc import HasocSplits, get_offensive_labels
from modsieve.array_types import Float64Array
from modsieve.posts import Post
from modsieve.tools.metrics import compute_macro_f1

Predictions = dict[str, Float64Array]
"""Probabilities for `validation`, and for every test year."""


@dataclass
class EncoderExperiments:
    """Fine-tunes one base model in the study's configurations."""

    splits: HasocSplits
    cache_directory: Path
    model_name: str
    revision: str | None
    learning_rate: float
    batch_size: int
    epoch_counts: Sequence[int]
    """With several, validation macro-F1 selects one, and it is retrained with those posts too."""
    _base_classifier: BinaryClassifier | None = field(default=None, init=False)

    def predict_offensive(
        self, use_normalizer: bool = True, use_class_weights: bool = True, first_year: int = 2019
    ) -> Predictions:
        """Predict HOF against NOT, training and predicting on the years from `first_year`."""
        splits = self.splits.select_years(first_year)
        config = self._select_config(splits, use_normalizer, use_class_weights)
        predictions = self._predict_offensive(config, splits.train, splits)
        if len(self.epoch_counts) == 1:
            return predictions
        retrained = self._predict_offensive(config, splits.train + splits.validation, splits)
        return retrained | {"validation": predictions["validation"]}

    def predict_fine_class(self, class_name: str) -> Predictions:
        """Predict one task 1B class against the rest, warm-started from the task 1A encoder."""
        config = self._select_config(self.splits, use_normalizer=True, use_class_weights=True)
        splits = self.splits.select_years(2021)

        def train_classifier() -> BinaryClassifier:
            if self._base_classifier is None:
                self._base_classifier = self._train_offensive(config, self.splits.train)
            classifier = BinaryClassifier(self.model_name, self.revision, config)
            classifier.load_encoder_weights(self._base_classifier)
            y_true = [post.meta["fine"] == class_name for post in splits.train]
            classifier.fit([post.text for post in splits.train], y_true)
            return classifier

        return self._load_or_predict((class_name, config), train_classifier, splits)

    def _select_config(
        self, splits: HasocSplits, use_normalizer: bool, use_class_weights: bool
    ) -> TrainingConfig:
        def compute_validation_f1(config: TrainingConfig) -> float:
            probabilities = self._predict_offensive(config, splits.train, splits)["validation"]
            return compute_macro_f1(get_offensive_labels(splits.validation), probabilities >= 0.5)

        configs = [
            TrainingConfig(
                use_normalizer, use_class_weights, epoch_count, self.learning_rate, self.batch_size
            )
            for epoch_count in self.epoch_counts
        ]
        return max(configs, key=compute_validation_f1)

    def _train_offensive(self, config: TrainingConfig, posts: list[Post]) -> BinaryClassifier:
        classifier = BinaryClassifier(self.model_name, self.revision, config)
        classifier.fit([post.text for post in posts], get_offensive_labels(posts))
        return classifier

    def _predict_offensive(
        self, config: TrainingConfig, posts: list[Post], splits: HasocSplits
    ) -> Predictions:
        cache_key = ("HOF", config, len(posts))
        return self._load_or_predict(
            cache_key, lambda: self._train_offensive(config, posts), splits
        )

    def _load_or_predict(
        self,
        cache_key: object,
        train_classifier: Callable[[], BinaryClassifier],
        splits: HasocSplits,
    ) -> Predictions:
        digest = hashlib.sha256(repr((self.model_name, self.revision, cache_key)).encode())
        path = self.cache_directory / f"encoder-{digest.hexdigest()[:12]}.npz"
        if not path.exists():
            classifier = train_classifier()
            posts_by_split = {"validation": splits.validation, **splits.test_by_year}
            predictions = {
                str(split): classifier.predict_probabilities([post.text for post in posts])
                for split, posts in posts_by_split.items()
            }
            np.savez(path, allow_pickle=False, **predictions)
        return dict(np.load(path))
