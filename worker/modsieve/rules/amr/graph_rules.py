"""Match a set of graph rules against one graph."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice

from modsieve.rules.amr.dialects import compile_node_predicate, get_node_label, has_sense_numbers
from modsieve.rules.amr.graph import Graph
from modsieve.rules.amr.patterns import (
    GraphView,
    MatchFilter,
    Pattern,
    SearchBudget,
    SearchBudgetExceededError,
    SubgraphMatch,
    compile_pattern,
)
from modsieve.rules.negation import find_negated_nodes
from modsieve.rules.schema import DialectName, Rule

MAX_SEARCH_STEPS = 200_000
"""The budget of edge visits for one post, over all its rules and dialects."""
MAX_NODE_TESTS = 500_000
"""The budget of (node, regex) pairs for one post. Cached pairs count, so results are repeatable."""
_MAX_MATCHES_PER_MASK_PATTERN = 16
_NON_WORD_CHAR = re.compile(r"\W", re.ASCII)
_LITERAL_ALTERNATION = re.compile(r"\w[\w|-]*", re.ASCII)


class GraphRule:
    """A graph rule with its patterns compiled.

    Raises:
        PolicyError: If a pattern is invalid.
    """

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        try:
            self.required_patterns = [compile_pattern(text, rule.dialect) for text in rule.graph]
            forbidden_patterns = [compile_pattern(text, rule.dialect) for text in rule.unless]
        except ValueError as error:
            raise rule.create_error(error) from None
        self._forbidden_patterns = forbidden_patterns
        self.patterns = self.required_patterns + forbidden_patterns
        self.required_regexes = {
            regex for pattern in self.required_patterns for regex in pattern.regexes
        }

    def find_matches(
        self, view: GraphView, match_filter: MatchFilter | None
    ) -> list[SubgraphMatch]:
        """Return a match of every required pattern, several for a mask; or an empty list."""
        max_matches = _MAX_MATCHES_PER_MASK_PATTERN if self.rule.effect == "mask" else 1
        matches = []
        for pattern in self.required_patterns:
            pattern_matches = list(islice(pattern.find_matches(view, match_filter), max_matches))
            if not pattern_matches:
                return []
            matches += pattern_matches
        if any(any(pattern.find_matches(view)) for pattern in self._forbidden_patterns):
            return []
        return matches


class _NodeRegexIndex:
    """Finds the regexes that match a node. Literal ones are looked up by their first word."""

    def __init__(self, dialect: DialectName, patterns: Iterable[Pattern]) -> None:
        self._dialect = dialect
        regexes = {regex for pattern in patterns for regex in pattern.regexes}
        self._predicates = {regex: compile_node_predicate(dialect, regex) for regex in regexes}
        self._regexes_by_word: dict[str, set[str]] = defaultdict(set)
        self._unindexed_regexes: set[str] = set()
        for regex in regexes:
            first_words = {_get_first_word(alternative) for alternative in regex.split("|")}
            if _LITERAL_ALTERNATION.fullmatch(regex) and all(first_words):
                for word in first_words:
                    self._regexes_by_word[word].add(regex)
            else:
                self._unindexed_regexes.add(regex)
        self._match_concept = lru_cache(maxsize=1 << 14)(self._match_concept_uncached)

    def _match_concept_uncached(self, concept: str, has_senses: bool) -> tuple[list[str], int]:
        """Return the regexes that match `concept`, and the number that were tested."""
        label = get_node_label(self._dialect, concept, has_senses)
        indexed_regexes = self._regexes_by_word.get(_get_first_word(label), ())
        candidates = [*self._unindexed_regexes, *indexed_regexes]
        return [regex for regex in candidates if self._predicates[regex](label)], len(candidates)

    def find_nodes(
        self, graph: Graph, masked_nodes: Collection[int], budget: SearchBudget
    ) -> dict[str, dict[int, None]]:
        """Return the unmasked nodes that match each regex, as ordered sets."""
        has_senses = self._dialect == "potato-2021" and has_sense_numbers(graph)
        nodes_by_regex: dict[str, dict[int, None]] = {}
        for node, concept in enumerate(graph.concepts):
            if node in masked_nodes:
                continue
            regexes, test_count = self._match_concept(concept, has_senses)
            budget.consume(test_count)
            for regex in regexes:
                nodes_by_regex.setdefault(regex, {})[node] = None
        return nodes_by_regex


def _get_first_word(label: str) -> str:
    return _NON_WORD_CHAR.split(label, maxsplit=1)[0].lower()


@dataclass(slots=True)
class GraphMatches:
    """The result of all graph rules for one graph."""

    matched_rules: list[tuple[Rule, list[SubgraphMatch]]] = field(default_factory=list)
    unchecked_rules: list[Rule] = field(default_factory=list)
    """Rules that were not evaluated in full, because a budget was exhausted."""


class _GraphSearch:
    """The state that all rules use while one graph is searched."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.search_budget = SearchBudget(MAX_SEARCH_STEPS)
        self.node_test_budget = SearchBudget(MAX_NODE_TESTS)
        self.result = GraphMatches()

    @cached_property
    def _negated_nodes(self) -> set[int]:
        return find_negated_nodes(self.graph)

    def is_asserted(self, match: SubgraphMatch) -> bool:
        """Return whether neither the root of `match` nor a source of its edges is negated."""
        sources = (source for source, _, _ in match.edges)
        return self._negated_nodes.isdisjoint((match.nodes[0], *sources))


