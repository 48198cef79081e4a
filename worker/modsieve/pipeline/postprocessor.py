"""Scores to verdicts: thresholds, votes, implications, the action and audit sampling."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import orjson

from modsieve.array_types import Int64Array
from modsieve.pipeline.evidence import EvidenceBuilder, ScreenInfo
from modsieve.pipeline.explanation import ACTION_PHRASES, explain_label
from modsieve.pipeline.label_table import LabelTable
from modsieve.pipeline.post_batch import SCREEN_STAGE, PostBatch, PostState
from modsieve.pipeline.scoring import compute_vote_log_odds, to_probability
from modsieve.policy import Label, Policy
from modsieve.verdicts import ACTIONS, STAGES, Action, LabelVerdict, Verdict

_NO_FLAG_EXPLANATION = "Allowed: no label is flagged."
_STAGE_NAMES = np.array(STAGES, np.object_)


class Postprocessor:
    """Builds verdicts. An unflagged post takes the shortest path."""

    def __init__(self, policy: Policy, labels: LabelTable, screens: Sequence[ScreenInfo]) -> None:
        self._policy = policy
        self._labels = labels
        self._screens = screens
        self._rule_only_labels = {
            name
            for name, index in labels.indices.items()
            if not (labels.is_screened[index] or labels.is_judged[index])
        }

    def build_verdicts(self, batch: PostBatch) -> list[Verdict]:
        """Return one verdict for each post. A post's score is the maximum over its windows.

        Raises:
            RuntimeError: If a pair is still pending or a score is not finite.
        """
        scores = batch.scores
        if scores.is_pending.any() or not np.isfinite(scores.log_odds).all():
            raise RuntimeError("build_verdicts() called with pending or non-finite scores")
        assert batch.screen_output is not None
        rows = find_max_rows(batch)
        cells = (rows, np.arange(rows.shape[1]))
        probabilities = to_probability(scores.log_odds[cells])
        for column, label in enumerate(self._policy.labels.values()):
            if label.vote:
                is_matched = scores.is_rule_matched[batch.first_windows, column]
                log_odds = compute_vote_log_odds(label.vote, probabilities[:, column], is_matched)
                probabilities[:, column] = to_probability(log_odds)
        probabilities = probabilities.round(4)
        community_indices = scores.community_indices[batch.first_windows]
        is_flagged = probabilities >= self._labels.thresholds[community_indices]
        is_flagged |= scores.is_rule_flagged[cells]
        stages = scores.stage[cells]
        exit_layers = batch.screen_output.exit_layer[cells]
        layers = exit_layers.astype(np.object_)
        layers[(stages != SCREEN_STAGE) | (exit_layers == 0)] = None

        label_verdicts = map(
            LabelVerdict,
            is_flagged.ravel().tolist(),
            probabilities.ravel().tolist(),
            _STAGE_NAMES[stages].ravel().tolist(),
            layers.ravel().tolist(),
        )
        verdicts = self._create_allow_verdicts(batch.states, label_verdicts)
        for index in np.flatnonzero(is_flagged.any(axis=1)).tolist():
            verdict = verdicts[index]
            evidence_builder = EvidenceBuilder(batch, index, self._policy, self._screens)
            for column, (name, label_verdict) in enumerate(verdict.labels.items()):
                if label_verdict.flagged:
                    row = rows.item(index, column)
                    label_verdict.evidence = evidence_builder.build(name, row, column)
            _apply_flags(verdict, self._labels.community_labels[community_indices.item(index)])
        for state, verdict in zip(batch.states, verdicts, strict=True):
            if state.language or state.rule_result or state.incomplete_reason:
                self._apply_limitations(verdict, state)
        if self._policy.audit_rate:
            for verdict in verdicts:
                _sample_for_audit(verdict, self._policy.audit_rate)
        return verdicts

    def _create_allow_verdicts(
        self, states: Sequence[PostState], label_verdicts: Iterator[LabelVerdict]
    ) -> list[Verdict]:
        """Return an `allow` verdict for each post. `label_verdicts` is in post-major order."""
        policy_id = self._policy.id
        names = self._labels.names
        verdicts = []
        for state in states:
            post = state.post
            identity = [post.source, post.id, post.text, post.amr, policy_id.version]
            if post.community in self._labels.community_indices:
                identity.append(post.community)
            labels = {}
            for name in names:
                labels[name] = next(label_verdicts)
            verdict = Verdict(
                id=hashlib.sha256(orjson.dumps(identity)).hexdigest()[:32],
                post_id=post.id,
                action="allow",
                priority=0.0,
                explanation=_NO_FLAG_EXPLANATION,
                labels=labels,
                policy=policy_id,
                source=post.source,
                meta=post.meta,
                community=post.community,
            )
            verdicts.append(verdict)
        return verdicts

    def _apply_limitations(self, verdict: Verdict, state: PostState) -> None:
        """Record what limited the check, and raise the action accordingly."""
        if state.language:
            verdict.language = state.language
            minimum_action = self._policy.other_language
            reason = (
                f"it seems to be in another language ({state.language}); only English is checked"
            )
            has_flag = any(label.flagged for label in verdict.labels.values())
            if has_flag and ACTIONS.index(verdict.action) >= ACTIONS.index(minimum_action):
                _append_clause(verdict, reason)
            else:
                verdict.action = minimum_action
                verdict.explanation = f"{ACTION_PHRASES[minimum_action]} unchecked: {reason}."
        if state.rule_result:
            verdict.notes += state.rule_result.notes
            # A label without a model has no fallback for a rule that could not run.
            unchecked_labels = state.rule_result.unchecked_labels & self._rule_only_labels
            if unchecked_labels:
                names = ", ".join(sorted(unchecked_labels))
                _require_review(verdict, f"the rules for {names} could not be checked")
        if state.incomplete_reason:
            verdict.notes.append(state.incomplete_reason)
            _require_review(verdict, state.incomplete_reason)


def find_max_rows(batch: PostBatch) -> Int64Array:
    """Return `[posts, labels]`: the row of the first window that has the highest log-odds."""
    log_odds = batch.scores.log_odds
    maxima = np.maximum.reduceat(log_odds, batch.first_windows)
    is_maximum = log_odds == maxima[batch.post_indices]
    candidate_rows = np.where(is_maximum, np.arange(len(log_odds))[:, None], len(log_odds))
    return np.minimum.reduceat(candidate_rows, batch.first_windows)


def _apply_flags(verdict: Verdict, settings: Mapping[str, Label]) -> None:
    """Set the action, priority and explanation of a verdict that has a flagged label."""
    labels = verdict.labels
    direct_scores = {name: label.score for name, label in labels.items()}
    flagged_names = _propagate_implications(labels, settings)
    # An implied label only repeats its cause, so it leads only if its action is more severe.
    implied_names = {implied for name in flagged_names for implied in settings[name].implies}
    ranks = {}
    max_priority = 0.0
    for name in flagged_names:
        action = _choose_action(settings[name], direct_scores[name])
        priority = labels[name].score * settings[name].severity
        ranks[name] = (ACTIONS.index(action), name not in implied_names, priority)
        max_priority = max(max_priority, priority)
    lead_name = max(ranks, key=ranks.__getitem__)
    verdict.action = ACTIONS[ranks[lead_name][0]]
    verdict.priority = round(max_priority, 4)
    meaning = settings[lead_name].meaning
    verdict.explanation = explain_label(verdict.action, lead_name, meaning, labels[lead_name]) + "."


def _propagate_implications(
    labels: dict[str, LabelVerdict], settings: Mapping[str, Label]
) -> list[str]:
    """Flag implied labels, transitively, with at least their cause's score.

    Returns:
        The names of all flagged labels.
    """
    flagged_names = [name for name, label in labels.items() if label.flagged]
    for name in flagged_names:  # grows during the loop
        cause = labels[name]
        for implied_name in settings[name].implies:
            implied = labels[implied_name]
            if implied.flagged and implied.score >= cause.score:
                continue
            evidence = implied.evidence
            if not implied.flagged:
                flagged_names.append(implied_name)
                evidence = list(cause.evidence)
            labels[implied_name] = LabelVerdict(
                True, cause.score, cause.stage, cause.layer, evidence
            )
    return flagged_names


def _choose_action(label: Label, direct_score: float) -> Action:
    """`direct_score` is the label's own score: one inherited through `implies` never blocks."""
    if label.block_threshold is not None and direct_score >= label.block_threshold:
        return "block"
    return label.action


def _require_review(verdict: Verdict, reason: str) -> None:
    if verdict.action == "allow":
        verdict.action = "review"
        verdict.explanation = f"{ACTION_PHRASES['review']}: {reason}."


def _append_clause(verdict: Verdict, clause: str) -> None:
    verdict.explanation = f"{verdict.explanation.removesuffix('.')}; {clause}."


def _sample_for_audit(verdict: Verdict, audit_rate: float) -> None:
    """Sample by the verdict's id, so that a repeated verdict is sampled again."""
    if verdict.action == "allow" and int(verdict.id[:8], 16) < audit_rate * 2**32:
        verdict.audit_rate = audit_rate
        verdict.priority = 0.0  # below every flagged post
        _append_clause(verdict, "drawn at random for review")
