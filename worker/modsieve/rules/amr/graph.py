"""The graph type, and a PENMAN reader and writer."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

MAX_GRAPH_CHARS = 200_000
_MAX_LABEL_CHARS = 500
_SENSE_SUFFIX = re.compile(r"(?<=.)-\d\d+$")
_SYMBOL_CHAR = r'[^\s"()/:~]'
_ATOM = rf'"(?:[^"\\\n]|\\.)*+"|{_SYMBOL_CHAR}++'
_ALIGNMENT_AND_SPACE = r"(?:~(?:[a-z]\.?)?\d++(?:,\d++)*+)?+\s*+"
# One token is a role with its target. The `penman` library takes several times longer to read a
# graph than this package takes to read and match it.
_TOKEN = re.compile(
    rf"(\))|(\#.*)|(?::({_SYMBOL_CHAR}*+){_ALIGNMENT_AND_SPACE})?"
    rf"(?:\(\s*+({_SYMBOL_CHAR}++)\s*+/\s*+)?({_ATOM}){_ALIGNMENT_AND_SPACE}|\S"
)

Edge = tuple[int, str, int]
"""Source node, role and target node. Inverse roles (`-of`) are stored as forward edges."""


class GraphParseError(ValueError):
    """The text is not valid PENMAN. The message contains none of the text."""


@dataclass(slots=True)
class Graph:
    """A graph whose nodes are indexes into `concepts`. Node 0 is the root.

    Within a connected graph, every edge joins a node of an earlier edge either to another such
    node or to the next unused index.
    """

    concepts: list[str] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    constants: set[int] = field(default_factory=set)
    """Nodes that are attribute values, such as `-` or `"Smith"`, and have no variable."""

    def extend(self, other: "Graph") -> None:
        """Append `other` as a separate component."""
        offset = len(self.concepts)
        self.concepts += other.concepts
        self.edges += [
            (source + offset, role, target + offset) for source, role, target in other.edges
        ]
        self.constants.update(node + offset for node in other.constants)

    def format_subgraph(self, nodes: Iterable[int], edges: Iterable[Edge]) -> str:
        """Format a small subgraph in PENMAN notation, one expression per connected component."""
        variables = {node: f"n{index}" for index, node in enumerate(dict.fromkeys(nodes))}
        visited_nodes: set[int] = set()
        remaining_edges = list(dict.fromkeys(edges))

        def format_target(node: int) -> str:
            if node in self.constants:
                visited_nodes.add(node)
                return self.concepts[node]
            return format_node(node)

        def format_node(node: int) -> str:
            if node in visited_nodes:
                return variables[node]
            visited_nodes.add(node)
            incident_edges = [edge for edge in remaining_edges if node in (edge[0], edge[2])]
            remaining_edges[:] = [edge for edge in remaining_edges if edge not in incident_edges]
            text = f"({variables[node]} / {self.concepts[node]}"
            for source, role, target in incident_edges:
                if source == node:
                    text += f" :{role} {format_target(target)}"
                else:
                    text += f" :{role}-of {format_node(source)}"
            return text + ")"

        return " ".join(format_node(node) for node in variables if node not in visited_nodes)


def get_lemma(concept: str) -> str:
    """Strip the sense number and quotes: `kill-01` and `"Kill"` both give `kill`."""
    return _SENSE_SUFFIX.sub("", concept).strip('"').lower()


def has_sense(concept: str) -> bool:
    """Return whether `concept` ends in a sense number, as `kill-01` does."""
    return _SENSE_SUFFIX.search(concept) is not None


def read_graph(text: str, max_label_chars: int = _MAX_LABEL_CHARS) -> Graph:
    """Parse PENMAN text in linear time. Consecutive graphs become components of one graph.

    Args:
        text: One or more graphs.
        max_label_chars: Longer concepts and roles are truncated to this length.

    Raises:
        GraphParseError: If `text` is malformed, empty or longer than `MAX_GRAPH_CHARS`.
    """
    if len(text) > MAX_GRAPH_CHARS:
        raise GraphParseError(f"the graph exceeds the limit of {MAX_GRAPH_CHARS:,} characters")
    graph = Graph()
    node_stack: list[int] = []
    variables: dict[str, int] = {}
    # A symbol is a constant unless a variable of that name is defined, possibly later.
    symbol_edges: list[tuple[int, str, str]] = []
    for token in _TOKEN.finditer(text):
        closing_parenthesis, comment, role, variable, atom = token.groups()
        if variable and bool(role) == bool(node_stack):
            node = len(graph.concepts)
            variables[variable] = node
            graph.concepts.append(atom[:max_label_chars])
            if role:
                graph.edges.append(_create_edge(node_stack[-1], role[:max_label_chars], node))
            node_stack.append(node)
        elif role and node_stack:
            symbol_edges.append((node_stack[-1], role[:max_label_chars], atom))
        elif closing_parenthesis and node_stack:
            node_stack.pop()
            if not node_stack:
                _resolve_symbols(graph, symbol_edges, variables, max_label_chars)
                symbol_edges.clear()
                variables.clear()
        elif not comment:
            expected = "`:role target` or `)`" if node_stack else "`(variable / concept`"
            raise GraphParseError(f"expected {expected} at character {token.start() + 1}")
    if node_stack:
        raise GraphParseError("a parenthesis is not closed")
    if not graph.concepts:
        raise GraphParseError("the graph is empty")
    return graph


def _create_edge(source: int, role: str, target: int) -> Edge:
    if role.endswith("-of"):
        return target, role.removesuffix("-of"), source
    return source, role, target


def _resolve_symbols(
    graph: Graph,
    symbol_edges: list[tuple[int, str, str]],
    variables: dict[str, int],
    max_label_chars: int,
) -> None:
    for source, role, symbol in symbol_edges:
        if symbol in variables:
            graph.edges.append(_create_edge(source, role, variables[symbol]))
        else:
            constant = len(graph.concepts)
            graph.edges.append((source, role, constant))
            graph.constants.add(constant)
            graph.concepts.append(symbol[:max_label_chars])
