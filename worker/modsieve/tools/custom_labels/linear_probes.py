"""Fits screen prototypes and a judge head by ridge regression, with cross-validated scores."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from torch import Tensor

from modsieve.array_types import Float32Array, Float64Array, Int64Array
from modsieve.models.hypothesis import LinearHead
from modsieve.tools.calibration.thresholds import MIN_EXAMPLES_PER_CLASS
from modsieve.tools.custom_labels.feature_extractors import (
    JudgeFeatureExtractor,
    ScreenFeatureExtractor,
)
from modsieve.tools.custom_labels.training_set import LabelTrainingSet

_FOLD_COUNT = MIN_EXAMPLES_PER_CLASS
# Ridge penalties, as multiples of the features' total variance.
_SCREEN_PENALTY = 1.5
_JUDGE_PENALTY = 0.2
_LOGIT_SCALE = 4.0  # the ratio of typical judge logits to the ridge targets, which are -1 and 1
_LIKELY_POSITIVE_QUANTILE = 0.25


@dataclass(frozen=True)
class _LinearProbe:
    weight: Float64Array
    bias: float
    out_of_fold_scores: Float64Array


@dataclass(frozen=True)
class FittedScreen:
    """One label's prototypes for one encoder."""

    extractor: ScreenFeatureExtractor
    prototypes: Tensor
    """`[layers, (negative, positive), hidden_size]`"""
    margins: Float64Array
    """`[texts, layers]` out-of-fold cosine margins, the maximum over each text's windows."""
    top_windows: list[str]
    """Each text's window with the highest margin at the last layer."""
    auroc: float


def _compute_sample_weights(training_set: LabelTrainingSet) -> Float64Array:
    """Balance the two classes, and within the negatives, the labeled and the assumed ones."""
    is_trainable = training_set.is_trainable
    is_positive = is_trainable & training_set.targets
    negative_groups = [
        is_trainable & training_set.is_labeled & ~training_set.targets,
        is_trainable & ~training_set.is_labeled,
    ]
    negative_groups = [group for group in negative_groups if group.any()]
    weights = np.zeros(len(is_trainable))
    weights[is_positive] = 1 / is_positive.sum()
    for group in negative_groups:
        weights[group] = 1 / group.sum() / len(negative_groups)
    return np.asarray(weights * is_trainable.sum() / 2)


def _fit_probe(
    features: Float32Array, row_counts: Int64Array, training_set: LabelTrainingSet, penalty: float
) -> _LinearProbe:
    """Text `i` has `row_counts[i]` consecutive rows of `features`, which share one fold."""
    text_folds = np.empty(len(row_counts), np.int64)
    splitter = StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=0)
    for fold, (_, test_indices) in enumerate(splitter.split(text_folds, training_set.targets)):
        text_folds[test_indices] = fold
    row_folds = text_folds.repeat(row_counts)
    weights = (_compute_sample_weights(training_set) / row_counts).repeat(row_counts)
    targets = np.where(training_set.targets, 1.0, -1.0).repeat(row_counts)

    model = Ridge(penalty * float(features.var(0).sum()))
    out_of_fold_scores = np.empty(len(features))
    for fold in range(_FOLD_COUNT):
        is_train = row_folds != fold
        model.fit(features[is_train], targets[is_train], weights[is_train])
        out_of_fold_scores[~is_train] = model.predict(features[~is_train])
    model.fit(features, targets, weights)
    return _LinearProbe(model.coef_.astype(np.float64), float(model.intercept_), out_of_fold_scores)


def drop_likely_positives(
    training_set: LabelTrainingSet, extractor: ScreenFeatureExtractor
) -> LabelTrainingSet:
    """Exclude from training the assumed negatives that score as high as most positives."""
    features = extractor.extract_features(training_set.windows)[:, -1]
    probe = _fit_probe(features, training_set.window_counts, training_set, _SCREEN_PENALTY)
    scores = probe.out_of_fold_scores[training_set.find_top_windows(probe.out_of_fold_scores)]
    positive_scores = scores[training_set.targets]
    threshold = max(0.0, float(np.quantile(positive_scores, _LIKELY_POSITIVE_QUANTILE)))
    keep_mask = training_set.is_labeled | (scores < threshold)
    return replace(training_set, is_trainable=training_set.is_trainable & keep_mask)


def fit_screen(training_set: LabelTrainingSet, extractor: ScreenFeatureExtractor) -> FittedScreen:
    """Fit prototypes: the class means, rotated about their midpoint onto the ridge direction.

    Unrotated means differ in style as much as in subject, and cause many false positives.
    """
    window_counts = training_set.window_counts
    targets = training_set.targets.repeat(window_counts)
    is_trainable = training_set.is_trainable.repeat(window_counts)
    prototypes = []
    window_margins = []
    for features in extractor.extract_features(training_set.windows).swapaxes(0, 1):
        probe = _fit_probe(features, window_counts, training_set, _SCREEN_PENALTY)
        weight_norm = np.linalg.norm(probe.weight)
        direction = probe.weight / weight_norm
        negative_mean = features[is_trainable & ~targets].mean(0)
        positive_mean = features[is_trainable & targets].mean(0)
        half_distance = abs((positive_mean - negative_mean) @ direction) / 2
        midpoint = (negative_mean + positive_mean) / 2
        # With the midpoint orthogonal to `direction`, both prototypes have the same norm.
        midpoint = midpoint - (midpoint @ direction) * direction
        offset = half_distance * direction
        prototypes.append([midpoint - offset, midpoint + offset])
        margin_scale = 2 * half_distance / np.linalg.norm(midpoint + offset) / weight_norm
        window_margins.append((probe.out_of_fold_scores - probe.bias) * margin_scale)

    text_margins = np.stack(
        [margins[training_set.find_top_windows(margins)] for margins in window_margins], 1
    )
    weights = _compute_sample_weights(training_set)
    top_indices = training_set.find_top_windows(window_margins[-1])
    return FittedScreen(
        extractor,
        torch.tensor(np.array(prototypes), dtype=torch.float32),
        text_margins,
        [training_set.windows[index] for index in top_indices],
        float(roc_auc_score(training_set.targets, text_margins[:, -1], sample_weight=weights)),
    )


def fit_judge_head(
    training_set: LabelTrainingSet, extractor: JudgeFeatureExtractor, windows: list[str]
) -> tuple[LinearHead, Float64Array]:
    """Fit a replacement for the NLI head on `windows`, which has one window for each text.

    Returns:
        The head, and its `[texts]` out-of-fold logits.
    """
    row_counts = np.ones(len(windows), np.int64)
    features = extractor.extract_features(windows)
    probe = _fit_probe(features, row_counts, training_set, _JUDGE_PENALTY)
    head = LinearHead(
        torch.tensor(_LOGIT_SCALE * probe.weight, dtype=torch.float32),
        torch.tensor(_LOGIT_SCALE * probe.bias, dtype=torch.float32),
    )
    return head, _LOGIT_SCALE * probe.out_of_fold_scores
