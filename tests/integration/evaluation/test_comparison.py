import pytest

from modsieve import Moderator, Post
from modsieve.posts import Source
from modsieve.reading import read_posts
from modsieve.tools.evaluation.baselines import build_verdict_baseline


@pytest.fixture
def comparison(invoke_eval, labeled_file, one_word_policy, two_word_policy):
    options = ["--policy", two_word_policy, "--against", one_word_policy, "--slice", "channel"]
    return invoke_eval(labeled_file, *options)["comparison"]


def test_comparison_lists_changes(comparison):
    assert comparison["moves"] == {"allow to review": 8}
    assert comparison["review_volume_change"] == pytest.approx(8 / 18, abs=1e-4)
    assert "clown" in comparison["changes"][0]["why"]


def test_comparison_has_paired_test(comparison):
    test = comparison["labels"]["abuse"]["test"]
    assert test["fixed"] == 8
    assert test["broken"] == 0
    assert test["p_value"] == pytest.approx(2 / 256)


def test_comparison_lists_policy_differences(comparison):
    assert comparison["policy_differences"] == [
        {"setting": "rules.insults.words", "before": "1 unchanged", "after": "1 unchanged + clown"}
    ]


def test_communities_are_sorted_by_changes(comparison):
    kids, adults, missing = comparison["communities"]
    assert [kids["value"], adults["value"], missing["value"]] == ["kids", "adults", "(none)"]
    assert kids["moves"] == {"allow to review": 8}
    assert kids["review_volume_change"] == 4
    assert adults["moves"] == {}


def test_slices_have_both_policies(comparison):
    _, chat = comparison["slices"]["channel"]
    assert chat["labels"]["abuse"]["before"]["recall"]["value"] == pytest.approx(10 / 18, abs=1e-5)
    assert chat["labels"]["abuse"]["after"]["recall"]["value"] == 1


def test_comparison_needs_no_labels(invoke_eval, one_word_policy, two_word_policy, write_jsonl):
    path = write_jsonl([{"text": "clown"}, {"text": "hi"}])
    result = invoke_eval(path, "--policy", one_word_policy, "--against", two_word_policy)
    assert result["comparison"]["moves"] == {"review to allow": 1}
    assert result["comparison"]["labels"] == {}
    assert result["comparison"]["communities"] == []


@pytest.mark.parametrize(
    ("options", "expected_moves"),
    [
        (["old.toxicity"], {"review to allow": 8}),
        (["abuse=old.toxicity:0.7"], {}),
        (["meta.old.toxicity", "--against-threshold", 0.15], {"review to allow": 12}),
    ],
)
def test_logged_score_baseline(invoke_eval, labeled_file, one_word_policy, options, expected_moves):
    result = invoke_eval(labeled_file, "--policy", one_word_policy, "--against-score", *options)
    assert result["comparison"]["moves"] == expected_moves
    assert result["comparison"]["labels"]["abuse"]["test"]["broken"] == sum(expected_moves.values())


def test_post_without_logged_score_is_omitted(invoke_eval, one_word_policy, write_jsonl):
    path = write_jsonl({"text": "idiot", "meta": {"old": score}} for score in (0.9, None, "n/a"))
    result = invoke_eval(path, "--policy", one_word_policy, "--against-score", "old")
    assert result["comparison"]["posts"] == 1
    assert result["comparison"]["changes"] == []
    assert "omits 2 posts" in result["notes"][-1]


def test_topic_verdicts_are_paired_by_id(
    invoke_eval, labeled_file, one_word_policy, two_word_policy, kafka, topics
):
    verdicts = Moderator.load(one_word_policy).classify(read_posts(labeled_file))
    values = [verdict.to_json() for verdict in verdicts]
    kafka.send(topics.output_topic, [*reversed(values[1:]), values[5], None])
    options = ["--against-verdicts", f"topic:{topics.output_topic}@1h"]
    options += ["--bootstrap-servers", kafka.bootstrap]
    result = invoke_eval(labeled_file, "--policy", two_word_policy, *options)
    assert result["comparison"]["posts"] == 49
    assert result["comparison"]["moves"] == {"allow to review": 8}


def test_replay_output_can_be_reclassified(
    invoke_cli, invoke_eval, labeled_file, one_word_policy, two_word_policy, kafka, topics, tmp_path
):
    kafka.send(topics.input_topic, labeled_file.read_bytes().splitlines())
    options = ["--topic", topics.input_topic, "--bootstrap-servers", kafka.bootstrap]
    path = tmp_path / "week.jsonl.gz"
    assert invoke_cli("replay", *options, "--policy", one_word_policy, "--out", path).exit_code == 0

    stored = invoke_eval(path)
    assert stored["cost"] is None
    assert stored["labels"]["abuse"]["recall"]["value"] == pytest.approx(10 / 22, abs=1e-5)
    reclassified = invoke_eval(path, "--policy", two_word_policy, "--against-verdicts", path)
    assert reclassified["labels"]["abuse"]["recall"]["value"] == pytest.approx(18 / 22, abs=1e-5)
    assert reclassified["comparison"]["moves"] == {"allow to review": 8}


def test_edit_is_not_paired_with_earlier_verdict(one_word_policy):
    posts = [
        Post(text, "7", source=Source("posts", 0, offset))
        for offset, text in enumerate(["idiot", "hi", "x"])
    ]
    baseline = build_verdict_baseline(posts, Moderator.load(one_word_policy).classify(posts[:2]))
    assert [verdict.action for verdict in baseline.predictions] == ["review", "allow"]
