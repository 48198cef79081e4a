"""Reproduce the tables of Gémes, Kovács, Reichel and Recski (2021) on HASOC.

    python -m benchmarks.rules.study DATA OUTPUT

It prints Markdown, and writes the mined rules and a list of errors to OUTPUT. No setting is
selected on test files. For the paper's settings, add:

    --encoder google-bert/bert-base-uncased --rate 1e-5 --batch-size 8 --epochs 1 2 3 4
    --ablate-since 2019
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.rules.classifier import DEFAULT_MODEL, DEFAULT_REVISION
from benchmarks.rules.encoders import EncoderExperiments
from benchmarks.rules.fine_grained import NEGATIVE_CLASS, fit_forest, select_fine_classes
from benchmarks.rules.hasoc import YEARS, HasocSplits, get_offensive_labels, load_hasoc
from modsieve.pipeline.scoring import compute_vote_log_odds
from modsieve.posts import Post
from modsieve.rules.loader import read_rules
from modsieve.rules.schema import Rule
from modsieve.tools.rule_mining.dataset import RuleDataset, to_index_set
from modsieve.tools.rule_mining.rule_files import FILE_HEADER, format_rule
from modsieve.tools.rule_mining.suggest import MiningConfig, select_suggestions, suggest_rules
from modsieve.tools.rule_mining.vote import fit_vote

PAPER_PRECISION = 0.872
PAPER_RECALL = 0.451
FINE_CLASSES = ("HATE", "OFFN", "PRFN")
ERROR_SAMPLE_SIZE = 150


def create_dataset(posts: Sequence[Post]) -> RuleDataset:
    """Return `posts` with the task 1A label."""
    return RuleDataset(posts, "offensive")


def to_flags(indexes: set[int], dataset: RuleDataset) -> list[bool]:
    """Return, for every post of `dataset`, whether its index is in `indexes`."""
    return [index in indexes for index in range(len(dataset.posts))]


def print_table(title: str, dataset: RuleDataset, predictions: Mapping[str, set[int]]) -> None:
    """Print one row of class metrics for every system."""
    print(f"\n{title}\n\n| System | HOF P / R / F | NOT P / R / F | Macro F |\n|---|---|---|---|")
    for system, predicted in predictions.items():
        *classes, macro = dataset.compute_class_metrics(predicted).values()
        cells = [" / ".join(f"{100 * value:.1f}" for value in row.values()) for row in classes]
        print(f"| {system} | {' | '.join(cells)} | {100 * macro['f1']:.1f} |")


def mine_rule_sets(splits: HasocSplits) -> dict[str, list[Rule]]:
    """For each ranking, return the rules that most exceed the paper's metrics on validation."""
    validation = create_dataset(splits.select_years(2021).validation)

    def compute_margin(rules: list[Rule]) -> float:
        metrics = validation.compute_metrics(validation.find_flagged(rules))
        return min(metrics.precision - PAPER_PRECISION, metrics.recall - PAPER_RECALL)

    rules_by_ranking = {}
    for ranking in ("weight", "tree"):
        candidates = {}
        for first_year in (2021, 2020):
            train = create_dataset(splits.select_years(first_year).train)
            suggestions = suggest_rules(train, MiningConfig(ranking=ranking))
            for precision, count in product((0.8, 0.85, 0.9), (5, 10)):
                config = MiningConfig(
                    ranking=ranking, min_precision=precision, min_true_positives=count
                )
                selected = select_suggestions(suggestions, train, config)
                candidates[first_year, config] = [suggestion.rule for suggestion in selected]
        first_year, config = max(candidates, key=lambda key: compute_margin(candidates[key]))
        rules = candidates[first_year, config]
        rules_by_ranking[ranking] = rules
        print(
            f"{len(rules)} rules from {first_year}, margin {compute_margin(rules):+.1%}: {config}"
        )
    return rules_by_ranking


def convert_to_word_rules(rules: Iterable[Rule]) -> list[Rule]:
    """Convert single-node rules to words, for posts with no graph. Edge rules are dropped."""
    nodes = (re.fullmatch(r"\(\w+ / (\S+)\)", rule.graph[0]) for rule in rules)
    words = [node[1].replace("QUOTE", "").replace("HYPHEN", "-") for node in nodes if node]
    return [Rule(name="words", label="offensive", words=tuple(words))]


def run_task_1a(
    experiments: EncoderExperiments, published_rules: list[Rule], output_directory: Path
) -> None:
    """Compare the encoder, the rules, their union and their vote on the 2021 test set."""
    splits = experiments.splits
    mined_rules = mine_rule_sets(splits)
    for ranking, rules in mined_rules.items():
        content = FILE_HEADER + "".join(map(format_rule, rules))
        (output_directory / f"mined-{ranking}.toml").write_text(content)

    test = create_dataset(splits.test_by_year[2021])
    validation = create_dataset(splits.validation)
    probabilities = experiments.predict_offensive()
    predictions = {"Encoder": to_index_set(probabilities["2021"] >= 0.5)}
    # The validation posts have no graphs, so the published rules' vote is fitted on their words.
    for name, test_rules, validation_rules in (
        ("published", published_rules, convert_to_word_rules(published_rules)),
        ("mined", mined_rules["weight"], mined_rules["weight"]),
    ):
        vote = fit_vote(
            probabilities["validation"],
            to_flags(validation.find_flagged(validation_rules), validation),
            get_offensive_labels(splits.validation),
        )
        flagged = test.find_flagged(test_rules)
        log_odds = compute_vote_log_odds(vote, probabilities["2021"], to_flags(flagged, test))
        predictions[f"Rules, {name}"] = flagged
        predictions[f"Union, {name} rules"] = flagged | predictions["Encoder"]
        predictions[f"Vote, {name} rules"] = to_index_set(log_odds >= 0)
    predictions["Rules, mined with the tree ranking"] = test.find_flagged(mined_rules["tree"])
    print_table("Task 1A, 2021 test set", test, predictions)


