"""Baselines that need no inference: another classifier's logged scores, or published verdicts."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from modsieve.decisions import get_decision_metadata
from modsieve.errors import ModsieveError
from modsieve.posts import Post
from modsieve.tools.evaluation.predictions import PredictionSet
from modsieve.tools.evaluation.slices import check_field, get_meta_value
from modsieve.verdicts import Action, Verdict


@dataclass(frozen=True, slots=True)
class LoggedScore:
    """The `meta` field that holds another classifier's probability, and its threshold."""

    field: str
    threshold: float
    label: str | None = None
    """None if the score applies to every label."""

    @classmethod
    def parse(cls, option: str, default_threshold: float) -> Self:
        """Parse `[LABEL=]FIELD[:THRESHOLD]`, or raise `ModsieveError`."""
        label, _, field_and_threshold = option.rpartition("=")
        field, colon, threshold_text = field_and_threshold.partition(":")
        threshold = default_threshold
        if colon:
            try:
                threshold = float(threshold_text)
            except ValueError:
                threshold = math.nan
        if not (field and 0 <= threshold <= 1):
            raise ModsieveError(f"`{option}` is not [LABEL=]FIELD[:THRESHOLD], as in hate=old:0.8")
        return cls(field, threshold, label or None)

    def read(self, post: Post) -> float | None:
        """Return the post's score, or None if it is missing or not a number.

        Raises:
            ModsieveError: If the score is outside [0, 1].
        """
        value = get_meta_value(post, self.field)
        if isinstance(value, str):
            value = value.replace(",", ".")
        try:
            score = float(value)
        except (TypeError, ValueError):
            return None
        if math.isnan(score):
            return None
        if not 0 <= score <= 1:
            raise ModsieveError(f"post {post.id}: `{self.field}` is {score:g}, not from 0 to 1")
        return score


class LoggedLabelPrediction(NamedTuple):
    flagged: bool
    score: float


class LoggedPrediction(NamedTuple):
    action: Action
    explanation: str
    labels: dict[str, LoggedLabelPrediction]


def build_score_baseline(
    posts: Sequence[Post], logged_scores: Sequence[LoggedScore], label_names: Sequence[str]
) -> PredictionSet[LoggedPrediction]:
    """Predict `review` if any logged score reaches its threshold. Omit posts that lack a score.

    Raises:
        ModsieveError: If a field or label does not exist, or no post has all scores.
    """
    for logged_score in logged_scores:
        check_field(posts, logged_score.field)
        if logged_score.label and logged_score.label not in label_names:
            raise ModsieveError(
                f"there is no label `{logged_score.label}`, only {', '.join(label_names)}"
            )
    scored_posts = []
    predictions = []
    for post in posts:
        prediction = _predict_from_scores(post, logged_scores, label_names)
        if prediction:
            scored_posts.append(post)
            predictions.append(prediction)
    fields = [logged_score.field for logged_score in logged_scores]
    if not scored_posts:
        raise ModsieveError(f"no post has a number in {' and '.join(fields)}")
    return PredictionSet(", ".join(fields), scored_posts, predictions)


def build_verdict_baseline(
    posts: Sequence[Post], verdicts: Iterable[Verdict]
) -> PredictionSet[Verdict]:
    """Pair `posts` with published `verdicts`. Omit posts that have none.

    Only matching verdicts are kept in memory. Of several for one post, the last is used.

    Raises:
        ModsieveError: If no verdict matches a post.
    """
    post_keys = {key for post in posts for key in _iter_pairing_keys(post)}
    verdicts_by_key: dict[object, Verdict] = {}
    for verdict in verdicts:
        for key in post_keys & {("verdict", verdict.id), verdict.source, ("post", verdict.post_id)}:
            verdicts_by_key[key] = verdict

    paired_posts = []
    paired_verdicts = []
    for post in posts:
        matches = [verdicts_by_key[k] for k in _iter_pairing_keys(post) if k in verdicts_by_key]
        if matches and not _is_for_other_record(matches[0], post):
            paired_posts.append(post)
            paired_verdicts.append(matches[0])
    if not paired_posts:
        raise ModsieveError(
            "no verdict in --against-verdicts matches a post; they are paired by topic, partition "
            "and offset, or else by post id"
        )
    name = f"{format_policy_names(paired_verdicts)} as published"
    return PredictionSet(name, paired_posts, paired_verdicts)


def format_policy_names(verdicts: Iterable[Verdict]) -> str:
    """Join the distinct names of the policies that produced `verdicts`."""
    return " and ".join(dict.fromkeys(verdict.policy.name for verdict in verdicts))


def _predict_from_scores(
    post: Post, logged_scores: Sequence[LoggedScore], label_names: Sequence[str]
) -> LoggedPrediction | None:
    labels: dict[str, LoggedLabelPrediction] = {}
    action: Action = "allow"
    reasons = []
    scores = [logged_score.read(post) for logged_score in logged_scores]
    for logged_score, score in zip(logged_scores, scores, strict=True):
        if score is None:
            return None
        prediction = LoggedLabelPrediction(score >= logged_score.threshold, score)
        if prediction.flagged:
            action = "review"
        for name in label_names:
            if logged_score.label in (name, None):
                labels[name] = max(prediction, labels.get(name, prediction))
        reasons.append(
            f"{logged_score.field} is {score:.2f}, "
            f"against a threshold of {logged_score.threshold:g}"
        )
    return LoggedPrediction(action, f"{'; '.join(reasons)}.", labels)


def _iter_pairing_keys(post: Post) -> Iterator[object]:
    """Yield the keys that can pair `post` with a verdict, most specific first."""
    decision = get_decision_metadata(post)
    if decision:
        yield "verdict", decision["verdict_id"]
    if post.source:
        yield post.source
    if post.id is not None:
        yield "post", post.id


def _is_for_other_record(verdict: Verdict, post: Post) -> bool:
    """Detect an edit, which has the same post id at another offset of the same topic."""
    if not post.source or not verdict.source:
        return False
    return post.source.topic == verdict.source.topic and post.source != verdict.source
