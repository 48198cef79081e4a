"""The calibration workflow: selects targets, updates the labels, and compares the two policies."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np

from modsieve.decisions import get_decision_metadata, get_sample_weight
from modsieve.errors import ModsieveError
from modsieve.moderator import Moderator
from modsieve.policy import Policy
from modsieve.posts import Post
from modsieve.tools.calibration.label_update import LabelUpdater
from modsieve.tools.calibration.policy_fit import (
    PolicyScores,
    apply_policy,
    build_label_data,
    get_label_values,
    replace_label_settings,
)
from modsieve.tools.calibration.report import (
    LabelReport,
    OperatingPoint,
    PolicyMetrics,
    compute_label_metrics,
    compute_policy_metrics,
    describe_regressions,
    list_changed_keys,
)
from modsieve.tools.calibration.score_collection import TRAFFIC_JUDGE_FRACTION, collect_scores
from modsieve.tools.calibration.simulation import LabelSettings
from modsieve.tools.calibration.thresholds import (
    MIN_EXAMPLES_PER_CLASS,
    CalibrationTarget,
    has_enough_examples,
)
from modsieve.tools.evaluation.baselines import LoggedScore

_TRADE_OFF_EXTRA_MISSES = (0.005, 0.01, 0.02, 0.05, 0.1)
_MIN_MATCHED_THRESHOLD = 0.001
_DEFAULT_LOGGED_THRESHOLD = 0.5
_FLAGGED_ONLY_FRACTION = 0.95
_FLAGGED_ONLY_WARNING = (
    "the labeled posts are only ones that were flagged, so they lack the policy's misses and "
    "overstate its recall. Coefficients and exits are not fitted, and the threshold changes only "
    "for a requested flag rate. Set `audit_rate` in the policy, or label a random sample"
)


@dataclass(frozen=True)
class CalibrationConfig:
    """The options of `modsieve calibrate`."""

    target: CalibrationTarget = field(default_factory=lambda: CalibrationTarget(false_blocks=0.001))
    """For every label. `false_blocks` applies only to labels that block."""
    label_names: Sequence[str] = ()
    """By default, every label that has prototypes."""
    block_labels: Sequence[str] = ()
    """Labels that get a block threshold, if one can be certified, although they have none."""
    match_scores: Sequence[str] = ()
    """`LABEL=FIELD[:THRESHOLD]`: flag as many posts as that logged score does."""


@dataclass(frozen=True)
class CalibrationRun:
    """The calibrated policy, and its comparison with the original."""

    policy: Policy
    reports: list[LabelReport]
    before: PolicyMetrics
    after: PolicyMetrics
    warnings: list[str]


def select_label_names(policy: Policy, config: CalibrationConfig) -> list[str]:
    """Return the labels to calibrate.

    Raises:
        ModsieveError: If there is none, or `config` names a label that cannot be calibrated.
    """
    screened_names = [name for name, label in policy.labels.items() if label.prototypes]
    if not screened_names:
        raise ModsieveError(f"no label of the policy {policy.name} has prototypes to calibrate")
    invalid_names = sorted(set(config.label_names) - set(screened_names))
    if invalid_names:
        raise ModsieveError(
            f"only {screened_names} have prototypes to calibrate, not {invalid_names}"
        )
    label_names = list(dict.fromkeys(config.label_names)) or screened_names
    invalid_names = sorted(set(config.block_labels) - set(label_names))
    if invalid_names:
        raise ModsieveError(f"--block must name one of {label_names}, not {invalid_names}")
    return label_names


def calibrate_policy(
    moderator: Moderator,
    posts: Sequence[Post],
    traffic: Sequence[Post],
    config: CalibrationConfig,
) -> CalibrationRun:
    """Calibrate the moderator's policy, keeping each setting that the data cannot improve.

    Args:
        moderator: The policy and its models.
        posts: Labeled posts or moderators' decisions.
        traffic: Unlabeled production posts; it may be empty.
        config: The labels and tolerances.

    Raises:
        ModsieveError: If `config` is invalid, or no label has enough posts in each class.
    """
    targets, warnings = _build_targets(moderator.policy, posts, traffic, config)
    scores = collect_scores(moderator, posts)
    traffic_scores = collect_scores(moderator, traffic, TRAFFIC_JUDGE_FRACTION) if traffic else {}
    run = update_policy(moderator.policy, targets, posts, scores, traffic_scores)
    return replace(run, warnings=warnings + run.warnings)


def update_policy(
    policy: Policy,
    targets: Mapping[str, CalibrationTarget],
    posts: Sequence[Post],
    scores: PolicyScores,
    traffic: PolicyScores,
) -> CalibrationRun:
    """Update the labels in `targets`, from the `scores` of `posts` and those of any `traffic`.

    Raises:
        ModsieveError: If a flag rate is to be limited on only flagged posts.
    """
    flagged_by_label = [
        LabelSettings.from_policy(policy, name).predict_flags(label_scores)
        for name, label_scores in apply_policy(policy, scores).items()
    ]
    is_flagged = np.any(flagged_by_label, axis=0)
    reports = {}

    def update_label(updated_policy: Policy, name: str) -> LabelSettings:
        target = targets[name]
        is_flagged_only = _is_flagged_only(posts, is_flagged.tolist(), name)
        if is_flagged_only and target.max_flag_rate is not None and not traffic:
            raise ModsieveError(
                f"a flag rate for {name} requires --traffic, because the labeled posts are only "
                "ones that were flagged"
            )
        current = LabelSettings.from_policy(policy, name)
        data = build_label_data(updated_policy, name, posts, scores, traffic)
        updater = LabelUpdater(
            current,
            data,
            target,
            is_flagged_only=is_flagged_only,
            has_community_thresholds=_has_community_thresholds(policy, name),
        )
        updates = {
            extra_misses: updater.update(extra_misses)
            for extra_misses in sorted({*_TRADE_OFF_EXTRA_MISSES, target.extra_misses})
        }
        settings = updates[target.extra_misses].settings
        original_data = build_label_data(policy, name, posts, scores, traffic)
        before = compute_label_metrics(current, original_data)
        after = compute_label_metrics(settings, data)
        warnings = [_FLAGGED_ONLY_WARNING] if is_flagged_only else []
        warnings += updates[target.extra_misses].warnings
        warnings += _describe_community_changes(policy, name, settings.threshold)
        warnings += describe_regressions(before, after)
        reports[name] = LabelReport(
            label=name,
            posts=len(data.y_true),
            positive=int(data.y_true.sum()),
            threshold=settings.threshold,
            block_threshold=settings.block_threshold,
            goal=target,
            changed=list_changed_keys(current, settings),
            before=before,
            after=after,
            trade_off=[
                OperatingPoint(
                    **asdict(compute_label_metrics(update.settings, data)),
                    extra_misses=extra_misses,
                )
                for extra_misses, update in updates.items()
            ],
            warnings=warnings,
        )
        return settings

    new_policy = replace_label_settings(policy, list(targets), update_label)
    return CalibrationRun(
        new_policy,
        list(reports.values()),
        before=compute_policy_metrics(policy, traffic or scores),
        after=compute_policy_metrics(new_policy, traffic or scores),
        warnings=[],
    )


def _build_targets(
    policy: Policy, posts: Sequence[Post], traffic: Sequence[Post], config: CalibrationConfig
) -> tuple[dict[str, CalibrationTarget], list[str]]:
    """Return a target for each label that has enough examples, and warnings about the others."""
    label_names = select_label_names(policy, config)
    logged_rates = _compute_logged_flag_rates(config.match_scores, traffic or posts, label_names)
    targets = {}
    warnings = []
    for name in label_names:
        _, y_true = get_label_values(posts, name)
        if not has_enough_examples(y_true):
            if len(y_true) or name in (*config.label_names, *config.block_labels, *logged_rates):
                warnings.append(
                    f"{name} is unchanged: {y_true.sum()} positive and {(~y_true).sum()} negative "
                    f"posts are fewer than {MIN_EXAMPLES_PER_CLASS} per class"
                )
            continue
        target = config.target
        if policy.labels[name].block_threshold is None and name not in config.block_labels:
            target = replace(target, false_blocks=None)
        if name in logged_rates:
            target = replace(
                target, threshold=_MIN_MATCHED_THRESHOLD, max_flag_rate=logged_rates[name]
            )
        targets[name] = target
    if not targets:
        summary = f"too little data: no label has {MIN_EXAMPLES_PER_CLASS} posts per class"
        raise ModsieveError("; ".join([summary, *warnings]))
    return targets, warnings


def _compute_logged_flag_rates(
    options: Sequence[str], posts: Sequence[Post], label_names: list[str]
) -> dict[str, float]:
    """Return the weighted flag rate of each `--match-score` option, by label."""
    rates = {}
    for option in options:
        logged_score = LoggedScore.parse(option, _DEFAULT_LOGGED_THRESHOLD)
        name = logged_score.label
        if name is None and len(label_names) == 1:
            name = label_names[0]
        if name is None or name not in label_names:
            raise ModsieveError(
                f"--match-score must name one of {label_names}, as in "
                f"{label_names[0]}={logged_score.field}"
            )
        flags = []
        weights = []
        for post in posts:
            value = logged_score.read(post)
            if value is not None:
                flags.append(value >= logged_score.threshold)
                weights.append(get_sample_weight(post))
        if not flags:
            raise ModsieveError(f"no post has a score under `{logged_score.field}` in its meta")
        rates[name] = float(np.average(flags, weights=weights))
    return rates


def _is_flagged_only(posts: Sequence[Post], is_flagged: Sequence[bool], name: str) -> bool:
    """Detect a review queue without audit samples among the posts that have the label `name`.

    Decisions record how they were sampled. For other rows, the policy's own flags show it.
    """
    is_from_queue = []
    for post, has_flag in zip(posts, is_flagged, strict=True):
        if name in post.labels:
            metadata = get_decision_metadata(post)
            is_from_queue.append(not metadata.get("audit_rate") if metadata else has_flag)
    return bool(np.mean(is_from_queue) >= _FLAGGED_ONLY_FRACTION)


def _has_community_thresholds(policy: Policy, name: str) -> bool:
    overrides = (community.labels.get(name) for community in policy.communities.values())
    return any(
        override.threshold is not None or override.block_threshold is not None
        for override in overrides
        if override
    )


def _describe_community_changes(policy: Policy, name: str, new_threshold: float) -> list[str]:
    """Warn about each community whose threshold the label's threshold moves across."""
    old_threshold = policy.labels[name].threshold
    warnings = []
    for community_name, community in policy.communities.items():
        override = community.labels.get(name)
        if override is None or override.threshold is None:
            continue
        was_stricter = override.threshold < old_threshold
        if was_stricter != (override.threshold < new_threshold):
            relation = "no longer" if was_stricter else "now"
            warnings.append(
                f"the community {community_name} keeps its threshold of {override.threshold}, "
                f"which is {relation} stricter than the label's {new_threshold}"
            )
    return warnings
