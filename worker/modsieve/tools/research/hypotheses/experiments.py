"""Evaluates hypotheses on labeled posts: ranking, ablation and comparison by group."""

from collections.abc import Mapping, Sequence
from typing import Literal, get_args

import numpy as np
from sklearn.metrics import roc_auc_score

from modsieve.array_types import BoolArray, Float64Array
from modsieve.models.encoder import Encoder
from modsieve.models.hypothesis import Hypothesis
from modsieve.tools.datasets import LabeledDataset
from modsieve.tools.metrics import Outcomes, compute_macro_f1, run_paired_test
from modsieve.tools.research.groups import build_group_masks
from modsieve.tools.research.hypotheses.scoring import DecisionRule, compute_log_odds
from modsieve.tools.research.hypotheses.soft_prompts import (
    combine_tokens,
    isolate_token,
    list_tokens,
)
from modsieve.tools.research.tables import PlotSpec, Row, StudyTable
from modsieve.tools.training.loop import hash_tensors

AblationMode = Literal["isolated", "individual", "cumulative"]
ABLATION_MODES: tuple[AblationMode, ...] = get_args(AblationMode)


class HypothesisEvaluator:
    """Scores hypotheses on one dataset, and caches the scores by hypothesis content."""

    def __init__(
        self, encoder: Encoder, dataset: LabeledDataset, rule: DecisionRule = "contradiction"
    ) -> None:
        self.encoder = encoder
        self.dataset = dataset
        self._rule = rule
        self._cache: dict[tuple[str, str], Float64Array] = {}

    def _compute_scores(self, hypothesis: Hypothesis) -> Float64Array:
        key = (hypothesis.text, hash_tensors(hypothesis.to_tensors()))
        if key not in self._cache:
            self._cache[key] = compute_log_odds(
                self.encoder, hypothesis, self.dataset.label_name, self.dataset.texts, self._rule
            )
        return self._cache[key]

    def compute_correct_mask(self, hypothesis: Hypothesis) -> BoolArray:
        """Return whether each post is classified correctly."""
        return np.asarray((self._compute_scores(hypothesis) >= 0) == self.dataset.targets)

    def compute_metrics(self, hypothesis: Hypothesis) -> Row:
        """Return the accuracy, macro-F1 and AUROC."""
        scores = self._compute_scores(hypothesis)
        return {
            "accuracy": float(self.compute_correct_mask(hypothesis).mean()),
            "macro_f1": compute_macro_f1(self.dataset.targets, scores >= 0),
            "auroc": float(roc_auc_score(self.dataset.targets, scores)),
        }

    def compute_p_value(self, baseline: Hypothesis, candidate: Hypothesis) -> float:
        """Run McNemar's test on the two hypotheses' predictions."""
        targets = self.dataset.targets
        baseline_outcomes = Outcomes.from_arrays(targets, self._compute_scores(baseline) >= 0)
        candidate_outcomes = Outcomes.from_arrays(targets, self._compute_scores(candidate) >= 0)
        return run_paired_test(baseline_outcomes, candidate_outcomes).p_value


def rank_sentences(
    evaluator: HypothesisEvaluator, sentences: Sequence[str], metric: str = "accuracy"
) -> StudyTable:
    """Evaluate untuned hypotheses, and sort them by descending `metric`."""
    rows = [
        {"hypothesis": sentence} | evaluator.compute_metrics(Hypothesis(sentence))
        for sentence in sentences
    ]
    rows.sort(key=lambda row: row[metric], reverse=True)
    title = f"Plain hypotheses on {len(evaluator.dataset.texts):,} posts, best {metric} first"
    return StudyTable("ranking", title, rows, PlotSpec("bars", "hypothesis", ["accuracy", "auroc"]))


def build_variants(
    encoder: Encoder, tuned: Hypothesis, combinations: Sequence[Sequence[int]] = ()
) -> dict[str, Hypothesis]:
    """Return the paper's H (`plain`), one CH for each set of positions, and OH (`tuned`)."""
    variants = {"plain": Hypothesis(tuned.text)}
    for positions in combinations:
        name = "{" + ",".join(map(str, positions)) + "}"
        variants[name] = combine_tokens(encoder, tuned, positions)
    variants["tuned"] = tuned
    return variants


def compare_variants(
    evaluator: HypothesisEvaluator, variants: Mapping[str, Hypothesis]
) -> StudyTable:
    """Evaluate the result of `build_variants`, and test each against `plain` and `tuned`."""
    rows = [
        {
            "hypothesis": name,
            **evaluator.compute_metrics(hypothesis),
            "p_against_plain": evaluator.compute_p_value(variants["plain"], hypothesis),
            "p_against_tuned": evaluator.compute_p_value(variants["tuned"], hypothesis),
        }
        for name, hypothesis in variants.items()
    ]
    title = f"Plain, mixed and tuned on {len(evaluator.dataset.texts):,} posts, with McNemar's test"
    return StudyTable("combinations", title, rows, PlotSpec("bars", "hypothesis", ["accuracy"]))


def ablate_tokens(
    evaluator: HypothesisEvaluator, tuned: Hypothesis, modes: Sequence[AblationMode]
) -> StudyTable:
    """Measure the accuracy with each tuned token, in each of `modes`."""
    encoder = evaluator.encoder
    rows = []
    for position, token in enumerate(list_tokens(encoder, tuned.text)):
        variants = {
            "isolated": isolate_token(encoder, tuned, position),
            "individual": combine_tokens(encoder, tuned, [position]),
            "cumulative": combine_tokens(encoder, tuned, range(position + 1)),
        }
        row: Row = {"token": f"{position} {token}"}
        for mode in modes:
            row[mode] = float(evaluator.compute_correct_mask(variants[mode]).mean())
        rows.append(row)
    title = "Accuracy with one tuned token: isolated, in its sentence, and with all before it"
    return StudyTable("tokens", title, rows, PlotSpec("bars", "token", modes))


def compare_by_group(
    evaluator: HypothesisEvaluator, variants: Mapping[str, Hypothesis], field: str | None = None
) -> StudyTable:
    """Measure accuracy overall and by `field`. A group's negatives get an additional row."""
    targets = evaluator.dataset.targets
    group_masks = {"all": np.ones_like(targets)}
    if field:
        group_masks |= build_group_masks(evaluator.dataset, field)
    row_masks = []
    for group, mask in group_masks.items():
        row_masks.append((group, mask))
        if targets[mask].any() and not targets[mask].all():
            row_masks.append((f"{group}, harmless", mask & ~targets))
    correct_masks = {
        name: evaluator.compute_correct_mask(hypothesis) for name, hypothesis in variants.items()
    }
    rows = [
        {"group": group, "posts": int(mask.sum())}
        | {name: float(is_correct[mask].mean()) for name, is_correct in correct_masks.items()}
        for group, mask in row_masks
    ]
    title = f"Accuracy by {field}" if field else "Accuracy"
    plot = PlotSpec("bars", "group", list(variants))
    return StudyTable(f"by_{field or 'class'}", title, rows, plot)
