import json

import pytest

from modsieve import Moderator
from modsieve.policy import load_policy
from modsieve.posts import Post
from modsieve.tools.rule_mining.vote import fit_policy_vote, fit_vote
from tests.support.rule_helpers import write_jsonl, write_text

NEGATIVE_TEXT = "thanks, what a lovely walk today"
POSITIVE_TEXT = "you are a stupid ugly idiot"


@pytest.fixture
def inaccurate_rules(tmp_path):
    rule = '[[rules]]\nname = "inaccurate"\nlabel = "offensive"\nwords = "today"'
    return write_text(tmp_path / "extra.toml", rule)


@pytest.fixture
def policy(inaccurate_rules, tmp_path):
    return write_text(tmp_path / "policy.toml", 'extend = "fast"\nrules = ["extra.toml"]\n')


@pytest.fixture
def posts(tmp_path):
    records = [
        {"text": NEGATIVE_TEXT, "labels": {"offensive": 0}},
        {"text": POSITIVE_TEXT, "labels": {"offensive": 1}},
    ]
    return write_jsonl(tmp_path / "posts.jsonl", records * 10)


def test_eval_lists_errors_of_rules_and_policy(invoke_cli, inaccurate_rules, policy, posts):
    options = ("--against", policy, "--errors", 20)
    report = json.loads(invoke_cli("rules", "eval", inaccurate_rules, posts, *options).stdout)
    assert {error["text"]: error["by"] for error in report["errors"]} == {
        NEGATIVE_TEXT: ["rules", "policy"],
        POSITIVE_TEXT: ["rules"],
    }


def test_vote_overrides_inaccurate_rule(invoke_cli, policy, posts):
    result = invoke_cli("rules", "vote", posts, "--policy", policy)
    assert "union: 10 true and 10 false" in result.stderr
    assert "vote: 10 true and 0 false" in result.stderr
    write_text(policy, policy.read_text() + result.stdout)
    verdicts = Moderator.load(policy, device="cpu").classify([NEGATIVE_TEXT, POSITIVE_TEXT])
    assert [verdict.labels["offensive"].flagged for verdict in verdicts] == [False, True]


def test_vote_is_fitted_on_model_probabilities(policy):
    posts = [
        Post(NEGATIVE_TEXT, labels={"offensive": 0}),
        Post(POSITIVE_TEXT, labels={"offensive": 1}),
    ] * 10
    base_policy = load_policy("fast")
    base_policy = base_policy.with_overrides(
        labels={name: {"implies": []} for name in base_policy.labels}
    )
    verdicts = Moderator.load(base_policy, device="cpu").classify(posts)
    probabilities = [verdict.labels["offensive"].score for verdict in verdicts]
    expected = fit_vote(probabilities, [True, False] * 10, [0, 1] * 10)
    vote = fit_policy_vote(load_policy(policy), "offensive", posts, "cpu").vote
    assert vote.model_dump() == pytest.approx(expected.model_dump(), abs=0.005)
