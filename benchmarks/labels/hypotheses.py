"""Reproduces Vecchi, Barbon Junior and Paraiso (2024): plain, mixed and tuned hypotheses.

    python benchmarks/labels/hypotheses.py DATA OUT

Each part writes JSON and a plot to OUT. Tuning resumes from its checkpoint there, so delete that
after changing the training. The paper's scale is `--train-size 33000 --max-chars 400 --epochs 20`.
"""

from functools import cache
from pathlib import Path

import typer
from data import load_posts, remove_overlap

from modsieve.cli.commands.hypothesis import PAPER_SENTENCE
from modsieve.cli.options import prepare_process
from modsieve.cli.studies import print_study
from modsieve.models.device import select_device
from modsieve.models.hypothesis import Hypothesis, load_hypothesis
from modsieve.models.loader import load_encoder
from modsieve.policy import load_policy
from modsieve.policy.defaults import DEFAULT_JUDGE_MODEL
from modsieve.tools.datasets import LabeledDataset
from modsieve.tools.research.hypotheses import experiments
from modsieve.tools.research.hypotheses.experiments import ABLATION_MODES, HypothesisEvaluator
from modsieve.tools.research.hypotheses.soft_prompts import find_nearest_words
from modsieve.tools.research.tables import StudyTable
from modsieve.tools.research.training_examples import build_training_examples
from modsieve.tools.training.tune_judge import tune_hypothesis

CANDIDATES = (
    PAPER_SENTENCE,
    "Hate",
    "That contains hate speech.",
    "this sentence contains offensive language",
    "This text attacks a group of people.",
)
COMBINATIONS = ((2, 3, 6), (3, 5, 6), (2, 3, 5, 6))
HATECHECK_FIELDS = ("functionality", "target")


def main(
    data_directory: Path,
    output_directory: Path,
    parts: str = "rank,plain,words,hatecheck,dynahate,tokens,adapter",
    train_size: int = 1_920,
    max_chars: int = 160,
    epochs: int = 1,
    hatecheck_size: int = 1_000,
    dynahate_size: int = 200,
    ranking_size: int = 150,
    ablation_size: int = 120,
) -> None:
    prepare_process()
    output_directory.mkdir(parents=True, exist_ok=True)
    encoder = load_encoder(DEFAULT_JUDGE_MODEL, select_device())

    def create_evaluator(source: str, split: str, limit: int) -> HypothesisEvaluator:
        posts = load_posts(data_directory, source, split)
        return HypothesisEvaluator(encoder, LabeledDataset.from_posts(posts, "hate", limit=limit))

    hatecheck = create_evaluator("hatecheck", "test", hatecheck_size)
    dynahate = create_evaluator("dynahate", "test", dynahate_size)

    @cache
    def tune_paper_sentence() -> Hypothesis:
        test_sets = [load_posts(data_directory, name, "test") for name in ("hatecheck", "dynahate")]
        posts = load_posts(data_directory, "dynahate", "train")
        posts = remove_overlap([post for post in posts if len(post.text) <= max_chars], *test_sets)
        dataset = LabeledDataset.from_posts(posts, "hate", limit=train_size)
        examples = build_training_examples(dataset, epochs)
        checkpoint_path = output_directory / "tuning.pt"
        return tune_hypothesis(encoder, PAPER_SENTENCE, examples, {"hate": 1.0}, 0, checkpoint_path)

    def evaluate_variants(evaluator: HypothesisEvaluator, *fields: str) -> list[StudyTable]:
        variants = experiments.build_variants(encoder, tune_paper_sentence(), COMBINATIONS)
        return [
            experiments.compare_variants(evaluator, variants),
            *(experiments.compare_by_group(evaluator, variants, field) for field in fields),
        ]

    def evaluate_shipped_adapter() -> list[StudyTable]:
        label = load_policy("default").labels["hate"]
        variants = {"adapter": load_hypothesis(label.tuned, DEFAULT_JUDGE_MODEL, label.hypothesis)}
        tables = [
            experiments.compare_by_group(hatecheck, variants, field) for field in HATECHECK_FIELDS
        ]
        return [*tables, experiments.compare_by_group(dynahate, variants)]

    def rank_candidates() -> list[StudyTable]:
        evaluator = create_evaluator("dynahate", "dev", ranking_size)
        return [experiments.rank_sentences(evaluator, CANDIDATES)]

    def ablate_tokens() -> list[StudyTable]:
        evaluator = create_evaluator("hatecheck", "test", ablation_size)
        return [experiments.ablate_tokens(evaluator, tune_paper_sentence(), ABLATION_MODES)]

    studies = {
        "rank": rank_candidates,
        "plain": lambda: [experiments.rank_sentences(hatecheck, [PAPER_SENTENCE])],
        "words": lambda: [find_nearest_words(encoder, tune_paper_sentence(), 4)],
        "hatecheck": lambda: evaluate_variants(hatecheck, *HATECHECK_FIELDS),
        "dynahate": lambda: evaluate_variants(dynahate),
        "tokens": ablate_tokens,
        "adapter": evaluate_shipped_adapter,
    }
    for part in parts.split(","):
        print_study(part, studies[part](), output_directory)


if __name__ == "__main__":
    typer.run(main)