class GraphRuleSet:
    """Compiled graph rules, in any mix of dialects."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = [GraphRule(rule) for rule in rules]
        self._mask_rules = [rule for rule in self.rules if rule.rule.effect == "mask"]
        self._label_rules = [rule for rule in self.rules if rule.rule.effect != "mask"]
        patterns_by_dialect: dict[DialectName, list[Pattern]] = defaultdict(list)
        for graph_rule in self.rules:
            patterns_by_dialect[graph_rule.rule.dialect] += graph_rule.patterns
        self._indexes = {
            dialect: _NodeRegexIndex(dialect, patterns)
            for dialect, patterns in patterns_by_dialect.items()
        }

    def match_graph(self, graph: Graph, masked_nodes: Collection[int] = ()) -> GraphMatches:
        """Match the masks, and then the other rules on the nodes that remain unmasked."""
        search = _GraphSearch(graph)
        if self._mask_rules:
            self._evaluate_rules(self._mask_rules, search, masked_nodes)
            masked_nodes = set(masked_nodes)
            for _, matches in search.result.matched_rules:
                masked_nodes.update(node for match in matches for node in match.nodes)
        self._evaluate_rules(self._label_rules, search, masked_nodes)
        return search.result

    def _evaluate_rules(
        self, rules: Sequence[GraphRule], search: _GraphSearch, masked_nodes: Collection[int]
    ) -> None:
        views = {}
        try:
            for dialect, index in self._indexes.items():
                nodes = index.find_nodes(search.graph, masked_nodes, search.node_test_budget)
                views[dialect] = GraphView(search.graph, dialect, nodes, search.search_budget)
        except SearchBudgetExceededError:
            search.result.unchecked_rules += [graph_rule.rule for graph_rule in rules]
            return

        matched_regexes = {dialect: set(view.nodes_by_regex) for dialect, view in views.items()}
        for graph_rule in rules:
            rule = graph_rule.rule
            if not graph_rule.required_regexes <= matched_regexes[rule.dialect]:
                continue
            match_filter = search.is_asserted if rule.unless_negated else None
            try:
                matches = graph_rule.find_matches(views[rule.dialect], match_filter)
            except SearchBudgetExceededError:
                search.result.unchecked_rules.append(rule)
                continue
            if matches:
                search.result.matched_rules.append((rule, matches))
