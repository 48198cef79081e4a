"""Fit the logistic-regression vote between a label's models and its rules."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.linear_model import LogisticRegression

from modsieve.array_types import Float64Array
from modsieve.errors import ModsieveError
from modsieve.moderator import Moderator
from modsieve.pipeline.scoring import compute_vote_log_odds, to_log_odds
from modsieve.policy import Policy, Vote
from modsieve.posts import Post
from modsieve.tools.rule_mining.dataset import RuleDataset, RuleMetrics, to_index_set
from modsieve.tools.rule_mining.matching import iterate_results


@dataclass(frozen=True)
class VoteComparison:
    """A fitted vote, and its metrics beside those of the union of rules and models."""

    vote: Vote
    union_metrics: RuleMetrics
    vote_metrics: RuleMetrics


def fit_policy_vote(
    policy: Policy, label: str, posts: Sequence[Post], device: str = "auto"
) -> VoteComparison:
    """Fit a vote for `label` on `posts`, which neither the models nor the rules were fitted on.

    Raises:
        ModsieveError: If the label has no model, no rule flags it, or `posts` have one class.
    """
    label_config = policy.labels.get(label)
    if not label_config or not (label_config.prototypes or label_config.hypothesis):
        raise ModsieveError(f"a vote needs a label with a model; the policy has none for {label}")
    probabilities, rule_flags = _compute_vote_features(policy, label, posts, device)
    if not any(rule_flags):
        raise ModsieveError(f"a vote needs rule matches, but no rule flags {label} in these posts")

    vote = fit_vote(probabilities, rule_flags, [post.labels[label] for post in posts])
    model_flags = probabilities >= label_config.threshold
    vote_log_odds = compute_vote_log_odds(vote, probabilities, rule_flags)
    vote_flags = vote_log_odds >= to_log_odds(label_config.threshold)
    dataset = RuleDataset(posts, label)
    return VoteComparison(
        vote,
        union_metrics=dataset.compute_metrics(to_index_set(model_flags) | to_index_set(rule_flags)),
        vote_metrics=dataset.compute_metrics(to_index_set(vote_flags)),
    )


def fit_vote(probabilities: ArrayLike, rule_flags: ArrayLike, y_true: ArrayLike) -> Vote:
    """Fit the vote's weights. Every argument has one value per post.

    Raises:
        ModsieveError: If `y_true` has only one class.
    """
    if len(np.unique(y_true)) < 2:
        raise ModsieveError("a vote needs posts both with and without the label")
    regression = LogisticRegression().fit(np.column_stack([probabilities, rule_flags]), y_true)
    model, rule, intercept = np.round([*regression.coef_[0], *regression.intercept_], 4).tolist()
    return Vote(model=model, rule=rule, intercept=intercept)


def _compute_vote_features(
    policy: Policy, label: str, posts: Sequence[Post], device: str
) -> tuple[Float64Array, list[bool]]:
    """Return the models' probability of `label`, and whether a rule flags it, for every post."""
    # With a vote, the models also score the posts that a rule flags. With this vote and no
    # implications, the log-odds of the verdict's score is the models' probability.
    overrides: dict[str, dict[str, Any]] = {name: {"implies": []} for name in policy.labels}
    overrides[label]["vote"] = {"model": 1, "rule": 0, "intercept": 0}
    moderator = Moderator.load(policy.with_overrides(labels=overrides), device=device)
    scores = [verdict.labels[label].score for verdict in moderator.stream(posts)]
    rule_flags = [
        any(match.label == label and match.effect == "flag" for match in result.matches)
        for _, result in iterate_results(moderator.pipeline.rules, posts)
    ]
    return to_log_odds(scores).clip(0, 1), rule_flags
