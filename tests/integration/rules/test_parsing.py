"""Graph rules in a policy, with the real amrlib on a tiny model."""

import json
import subprocess
import sys

import pytest
from amrlib.models.parse_xfm.inference import Inference

from modsieve import Moderator
from modsieve.errors import ModelError
from modsieve.policy import AmrParserConfig, load_policy
from modsieve.posts import Post
from modsieve.rules.amr import parser as parser_module
from modsieve.rules.amr.matcher import MAX_PARSED_SENTENCES
from modsieve.rules.rule_engine import RuleEngine, load_policy_rules
from tests.support.rule_helpers import write_jsonl, write_rule_policy, write_text
from tests.support.toy_parser import train_toy_parser

GRAPHS = {
    "kill them.": "(k / kill-01 :ARG1 (t / they))",
    "do not kill them.": "(k / kill-01 :polarity - :ARG1 (t / they))",
    "they kill time.": "(k / kill-01 :ARG0 (t / they) :ARG1 (m / time))",
    "we will kill the people.": "(k / kill-01 :ARG0 (w / we) :ARG1 (p / person))",
    "kill the game.": "(k / kill-01 :ARG1 (g / game))",
    "nice weather.": "(w / weather :ARG1-of (n / nice-01))",
}
WORD_RULE = '[[rules]]\nname = "word"\nlabel = "threat"\nwords = "behead"\n'
RULES = f"""
[[rules]]
name = "kill"
label = "threat"
graph = "(k / kill :ARG1 (t / they|person))"
unless = "(k / kill :ARG1 (g / game))"
unless_negated = true

{WORD_RULE}"""


@pytest.fixture(scope="module")
def parser_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parser")
    train_toy_parser(directory, GRAPHS, unparsable_sentence="kill gibberish them.")
    return directory


@pytest.fixture
def policy_path(tmp_path, parser_directory):
    return write_rule_policy(tmp_path, RULES, f"[amr]\nmodel = '{parser_directory}'")


@pytest.fixture
def moderator(policy_path):
    return Moderator.load(policy_path, device="cpu")


@pytest.fixture
def parsed_sentences(monkeypatch):
    """The sentences that reach the amrlib model during the test."""
    sentences = []
    parse_sents = Inference.parse_sents

    def record_sentences(self, batch, **options):
        sentences.extend(batch)
        return parse_sents(self, batch, **options)

    monkeypatch.setattr(Inference, "parse_sents", record_sentences)
    return sentences


def classify_actions(moderator, posts):
    return [verdict.action for verdict in moderator.classify(posts)]


def test_parse_distinguishes_threat_from_negation(moderator):
    texts = ["Do not kill them.", "Kill them.", "They kill time.", "Kill them. Kill the game."]
    assert classify_actions(moderator, texts) == ["allow", "review", "allow", "allow"]


def test_evidence_has_words_and_subgraph(moderator):
    (verdict,) = moderator.classify(["Nice weather. K1ll them."])
    assert verdict.action == "review"
    evidence = verdict.labels["threat"].evidence[0]
    assert evidence.words == ["K1ll them"]
    assert evidence.subgraph == "(n0 / kill-01 :ARG1 (n1 / they))"


def test_engine_with_parser_has_no_warnings(policy_path):
    policy = load_policy(policy_path)
    assert RuleEngine(load_policy_rules(policy), policy.amr, "cpu").warnings == []


def test_parser_skips_irrelevant_sentences(moderator, parsed_sentences):
    post_with_graph = Post("They kill time.", amr="(k / kill-01 :ARG1 (p / person))")
    posts = ["Nice weather.", "Behead and kill them.", post_with_graph]
    assert classify_actions(moderator, posts) == ["allow", "review", "review"]
    assert parsed_sentences == []


def test_parser_caches_sentences(moderator, parsed_sentences):
    for _ in range(2):
        moderator.classify(["Nice weather. Kill them.", "KILL THEM."])
    assert parsed_sentences == ["kill them."]


