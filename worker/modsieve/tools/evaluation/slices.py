"""Groups posts by the value of a `meta` field, and measures each group."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from modsieve.errors import ModsieveError
from modsieve.posts import Post
from modsieve.records import get_by_path
from modsieve.tools.evaluation.predictions import Prediction, PredictionSet
from modsieve.tools.metrics import ClassificationMetrics
from modsieve.verdicts import Action

MAX_VALUES = 50
"""Slices beyond this many are pooled."""
COMMUNITY_FIELD = "community"
MISSING_VALUE = "(none)"
_POOLED_VALUE = "(all others)"
_MAX_SUGGESTED_FIELDS = 3
_MAX_FIELDS_IN_MESSAGE = 20


@dataclass(frozen=True, slots=True)
class Slice:
    """Action rates and metrics of the posts that have `value`."""

    value: str
    posts: int
    actions: dict[Action, float]
    labels: dict[str, ClassificationMetrics]


def get_meta_value(post: Post, path: str) -> Any:
    """Return the value at the dotted `path` in `post.meta`, or None.

    `path` may start with `meta.`. The path `community` is the post's community, if it has one.
    """
    if path == COMMUNITY_FIELD and post.community is not None:
        return post.community
    value = get_by_path(post.meta, path)
    if value is None:
        return get_by_path(post.meta, path.removeprefix("meta."))
    return value


def check_field(posts: Sequence[Post], path: str) -> None:
    """Raise `ModsieveError` if no post has a value at `path`."""
    if all(get_meta_value(post, path) is None for post in posts):
        available = ", ".join(_list_fields(posts)[:_MAX_FIELDS_IN_MESSAGE]) or "none"
        raise ModsieveError(f"no post has `{path}` in its meta; available fields: {available}")


def suggest_fields(posts: Sequence[Post]) -> list[str]:
    """Return up to three scalar fields that split `posts` into a few groups."""
    max_group_count = min(MAX_VALUES, len(posts) // 4)
    suggested = []
    for field in _list_fields(posts)[:MAX_VALUES]:
        is_nested = any(isinstance(post.meta.get(field), dict | list) for post in posts)
        if not is_nested and 2 <= len(group_by_field(posts, field)) <= max_group_count:
            suggested.append(field)
    return suggested[:_MAX_SUGGESTED_FIELDS]


def group_by_field(posts: Sequence[Post], path: str) -> dict[str, list[int]]:
    """Map each value at `path` to its posts' indices, largest group first.

    A post whose value is a list is in the group of every item. Groups after the first
    `MAX_VALUES` are pooled into one.
    """
    groups = defaultdict(list)
    for index, post in enumerate(posts):
        for value in _get_group_values(post, path):
            groups[value].append(index)
    values = sorted(groups, key=lambda value: (-len(groups[value]), value))
    largest_groups = {value: groups[value] for value in values[:MAX_VALUES]}
    pooled_indices = {index for value in values[MAX_VALUES:] for index in groups[value]}
    if pooled_indices:
        largest_groups[_POOLED_VALUE] = sorted(pooled_indices)
    return largest_groups


def compute_slices(predictions: PredictionSet[Prediction], path: str) -> list[Slice]:
    """Measure every group of `group_by_field`."""
    slices = []
    for value, indices in group_by_field(predictions.posts, path).items():
        subset = predictions.select_rows(indices)
        actions = subset.compute_action_rates()
        slices.append(Slice(value, len(indices), actions, subset.compute_metrics_by_label()))
    return slices


def _list_fields(posts: Sequence[Post]) -> list[str]:
    fields = [name for post in posts for name in post.meta]
    if any(post.community is not None for post in posts):
        fields.insert(0, COMMUNITY_FIELD)
    return list(dict.fromkeys(fields))


def _get_group_values(post: Post, path: str) -> set[str]:
    items = get_meta_value(post, path)
    if not items or not isinstance(items, list):
        items = [items]
    return {MISSING_VALUE if item in (None, "", []) else str(item) for item in items}
