"""A custom label's training data: the user's examples, or traffic that the judge has labeled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from modsieve.array_types import BoolArray, Float64Array, Int64Array
from modsieve.errors import ModsieveError
from modsieve.pipeline.ragged_array import compute_offsets
from modsieve.posts import Post
from modsieve.text.normalizer import normalize_text
from modsieve.text.windows import split_windows
from modsieve.tools.calibration.thresholds import MIN_EXAMPLES_PER_CLASS
from modsieve.tools.custom_labels.feature_extractors import (
    JudgeFeatureExtractor,
    ScreenFeatureExtractor,
)
from modsieve.tools.datasets import sample_items

MAX_EXAMPLES_PER_CLASS = 1_000
MAX_TRAFFIC_WINDOWS = 10_000
_MAX_TRAFFIC_NEGATIVES = 500
# The judge's positives within this logit margin of the threshold are mostly false positives.
_MIN_PSEUDO_LABEL_MARGIN = 1.0
_OUTLIER_IQR_MULTIPLE = 2.5


@dataclass(frozen=True, kw_only=True)
class LabelTrainingSet:
    """Normalized texts. Every array has one element for each text."""

    texts: list[str]
    targets: BoolArray
    is_trainable: BoolArray
    """If false, the text has a sample weight of 0 and is only scored."""
    is_labeled: BoolArray
    """If false, the text is an assumed negative."""
    is_background: BoolArray
    """Whether the text is used to estimate rates on traffic."""

    @cached_property
    def _windows_by_text(self) -> list[list[str]]:
        return [_get_window_texts(text) for text in self.texts]

    @cached_property
    def windows(self) -> list[str]:
        """The windows of all texts, in order."""
        return [window for windows in self._windows_by_text for window in windows]

    @cached_property
    def window_counts(self) -> Int64Array:
        """The number of windows in each text."""
        return np.array([len(windows) for windows in self._windows_by_text])

    def find_top_windows(self, window_scores: Float64Array) -> Int64Array:
        """Return the index in `windows` of each text's highest-scoring window."""
        starts = compute_offsets(self.window_counts)[:-1]
        local_indices = [scores.argmax() for scores in np.split(window_scores, starts[1:])]
        return np.asarray(starts + local_indices)


def _get_window_texts(text: str) -> list[str]:
    return [text[start:end] for start, end in split_windows(text)]


@cache
def load_background_texts() -> list[str]:
    """Return normalized, model-written posts on everyday subjects: a substitute for traffic."""
    lines = Path(__file__).with_name("background_posts.txt").read_text("utf-8").splitlines()
    return list(dict.fromkeys(filter(None, map(normalize_text, lines))))


def sample_traffic_windows(posts: Sequence[Post]) -> list[str]:
    """Return a seeded sample of at most `MAX_TRAFFIC_WINDOWS` distinct normalized windows."""
    texts = (normalize_text(post.text) for post in sample_items(posts, MAX_TRAFFIC_WINDOWS))
    windows = dict.fromkeys(window for text in texts if text for window in _get_window_texts(text))
    return sample_items(list(windows), MAX_TRAFFIC_WINDOWS)


