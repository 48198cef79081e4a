import json

import pytest

from modsieve.rules.loader import read_rules
from tests.support.rule_helpers import write_jsonl, write_text

WILDCARD_RULE = (
    '[[rules]]\nname = "shame"\nlabel = "offensive"\ngraph = "(s / shame :ARG1 (x / .*))"\n'
)


def parse_output(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def word_posts(tmp_path):
    """`clown` is always offensive, `donkey` mostly, and `hot` and `garbage` only in that order."""
    counts = {
        ("what a clown", 1): 8, ("the clown left", 1): 8, ("hot garbage", 1): 7,
        ("garbage hot", 0): 9, ("a donkey", 1): 6, ("a donkey, ride", 0): 1,
        ("what a day", 0): 9, ("the bus left", 0): 9,
    }  # fmt: skip
    records = []
    for (text, label), count in counts.items():
        records += [{"text": text, "labels": {"offensive": label}}] * count
    return write_jsonl(tmp_path / "words.jsonl", records)


@pytest.fixture
def graph_posts(tmp_path):
    counts = {
        ("shame", "you", 1): 8, ("shame", "media", 1): 5, ("shame", "rain", 0): 7,
        ("shame", "rain", 1): 2, ("shame", "once", 1): 1, ("thank", "you", 0): 9,
        ("thank", "media", 0): 9,
    }  # fmt: skip
    records = []
    for (verb, noun, label), count in counts.items():
        amr = f"(v / {verb}-01 :ARG1 (n / {noun}))"
        records += [{"text": f"{verb} {noun}", "labels": {"offensive": label}, "amr": amr}] * count
    return write_jsonl(tmp_path / "graphs.jsonl", records)


@pytest.fixture
def wildcard_rules(tmp_path):
    return write_text(tmp_path / "wildcard.toml", WILDCARD_RULE)


def test_match_reports_original_words(invoke_cli, tmp_path):
    word_rule = '[[rules]]\nname = "w"\nlabel = "abuse"\nwords = "idiot"'
    rules = write_text(tmp_path / "rules.toml", WILDCARD_RULE + word_rule)
    records = [{"id": "a", "text": "@someone  1diot"}, {"id": "b", "text": "hello"}]
    result = invoke_cli("rules", "match", rules, write_jsonl(tmp_path / "posts.jsonl", records))
    first, second = parse_output(result)
    assert first["matches"] == [
        {
            "rule": "w",
            "effect": "flag",
            "label": "abuse",
            "score": 0.9,
            "spans": [[10, 15]],
            "subgraph": None,
            "words": ["1diot"],
        }
    ]
    assert second == {"post_id": "b", "matches": []}
    assert "2 posts with no `amr`" in result.stderr


def test_eval_reports_rules_classes_and_errors(invoke_cli, wildcard_rules, graph_posts):
    result = invoke_cli("rules", "eval", wildcard_rules, graph_posts, "--errors", 100)
    (report,) = parse_output(result)
    assert report["rules"] == [
        {
            "rule": "shame",
            "effect": "flag",
            "label": "offensive",
            "true": 16,
            "false": 7,
            "precision": 16 / 23,
            "recall": 1,
            "f1": 32 / 39,
        }
    ]
    expected_f1 = {"flagged": 32 / 39, "not flagged": 36 / 43, "macro": 16 / 39 + 18 / 43}
    assert {row["class"]: row["f1"] for row in report["sets"]} == pytest.approx(expected_f1)
    assert [error["text"] for error in report["errors"]] == ["shame rain"] * 7


def test_convert_preserves_matches(invoke_cli, graph_posts, tmp_path):
    row = "HOF\t(u / shame :ARG1 (v / .*))\t(u / rain|QUOTExQUOTE)"
    tsv = write_text(tmp_path / "rules.tsv", row)
    toml = write_text(tmp_path / "rules.toml", invoke_cli("rules", "convert", tsv).stdout)
    expected = parse_output(invoke_cli("rules", "match", tsv, graph_posts))
    assert parse_output(invoke_cli("rules", "match", toml, graph_posts)) == expected
    assert sum(bool(record["matches"]) for record in expected) == 14


@pytest.mark.parametrize("ranking", ["tree", "weight"])
def test_mine_finds_precise_words(invoke_cli, word_posts, ranking):
    records = parse_output(invoke_cli("rules", "mine", word_posts, "--rank", ranking))
    records_by_pattern = {record["pattern"]: record for record in records}
    assert records_by_pattern["clown"]["precision"] == 1
    assert records_by_pattern["clown"]["true"] == 16
    assert "clown" in records_by_pattern["clown"]["true_examples"][0]
    assert {"donkey", "hot", "garbage"}.isdisjoint(records_by_pattern)


@pytest.mark.parametrize("ranking", ["tree", "weight"])
def test_mine_appends_only_new_rules(invoke_cli, word_posts, tmp_path, ranking):
    path = tmp_path / "mined.toml"
    command = ("rules", "mine", word_posts, "--rank", ranking, "--out", path)
    first_patterns = [record["pattern"] for record in parse_output(invoke_cli(*command))]
    second_patterns = [record["pattern"] for record in parse_output(invoke_cli(*command))]
    assert "clown" in first_patterns
    assert "clown" not in " ".join(second_patterns)
    assert [rule.words[0] for rule in read_rules(path)] == first_patterns + second_patterns


def test_mine_finds_graph_edges(invoke_cli, graph_posts):
    records = parse_output(invoke_cli("rules", "mine", graph_posts, "--rank", "weight"))
    assert "(a / shame :ARG1 (b / you))" in [record["pattern"] for record in records]


def test_refine_keeps_precise_concepts(invoke_cli, wildcard_rules, graph_posts, tmp_path):
    output = invoke_cli("rules", "refine", wildcard_rules, graph_posts).stdout
    (rule,) = read_rules(write_text(tmp_path / "refined.toml", output))
    assert rule.graph == ("(s / shame :ARG1 (x / you|media))",)


def test_refine_keeps_precise_words(invoke_cli, word_posts, tmp_path):
    source = '[[rules]]\nname = "w"\nlabel = "offensive"\nwords = "a c*|d*"'
    rules = write_text(tmp_path / "rules.toml", source)
    output = invoke_cli("rules", "refine", rules, word_posts).stdout
    (rule,) = read_rules(write_text(tmp_path / "refined.toml", output))
    assert rule.words == ("a clown",)


def test_review_persists_decisions(invoke_cli, word_posts, tmp_path):
    path = write_text(tmp_path / "rules.toml", "# my notes\n")
    command = ("rules", "review", path, word_posts, "--rank", "weight")
    first_run = invoke_cli(*command, stdin="a\nr\ne\na | b\ne\ndonkey; !ride\nm\na\n")
    assert "each side of `|`" in first_run.stdout
    assert "the set with it:  22 true and 0 false" in first_run.stdout
    accepted, rejected, edited = read_rules(path)
    assert accepted.enabled
    assert not rejected.enabled
    assert edited.words == ("donkey",)
    assert edited.unless == ("ride",)
    assert path.read_text().startswith("# my notes")

    second_run = invoke_cli(*command, stdin="s\n" * 20)
    assert f"\n{rejected.words[0]}\n" not in second_run.stdout
    assert "has 22 true and 0 false" in second_run.stdout


def test_review_refines_edited_wildcard(invoke_cli, graph_posts, tmp_path):
    answers = "e\n(s / shame :ARG1 (x / .*))\nf\na\nq\n"
    invoke_cli("rules", "review", tmp_path / "new.toml", graph_posts, stdin=answers)
    assert read_rules(tmp_path / "new.toml")[0].graph == ("(s / shame :ARG1 (x / you|media))",)
