"""One function for each `modsieve prototypes` study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from modsieve.errors import ModelError
from modsieve.models.device import select_device
from modsieve.models.loader import load_encoder
from modsieve.tools.datasets import DatasetSplit, LabeledDataset
from modsieve.tools.research.groups import build_group_masks
from modsieve.tools.research.model_names import resolve_model_or_screen
from modsieve.tools.research.prototypes import class_means, early_exit, experiments
from modsieve.tools.research.prototypes.layerwise_model import LayerwiseModel, Pooling
from modsieve.tools.research.prototypes.native_adapter import NativeEncoderAdapter
from modsieve.tools.research.tables import StudyTable

_HISTOGRAM_MAX_F1_LOSS = 0.01


@dataclass(frozen=True)
class ModelOptions:
    """The model to load. `name` is a hub name, a directory, or a policy (for its screen)."""

    name: str
    pooling: Pooling = "mean"
    device: str = "auto"
    precision: str = "auto"


def load_model(options: ModelOptions) -> LayerwiseModel:
    """Load a model on the serving encoder if that supports it, and otherwise on transformers.

    Raises:
        ModsieveError: If neither can load it.
    """
    model_config = resolve_model_or_screen(options.name)
    device_config = select_device(options.device, options.precision)
    try:
        encoder = load_encoder(model_config, device_config)
    except ModelError:
        if model_config.weights:
            raise
        from modsieve.tools.research.prototypes.transformers_adapter import TransformersAdapter

        return TransformersAdapter(model_config, options.pooling, device_config)
    return NativeEncoderAdapter(model_config, options.pooling, encoder)


def build_prototypes(
    dataset: LabeledDataset,
    output_directory: Path,
    options: ModelOptions,
    *,
    limit_per_class: int,
    normalize: bool,
) -> tuple[Path, StudyTable]:
    """Save the class means. Return their file, and their metrics on held-out posts."""
    split = dataset.split_train_test()
    train = LabeledDataset.from_posts(
        split.train.posts, dataset.label_name, limit_per_class=limit_per_class
    )
    model = load_model(options)
    states = model.encode_texts(train.texts).pooled_states
    prototypes = class_means.compute_class_means(states, train.targets, normalize=normalize)
    path = class_means.save_prototypes(prototypes, dataset.label_name, model, output_directory)
    return path, experiments.evaluate_layers(model, split.test, prototypes)


def evaluate_prototypes(path: Path, dataset: LabeledDataset, options: ModelOptions) -> StudyTable:
    """Classify `dataset` with the prototypes in `path`."""
    model = load_model(options)
    prototypes = class_means.load_prototypes(path, dataset.label_name, model)
    return experiments.evaluate_layers(model, dataset, prototypes)


def run_transfer_study(
    splits: Mapping[str, DatasetSplit], options_by_name: Mapping[str, ModelOptions]
) -> list[StudyTable]:
    """Encode every dataset with every model, and call `experiments.evaluate_transfer`."""
    splits_by_model = {}
    for model_name, options in options_by_name.items():
        model = load_model(options)
        splits_by_model[model_name] = {
            name: experiments.encode_split(model, split) for name, split in splits.items()
        }
    return experiments.evaluate_transfer(splits_by_model)


def run_sample_size_study(
    name: str, split: DatasetSplit, sizes: Sequence[int], draw_count: int, options: ModelOptions
) -> StudyTable:
    """Measure macro-F1 by the number of examples per class, for the dataset called `name`."""
    encoded = experiments.encode_split(load_model(options), split)
    return experiments.sweep_sample_sizes({name: encoded}, sizes, draw_count)


def run_early_exit_study(
    split: DatasetSplit,
    options: ModelOptions,
    *,
    margins: Sequence[float] | None = None,
    group_field: str | None = None,
    timed_post_count: int,
    repeats: int = 1,
) -> list[StudyTable]:
    """Compare the exit criteria, and tabulate exit layers by `group_field` or else by class."""
    targets = split.test.targets
    group_masks = {"harmless": ~targets, "flagged": targets}
    if group_field:
        group_masks = build_group_masks(split.test, group_field)
    model = load_model(options)
    train_states = model.encode_texts(split.train.texts).pooled_states
    test_states = model.encode_texts(split.test.texts).pooled_states
    criteria = early_exit.build_all_criteria(
        train_states, split.train.targets, margins or early_exit.DEFAULT_MARGINS
    )
    timed_texts = split.test.texts[:timed_post_count]
    speedups = early_exit.measure_speedups(model, criteria, timed_texts, repeats)
    selected = early_exit.select_smallest_margin(
        criteria, test_states, targets, _HISTOGRAM_MAX_F1_LOSS
    )
    return [
        early_exit.compare_criteria(criteria, test_states, targets, speedups),
        early_exit.compute_exit_histogram(selected, test_states, group_masks),
    ]


def run_layer_ablation(split: DatasetSplit, options: ModelOptions) -> StudyTable:
    """Measure macro-F1 without each layer."""
    return experiments.ablate_layers(load_model(options), split)