def test_parser_cache_evicts_by_bytes(parser_directory, parsed_sentences, monkeypatch):
    monkeypatch.setattr(parser_module, "MAX_CACHE_BYTES", 2500)
    parser = parser_module.AmrParser(AmrParserConfig(model=str(parser_directory)), "cpu")
    for sentence in ("kill them.", "kill them.", "time " * 400, "kill them."):
        parser.parse_sentences([sentence])
    assert parsed_sentences == ["kill them."] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Kill gibberish them.", "could not be parsed"),
        ("they kill time " * 6, "could not be parsed"),
        (
            "They kill time. " * MAX_PARSED_SENTENCES + "Kill them.",
            f"only {MAX_PARSED_SENTENCES} sentences",
        ),
    ],
)
def test_incomplete_parse_goes_to_review(moderator, caplog, text, cause):
    verdict, other_verdict = moderator.classify([text, "They kill time."])
    assert verdict.action == "review"
    assert cause in verdict.notes[0]
    assert other_verdict.action == "allow"
    assert "kill" not in caplog.text


def test_parser_exception_is_not_cached(moderator, monkeypatch):
    def raise_memory_error(*arguments, **options):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(Inference, "parse_sents", raise_memory_error)
        assert classify_actions(moderator, ["They kill time."]) == ["review"]
    assert classify_actions(moderator, ["They kill time."]) == ["allow"]


def test_malformed_amr_falls_back_to_parser(moderator):
    (verdict,) = moderator.classify([Post("Kill them.", amr="(k / kill")])
    assert verdict.labels["threat"].flagged
    assert "`amr` is broken" in verdict.notes[0]


def test_malformed_amr_is_noted_without_graph_rules(tmp_path):
    moderator = Moderator.load(write_rule_policy(tmp_path, WORD_RULE), device="cpu")
    malformed, valid = moderator.classify([Post("behead", amr="("), Post("hi", amr="(h / hi)")])
    assert malformed.labels["threat"].flagged
    assert len(malformed.notes) == 1
    assert valid.notes == []


def test_missing_parser_sends_candidates_to_review(tmp_path):
    moderator = Moderator.load(write_rule_policy(tmp_path, RULES), device="cpu")
    assert classify_actions(moderator, ["Kill them.", "Nice weather."]) == ["review", "allow"]


@pytest.mark.parametrize(
    ("directory", "cause"), [("missing", "not a directory"), (".", "not an amrlib")]
)
def test_invalid_model_directory_fails_at_startup(tmp_path, directory, cause):
    path = write_rule_policy(tmp_path, RULES, f"[amr]\nmodel = '{directory}'")
    with pytest.raises(ModelError, match=cause):
        Moderator.load(path, device="cpu")


def test_parse_output_is_input_for_match(invoke_cli, tmp_path, parser_directory):
    record = {"text": "Nice weather. Kill them.", "labels": {"threat": 1}}
    posts = write_jsonl(tmp_path / "posts.jsonl", [record])
    output = invoke_cli("rules", "parse", posts, "--amr-model", parser_directory).stdout
    assert json.loads(output)["labels"] == {"threat": 1}
    rules = write_text(tmp_path / "rules.toml", RULES)
    parsed_posts = write_text(tmp_path / "parsed.jsonl", output)
    for arguments in ([parsed_posts], [posts, "--amr-model", parser_directory]):
        (match,) = json.loads(invoke_cli("rules", "match", rules, *arguments).stdout)["matches"]
        assert match["words"] == ["Kill", "them"]


def test_engine_without_parser_imports_no_model_library():
    code = (
        "import sys\n"
        "from modsieve.policy import load_policy\n"
        "from modsieve.rules.rule_engine import RuleEngine, load_policy_rules\n"
        "import modsieve.tools.rule_mining.evaluate\n"
        "RuleEngine(load_policy_rules(load_policy('default'))).check_examples()\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"amrlib", "sklearn", "torch", "modsieve.tools.training"}.isdisjoint(modules)
