"""Evaluates prototypes by layer, across datasets, by sample size, and with a layer removed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import ttest_rel
from torch import Tensor

from modsieve.array_types import BoolArray
from modsieve.errors import ModsieveError
from modsieve.tools.datasets import DatasetSplit, LabeledDataset
from modsieve.tools.metrics import compute_macro_f1
from modsieve.tools.research.prototypes.class_means import (
    compute_class_means,
    compute_cosine_margins,
)
from modsieve.tools.research.prototypes.layerwise_model import LayerwiseModel
from modsieve.tools.research.tables import PlotSpec, Row, StudyTable


@dataclass(frozen=True)
class EncodedSplit:
    """One dataset's `[texts, hidden_size]` states at one model's last layer."""

    split: DatasetSplit
    train_states: Tensor
    test_states: Tensor
    head_predictions: BoolArray | None

    def predict_test(self, prototype_source: "EncodedSplit") -> BoolArray:
        """Classify the test posts with prototypes from the training set of `prototype_source`."""
        prototypes = compute_class_means(
            prototype_source.train_states, prototype_source.split.train.targets
        )
        return compute_cosine_margins(self.test_states, prototypes) > 0

    def compute_test_f1(self, predictions: BoolArray) -> float:
        """Return the macro-F1 of `predictions` for the test posts."""
        return compute_macro_f1(self.split.test.targets, predictions)


def encode_split(
    model: LayerwiseModel, split: DatasetSplit, skipped_layer: int | None = None
) -> EncodedSplit:
    """Encode the training and test posts, and keep only the last layer's states."""
    train = model.encode_texts(split.train.texts, skipped_layer)
    test = model.encode_texts(split.test.texts, skipped_layer)
    return EncodedSplit(
        split,
        train.pooled_states[:, -1].clone(),
        test.pooled_states[:, -1].clone(),
        test.head_predictions,
    )


def evaluate_layers(
    model: LayerwiseModel, dataset: LabeledDataset, prototypes: Tensor
) -> StudyTable:
    """Classify `dataset` by the nearest prototype at each layer."""
    margins = compute_cosine_margins(model.encode_texts(dataset.texts).pooled_states, prototypes)
    rows = [
        {
            "layer": layer,
            "macro_f1": compute_macro_f1(dataset.targets, predictions),
            "accuracy": (predictions == dataset.targets).mean(),
        }
        for layer, predictions in enumerate(margins.T > 0, 1)
    ]
    title = f"The nearest prototype at each layer, on {len(dataset.texts):,} held-out posts"
    return StudyTable("layers", title, rows, PlotSpec("lines", "layer", ["macro_f1"]))


def evaluate_transfer(
    splits_by_model: Mapping[str, Mapping[str, EncodedSplit]],
) -> list[StudyTable]:
    """Evaluate each model on each dataset, and each dataset with the others' prototypes.

    Args:
        splits_by_model: By model name, then by dataset name. For prototype transfer, a dataset
            uses the model that has its name, or else the first model.
    """
    default_splits = next(iter(splits_by_model.values()))
    dataset_names = list(default_splits)
    prototype_rows: list[Row] = []
    head_rows: list[Row] = []
    for model_name, splits in splits_by_model.items():
        prototype_f1s = {}
        head_f1s = {}
        for name, split in splits.items():
            prototype_f1s[name] = split.compute_test_f1(split.predict_test(split))
            if split.head_predictions is not None:
                head_f1s[name] = split.compute_test_f1(split.head_predictions)
        prototype_rows.append({"model": model_name, **prototype_f1s})
        if head_f1s:
            head_rows.append({"model": model_name, **head_f1s})

    transfer_rows: list[Row] = []
    for target_name in dataset_names:
        splits = splits_by_model.get(target_name, default_splits)
        target = splits[target_name]
        f1s = {name: target.compute_test_f1(target.predict_test(splits[name])) for name in splits}
        in_domain_f1 = f1s[target_name] or np.nan
        relative_f1s = {name: f1 / in_domain_f1 for name, f1 in f1s.items()}
        transfer_rows.append({"tested on": target_name, **relative_f1s})

    model_plot = PlotSpec("matrix", "model", dataset_names)
    return [
        StudyTable(
            "cross_domain", "Macro-F1 with each dataset's prototypes", prototype_rows, model_plot
        ),
        StudyTable("own_head", "Macro-F1 with the classification head", head_rows, model_plot),
        StudyTable(
            "prototype_transfer",
            "Macro-F1 with the column's prototypes, relative to in-domain prototypes",
            transfer_rows,
            PlotSpec("matrix", "tested on", dataset_names),
        ),
    ]


def sweep_sample_sizes(
    splits: Mapping[str, EncodedSplit], sizes: Sequence[int], draw_count: int
) -> StudyTable:
    """Measure macro-F1 over `draw_count` samples of each of `sizes` examples per class.

    Sizes larger than a dataset's minority class are skipped.

    Raises:
        ModsieveError: If that excludes every size.
    """
    rows = []
    for name, encoded in splits.items():
        targets = encoded.split.train.targets
        generator = np.random.default_rng(0)
        indices_by_class = [np.flatnonzero(~targets), np.flatnonzero(targets)]
        max_size = min(map(len, indices_by_class))
        if min(sizes) > max_size:
            raise ModsieveError(f"{name} has only {max_size} examples of its minority class")
        for size in sizes:
            if size > max_size:
                continue
            f1s = []
            for _ in range(draw_count):
                rows_by_class = [
                    generator.choice(indices, size, replace=False) for indices in indices_by_class
                ]
                sample = np.concatenate(rows_by_class)
                prototypes = compute_class_means(encoded.train_states[sample], targets[sample])
                predictions = compute_cosine_margins(encoded.test_states, prototypes) > 0
                f1s.append(encoded.compute_test_f1(predictions))
            rows.append(
                {
                    "set": name,
                    "examples_a_class": size,
                    "macro_f1": np.mean(f1s),
                    "deviation": np.std(f1s),
                }
            )
    plot = PlotSpec("lines", "examples_a_class", ["macro_f1"], "set", has_log_x=True)
    return StudyTable("sweep", f"Examples per class: the mean of {draw_count} draws", rows, plot)


def ablate_layers(model: LayerwiseModel, split: DatasetSplit) -> StudyTable:
    """Skip each layer in turn and refit the prototypes. `p` is a paired t-test on correctness."""
    rows = []
    baseline_correctness = None
    for skipped_layer in (None, *range(model.num_layers)):
        encoded = encode_split(model, split, skipped_layer)
        predictions = encoded.predict_test(encoded)
        correctness = (predictions == split.test.targets).astype(float)
        if baseline_correctness is None:
            baseline_correctness = correctness
        p_value = 1.0
        if (baseline_correctness != correctness).any():
            p_value = float(ttest_rel(baseline_correctness, correctness).pvalue)
        rows.append(
            {
                "without_layer": "none" if skipped_layer is None else str(skipped_layer + 1),
                "macro_f1": encoded.compute_test_f1(predictions),
                "p": p_value,
            }
        )
    title = "One layer removed, against the full model"
    return StudyTable("removed", title, rows, PlotSpec("bars", "without_layer", ["macro_f1"]))
