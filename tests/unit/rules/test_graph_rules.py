import re
from contextlib import suppress
from itertools import permutations

import penman
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modsieve.rules.amr.graph import GraphParseError, read_graph
from modsieve.text.normalizer import OffsetMap
from tests.support.rule_helpers import create_engine, find_matches

WANT_TO_KILL = (
    "(w / want-01 :ARG0 (i / i) :ARG1 (k / kill-01 :ARG0 i :ARG1 (p / person :mod (a / all))))"
)
KILL_THEM = "(k / kill :ARG1 (t / they))"
PROPERTY_SETTINGS = settings(max_examples=150, derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("(k / kill)", True),
        ("(k / KILL-01)", True),
        ("(k / kill-02)", False),
        ("(k / kil)", False),
        ("(k / ki.*|shoot :ARG[01] (p / person))", True),
        ("(k / kill :ARG2 (p / person))", False),
        ("(p / person :ARG1 (k / kill))", False),
        ("(p / person :ARG1-of (k / kill))", True),
        ("(w / want :ARG0 (x / .*) :ARG1 (k / kill :ARG0 x))", True),
        ("(w / want :ARG0 (x / .*) :ARG1 (k / kill :ARG1 x))", False),
        ("(k / kill :ARG1 (p / person) :ARG1 (q / person))", False),
        ("3((w / want), (a / all))", True),
        ("2((w / want), (a / all))", False),
        ("path((w / want :ARG0 (i / i)),(p / person :mod (a / all)))", True),
        ("path((a / all), (i / i))", False),
        ("undirected((a / all), (i / i))", True),
    ],
)
def test_patterns_match_directed_subgraphs(pattern, expected):
    assert bool(find_matches({"graph": pattern}, amr=WANT_TO_KILL)) == expected


def test_rule_combines_required_and_forbidden_patterns():
    assert find_matches(
        {"graph": ["(k / kill)", "(w / want)"], "unless": "(g / game)"}, amr=WANT_TO_KILL
    )
    assert not find_matches({"graph": ["(k / kill)", "(g / game)"]}, amr=WANT_TO_KILL)
    assert not find_matches(
        {"graph": "(k / kill)", "unless": "path((w / want), (a / all))"}, amr=WANT_TO_KILL
    )


@pytest.mark.parametrize(
    ("amr", "expected"),
    [
        ("(k / kill-01 :ARG1 (t / they))", True),
        ("(k / kill-01 :polarity - :ARG1 (t / they))", False),
        ("(w / want-01 :polarity - :ARG1 (k / kill-01 :ARG1 (t / they)))", False),
        ("(r / refuse-01 :ARG1 (k / kill-01 :ARG1 (t / they)))", False),
        ("(r / refuse-01 :polarity - :ARG1 (k / kill-01 :ARG1 (t / they)))", True),
        ("(w / wait-01 :polarity - :ARG2 (k / kill-01 :ARG1 (t / they)))", True),
        (
            "(a / and :op1 (k / kill-01 :polarity - :ARG1 (t / they)) :op2 (l / kill-01 :ARG1 t))",
            True,
        ),
    ],
)
def test_unless_negated_skips_negated_events(amr, expected):
    assert bool(find_matches({"graph": KILL_THEM, "unless_negated": True}, amr=amr)) == expected
    assert find_matches({"graph": KILL_THEM}, amr=amr)


def test_evidence_has_subgraph_and_spans():
    text = "@someone   I want to K1LL all people"
    (match,) = find_matches({"graph": "(k / kill :ARG1 (p / .*))"}, text, WANT_TO_KILL)
    assert match.subgraph == "(n0 / kill-01 :ARG1 (n1 / person))"
    spans = [OffsetMap(text).to_original(*span) for span in match.spans]
    assert [text[start:end] for start, end in spans] == ["K1LL", "people"]


