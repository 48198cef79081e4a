"""Compares early exit by prototype margin, by entropy (DeeBERT) and by `patience` (PABEE)."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import entr
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from modsieve.array_types import BoolArray, Float64Array, Int64Array
from modsieve.pipeline.scoring import find_exit_layers, select_layers, to_probability
from modsieve.tools.metrics import compute_macro_f1
from modsieve.tools.research.prototypes.class_means import (
    compute_class_means,
    compute_cosine_margins,
)
from modsieve.tools.research.prototypes.layerwise_model import LayerwiseModel
from modsieve.tools.research.tables import PlotSpec, StudyTable

DEFAULT_MARGINS = (0.0, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5)
_ENTROPY_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.65)
_WARM_UP_TEXT_COUNT = 32

LayerScorer = Callable[[int, Tensor], Float64Array]
"""Maps a layer's index and pooled states to scores, which are above 0 for the positive class."""


@dataclass(frozen=True)
class ExitCriterion:
    """An exit rule and its threshold, which is None for the full-depth baseline."""

    kind: Literal["none", "margin", "entropy", "patience"]
    threshold: float | None
    score_layer: LayerScorer

    def _should_exit(self, scores: Float64Array) -> BoolArray:
        """Test the last column of `scores`, which is `[texts, layers run so far]`."""
        if self.threshold is None:
            return np.zeros(len(scores), np.bool_)
        if self.kind == "margin":
            return np.asarray(abs(scores[:, -1]) >= self.threshold)
        if self.kind == "entropy":
            probabilities = to_probability(scores[:, -1])
            return np.asarray(entr(probabilities) + entr(1 - probabilities) < self.threshold)
        # PABEE exits when the last `threshold` layers agree.
        recent_signs = np.where(scores[:, -int(self.threshold) :] > 0, 1, -1)
        return np.asarray(abs(recent_signs.sum(1)) == self.threshold)

    def simulate_exits(self, states: Tensor) -> tuple[BoolArray, Int64Array]:
        """Return predictions and one-based exit layers for `[texts, layers, hidden_size]`."""
        layers = range(states.shape[1])
        scores = np.stack([self.score_layer(index, states[:, index]) for index in layers], 1)
        should_exit = np.stack([self._should_exit(scores[:, : index + 1]) for index in layers], 1)
        exit_indices, _ = find_exit_layers(should_exit)
        return select_layers(scores, exit_indices) > 0, exit_indices + 1

    def run_model(
        self, model: LayerwiseModel, texts: Sequence[str]
    ) -> tuple[BoolArray, Int64Array]:
        """Like `simulate_exits`, but run `model` and skip the layers after each exit."""
        scores = np.zeros((len(texts), model.num_layers))
        exit_indices = np.zeros(len(texts), np.int64)

        def test_exits(layer_index: int, text_indices: Int64Array, pooled: Tensor) -> BoolArray:
            exit_indices[text_indices] = layer_index
            is_last_layer = layer_index == model.num_layers - 1
            if self.threshold is not None or is_last_layer:
                scores[text_indices, layer_index] = self.score_layer(layer_index, pooled)
            return self._should_exit(scores[text_indices, : layer_index + 1]) | is_last_layer

        model.run_texts(texts, test_exits)
        return select_layers(scores, exit_indices) > 0, exit_indices + 1


def _fit_logistic_heads(states: Tensor, targets: BoolArray) -> LayerScorer:
    """Fit one logistic regression on each layer of the frozen model."""
    weights = []
    biases = []
    for features in states.double().numpy().swapaxes(0, 1):
        mean = features.mean(0)
        scale = features.std(0).clip(min=1e-6) * np.sqrt(features.shape[1])
        model = LogisticRegression(C=3.0, class_weight="balanced")
        model.fit((features - mean) / scale, targets)
        weights.append(model.coef_[0] / scale)
        biases.append(model.intercept_[0] - weights[-1] @ mean)
    return lambda index, pooled: pooled.numpy() @ weights[index] + biases[index]


def build_margin_criteria(
    states: Tensor, targets: BoolArray, margins: Sequence[float]
) -> list[ExitCriterion]:
    """Fit prototypes on `states`. Return the full-depth baseline, then one criterion per margin."""
    prototypes = compute_class_means(states, targets)

    def score_layer(layer_index: int, pooled: Tensor) -> Float64Array:
        return compute_cosine_margins(pooled, prototypes[layer_index])

    return [
        ExitCriterion("none", None, score_layer),
        *(ExitCriterion("margin", margin, score_layer) for margin in margins),
    ]


