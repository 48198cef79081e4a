"""Subgraph and path patterns, and the search for them in one graph."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from modsieve.rules.amr.dialects import (
    LabelPredicate,
    compile_node_predicate,
    compile_role_predicate,
    get_visible_edges,
)
from modsieve.rules.amr.graph import Edge, Graph, GraphParseError, read_graph
from modsieve.rules.schema import DialectName

MAX_PATTERN_CHARS = 5000
MAX_PATTERN_EDGES = 16
_MAX_QUOTED_CHARS = 200
_PATH_OPERATOR = re.compile(r"(\d{1,6}|path|undirected)\s*\((.*)\)", re.DOTALL)
_OPERAND_SEPARATOR = re.compile(r"(?<=\))\s*+,\s*+(?=\()")


class SearchBudgetExceededError(Exception):
    """A post's `SearchBudget` is exhausted."""


@dataclass(slots=True)
class SearchBudget:
    """The number of steps that remain for one post."""

    remaining_steps: int

    def consume(self, step_count: int) -> None:
        """Subtract `step_count`, and raise `SearchBudgetExceededError` if too few remain."""
        self.remaining_steps -= step_count
        if self.remaining_steps < 0:
            raise SearchBudgetExceededError


class SubgraphMatch(NamedTuple):
    """The graph's nodes for the pattern's nodes, in order and then any on a path; and the edges."""

    nodes: tuple[int, ...]
    edges: tuple[Edge, ...]


MatchFilter = Callable[[SubgraphMatch], bool]


class GraphView:
    """One graph, indexed for the patterns of one dialect.

    Attributes:
        nodes_by_regex: For each regex that matches a node, those nodes as an ordered set.
        budget: The post's search budget, which all its views consume.
    """

    def __init__(
        self,
        graph: Graph,
        dialect: DialectName,
        nodes_by_regex: Mapping[str, dict[int, None]],
        budget: SearchBudget,
    ) -> None:
        self._graph = graph
        self._dialect = dialect
        self.nodes_by_regex = nodes_by_regex
        self.budget = budget

    @cached_property
    def _adjacency(self) -> dict[tuple[int, bool], list[tuple[Edge, int]]]:
        adjacency = defaultdict(list)
        for edge in get_visible_edges(self._dialect, self._graph):
            source, _, target = edge
            adjacency[source, True].append((edge, target))
            adjacency[target, False].append((edge, source))
        return adjacency

    def get_neighbors(self, node: int, is_outgoing: bool) -> list[tuple[Edge, int]]:
        """Return the (edge, neighbor) pairs of `node` in one direction, at one step per pair."""
        neighbors = self._adjacency[node, is_outgoing]
        self.budget.consume(len(neighbors) + 1)
        return neighbors


class _PatternEdge(NamedTuple):
    """A pattern's edge, traversed from a node that is already bound."""

    bound_node: int
    matches_role: LabelPredicate
    next_node: int
    is_outgoing: bool


class SubgraphPattern:
    """A connected pattern. Nodes map one to one, and the graph may have additional edges."""

    def __init__(self, text: str, dialect: DialectName) -> None:
        quoted_text = repr(text[:_MAX_QUOTED_CHARS])
        try:
            graph = read_graph(text, MAX_PATTERN_CHARS)
        except GraphParseError as error:
            raise ValueError(f"{quoted_text} is not PENMAN: {error}") from None
        if len(graph.edges) > MAX_PATTERN_EDGES:
            raise ValueError(f"a pattern exceeds the limit of {MAX_PATTERN_EDGES} edges")

        self.regexes = graph.concepts
        self._edges: list[_PatternEdge] = []
        bound_count = 1
        for source, role, target in graph.edges:
            if "-of|" in role:
                raise ValueError(f"{role!r}: roles joined by `|` must be written without `-of`")
            matches_role = compile_role_predicate(dialect, role)
            if source < bound_count:
                edge = _PatternEdge(source, matches_role, target, is_outgoing=True)
            else:
                edge = _PatternEdge(target, matches_role, source, is_outgoing=False)
            if edge.bound_node >= bound_count or edge.next_node > bound_count:
                break
            self._edges.append(edge)
            bound_count = max(bound_count, edge.next_node + 1)
        if bound_count < len(self.regexes):
            raise ValueError(f"{quoted_text} has several graphs: write one pattern per graph")
        for regex in self.regexes:
            compile_node_predicate(dialect, regex)

    def find_matches(
        self, view: GraphView, match_filter: MatchFilter | None = None
    ) -> Iterator[SubgraphMatch]:
        """Yield every match that `match_filter` accepts."""
        for root in self._iterate_roots(view):
            yield from filter(match_filter, self._extend_match(view, (root,), ()))

    def find_first_match_by_root(
        self, view: GraphView, match_filter: MatchFilter | None
    ) -> dict[int, SubgraphMatch]:
        """Return the first accepted match at every root node that has one."""
        matches = {}
        for root in self._iterate_roots(view):
            match = next(filter(match_filter, self._extend_match(view, (root,), ())), None)
            if match:
                matches[root] = match
        return matches

    def _iterate_roots(self, view: GraphView) -> Iterator[int]:
        if all(regex in view.nodes_by_regex for regex in self.regexes):
            for root in view.nodes_by_regex[self.regexes[0]]:
                view.budget.consume(1)
                yield root

    def _extend_match(
        self, view: GraphView, nodes: tuple[int, ...], edges: tuple[Edge, ...]
    ) -> Iterator[SubgraphMatch]:
        """Yield the completions of a partial match, by backtracking."""
        if len(edges) == len(self._edges):
            yield SubgraphMatch(nodes, edges)
            return
        bound_node, matches_role, next_node, is_outgoing = self._edges[len(edges)]
        candidate_nodes = view.nodes_by_regex[self.regexes[next_node]]
        for edge, neighbor in view.get_neighbors(nodes[bound_node], is_outgoing):
            if next_node < len(nodes):
                if nodes[next_node] == neighbor and edge not in edges and matches_role(edge[1]):
                    yield from self._extend_match(view, nodes, (*edges, edge))
            elif neighbor in candidate_nodes and neighbor not in nodes and matches_role(edge[1]):
                yield from self._extend_match(view, (*nodes, neighbor), (*edges, edge))


