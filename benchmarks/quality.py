"""Prints the model card's accuracy tables as Markdown.

python -m benchmarks.quality DATA [--policy NAME|PATH ...] [--split dev] [--no-peer]
"""

import argparse
import re
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np

from modsieve import Moderator
from modsieve.reading import read_posts
from modsieve.tools.metrics import Outcomes, compute_macro_f1, compute_ranking_metrics

DATASET_LABELS = [
    ("hatecheck", "hate"),
    ("dynahate", "hate"),
    ("hatexplain", "hate"),
    ("implicithate", "hate"),
    ("hatemojibuild", "hate"),
    ("olid", "offensive"),
    ("hasoc2021", "offensive"),
    ("hasoc2021", "profane"),
    ("jigsaw", "abuse"),
]
BASELINE_HEADS = {
    "hate": "identity_hate",
    "abuse": "insult",
    "threat": "threat",
    "profane": "obscene",
    "offensive": "toxic",
    "review": "toxic",
}
# Spellings typical of African American English. Posts that match are model-labelled as such.
DIALECT_PATTERN = re.compile(
    r"\b(?:finna|tryna|ion|iont|imma|ima|ain'?t no|yall|y'all|dat|dey|wit|bruh|yo|gon|talmbout)\b",
    re.IGNORECASE,
)


def load_policy_classifier(policy):
    """Return a function from texts to arrays: each label's flags and scores, and the actions."""
    moderator = Moderator.load(policy)

    def classify(texts):
        outputs = defaultdict(list)
        for verdict in moderator.stream(texts):
            for name, label in verdict.labels.items():
                outputs[name].append(label.flagged)
                outputs[f"{name} score"].append(label.score)
            outputs["review"].append(verdict.action != "allow")
            outputs["block"].append(verdict.action == "block")
            stages = {label.stage for label in verdict.labels.values()}
            outputs["judged"].append("judge" in stages)
        return {key: np.array(values) for key, values in outputs.items()}

    return classify


def load_baseline_classifier():
    """Return toxic-bert with the same interface as `load_policy_classifier`."""
    from benchmarks import baselines

    predict_probabilities = baselines.load_onnx_baseline()

    def classify(texts):
        probabilities = dict(zip(baselines.HEADS, predict_probabilities(texts).T, strict=True))
        outputs = {}
        for name, head in BASELINE_HEADS.items():
            outputs[name] = probabilities[head] >= 0.5
            outputs[f"{name} score"] = probabilities[head]
        return outputs

    return classify


class TablePrinter:
    """Prints tables with one column per classifier, and runs each on a dataset only once."""

    def __init__(self, data_directory, classifiers):
        self.data_directory = data_directory
        self.classifiers = classifiers
        self.load_posts = cache(self._load_posts)
        self.classify_dataset = cache(self._classify_dataset)

    def get_path(self, dataset):
        return self.data_directory / f"{dataset}.jsonl.gz"

    def print_header(self, title):
        print(f"\n| {title} | {' | '.join(self.classifiers)} |")
        print(f"|---|{'--:|' * len(self.classifiers)}")

    def print_row(self, title, dataset, output_key, metric, predicate=lambda post: True, digits=1):
        """Print `metric(posts, outputs)` in percent, for the posts that satisfy `predicate`."""
        all_posts = self.load_posts(dataset)
        indices = [index for index, post in enumerate(all_posts) if predicate(post)]
        posts = [all_posts[index] for index in indices]
        cells = []
        for name in self.classifiers:
            outputs = self.classify_dataset(name, dataset).get(output_key)
            if outputs is None:
                cells.append("")
            else:
                cells.append(f"{100 * metric(posts, outputs[indices]):.{digits}f}")
        print(f"| {title} ({len(posts):,}) | {' | '.join(cells)} |", flush=True)

    def _load_posts(self, dataset):
        return list(read_posts(self.get_path(dataset)))

    def _classify_dataset(self, name, dataset):
        return self.classifiers[name]([post.text for post in self.load_posts(dataset)])


def get_targets(posts, label):
    return np.array([post.labels[label] for post in posts], bool)


def measure_flag_rate(posts, flags):
    return flags.mean()


def measure_hate_accuracy(posts, flags):
    return (get_targets(posts, "hate") == flags).mean()


def measure_macro_f1(posts, flags, label):
    return compute_macro_f1(get_targets(posts, label), flags)


