"""Reproduces Proskurina, Carpentier and Velcin (2025): transfer, sample size and early exit.

    python benchmarks/labels/prototypes.py DATA OUT

Each part writes JSON and a plot to OUT, which also caches the fine-tuned models. The paper's scale
is `--model google-bert/bert-base-cased --train-size 20000 --epochs 3 --learning-rate 1e-5
--batch-size 64`. `--policy POLICY` uses that policy's screen for every dataset, without tuning.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import typer
from data import LABEL_BY_DATASET, load_posts, remove_overlap

from modsieve.cli.options import prepare_process
from modsieve.cli.studies import print_study
from modsieve.posts import Post
from modsieve.tools.datasets import DatasetSplit, LabeledDataset
from modsieve.tools.research.model_names import resolve_model
from modsieve.tools.research.prototypes import experiments, workflows
from modsieve.tools.research.prototypes.finetune import FinetuneConfig, finetune_model
from modsieve.tools.research.prototypes.workflows import ModelOptions
from modsieve.tools.research.tables import StudyTable

SWEEP_PAIRS = (
    ("olid", "implicithate"),
    ("olid", "hatexplain"),
    ("sbic", "olid"),
    ("implicithate", "sbic"),
)
SWEEP_SIZES = (5, 10, 50, 200, 500)
GUARD_MODEL = "unitary/toxic-bert"


def main(
    data_directory: Path,
    output_directory: Path,
    parts: str = "transfer,sweep,exits,layers,guard",
    model: str = "sentence-transformers/all-MiniLM-L6-v2",
    policy: str | None = None,
    precision: str = "auto",
    train_size: int = 2_400,
    epochs: int = 1,
    learning_rate: float = 1e-4,
    batch_size: int = 16,
    seed: int = 0,
    per_class: int = 500,
    test_size: int = 600,
    timed_posts: int = 100,
) -> None:
    prepare_process()

    @cache
    def load_train_posts(name: str) -> list[Post]:
        # The datasets overlap, so every test set is excluded from every training set.
        test_sets = [load_posts(data_directory, other, "test") for other in LABEL_BY_DATASET]
        return remove_overlap(load_posts(data_directory, name, "train"), *test_sets)

    @cache
    def load_split(name: str) -> DatasetSplit:
        label = LABEL_BY_DATASET[name]
        test_posts = load_posts(data_directory, name, "test")
        return DatasetSplit(
            LabeledDataset.from_posts(load_train_posts(name), label, limit_per_class=per_class),
            LabeledDataset.from_posts(test_posts, label, limit=test_size),
        )

    def prepare_model(name: str) -> ModelOptions:
        if policy:
            return ModelOptions(policy, "mean", precision=precision)
        base_model = resolve_model(model)
        directory = output_directory / f"{Path(base_model.model).name}-{name}-{seed}"
        if not (directory / "model.safetensors").exists():
            dataset = LabeledDataset.from_posts(
                load_train_posts(name), LABEL_BY_DATASET[name], limit=train_size
            )
            config = FinetuneConfig(epochs, learning_rate, batch_size, seed)
            finetune_model(base_model, dataset, config, directory)
        return ModelOptions(str(directory), "paper", precision=precision)

    @cache
    def encode_split(source: str, target: str) -> experiments.EncodedSplit:
        layerwise_model = workflows.load_model(prepare_model(source))
        return experiments.encode_split(layerwise_model, load_split(target))

    def study_transfer() -> list[StudyTable]:
        sources = [policy] if policy else LABEL_BY_DATASET
        splits_by_model = {
            source: {target: encode_split(source, target) for target in LABEL_BY_DATASET}
            for source in sources
        }
        return experiments.evaluate_transfer(splits_by_model)

    def study_sample_sizes() -> list[StudyTable]:
        pairs = [(policy, name) for name in LABEL_BY_DATASET] if policy else SWEEP_PAIRS
        splits = {f"{source} > {target}": encode_split(source, target) for source, target in pairs}
        return [experiments.sweep_sample_sizes(splits, SWEEP_SIZES, draw_count=50)]

    def study_early_exit() -> list[StudyTable]:
        tables = []
        for name in LABEL_BY_DATASET:
            dataset_tables = workflows.run_early_exit_study(
                load_split(name),
                prepare_model(name),
                group_field="fine" if name == "implicithate" else None,
                timed_post_count=timed_posts,
            )
            for table in dataset_tables:
                title = f"{name}: {table.title}"
                tables.append(replace(table, name=f"{name}_{table.name}", title=title))
        return tables

    def study_guard_model() -> list[StudyTable]:
        splits = {name: load_split(name) for name in LABEL_BY_DATASET}
        options = ModelOptions(GUARD_MODEL, "paper", precision=precision)
        return workflows.run_transfer_study(splits, {GUARD_MODEL: options})

    studies = {
        "transfer": study_transfer,
        "sweep": study_sample_sizes,
        "exits": study_early_exit,
        "layers": lambda: [workflows.run_layer_ablation(load_split("olid"), prepare_model("olid"))],
        "guard": study_guard_model,
    }
    for part in parts.split(","):
        print_study(part, studies[part](), output_directory)


if __name__ == "__main__":
    typer.run(main)
