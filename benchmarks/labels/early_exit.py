"""Measures the speedup from early exit on a policy's screen, with margins selected on dev posts.

    python benchmarks/labels/early_exit.py DATA

As in the paper, the prototypes are class means, and all layers use one margin.
"""

from pathlib import Path

import numpy as np
import typer
from data import LABEL_BY_DATASET, load_posts, remove_overlap

from modsieve.cli.options import prepare_process
from modsieve.cli.output import print_rows
from modsieve.tools.datasets import LabeledDataset, normalize_and_truncate, sample_items
from modsieve.tools.research.prototypes import early_exit
from modsieve.tools.research.prototypes.workflows import ModelOptions, load_model

MARGINS = np.arange(0.0, 0.6, 0.01).round(2).tolist()
MAX_DEV_F1_LOSS = 0.005


def main(
    data_directory: Path,
    policy: str = "fast",
    per_class: int = 500,
    test_size: int = 1_000,
    timed_posts: int = 500,
    repeats: int = 3,
) -> None:
    prepare_process()
    model = load_model(ModelOptions(policy))
    tweets = sample_items(load_posts(data_directory, "tweets", "dev"), timed_posts)
    tweet_texts = [normalize_and_truncate(post.text) for post in tweets]

    def measure_dataset(name: str, label_name: str) -> dict:
        test_posts = load_posts(data_directory, name, "test")
        dev_posts = load_posts(data_directory, name, "dev")
        train_posts = remove_overlap(load_posts(data_directory, name, "train"), test_posts)
        train = LabeledDataset.from_posts(train_posts, label_name, limit_per_class=per_class)
        dev = LabeledDataset.from_posts(dev_posts, label_name, limit=test_size)
        test = LabeledDataset.from_posts(test_posts, label_name, limit=test_size)
        train_states, dev_states, test_states = (
            model.encode_texts(dataset.texts).pooled_states for dataset in (train, dev, test)
        )
        candidates = early_exit.build_margin_criteria(train_states, train.targets, MARGINS)
        criteria = [
            candidates[0],
            early_exit.select_smallest_margin(candidates, dev_states, dev.targets, MAX_DEV_F1_LOSS),
        ]
        speedups = early_exit.measure_speedups(model, criteria, test.texts[:timed_posts], repeats)
        table = early_exit.compare_criteria(criteria, test_states, test.targets, speedups)
        baseline, selected = table.rows
        tweet_speedups = early_exit.measure_speedups(model, criteria, tweet_texts, repeats)
        return {
            "dataset": name,
            "margin": selected["setting"],
            "full depth": baseline["macro_f1"],
            "early exit": selected["macro_f1"],
            "mean layer": selected["mean_layer"],
            "wall speedup": selected["by_clock"],
            "CPU speedup": selected["by_cpu"],
            "tweets wall speedup": tweet_speedups[1, 0],
            "tweets CPU speedup": tweet_speedups[1, 1],
        }

    print_rows(measure_dataset(name, label) for name, label in LABEL_BY_DATASET.items())


if __name__ == "__main__":
    typer.run(main)