def build_from_examples(
    posts: Sequence[Post], label_name: str, traffic_windows: Sequence[str], notes: list[str]
) -> LabelTrainingSet:
    """Combine the deduplicated examples with background texts as assumed negatives.

    Without background texts, the label would flag posts that resemble neither class. Duplicates
    would leak between cross-validation folds.

    Args:
        posts: Posts that have the label `label_name`.
        label_name: The label to train.
        traffic_windows: From `sample_traffic_windows`; may be empty.
        notes: Warnings for the user are appended to it.

    Raises:
        ModsieveError: If there are too few distinct positive examples.
    """
    targets_by_text: dict[str, set[int]] = {}
    for post in posts:
        text = normalize_text(post.text)
        if text:
            targets_by_text.setdefault(text, set()).add(post.labels[label_name])
    negatives = sorted(text for text, targets in targets_by_text.items() if targets == {0})
    positives = sorted(text for text, targets in targets_by_text.items() if targets == {1})
    conflict_count = len(targets_by_text) - len(negatives) - len(positives)
    if conflict_count:
        notes.append(f"Texts with conflicting labels were excluded: {conflict_count:,}.")
    if len(positives) < MIN_EXAMPLES_PER_CLASS:
        raise ModsieveError(
            f"{label_name} needs at least {MIN_EXAMPLES_PER_CLASS} distinct positive examples, "
            f"but has {len(positives)}; 50 positive and 50 negative examples work well"
        )
    has_few_negatives = len(negatives) < MIN_EXAMPLES_PER_CLASS
    if has_few_negatives:
        notes.append(
            f"There are fewer than {MIN_EXAMPLES_PER_CLASS} negative examples, so background "
            "posts were used and the metrics are optimistic. "
            "Add negative examples on the same subject."
        )
    if max(len(negatives), len(positives)) > MAX_EXAMPLES_PER_CLASS:
        notes.append(f"A sample of at most {MAX_EXAMPLES_PER_CLASS:,} examples per class was used.")
    negatives = sample_items(negatives, MAX_EXAMPLES_PER_CLASS)
    positives = sample_items(positives, MAX_EXAMPLES_PER_CLASS)

    traffic_texts = [text for text in traffic_windows if text not in targets_by_text]
    traffic_texts = traffic_texts[:_MAX_TRAFFIC_NEGATIVES]
    excluded_texts = {*targets_by_text, *traffic_texts}
    built_in_texts = [text for text in load_background_texts() if text not in excluded_texts]
    texts = [*positives, *negatives, *built_in_texts, *traffic_texts]
    indices = np.arange(len(texts))
    labeled_count = len(texts) if has_few_negatives else len(positives) + len(negatives)
    return LabelTrainingSet(
        texts=texts,
        targets=indices < len(positives),
        is_trainable=np.ones(len(texts), np.bool_),
        is_labeled=indices < labeled_count,
        is_background=indices >= len(texts) - len(traffic_texts or built_in_texts),
    )


def compute_zero_shot_threshold(judge: JudgeFeatureExtractor) -> float:
    """Return the logit above which a hypothesis flags a post when there are no examples.

    Nearly any post weakly entails some hypotheses, so a threshold of 0 would flag most traffic.
    The result exceeds the background logits, except for outliers, which may be true positives.
    """
    logits = judge.compute_logits(load_background_texts())
    first_quartile, median, third_quartile, percentile_98 = np.quantile(
        logits, (0.25, 0.5, 0.75, 0.98)
    )
    outlier_bound = median + _OUTLIER_IQR_MULTIPLE * (third_quartile - first_quartile)
    return round(float(max(0.0, min(percentile_98, outlier_bound))), 4)


def build_from_pseudo_labels(
    judge: JudgeFeatureExtractor,
    screen: ScreenFeatureExtractor,
    traffic_windows: Sequence[str],
    sample_size: int,
) -> LabelTrainingSet:
    """Label at most `sample_size` of the shuffled `traffic_windows` with the judge.

    Positives may be rare, so a third of the sample is the windows nearest to the hypothesis.
    """
    random_count = len(traffic_windows)
    if random_count > sample_size:
        random_count = 2 * sample_size // 3
    texts = list(traffic_windows[:random_count])
    candidates = traffic_windows[random_count:]
    if candidates:
        query = normalize_text(judge.hypothesis.text)
        features = screen.extract_features([query, *candidates])[:, -1]
        nearest_indices = np.argsort(-features[1:] @ features[0])[: sample_size - random_count]
        texts += [candidates[index] for index in nearest_indices]
    margins = judge.compute_logits(texts) - compute_zero_shot_threshold(judge)
    targets = margins >= _MIN_PSEUDO_LABEL_MARGIN
    is_confident = targets | (margins < 0)
    return LabelTrainingSet(
        texts=texts,
        targets=targets,
        is_trainable=is_confident,
        is_labeled=is_confident,
        is_background=np.arange(len(texts)) < random_count,
    )
