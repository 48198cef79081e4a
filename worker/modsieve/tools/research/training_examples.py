"""Converts a dataset to the training loop's input."""

from modsieve.tools.datasets import LabeledDataset
from modsieve.tools.training.corpus import Example


def build_training_examples(dataset: LabeledDataset, epochs: int) -> list[Example]:
    """Return one example for each post, repeated `epochs` times."""
    pairs = zip(dataset.texts, dataset.targets.tolist(), strict=True)
    return [Example(text, {dataset.label_name: float(target)}) for text, target in pairs] * epochs
