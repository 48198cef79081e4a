import pickle
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modsieve.policy import SHIPPED_DIRECTORY, load_policy
from modsieve.posts import Post
from modsieve.rules.loader import read_rules
from modsieve.rules.rule_engine import RuleEngine, load_policy_rules
from tests.support.rule_helpers import create_engine, find_matches


@pytest.mark.parametrize(
    ("words", "text", "expected"),
    [
        ("ass", "you ASS!", True),
        ("ass", "first class assistant", False),
        ("piss off", "piss-off", True),
        ("kill them", "kill. them", False),
        ("kill them", "k1ll \n them", True),
        ("kill|shoot you|them", "shoot you", True),
        ("idiot*", "idiotic", True),
        ("*hole", "pothole", True),
        ("*hole", "holes", False),
        ("#BuildTheWall", "#buildthewall", True),
        ("#BuildTheWall", "build the wall", True),
        ("🔪", "you 🔪🔪", True),
        ("(((", "the (((bankers)))", True),
        ("zorgblat", "dirty z0rgbl4t", True),
        ("ass", "room a55b and 455", False),
    ],
)
def test_phrases_match_whole_words(words, text, expected):
    assert bool(find_matches({"words": words}, text)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kill them", True),
        ("do not kill them", False),
        ("I don’t think we should kill them", False),
        ("nobody wants to kill them", False),
        ("why not kill them", True),
        ("don't wait, kill them", True),
        ("I can't wait to kill them", True),
        ("do not talk and kill them", True),
        ("do not kill them. Actually, kill them", True),
    ],
)
def test_unless_negated_skips_negated_matches(text, expected):
    assert bool(find_matches({"words": "kill them", "unless_negated": True}, text)) == expected
    assert find_matches({"words": "kill them"}, text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("he said “kill them”", False),
        ("he said 'let's kill them' and left", False),
        ('"hi" kill them "bye"', True),
        ("let's kill them, it's time", True),
        ('"kill them', True),
    ],
)
def test_unless_quoted_skips_quoted_matches(text, expected):
    assert bool(find_matches({"words": "kill them", "unless_quoted": True}, text)) == expected


def test_also_requires_every_group():
    rule = {"words": "burn", "also": ["house|home", ["tonight", "at dawn"]]}
    assert find_matches(rule, "burn his home at dawn")
    assert not find_matches(rule, "burn his home")
    assert not find_matches(rule, "his home at dawn")


def test_unless_suppresses_rule():
    rule = {"words": "burn", "unless": "minecraft"}
    assert find_matches(rule, "burn his home at dawn")
    assert not find_matches(rule, "in minecraft, burn his home at dawn")


def test_exclusion_covers_only_its_span():
    not_inside_rules = [{"words": "dick", "not_inside": "moby dick"}]
    mask_rules = [{"words": "dick"}, {"effect": "mask", "words": "dick", "inside": "moby dick"}]
    for rules in (not_inside_rules, mask_rules):
        matches = find_matches(rules, "moby dick, you dick")
        assert [match.spans for match in matches if match.label] == [[(15, 19)]]
        assert not any(match.label for match in find_matches(rules, "moby dick"))


def test_disabled_rule_never_matches():
    assert not find_matches({"words": "bad", "enabled": False}, "bad")


def test_long_post_is_matched_to_its_end():
    rule = {
        "words": "kill",
        "unless_negated": True,
        "unless_quoted": True,
        "not_inside": "kill time",
    }
    (match,) = find_matches(rule, "kill time 'a kill " * 5000)
    assert len(match.spans) == 5000


_PHRASE = st.lists(st.sampled_from(["an", "ant", "pant", "pan"]), min_size=1, max_size=2).map(
    " ".join
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(_PHRASE, min_size=1, max_size=4), st.lists(_PHRASE, max_size=5).map(", ".join))
def test_matches_equal_regex_reference(phrases, text):
    expected = {}
    for index, phrase in enumerate(phrases):
        spans = [match.span(1) for match in re.finditer(rf"(?=\b({phrase})\b)", text)]
        if spans:
            expected[f"r{index}"] = spans
    matches = find_matches([{"words": phrase} for phrase in phrases], text)
    assert {match.rule: match.spans for match in matches} == expected


def test_batch_results_are_keyed_by_post_index():
    texts = ["kill", "them", "é kill them", "", "z0rgblat"]
    engine = create_engine({"words": ["kill them", "zorgblat"]})
    results = engine.match_batch([Post(text) for text in texts], texts)
    spans = {index: result.matches[0].spans for index, result in results.items()}
    assert spans == {2: [(2, 11)], 4: [(0, 8)]}


def test_policy_rules_are_picklable():
    rules = load_policy_rules(load_policy("fast"))
    assert pickle.loads(pickle.dumps(rules)) == rules


@pytest.fixture(scope="module")
def shipped_engine():
    return RuleEngine(read_rules(SHIPPED_DIRECTORY / "files/rules.toml"))


def test_shipped_rules_pass_their_examples(shipped_engine):
    assert shipped_engine.check_examples() == []
    assert shipped_engine.warnings == []


def test_shipped_rules_flag_only_profanity(shipped_engine):
    flagging_rules = [rule for rule in shipped_engine.rules if rule.effect == "flag"]
    assert {rule.label for rule in flagging_rules} == {"profane"}
    assert min(rule.score for rule in flagging_rules) >= 0.9


def test_shipped_rules_ignore_names_and_substrings(shipped_engine):
    text = (
        "Dick Van Dyke met Matt Hancock and Mr Cockburn in Scunthorpe, Niger and Penistone to "
        "assess shiitake, a cocktail, the spice, Yiddish classics and a Pussy Riot song. "
        "Fukushima sniggered."
    )
    (result,) = shipped_engine.match_posts([Post(text)])
    assert [match.rule for match in result.matches if match.label] == []
