"""Collects raw scores from every stage without early exit, which calibration then simulates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields

import numpy as np
from more_itertools import chunked

from modsieve.array_types import BoolArray, Float32Array, Float64Array, Int64Array
from modsieve.decisions import get_sample_weight
from modsieve.models.judge import Judge
from modsieve.moderator import Moderator
from modsieve.posts import Post
from modsieve.tools.progress import track_progress

TRAFFIC_JUDGE_FRACTION = 0.06
"""Of unlabeled traffic, only the posts that the screen ranks this high need the judge."""
_JUDGE_CHUNK_SIZE = 256


@dataclass
class LabelScores:
    """One label's raw scores, with one row per post. A post has the maxima over its windows."""

    margins: Float64Array
    """`[posts, layers]` cosine margins."""
    judge_logits: Float64Array
    """NaN where the judge did not run."""
    window_counts: Float64Array
    is_flagged: BoolArray
    """A rule or an implying label flags the post, whatever its score."""
    is_escalated: BoolArray
    """A rule disables early exit."""
    weights: Float64Array = field(default_factory=lambda: np.ones(1))
    """Inverse sampling probabilities, which exceed 1 for audit samples. Broadcast to the rows."""
    is_rule_matched: BoolArray = field(default_factory=lambda: np.zeros(1, np.bool_))
    """The rule input of the label's vote. Broadcast to the rows."""

    def __post_init__(self) -> None:
        self.weights = np.broadcast_to(self.weights, len(self))
        self.is_rule_matched = np.broadcast_to(self.is_rule_matched, len(self))

    def __len__(self) -> int:
        return len(self.margins)

    def __getitem__(self, rows: BoolArray | Int64Array) -> "LabelScores":
        return LabelScores(*(getattr(self, column.name)[rows] for column in fields(self)))

    def compute_mean(self, values: BoolArray | Int64Array) -> float:
        """Return the weighted mean of one value per post."""
        return float(np.average(values, weights=self.weights))


def iter_judge_logits(judge: Judge, texts: Sequence[str]) -> Iterator[Float32Array]:
    """Yield `[labels]` logits for each normalized window, computed in chunks."""
    for chunk in chunked(texts, _JUDGE_CHUNK_SIZE):
        yield from judge.compute_logits(chunk)


def compute_judge_logits(judge: Judge, texts: Sequence[str]) -> Float64Array:
    """Return `[texts, labels]` logits for normalized windows, with a progress bar."""
    rows = list(track_progress(iter_judge_logits(judge, texts), "judge", len(texts)))
    return np.array(rows, np.float64).reshape(len(texts), len(judge.label_names))


def collect_scores(
    moderator: Moderator, posts: Sequence[Post], judge_fraction: float = 1.0
) -> dict[str, LabelScores]:
    """Return scores for each label that has prototypes.

    Args:
        moderator: The policy's pipeline and models.
        posts: At least one post.
        judge_fraction: For each label, the judge runs on this fraction of the posts, those with
            the highest margins, and on escalated posts. It reads a post's highest-margin window.
    """
    batch, screen_input = moderator.pipeline.preprocessor.preprocess(posts)
    window_texts = batch.get_window_texts()
    first_rows = batch.first_windows
    weights = np.array([get_sample_weight(post) for post in posts], np.float64)
    scores: dict[str, LabelScores] = {}
    top_rows: dict[str, Int64Array] = {}
    for screen in moderator.runner.screens:
        margins_by_label = np.moveaxis(screen.compute_margins(window_texts), 2, 0)
        for name, margins in zip(screen.label_names, margins_by_label, strict=True):
            column = moderator.pipeline.labels.indices[name]
            final_margins_by_post = np.split(margins[:, -1], first_rows[1:])
            top_windows = np.array(list(map(np.argmax, final_margins_by_post)), np.int64)
            top_rows[name] = first_rows + top_windows
            scores[name] = LabelScores(
                margins=np.maximum.reduceat(margins, first_rows).astype(np.float64),
                judge_logits=np.full(len(posts), np.nan),
                window_counts=np.diff(batch.window_offsets).astype(np.float64),
                is_flagged=batch.scores.is_rule_flagged[first_rows, column],
                is_escalated=np.isneginf(screen_input.exit_shifts[first_rows, column, 0]),
                weights=weights,
                is_rule_matched=batch.scores.is_rule_matched[first_rows, column],
            )

    top_count = round(judge_fraction * len(posts))
    for judge in moderator.runner.judges:
        label_names = [name for name in judge.label_names if name in scores]
        is_selected = np.zeros(len(window_texts), np.bool_)
        for name in label_names:
            top_posts = np.argsort(-scores[name].margins[:, -1])[:top_count]
            is_selected[top_rows[name][top_posts]] = True
            is_selected[top_rows[name][scores[name].is_escalated]] = True
        rows = np.flatnonzero(is_selected)
        logits = np.full((len(window_texts), len(judge.label_names)), np.nan)
        logits[rows] = compute_judge_logits(judge, [window_texts[row] for row in rows])
        for name in label_names:
            scores[name].judge_logits = logits[top_rows[name], judge.label_names.index(name)]
    return scores
