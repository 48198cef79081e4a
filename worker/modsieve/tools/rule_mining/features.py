"""Extract the candidate patterns of a post, in the syntax of the rule language."""

import re
from collections import defaultdict
from itertools import combinations
from typing import NamedTuple

from modsieve.rules.amr.dialects import get_concept_regex
from modsieve.rules.amr.graph import Graph, GraphParseError, read_graph
from modsieve.rules.phrases import replace_word_separators

DEFAULT_FEATURE_COUNT = 2500
_MAX_PHRASE_WORDS = 3
_MAX_BRANCHES_PER_NODE = 16  # The number of edge pairs at a node is quadratic in this.
_WORD_SEQUENCE = re.compile(r"(?<![\w@])\w+(?:'\w+)?(?: \w+(?:'\w+)?)*")
_LITERAL_ROLE = re.compile(r"[\w-]+")


class _Branch(NamedTuple):
    role: str
    concept: str
    node: int


def extract_word_features(normalized_text: str) -> set[str]:
    """Return the phrases of up to three words that cross no punctuation."""
    sequences = _WORD_SEQUENCE.findall(replace_word_separators(normalized_text))
    return {
        " ".join(words[start : start + length])
        for words in map(str.split, sequences)
        for length in range(1, _MAX_PHRASE_WORDS + 1)
        for start in range(len(words) - length + 1)
    }


def read_graph_or_empty(amr: str | None) -> Graph:
    """Parse `amr`, or return an empty graph if it is missing or malformed."""
    try:
        return read_graph(amr or "")
    except GraphParseError:
        return Graph()


def extract_graph_features(amr: str | None, max_edges: int = 2) -> set[str]:
    """Return the connected subgraphs of up to `max_edges` (1 or 2) edges, in a canonical form."""
    graph = read_graph_or_empty(amr)
    concepts = [get_concept_regex("amr", concept, has_senses=True) for concept in graph.concepts]
    features = {f"(a / {concept})" for concept in concepts if concept}
    branches_by_node = defaultdict(list)
    for source, role, target in graph.edges:
        source_concept = concepts[source]
        target_concept = concepts[target]
        if source != target and source_concept and target_concept and _LITERAL_ROLE.fullmatch(role):
            features.add(f"(a / {source_concept} :{role} (b / {target_concept}))")
            branches_by_node[source].append(_Branch(role, target_concept, target))
            branches_by_node[target].append(_Branch(f"{role}-of", source_concept, source))
    if max_edges < 2:
        return features

    for node, branches in branches_by_node.items():
        for first, second in combinations(sorted(branches[:_MAX_BRANCHES_PER_NODE]), 2):
            if first.node != second.node:
                features.add(
                    f"(a / {concepts[node]} :{first.role} (b / {first.concept}) "
                    f":{second.role} (c / {second.concept}))"
                )
    return features