def run_ablation(experiments: EncoderExperiments, first_year: int) -> None:
    """Compare encoders with and without the normalizer and the class weights."""
    predictions = {}
    for name, use_normalizer, use_class_weights in (
        ("Plain", False, False),
        ("Normalizer", True, False),
        ("Weighted loss", False, True),
        ("Both", True, True),
    ):
        probabilities = experiments.predict_offensive(use_normalizer, use_class_weights, first_year)
        predictions[name] = to_index_set(probabilities["2021"] >= 0.5)
    test = create_dataset(experiments.splits.test_by_year[2021])
    print_table(f"Encoders trained on years from {first_year}; 2021 test set", test, predictions)


def run_earlier_years(
    experiments: EncoderExperiments, published_rules: list[Rule], output_directory: Path
) -> None:
    """Compare the encoder and the published rules on the 2019 and 2020 test sets."""
    test_by_year = experiments.splits.test_by_year
    test = create_dataset(test_by_year[2019] + test_by_year[2020])
    probabilities = experiments.predict_offensive()
    encoder = to_index_set(np.concatenate([probabilities["2019"], probabilities["2020"]]) >= 0.5)
    same_year_rules = set()
    for year in (2019, 2020):
        rules = read_rules(Path(__file__).with_name(f"published-{year}.toml"))
        flagged = test.find_flagged(convert_to_word_rules(rules))
        same_year_rules |= {index for index in flagged if test.posts[index].meta["year"] == year}
    latest_rules = test.find_flagged(convert_to_word_rules(published_rules))
    predictions = {
        "Encoder": encoder,
        "Same-year rules": same_year_rules,
        "2021 rules": latest_rules,
        "Union, same-year rules": encoder | same_year_rules,
        "Union, 2021 rules": encoder | latest_rules,
    }
    print_table("2019 and 2020 test sets; single-node rules as words", test, predictions)

    errors = test.sample_errors({"encoder": encoder, "rules": same_year_rules}, ERROR_SAMPLE_SIZE)
    lines = [json.dumps(error) + "\n" for error in errors]
    (output_directory / "errors.jsonl").write_text("".join(lines))
    counts = Counter(f"{error['error']} by {' and '.join(error['by'])}" for error in errors)
    print(
        f"\nOf {ERROR_SAMPLE_SIZE} random posts, {ERROR_SAMPLE_SIZE - len(errors)} are correct in "
        f"both systems; {dict(counts)}"
    )


def run_task_1b(experiments: EncoderExperiments) -> None:
    """Compare one-against-rest encoders and a random forest on the four 2021 classes."""
    splits = experiments.splits.select_years(2021)
    test_posts = splits.test_by_year[2021]
    train_posts = splits.train + splits.validation
    by_class = {name: experiments.predict_fine_class(name)["2021"] for name in FINE_CLASSES}
    offensive_probabilities = experiments.predict_offensive()["2021"]
    forest = fit_forest(train_posts, [post.meta["fine"] for post in train_posts])
    predictions = {
        "Three encoders; NONE by task 1A": select_fine_classes(by_class, offensive_probabilities),
        "Three encoders; NONE if all are below 0.5": select_fine_classes(by_class),
        "Random forest": forest.predict(test_posts),
    }
    classes = [*FINE_CLASSES, NEGATIVE_CLASS]
    y_true = [post.meta["fine"] for post in test_posts]
    print(f"\nTask 1B, 2021 test set\n\n| System | {' | '.join(classes)} | Macro F |")
    print("|---" * 6 + "|")
    for system, y_pred in predictions.items():
        scores = 100 * f1_score(y_true, y_pred, labels=classes, average=None)
        cells = [f"{score:.1f}" for score in (*scores, scores.mean())]
        print(f"| {system} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--encoder", default=DEFAULT_MODEL)
    parser.add_argument("--rate", type=float, default=1e-4, help="the learning rate")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, nargs="+", default=[1], help="validation selects one")
    parser.add_argument("--ablate-since", type=int, default=2021, choices=YEARS)
    arguments = parser.parse_args()

    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    experiments = EncoderExperiments(
        load_hasoc(arguments.data_directory),
        arguments.output_directory,
        arguments.encoder,
        DEFAULT_REVISION if arguments.encoder == DEFAULT_MODEL else None,
        arguments.rate,
        arguments.batch_size,
        arguments.epochs,
    )
    published_rules = read_rules(arguments.data_directory / "amr/hasoc2021_rules.json")
    run_task_1a(experiments, published_rules, arguments.output_directory)
    run_ablation(experiments, arguments.ablate_since)
    run_earlier_years(experiments, published_rules, arguments.output_directory)
    run_task_1b(experiments)


if __name__ == "__main__":
    main()
