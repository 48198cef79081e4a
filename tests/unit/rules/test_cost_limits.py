"""Inputs that would take superlinear time must be processed or refused quickly."""

import random
import time
from contextlib import suppress

import pytest

from modsieve.errors import PolicyError
from modsieve.rules import phrase_matcher
from modsieve.rules.amr import graph_rules
from modsieve.rules.loader import read_rules
from modsieve.rules.rule_engine import RuleEngine
from tests.support.rule_helpers import create_engine, find_matches, match_post, write_text

# Each test takes a small fraction of this, and would take far longer in quadratic time.
MAX_CPU_SECONDS = 3
STAR_GRAPH = "(h / hub " + " ".join(f":mod (n{index} / leaf)" for index in range(60)) + ")"


@pytest.fixture(autouse=True)
def limit_cpu_time():
    start_time = time.process_time()
    yield
    assert time.process_time() - start_time < MAX_CPU_SECONDS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("r.toml", "a." * 100_000 + "a = 1", "dotted key"),
        ("r.toml", "[" + '"a" . ' * 100_000, "dotted key"),
        ("r.toml", "a = {" + "a." * 100_000, "dotted key"),
        ("r.toml", "a = " + "[" * 100_000, "nested too deeply"),
        ("r.toml", "x = 1 # a" + "\u0301\u0323" * 50_000, "unexpected key"),
        ("r.toml", "[[rules]]\n" + "".join(f"k{n} = 1\n" for n in range(500)), "no such setting"),
        ("r.tsv", "(" * 130_000, "no line is a rule"),
    ],
    ids=["key", "table", "inline-table", "arrays", "combining-marks", "many-keys", "parentheses"],
)
def test_hostile_file_is_refused(tmp_path, name, content, cause):
    with pytest.raises(PolicyError, match=cause) as error:
        read_rules(write_text(tmp_path / name, content))
    assert len(str(error.value)) < 2000


def test_decomposed_letters_are_composed_at_every_offset(tmp_path):
    phrases = ", ".join(['"cafe\u0301"'] * 300)
    content = f'[[rules]]\nname = "r"\nlabel = "x"\nwords = [{phrases}]'
    (rule,) = read_rules(write_text(tmp_path / "r.toml", content))
    assert set(rule.words) == {"caf\u00e9"}


def test_mutated_files_raise_only_policy_errors(tmp_path):
    generator = random.Random(0)
    samples = {
        "r.toml": '[[rules]]\nname = "r"\nlabel = "x"\nwords = ["a|b c*"]\nalso = [["d"]]\n',
        "r.tsv": "HOF\t2((a / b), (c / d :mod (e / .*)))\t(f / g)\n",
        "r.json": '{"HOF": [[["(a / b :ARG[01] a)"], [], "HOF"]]}',
    }
    for name, sample in samples.items():
        loaded_count = 0
        for _ in range(60):
            start = generator.randrange(len(sample))
            insertion = generator.choice('()[]{}"|*/:,.\\\t\n a1é') * generator.choice([0, 1, 2000])
            content = sample[:start] + insertion + sample[start + generator.randrange(2) :]
            with suppress(PolicyError):
                RuleEngine(read_rules(write_text(tmp_path / name, content)))
                loaded_count += 1
        assert 0 < loaded_count < 60


@pytest.mark.parametrize(
    "words",
    [["a|b|c|d " * 6] * 300, ["a|b|c|d " * 6 + "x" * 1900] * 10],
    ids=["phrases", "characters"],
)
def test_oversized_expansion_is_refused(words):
    with pytest.raises(PolicyError, match="expand to more than"):
        create_engine({"words": words})


def test_deeply_nested_phrases_are_refused():
    with pytest.raises(PolicyError, match="are suffixes of"):
        create_engine({"words": ["go " * count for count in range(1, 40)]})


def test_span_budget_skips_only_frequent_matches(monkeypatch):
    monkeypatch.setattr(phrase_matcher, "MAX_SPAN_EVALUATIONS", 1000)
    rules = [{"words": "kill"}, {"words": "kill", "label": "skipped"}, {"words": "rare"}]
    result = match_post(rules, "kill " * 1000 + "rare")
    assert [match.rule for match in result.matches] == ["r0", "r2"]
    assert result.unchecked_labels == {"skipped"}
    assert "too many matches" in result.notes[0]


@pytest.mark.parametrize("unit", ["1", "il", "z0rgblat", "z*", "not '", "@rgblat x "])
def test_repetitive_post_is_matched_to_its_end(unit):
    rule = {"words": ["zorgblat", "ililila", "argblat"], "unless_negated": True}
    assert find_matches(rule, unit * (20_000 // len(unit)) + ". z o r g b l a t")


def test_periodic_word_is_not_verified_at_every_offset(monkeypatch):
    offsets = []
    monkeypatch.setattr(
        "modsieve.rules.deobfuscation.skeletons._CandidateVerifier.verify_candidate",
        lambda self, word, start, end: offsets.append(start),
    )
    find_matches({"words": "xy" * 10}, "xy" * 25)
    assert offsets == [0, 10, 20, 30]


def test_search_budget_leaves_label_unchecked():
    wildcards = " ".join(f":mod (n{index} / .*)" for index in range(12))
    result = match_post({"graph": f"(h / hub {wildcards} :time (e / leaf))"}, amr=STAR_GRAPH)
    assert result.matches == []
    assert result.unchecked_labels == {"x"}
    assert "search limit" in result.notes[0]


@pytest.mark.parametrize(
    "first_rule", [{"dialect": "potato"}, {"effect": "mask"}], ids=["dialect", "mask"]
)
def test_search_budget_covers_all_rules_of_post(monkeypatch, first_rule):
    pattern = "(h / hub :time (n / leaf))"  # It takes 62 steps and does not match.
    monkeypatch.setattr(graph_rules, "MAX_SEARCH_STEPS", 100)
    second_rule = {"graph": pattern, "label": "second"}
    assert match_post(second_rule, amr=STAR_GRAPH).unchecked_labels == set()
    result = match_post([{"graph": pattern} | first_rule, second_rule], amr=STAR_GRAPH)
    assert result.unchecked_labels == {"second"}


def test_node_test_budget_leaves_label_unchecked(monkeypatch):
    monkeypatch.setattr(graph_rules, "MAX_NODE_TESTS", 100)
    rules = [{"graph": "(a / .*x)"}, {"graph": "(a / .*y)"}]
    assert match_post(rules[0], amr=STAR_GRAPH).unchecked_labels == set()
    assert match_post(rules, amr=STAR_GRAPH).unchecked_labels == {"x"}


def test_node_regex_does_not_backtrack():
    assert not find_matches({"graph": f"(a / {'a*' * 40}b)"}, amr=f"(a / {'a' * 400})")


def test_deep_graph_is_searched_without_recursion():
    chain = "".join(f":mod (n{index} / x " for index in range(5000))
    amr = f"(s / start {chain}:mod (e / end)" + ")" * 5001
    (match,) = find_matches({"graph": "path((s / start), (e / end))"}, amr=amr)
    assert match.subgraph == "(n0 / start) (n1 / end)"