def build_all_criteria(
    states: Tensor, targets: BoolArray, margins: Sequence[float] = DEFAULT_MARGINS
) -> list[ExitCriterion]:
    """Return `build_margin_criteria`'s result, then the DeeBERT and PABEE criteria."""
    score_layer = _fit_logistic_heads(states, targets)
    return [
        *build_margin_criteria(states, targets, margins),
        *(ExitCriterion("entropy", entropy, score_layer) for entropy in _ENTROPY_THRESHOLDS),
        *(ExitCriterion("patience", count, score_layer) for count in range(1, states.shape[1])),
    ]


def select_smallest_margin(
    criteria: Sequence[ExitCriterion], states: Tensor, targets: BoolArray, max_f1_loss: float
) -> ExitCriterion:
    """Lower the margin until macro-F1 would fall over `max_f1_loss` below that of `criteria[0]`."""

    def compute_f1(criterion: ExitCriterion) -> float:
        predictions, _ = criterion.simulate_exits(states)
        return compute_macro_f1(targets, predictions)

    selected = criteria[0]
    min_f1 = compute_f1(selected) - max_f1_loss
    candidates = [criterion for criterion in criteria if criterion.kind == "margin"]
    candidates.sort(key=lambda criterion: criterion.threshold or 0, reverse=True)
    for candidate in candidates:
        if compute_f1(candidate) < min_f1:
            break
        selected = candidate
    return selected


def measure_speedups(
    model: LayerwiseModel, criteria: Sequence[ExitCriterion], texts: Sequence[str], repeats: int
) -> Float64Array:
    """Return `[criteria, (wall clock, CPU)]` speedups over `criteria[0]`.

    Each time includes tokenization, and is the minimum of `repeats` interleaved runs.
    """
    criteria[0].run_model(model, texts[:_WARM_UP_TEXT_COUNT])
    seconds = np.empty((repeats, len(criteria), 2))
    for repeat in range(repeats):
        for index, criterion in enumerate(criteria):
            start_times = _read_clocks()
            criterion.run_model(model, texts)
            seconds[repeat, index] = _read_clocks() - start_times
    min_seconds = seconds.min(axis=0)
    return np.asarray(min_seconds[0] / min_seconds)


def _read_clocks() -> Float64Array:
    return np.array([time.perf_counter(), time.process_time()])


def compare_criteria(
    criteria: Sequence[ExitCriterion], states: Tensor, targets: BoolArray, speedups: Float64Array
) -> StudyTable:
    """Tabulate each criterion's quality on `states` beside the result of `measure_speedups`."""
    layer_count = states.shape[1]
    rows = []
    for criterion, (wall_speedup, cpu_speedup) in zip(criteria, speedups, strict=True):
        predictions, exit_layers = criterion.simulate_exits(states)
        is_early = exit_layers < layer_count
        is_correct = predictions == targets
        rows.append(
            {
                "exit": criterion.kind,
                "setting": criterion.threshold,
                "macro_f1": compute_macro_f1(targets, predictions),
                "mean_layer": exit_layers.mean(),
                "early": is_early.mean(),
                "early_accuracy": is_correct[is_early].mean() if is_early.any() else None,
                "by_layers": layer_count / exit_layers.mean(),
                "by_cpu": cpu_speedup,
                "by_clock": wall_speedup,
            }
        )
    title = "Quality, and the speedup in layers, CPU time and wall-clock time"
    return StudyTable("exits", title, rows, PlotSpec("lines", "by_clock", ["macro_f1"], "exit"))


def compute_exit_histogram(
    criterion: ExitCriterion, states: Tensor, group_masks: Mapping[str, BoolArray]
) -> StudyTable:
    """Tabulate the fraction of each group that exits at each layer."""
    _, exit_layers = criterion.simulate_exits(states)
    rows = [
        {"exit_layer": layer}
        | {name: (exit_layers[mask] == layer).mean() for name, mask in group_masks.items()}
        for layer in range(1, states.shape[1] + 1)
    ]
    title = f"The fraction that exits at each layer, with margin {criterion.threshold}"
    return StudyTable("exit_layers", title, rows, PlotSpec("bars", "exit_layer", list(group_masks)))
