"""The distribution of early exits, and the ablation that runs each stage alone."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from modsieve.policy import Policy
from modsieve.posts import Post
from modsieve.tools.evaluation.predictions import Cost, PredictionSet
from modsieve.tools.metrics import ClassificationMetrics, Estimate, compute_classification_metrics
from modsieve.verdicts import LabelVerdict, Stage, Verdict

_STAGES: tuple[Stage, ...] = ("rules", "screen", "judge")
_DISABLE_SCREEN: dict[str, Any] = {"prototypes": None, "screen": None}
_DISABLE_JUDGE: dict[str, Any] = {"hypothesis": None, "tuned": None}

PolicyRunner = Callable[[Policy, Sequence[Post]], PredictionSet[Verdict]]


@dataclass(frozen=True, slots=True)
class ExitStatistics:
    """The posts that exit at one stage and layer."""

    stage: Stage
    layer: int | None
    share: float
    labelled: int = 0
    accuracy: Estimate | None = None

    @property
    def name(self) -> str:
        if self.layer:
            return f"{self.stage} {self.layer}"
        return self.stage


@dataclass(frozen=True, slots=True)
class StageAblation:
    """The cost and metrics of one stage alone, or of the whole cascade."""

    name: str
    posts: int
    cost: Cost | None
    labels: dict[str, ClassificationMetrics]


def compute_exit_distribution(
    verdicts: PredictionSet[Verdict], label: str | None = None
) -> list[ExitStatistics]:
    """Group posts by the exit of `label`, or by their deepest exit if `label` is None."""
    indices_by_depth: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index, verdict in enumerate(verdicts.predictions):
        depths = [
            _get_exit_depth(label_verdict)
            for name, label_verdict in verdict.labels.items()
            if label in (name, None)
        ]
        if depths:
            indices_by_depth[max(depths)].append(index)

    distribution = []
    for (stage_index, layer), indices in sorted(indices_by_depth.items()):
        subset = verdicts.select_rows(indices)
        fraction = round(float(subset.sample_weights.sum() / verdicts.sample_weights.sum()), 6)
        metrics = ClassificationMetrics(posts=0, positives=0)
        if label:
            metrics = compute_classification_metrics(subset.get_outcomes(label))
        stage = _STAGES[stage_index]
        distribution.append(
            ExitStatistics(stage, layer or None, fraction, metrics.posts, metrics.accuracy)
        )
    return distribution


def run_stage_ablation(
    policy: Policy, posts: Sequence[Post], sample_size: int, run_policy: PolicyRunner
) -> list[StageAblation]:
    """Run each stage alone, then the cascade, on one random sample of the labeled posts."""
    labeled_posts = [post for post in posts if not post.labels.keys().isdisjoint(policy.labels)]
    sample = random.Random(0).sample(labeled_posts, min(sample_size, len(labeled_posts)))
    sample_labels = {label for post in sample for label in post.labels}
    policies = build_stage_policies(policy) | {"cascade": policy}
    ablations = []
    for name, stage_policy in policies.items():
        if not sample_labels.isdisjoint(stage_policy.labels):
            verdicts = run_policy(stage_policy, sample)
            metrics = verdicts.compute_metrics_by_label()
            ablations.append(StageAblation(name, len(sample), verdicts.cost, metrics))
    return ablations


def build_stage_policies(policy: Policy) -> dict[str, Policy]:
    """Map each stage of `policy` to a policy with only that stage and the labels it scores."""
    rules_labels = {}
    screen_labels = {}
    judge_labels: dict[str, dict[str, Any]] = {}
    for name, label in policy.labels.items():
        if policy.rules:
            rules_labels[name] = _DISABLE_SCREEN | _DISABLE_JUDGE
        if label.prototypes:
            no_early_exits = [(0, 1)] * len(label.calibration.exits)
            screen_labels[name] = _DISABLE_JUDGE | {"calibration": {"exits": no_early_exits}}
        if policy.is_judged(name):
            judge_labels[name] = {}
            if label.prototypes:
                # The fusion weights were fitted with the screen's score, so use the raw logit.
                judge_labels[name] = _DISABLE_SCREEN | {"calibration": {"judge": (1, 0, 0)}}

    overrides_by_stage: dict[str, dict[str, Any]] = {
        "rules": {"labels": rules_labels, "screen": None, "judge": None},
        "screen": {"labels": screen_labels, "rules": [], "amr": None, "judge": None},
        "judge": {"labels": judge_labels, "rules": [], "amr": None, "screen": None},
    }
    policies = {}
    for stage, overrides in overrides_by_stage.items():
        if overrides["labels"]:
            restricted = _restrict_labels(policy, set(overrides["labels"]))
            policies[stage] = restricted.with_overrides(name=f"{stage} alone", **overrides)
    return policies


def _restrict_labels(policy: Policy, names: set[str]) -> Policy:
    """Return an unvalidated copy of `policy` with only the labels in `names`, and no votes."""
    labels = {}
    for name, label in policy.labels.items():
        if name in names:
            implies = [implied for implied in label.implies if implied in names]
            labels[name] = label.model_copy(update={"implies": implies, "vote": None})
    communities = {}
    for community_name, community in policy.communities.items():
        overrides = {name: value for name, value in community.labels.items() if name in names}
        communities[community_name] = community.model_copy(update={"labels": overrides})
    return policy.model_copy(update={"labels": labels, "communities": communities})


def _get_exit_depth(label_verdict: LabelVerdict) -> tuple[int, int]:
    """Return the stage's index and the screen layer, which is 0 for the other stages."""
    stage_index = _STAGES.index(label_verdict.stage)
    if label_verdict.stage == "screen":
        return stage_index, label_verdict.layer or 0
    return stage_index, 0
