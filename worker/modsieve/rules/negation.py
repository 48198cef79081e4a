"""Negation and quotation scope, in normalized text and in graphs."""

import re

from modsieve.rules.amr.graph import Graph, get_lemma
from modsieve.text.edits import Span

_NEGATION_WINDOW_CHARS = 80
_NEGATION = re.compile(
    r"(?<!why )(?<![\w'])(?:not(?! only| just)|never|no ?one|nobody|none of|neither|nor|cannot"
    r"|no (?:need|reason|right|plans?|way)|without|stop|refuses? to|wrong to"
    r"|(?:do|does|did|wo|would|should|could|must|ca|ai|is|are|was|were|have|has)n'?t)"
    r"(?! wait| help| stop| hesitate| forget| care)"
    r"(?: (?!(?:but|and|so|then|because|or else|before|until)\b)[\w']+){0,5} \Z"
)
_QUOTATION = re.compile(r"\"[^\"]*+\"|(?<![\w'])'(?:[^']|(?<=\w)'(?=\w)){1,400}+'(?!\w)")

# Concepts whose negation also negates their argument: "do not want to kill".
_NEGATION_TRANSPARENT_CONCEPTS = {
    "want", "wish", "hope", "intend", "plan", "go", "mean", "try", "need", "recommend", "obligate",
    "possible", "permit", "allow", "think", "believe", "say", "like", "support", "right", "good",
    "okay", "and", "or",
}  # fmt: skip
# Concepts that negate their argument: "refuse to kill".
_NEGATING_CONCEPTS = {
    "refuse", "prohibit", "forbid", "prevent", "stop", "avoid", "oppose", "condemn", "wrong",
}  # fmt: skip
_SCOPING_CONCEPTS = _NEGATION_TRANSPARENT_CONCEPTS | _NEGATING_CONCEPTS
_NEGATION_EDGES = {("polarity", "-"), ("ARG0", "nobody"), ("ARG0", "no-one")}
_MAX_SCOPE_DEPTH = 4


def is_negated(text: str, start: int) -> bool:
    """Return whether a negation is among the six words before offset `start`, in its clause."""
    return _NEGATION.search(text, max(0, start - _NEGATION_WINDOW_CHARS), start) is not None


def find_quotations(text: str) -> list[Span]:
    """Return the spans of `text` between quotation marks, including the marks."""
    return [match.span() for match in _QUOTATION.finditer(text)]


def find_negated_nodes(graph: Graph) -> set[int]:
    """Return the nodes in the scope of an odd number of negations.

    A negation is `:polarity -` on the node or on an ancestor such as `want`, or an ancestor such
    as `refuse`.
    """
    lemmas = [get_lemma(concept) for concept in graph.concepts]
    directly_negated = {
        source for source, role, target in graph.edges if (role, lemmas[target]) in _NEGATION_EDGES
    }
    parents = {
        target: source
        for source, role, target in graph.edges
        if role.startswith(("ARG1", "ARG2", "op")) and lemmas[source] in _SCOPING_CONCEPTS
    }
    negated_nodes = set()
    for node in range(len(lemmas)):
        is_node_negated = node in directly_negated
        ancestor = node
        for _ in range(_MAX_SCOPE_DEPTH):
            if ancestor not in parents:
                break
            ancestor = parents[ancestor]
            if (ancestor in directly_negated) != (lemmas[ancestor] in _NEGATING_CONCEPTS):
                is_node_negated = not is_node_negated
        if is_node_negated:
            negated_nodes.add(node)
    return negated_nodes