class PathPattern:
    """A path of at most `max_length` edges from the root of `start` to the root of `end`."""

    def __init__(
        self, start: SubgraphPattern, end: SubgraphPattern, max_length: float, is_directed: bool
    ) -> None:
        self._start = start
        self._end = end
        self._max_length = max_length
        self._directions = (True,) if is_directed else (True, False)
        self.regexes = start.regexes + end.regexes

    def find_matches(
        self, view: GraphView, match_filter: MatchFilter | None = None
    ) -> Iterator[SubgraphMatch]:
        """Yield the shortest path to every match of `end`, by breadth-first search."""
        end_matches = self._end.find_first_match_by_root(view, match_filter)
        if not end_matches:
            return
        start_matches = self._start.find_first_match_by_root(view, match_filter)
        predecessors: dict[int, tuple[int, Edge] | None] = dict.fromkeys(start_matches)
        queue = deque((node, 0) for node in start_matches)
        while queue:
            node, distance = queue.popleft()
            if node in end_matches:
                view.budget.consume(distance)
                yield _join_matches(start_matches, predecessors, end_matches[node])
            if distance >= self._max_length:
                continue
            for is_outgoing in self._directions:
                for edge, neighbor in view.get_neighbors(node, is_outgoing):
                    if neighbor not in predecessors:
                        predecessors[neighbor] = (node, edge)
                        queue.append((neighbor, distance + 1))


def _join_matches(
    start_matches: Mapping[int, SubgraphMatch],
    predecessors: Mapping[int, tuple[int, Edge] | None],
    end_match: SubgraphMatch,
) -> SubgraphMatch:
    """Join `end_match` to the start match that `predecessors` leads back to."""
    node = end_match.nodes[0]
    path_nodes = []
    path_edges = []
    while predecessor := predecessors[node]:
        node, edge = predecessor
        path_nodes.append(node)
        path_edges.append(edge)
    if len(path_edges) > MAX_PATTERN_EDGES:  # Evidence shows only the ends of a long path.
        path_nodes.clear()
        path_edges.clear()
    start_match = start_matches[node]
    return SubgraphMatch(
        (*start_match.nodes, *end_match.nodes, *reversed(path_nodes[:-1])),
        (*start_match.edges, *reversed(path_edges), *end_match.edges),
    )


Pattern = SubgraphPattern | PathPattern


def compile_pattern(text: str, dialect: DialectName) -> Pattern:
    """Compile a PENMAN subgraph, or `N(A, B)`, `path(A, B)` or `undirected(A, B)`.

    Raises:
        ValueError: If `text` is malformed or exceeds a limit.
    """
    if len(text) > MAX_PATTERN_CHARS:
        raise ValueError(f"a pattern exceeds the limit of {MAX_PATTERN_CHARS:,} characters")
    call = _PATH_OPERATOR.fullmatch(text.strip())
    if not call:
        return SubgraphPattern(text, dialect)
    operator, arguments = call.groups()
    operands = _OPERAND_SEPARATOR.split(arguments, maxsplit=1)
    if len(operands) != 2:
        raise ValueError(f"`{operator}(...)` requires two patterns, separated by a comma")
    start, end = (SubgraphPattern(operand, dialect) for operand in operands)
    max_length = float(operator) if operator.isdigit() else float("inf")
    return PathPattern(start, end, max_length, is_directed=operator != "undirected")
