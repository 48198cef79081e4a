"""Applies a per-label fit to a policy's labels, with implying labels before implied ones."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from modsieve.array_types import BoolArray
from modsieve.errors import PolicyError
from modsieve.policy import Policy
from modsieve.posts import Post
from modsieve.tools.calibration.score_collection import LabelScores
from modsieve.tools.calibration.simulation import LabelData, LabelSettings
from modsieve.tools.calibration.thresholds import CalibrationTarget, calibrate_label

PolicyScores = Mapping[str, LabelScores]
"""By label name, for one list of posts."""


def get_label_values(posts: Sequence[Post], name: str) -> tuple[BoolArray, BoolArray]:
    """Return which posts have the label `name`, and its value for those posts."""
    is_labeled = np.array([name in post.labels for post in posts], np.bool_)
    y_true = np.array([post.labels[name] == 1 for post in posts if name in post.labels], np.bool_)
    return is_labeled, y_true


def apply_policy(policy: Policy, scores: PolicyScores) -> dict[str, LabelScores]:
    """Return `scores` as `policy` serves them: with implied flags, and no unused judge logits."""
    served_scores = dict(scores)
    for name in _sort_by_implication(policy):
        if name not in scores:
            continue
        if not policy.is_judged(name):
            no_logits = np.full(len(scores[name]), np.nan)
            served_scores[name] = replace(served_scores[name], judge_logits=no_logits)
        flags = LabelSettings.from_policy(policy, name).predict_flags(served_scores[name])
        for implied_name in scores.keys() & policy.labels[name].implies:
            implied = served_scores[implied_name]
            served_scores[implied_name] = replace(implied, is_flagged=implied.is_flagged | flags)
    return served_scores


def build_label_data(
    policy: Policy, name: str, posts: Sequence[Post], scores: PolicyScores, traffic: PolicyScores
) -> LabelData:
    """Return the calibration set of the label `name`. `traffic` may be empty."""
    is_labeled, y_true = get_label_values(posts, name)
    labeled_scores = apply_policy(policy, scores)[name][is_labeled]
    return LabelData(labeled_scores, y_true, apply_policy(policy, traffic).get(name))


def replace_label_settings(
    policy: Policy, label_names: Sequence[str], fit_label: Callable[[Policy, str], LabelSettings]
) -> Policy:
    """Replace the named labels' settings. `fit_label` receives the policy as updated so far.

    Raises:
        PolicyError: If the implications have a cycle.
    """
    for name in _sort_by_implication(policy):
        if name in label_names:
            policy = policy.with_overrides(labels={name: fit_label(policy, name).to_overrides()})
    return policy


def fit_policy(
    policy: Policy,
    targets: Mapping[str, CalibrationTarget],
    posts: Sequence[Post],
    scores: PolicyScores,
    traffic: PolicyScores,
) -> Policy:
    """Fit the labels in `targets` from scratch, as newly trained models require.

    Raises:
        ModsieveError: If a label has too few examples, or the implications have a cycle.
    """

    def fit_label(policy: Policy, name: str) -> LabelSettings:
        data = build_label_data(policy, name, posts, scores, traffic)
        penalty = policy.labels[name].calibration.window_penalty
        return calibrate_label(data.scores, data.y_true, targets[name], data.traffic, penalty)

    return replace_label_settings(policy, list(targets), fit_label)


def _sort_by_implication(policy: Policy) -> list[str]:
    implied_names = {name: label.implies for name, label in policy.labels.items()}
    try:
        return list(TopologicalSorter(implied_names).static_order())[::-1]
    except CycleError as error:
        raise PolicyError(f"the labels' `implies` form a cycle: {error.args[1]}") from None