def test_path_evidence_includes_intermediate_nodes():
    (match,) = find_matches({"graph": "path((w / want), (p / person))"}, amr=WANT_TO_KILL)
    assert match.subgraph == "(n0 / want-01 :ARG1 (n2 / kill-01 :ARG1 (n1 / person)))"


def test_masks_apply_to_word_and_graph_rules():
    post = ("so Dick won", '(w / win-01 :ARG0 (p / person :name (n / name :op1 "Dick")))')
    flagging_rules = [{"graph": "(d / dick)"}, {"words": "dick"}]
    assert len(find_matches(flagging_rules, *post)) == 2
    for mask in ({"graph": '(n / name :op1 "Dick")'}, {"words": "dick"}):
        matches = find_matches([*flagging_rules, {"effect": "mask"} | mask], *post)
        assert [(match.effect, match.spans) for match in matches] == [("mask", [(3, 7)])]


def test_missing_parser_gives_warning():
    assert "no parser" in create_engine({"graph": KILL_THEM}).warnings[0]


def test_unanchored_rule_gives_warning():
    assert "no anchor word" in create_engine({"graph": "(p / person)"}).warnings[1]


@pytest.mark.parametrize(
    "amr",
    ["secret", "(a / secret", "(a / secret))", "(a secret)", "(a / secret :mod)", '(a / "secret)'],
)
def test_parse_error_omits_graph_text(amr):
    with pytest.raises(GraphParseError) as error:
        read_graph(amr)
    assert "secret" not in str(error.value)


def test_reader_accepts_comments_alignments_and_multiple_graphs():
    graph = read_graph('# ::snt A (b\n(a / x~e.1 :op1~e.2 "b (c)"~e.3)\n\n(a / y :mod a)')
    assert graph.concepts == ["x", '"b (c)"', "y"]
    assert graph.edges == [(0, "op1", 1), (2, "mod", 2)]


@PROPERTY_SETTINGS
@given(st.text('(()) /:"ab-~#\n\\', max_size=30))
def test_reader_raises_only_parse_errors(text):
    with suppress(GraphParseError):
        graph = read_graph(text)
        assert all(max(source, target) < len(graph.concepts) for source, _, target in graph.edges)


@st.composite
def generate_penman(draw, max_nodes, concepts):
    """Draw a connected graph with reentrancies and inverse roles, encoded by `penman`."""
    node_count = draw(st.integers(1, max_nodes))
    nodes = range(node_count)
    triples = [(f"v{node}", ":instance", draw(st.sampled_from(concepts))) for node in nodes]
    pairs = [(node, draw(st.integers(0, node - 1))) for node in nodes[1:]]
    if pairs:
        pairs += draw(st.lists(st.sampled_from(list(permutations(nodes, 2))), max_size=2))
    for pair in pairs:
        source, target = draw(st.permutations(pair))
        triples.append((f"v{source}", draw(st.sampled_from([":ARG0", ":mod"])), f"v{target}"))
    return penman.encode(penman.Graph(list(dict.fromkeys(triples))))


def has_match_by_brute_force(pattern, graph):
    for nodes in permutations(graph.instances(), len(pattern.instances())):
        pairs = list(zip(pattern.instances(), nodes, strict=True))
        mapping = {pattern_node.source: node.source for pattern_node, node in pairs}
        has_concepts = all(re.fullmatch(regex.target, node.target) for regex, node in pairs)
        has_edges = all(
            (mapping[source], role, mapping[target]) in graph.triples
            for source, role, target in pattern.edges()
        )
        if has_concepts and has_edges:
            return True
    return False


@PROPERTY_SETTINGS
@given(generate_penman(3, ["x", "y", ".*"]), generate_penman(5, ["x", "y"]))
def test_matches_equal_brute_force_reference(pattern, amr):
    decoded_pattern = penman.decode(pattern)
    matches = find_matches({"graph": pattern}, amr=amr)
    assert bool(matches) == has_match_by_brute_force(decoded_pattern, penman.decode(amr))
    if matches:
        assert len(penman.decode(matches[0].subgraph).edges()) == len(decoded_pattern.edges())