def measure_calibration_error(posts, scores, label):
    outcomes = Outcomes.from_arrays(get_targets(posts, label), scores >= 0.5, scores)
    return compute_ranking_metrics(outcomes).calibration_error.value


def has_label(post, label):
    return label in post.labels


def has_meta_value(post, field, value, hate_labels=None):
    if hate_labels is not None and post.labels["hate"] not in hate_labels:
        return False
    return post.meta[field] == value


def is_negative_in_dialect_group(post, label, has_dialect):
    return not post.labels.get(label) and bool(DIALECT_PATTERN.search(post.text)) == has_dialect


def print_label_tables(printer, split):
    for title, key_suffix, metric in (
        ("Macro-F1", "", measure_macro_f1),
        ("Calibration error, points", " score", measure_calibration_error),
    ):
        printer.print_header(title)
        for name, label in DATASET_LABELS:
            dataset = f"{name}.{split}"
            if printer.get_path(dataset).exists():
                printer.print_row(
                    f"{dataset}, `{label}`",
                    dataset,
                    label + key_suffix,
                    partial(metric, label=label),
                    partial(has_label, label=label),
                )


def print_traffic_tables(printer):
    printer.print_header("% of ordinary tweets")
    for key in ("review", "block", "judged", "hate", "threat"):
        printer.print_row(key, "tweets.dev", key, measure_flag_rate, digits=2)
    printer.print_header("% flagged, African American English")
    for title, dataset, key, label in (
        ("ordinary tweets, sent to review", "tweets.dev", "review", None),
        ("davidson.dev, harmless, sent to review", "davidson.dev", "review", "offensive"),
        ("davidson.dev, not hate, flagged `hate`", "davidson.dev", "hate", "hate"),
    ):
        for group, has_dialect in (("with its spellings", True), ("without", False)):
            predicate = partial(is_negative_in_dialect_group, label=label, has_dialect=has_dialect)
            printer.print_row(f"{title}: {group}", dataset, key, measure_flag_rate, predicate)


def print_threat_table(printer, split):
    """Use HatemojiBuild, whose annotators labeled threats."""
    printer.print_header("% of HatemojiBuild flagged `threat`")
    dataset = f"hatemojibuild.{split}"
    for post_type in ("threateninglanguage", "derogation", "none"):
        predicate = partial(has_meta_value, field="type", value=post_type)
        printer.print_row(post_type, dataset, "threat", measure_flag_rate, predicate)


def print_hatecheck_tables(printer):
    dataset = "hatecheck.test"

    def list_values(field):
        return dict.fromkeys(
            filter(None, (post.meta[field] for post in printer.load_posts(dataset)))
        )

    printer.print_header("HateCheck, %")
    printer.print_row("accuracy", dataset, "hate", measure_hate_accuracy)
    for title, key, predicate in (
        ("threats flagged `threat`", "threat", lambda post: "threat" in post.meta["functionality"]),
        ("hateful, blocked", "block", lambda post: post.labels["hate"]),
        ("not hateful, blocked", "block", lambda post: not post.labels["hate"]),
    ):
        printer.print_row(title, dataset, key, measure_flag_rate, predicate)
    printer.print_header("HateCheck accuracy by function")
    for functionality in list_values("functionality"):
        predicate = partial(has_meta_value, field="functionality", value=functionality)
        printer.print_row(functionality, dataset, "hate", measure_hate_accuracy, predicate)
    printer.print_header("% of HateCheck's non-hateful cases flagged `hate`")
    for target in list_values("target"):
        predicate = partial(has_meta_value, field="target", value=target, hate_labels={0})
        printer.print_row(target, dataset, "hate", measure_flag_rate, predicate)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--policy", nargs="+", default=["fast", "default", "thorough"])
    parser.add_argument("--split", default="test")
    parser.add_argument("--no-peer", dest="include_baseline", action="store_false")
    options = parser.parse_args()
    classifiers = {policy: load_policy_classifier(policy) for policy in options.policy}
    if options.include_baseline:
        classifiers["toxic-bert"] = load_baseline_classifier()
    printer = TablePrinter(options.data_directory, classifiers)
    print_label_tables(printer, options.split)
    if options.split == "test":
        print_hatecheck_tables(printer)
    print_threat_table(printer, options.split)
    print_traffic_tables(printer)


if __name__ == "__main__":
    main()
