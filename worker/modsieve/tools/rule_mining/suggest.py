"""Suggest rules: frequent features, ranked by a decision tree or by logistic regression."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from modsieve.errors import ModsieveError
from modsieve.rules.potato import generate_rule_name
from modsieve.rules.schema import Rule
from modsieve.text.normalizer import normalize_text
from modsieve.tools.rule_mining.dataset import RuleDataset, RuleMetrics
from modsieve.tools.rule_mining.features import (
    DEFAULT_FEATURE_COUNT,
    extract_graph_features,
    extract_word_features,
)
from modsieve.tools.rule_mining.rule_files import (
    append_rule_tables,
    format_rule,
    read_existing_rules,
)

_MIN_REGRESSION_WEIGHT = 0.01
_EXAMPLE_COUNT = 3


@dataclass(frozen=True)
class MiningConfig:
    """Settings for mining. The minimums apply to the matches that a rule adds to earlier rules."""

    feature_type: Literal["auto", "words", "graphs"] = "auto"
    ranking: Literal["tree", "weight"] = "tree"
    feature_count: int = DEFAULT_FEATURE_COUNT
    min_precision: float = 0.9
    min_true_positives: int = 5

    def accepts_metrics(self, metrics: RuleMetrics) -> bool:
        """Return whether `metrics` meet both minimums."""
        return (
            metrics.true_positives >= self.min_true_positives
            and metrics.precision >= self.min_precision
        )


@dataclass(frozen=True)
class Suggestion:
    """A suggested rule, its rank score and the posts that it matches."""

    rule: Rule
    importance: float
    matched_indexes: set[int]


def mine_rules(
    dataset: RuleDataset, config: MiningConfig, max_rules: int, rule_file: Path | None = None
) -> tuple[list[dict[str, Any]], RuleMetrics]:
    """Mine up to `max_rules` rules, best first.

    Args:
        dataset: The posts to mine.
        config: The mining settings.
        max_rules: The maximum number of new rules.
        rule_file: If set, only posts that its rules miss are mined, and new rules are appended.

    Returns:
        A JSON record for each new rule, and the metrics of the existing and new rules together.
    """
    existing_rules = read_existing_rules(rule_file, dataset.label) if rule_file else []
    flagged_indexes = dataset.find_flagged(existing_rules)
    candidates = suggest_rules(dataset, config, existing_rules)
    selected = select_suggestions(candidates, dataset, config, flagged_indexes)

    records = []
    tables = []
    for suggestion in list(islice(selected, max_rules)):
        rule = suggestion.rule
        metrics = dataset.compute_metrics(suggestion.matched_indexes)
        true_examples, false_examples = dataset.sample_examples(
            suggestion.matched_indexes, _EXAMPLE_COUNT
        )
        records.append(
            {
                "rule": rule.name,
                "pattern": (rule.words or rule.graph)[0],
                "importance": suggestion.importance,
                **metrics.to_dict(),
                "true_examples": true_examples,
                "false_examples": false_examples,
            }
        )
        tables.append(format_rule(rule, str(metrics)))
        flagged_indexes |= suggestion.matched_indexes
    if rule_file:
        append_rule_tables(rule_file, tables)
    return records, dataset.compute_metrics(flagged_indexes)


def suggest_rules(
    dataset: RuleDataset, config: MiningConfig, existing_rules: Sequence[Rule] = ()
) -> list[Suggestion]:
    """Rank new rules for the posts that `existing_rules` do not flag, best first.

    Raises:
        ModsieveError: If the dataset has only one class, or lacks the graphs that `config` needs.
    """
    if not dataset.positive_indexes or dataset.positive_indexes == dataset.labeled_indexes:
        raise ModsieveError(f"mining needs posts both with and without the label {dataset.label}")
    graph_indexes = {index for index in dataset.labeled_indexes if dataset.posts[index].amr}
    if config.feature_type == "auto":
        use_graphs = 2 * len(graph_indexes) > len(dataset.labeled_indexes)
    else:
        use_graphs = config.feature_type == "graphs"
    if use_graphs and not graph_indexes:
        raise ModsieveError("no post has an `amr`: add graphs with `modsieve rules parse`")

    usable_indexes = graph_indexes if use_graphs else dataset.labeled_indexes
    indexes = sorted(usable_indexes - dataset.find_flagged(existing_rules))
    posts = [dataset.posts[index] for index in indexes]
    if use_graphs:
        features = [extract_graph_features(post.amr) for post in posts]
    else:
        features = [extract_word_features(normalize_text(post.text)) for post in posts]
    targets = [index in dataset.positive_indexes for index in indexes]

    existing_patterns = {pattern for rule in existing_rules for pattern in rule.words + rule.graph}
    used_names = {rule.name for rule in existing_rules}
    pattern_key = "graph" if use_graphs else "words"
    importances = {}
    for pattern, importance in _rank_features(features, targets, config):
        if pattern in existing_patterns:
            continue
        name = make_name_unique(generate_rule_name(pattern), used_names)
        used_names.add(name)
        rule = Rule.model_validate({"name": name, "label": dataset.label, pattern_key: pattern})
        importances[rule] = importance

    masks = [rule for rule in existing_rules if rule.effect == "mask"]
    indexes_by_rule = dataset.match_rules([*masks, *importances])
    suggestions = []
    for rule, importance in importances.items():
        matched_indexes = indexes_by_rule[rule.name]
        scored_rule = dataset.assign_score(rule, matched_indexes)
        suggestions.append(Suggestion(scored_rule, importance, matched_indexes))
    return suggestions


def select_suggestions(
    suggestions: Iterable[Suggestion],
    dataset: RuleDataset,
    config: MiningConfig,
    flagged_indexes: Iterable[int] = (),
) -> Iterator[Suggestion]:
    """Greedily yield the suggestions whose additional matches meet the minimums of `config`."""
    covered_indexes = set(flagged_indexes)
    for suggestion in suggestions:
        new_indexes = suggestion.matched_indexes - covered_indexes
        if config.accepts_metrics(dataset.compute_metrics(new_indexes)):
            covered_indexes |= new_indexes
            yield suggestion


def make_name_unique(name: str, used_names: Collection[str]) -> str:
    """Return `name`, with a numeric suffix if it is in `used_names`."""
    unique_name = name
    number = 1
    while unique_name in used_names:
        number += 1
        unique_name = f"{name}-{number}"
    return unique_name


def _rank_features(
    features: list[set[str]], targets: list[bool], config: MiningConfig
) -> list[tuple[str, float]]:
    if len(set(targets)) < 2 or not any(features):
        return []
    vectorizer = CountVectorizer(analyzer=sorted, max_features=config.feature_count)
    matrix = vectorizer.fit_transform(features).tocsc()
    names = vectorizer.get_feature_names_out().tolist()

    # A tree chooses arbitrarily among identical columns, so only the shortest feature is kept.
    column_by_rows: dict[bytes, int] = {}
    for column in sorted(range(len(names)), key=lambda column: len(names[column])):
        rows = matrix.indices[matrix.indptr[column] : matrix.indptr[column + 1]]
        column_by_rows.setdefault(rows.tobytes(), column)
    columns = list(column_by_rows.values())

    if config.ranking == "tree":
        tree = DecisionTreeClassifier(random_state=0).fit(matrix[:, columns], targets)
        weights = tree.feature_importances_
        min_weight = 0.0
    else:
        weights = LogisticRegression(max_iter=1000).fit(matrix[:, columns], targets).coef_[0]
        min_weight = _MIN_REGRESSION_WEIGHT
    return [
        (names[columns[index]], float(weights[index]))
        for index in np.argsort(-weights, kind="stable")
        if weights[index] > min_weight
    ]
