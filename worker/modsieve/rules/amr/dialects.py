"""How a pattern's regexes apply to a graph's concepts and roles in each dialect.

`amr` is the native dialect. `potato` and `potato-2021` reproduce the label preprocessing of two
POTATO versions, so that rules written for them match the same graphs.
"""

import re
from collections.abc import Callable
from functools import lru_cache

import re2

from modsieve.rules.amr.graph import Edge, Graph, get_lemma, has_sense
from modsieve.rules.schema import DialectName

LabelPredicate = Callable[[str], bool]

_ESCAPES = {
    "-": "HYPHEN", '"': "QUOTE", "'": "QUOTE", "+": "PLUS", ".": "PERIOD", "_": "UNDERSCORE",
    "/": "SLASH", ",": "COMMA", ":": "COLON", "!": "EXCL", "?": "QUE", "@": "ATSYMBOL",
    "#": "HASHTAG", "&": "AMPERSAND", "*": "ASTERISK", "[": "LSB", "]": "RSB",
}  # fmt: skip
ESCAPE_SEQUENCE = re.compile("|".join(dict.fromkeys(_ESCAPES.values())))
_ESCAPE_TABLE = str.maketrans(_ESCAPES)
_OPTIONAL_SENSE = r"(?:-\d\d+)?"
_MAX_REGEX_BYTES = 1 << 20


def get_node_label(dialect: DialectName, concept: str, has_senses: bool) -> str:
    """Return the string that a node regex is matched against.

    Args:
        dialect: The pattern's dialect.
        concept: The node's concept.
        has_senses: Whether the graph has sense numbers. If not, `potato-2021` assumes that the
            suffixes were already removed.
    """
    if dialect == "potato-2021":
        if "-" in concept and (has_senses or concept == "-"):
            concept = concept.rpartition("-")[0] or "None"
        prefix = "X" if concept[0].isdigit() else ""
        return prefix + concept.translate(_ESCAPE_TABLE)
    label = concept.strip('"')
    parts = label.split("-")
    if dialect == "potato" and len(parts) > 1 and parts[1].isdigit():
        return parts[0]
    return label


def get_concept_regex(dialect: DialectName, concept: str, has_senses: bool) -> str | None:
    """Return a regex for `concept`, or None if it would need quoting."""
    label = get_lemma(concept) if dialect == "amr" else get_node_label(dialect, concept, has_senses)
    return label if re.fullmatch(r"[\w-]+", label) else None


def has_sense_numbers(graph: Graph) -> bool:
    """Return whether any concept of `graph`, other than a constant, has a sense number."""
    return any(
        has_sense(concept)
        for node, concept in enumerate(graph.concepts)
        if concept[-1].isdigit() and node not in graph.constants
    )


def get_visible_edges(dialect: DialectName, graph: Graph) -> list[Edge]:
    """Return the edges that patterns in `dialect` can match.

    POTATO keeps only the last edge between two nodes. In 2021 it also merged equal constants.
    """
    if dialect == "amr":
        return graph.edges
    merged_nodes: dict[int, int] = {}
    if dialect == "potato-2021":
        first_nodes: dict[str, int] = {}
        for node in sorted(graph.constants):
            merged_nodes[node] = first_nodes.setdefault(graph.concepts[node], node)
    edges = {}
    for source, role, target in graph.edges:
        merged_target = merged_nodes.get(target, target)
        edges[source, merged_target] = (source, role, merged_target)
    return list(edges.values())


@lru_cache(maxsize=1 << 12)
def compile_node_predicate(dialect: DialectName, regex: str) -> LabelPredicate:
    """Compile a predicate on node labels. Raises ValueError if `regex` is invalid."""
    if dialect == "amr" and regex.startswith('"'):
        return _compile_predicate(dialect, re2.escape(regex.strip('"')))
    return _compile_predicate(dialect, regex, _OPTIONAL_SENSE)


@lru_cache(maxsize=1 << 12)
def compile_role_predicate(dialect: DialectName, regex: str) -> LabelPredicate:
    """Compile a predicate on edge roles. Raises ValueError if `regex` is invalid."""
    predicate = _compile_predicate(dialect, regex)

    @lru_cache(maxsize=256)
    def matches_role(role: str) -> bool:
        return predicate(role.replace("-", "") if dialect == "potato-2021" else role)

    return matches_role


def _compile_predicate(dialect: DialectName, regex: str, suffix: str = "") -> LabelPredicate:
    """Compile with RE2, which matches any regex in linear time."""
    options = re2.Options()
    options.log_errors = False
    options.case_sensitive = dialect == "potato-2021"
    options.max_mem = _MAX_REGEX_BYTES
    anchored_regex = rf"(?:{regex}){suffix}\z" if dialect == "amr" else rf"\b(?:{regex})\b"
    try:
        compiled = re2.compile(anchored_regex, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(f"{regex!r} is not a valid regex: {cause}") from None

    def matches_label(label: str) -> bool:
        return label == regex or compiled.match(label.encode(errors="replace")) is not None

    return matches_label
