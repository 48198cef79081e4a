"""Replace a rule's first wildcard with the fillers that have a high precision.

A *filler* is a concept that a `.*` node matches, or a whole word that a `*` phrase matches.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from modsieve.rules.amr.dialects import get_concept_regex, has_sense_numbers
from modsieve.rules.rule_engine import RuleEngine
from modsieve.rules.schema import Rule
from modsieve.text.normalizer import normalize_text
from modsieve.tools.rule_mining.dataset import RuleDataset, RuleMetrics
from modsieve.tools.rule_mining.features import read_graph_or_empty
from modsieve.tools.rule_mining.matching import iterate_results

_NODE_WILDCARD = re.compile(r"(?<=[\s/])\.\*(?=[\s):])")
_MIN_TRUE_POSITIVES = 2


@dataclass(frozen=True)
class Refinement:
    """The result of refining one rule. The last two fields are None if no filler qualifies."""

    original_metrics: RuleMetrics
    filler_metrics: dict[str, RuleMetrics]
    """The accepted fillers, in descending order of true positives."""
    refined_rule: Rule | None = None
    refined_metrics: RuleMetrics | None = None


def select_refinable_rules(rules: Iterable[Rule], name: str | None = None) -> list[Rule]:
    """Return the enabled rules that have a label and a wildcard; only `name` if it is set."""
    return [
        rule
        for rule in rules
        if rule.label
        and rule.enabled
        and name in (None, rule.name)
        and _find_wildcard_index(rule) is not None
    ]


def refine_rule(
    rule: Rule, dataset: RuleDataset, min_precision: float = 0.9, min_recall: float = 0.01
) -> Refinement:
    """Refine the first wildcard of `rule`.

    Args:
        rule: A rule with a `.*` node or a `*` phrase.
        dataset: The posts to measure fillers on.
        min_precision: The minimum precision of a filler.
        min_recall: The minimum fraction of the true positives of `rule` that a filler matches.

    Raises:
        PolicyError: If `rule` has no wildcard.
    """
    wildcard_index = _find_wildcard_index(rule)
    if wildcard_index is None:
        raise rule.create_error("it has no `.*` node and no `*` word to refine")
    matched_indexes = dataset.match_rules([rule])[rule.name]
    original_metrics = dataset.compute_metrics(matched_indexes)
    subset = RuleDataset([dataset.posts[index] for index in sorted(matched_indexes)], dataset.label)

    if rule.words:
        fillers = sorted(_collect_words(rule, wildcard_index, subset))
    else:
        fillers = sorted(_collect_concepts(rule, subset))
    indexes_by_filler = subset.match_rules(
        _create_trial_rule(rule, wildcard_index, filler) for filler in fillers
    )
    candidates = {
        filler: subset.compute_metrics(indexes) for filler, indexes in indexes_by_filler.items()
    }
    accepted = {
        filler: metrics
        for filler, metrics in sorted(candidates.items(), key=lambda item: -item[1].true_positives)
        if metrics.precision >= min_precision
        and metrics.recall >= min_recall
        and metrics.true_positives >= _MIN_TRUE_POSITIVES
    }
    if not accepted:
        return Refinement(original_metrics, accepted)

    refined_rule = _replace_wildcard(rule, wildcard_index, list(accepted))
    refined_indexes = dataset.match_rules([refined_rule])[rule.name]
    return Refinement(
        original_metrics,
        accepted,
        dataset.assign_score(refined_rule, refined_indexes),
        dataset.compute_metrics(refined_indexes),
    )


def _find_wildcard_index(rule: Rule) -> int | None:
    """Return the index of the first pattern or phrase of `rule` that has a wildcard."""
    for index, pattern in enumerate(rule.graph):
        if _NODE_WILDCARD.search(pattern):
            return index
    for index, phrase in enumerate(rule.words):
        if phrase.startswith("*") or phrase.endswith("*") or "*|" in phrase:
            return index
    return None


def _replace_wildcard(rule: Rule, wildcard_index: int, fillers: Sequence[str]) -> Rule:
    if rule.words:
        other_phrases = rule.words[:wildcard_index] + rule.words[wildcard_index + 1 :]
        return rule.model_copy(update={"words": (*fillers, *other_phrases)})
    patterns = list(rule.graph)
    patterns[wildcard_index] = _NODE_WILDCARD.sub("|".join(fillers), patterns[wildcard_index], 1)
    return rule.model_copy(update={"graph": tuple(patterns)})


def _create_trial_rule(rule: Rule, wildcard_index: int, filler: str) -> Rule:
    """Return a rule, named `filler`, that matches only where the wildcard matches `filler`."""
    if rule.words:
        return rule.model_copy(update={"name": filler, "words": (filler,)})
    return _replace_wildcard(rule, wildcard_index, [filler]).model_copy(update={"name": filler})


def _collect_concepts(rule: Rule, dataset: RuleDataset) -> set[str]:
    regexes = set()
    for post in dataset.posts:
        graph = read_graph_or_empty(post.amr)
        has_senses = has_sense_numbers(graph)
        for concept in graph.concepts:
            regexes.add(get_concept_regex(rule.dialect, concept, has_senses))
    return set(filter(None, regexes))


def _collect_words(rule: Rule, wildcard_index: int, dataset: RuleDataset) -> set[str]:
    """Return the matches of the wildcard phrase, extended to word boundaries."""
    engine = RuleEngine([rule.model_copy(update={"words": (rule.words[wildcard_index],)})])
    phrases = set()
    for post, result in iterate_results(engine, dataset.posts):
        text = normalize_text(post.text)
        for start, end in (span for match in result.matches for span in match.spans):
            while start > 0 and text[start - 1].isalnum():
                start -= 1
            while text[end : end + 1].isalnum():
                end += 1
            phrases.add(text[start:end])
    # An obfuscated match can contain characters that are operators in a phrase.
    return {phrase for phrase in phrases if set(phrase).isdisjoint("*|@")}
