import json

import pytest

from modsieve import Moderator, ModsieveError
from modsieve.decisions import Decision
from modsieve.policy import load_policy
from modsieve.tools.evaluation.stages import build_stage_policies
from tests.support.review import read_csv_rows


def approx_value(estimate):
    return pytest.approx(estimate["value"], abs=1e-5)


@pytest.fixture
def simulate_decisions(create_word_policy, write_jsonl):
    """Classify 1,000 posts with a policy whose recall is 40%, and decide its whole queue."""

    def simulate(audit_rate):
        policy = create_word_policy("live", "idiot", audit_rate=audit_rate)
        texts = ["you idiot"] * 100 + ["you clown"] * 150 + ["nice day"] * 750
        verdicts = Moderator.load(policy).classify(texts)
        decisions = [
            Decision.on(verdict.with_text(text), {"abuse": int("you" in text)})
            for verdict, text in zip(verdicts, texts, strict=True)
            if verdict.needs_review
        ]
        return policy, write_jsonl(json.loads(decision.to_json()) for decision in decisions * 2)

    return simulate


def test_unlabeled_posts_count_only_for_rates(invoke_eval, labeled_file, one_word_policy):
    result = invoke_eval(labeled_file, "--policy", one_word_policy)
    abuse = result["labels"]["abuse"]
    assert result["posts"] == 50
    assert result["actions"]["review"] == 18 / 50
    assert abuse["posts"] == 44
    assert abuse["positives"] == 22
    assert approx_value(abuse["precision"]) == 10 / 12
    assert approx_value(abuse["recall"]) == 10 / 22
    assert abuse["recall"]["low"] < 10 / 22 < abuse["recall"]["high"]


def test_slice_splits_by_meta_field(invoke_eval, labeled_file, one_word_policy):
    result = invoke_eval(labeled_file, "--policy", one_word_policy, "--slice", "meta.channel")
    forum, chat = result["slices"]["meta.channel"]
    assert forum["value"] == "forum"
    assert forum["posts"] == 26
    assert chat["posts"] == 24
    assert approx_value(chat["labels"]["abuse"]["recall"]) == 10 / 18
    assert approx_value(forum["labels"]["abuse"]["false_positive_rate"]) == 2 / 22


def test_slice_splits_by_community(invoke_eval, labeled_file, one_word_policy):
    result = invoke_eval(labeled_file, "--policy", one_word_policy, "--slice", "community")
    post_counts = {item["value"]: item["posts"] for item in result["slices"]["community"]}
    assert post_counts == {"adults": 34, "kids": 10, "(none)": 6}


def test_custom_label_values_are_read(invoke_eval, one_word_policy, tmp_path):
    path = tmp_path / "task.tsv"
    path.write_text("tweet\ttask_1\nidiot\tHOF\nclown\tHOF\nhi\tNOT\n")
    options = ["--label-column", "abuse=task_1", "--positive", "HOF", "--negative", "NOT"]
    result = invoke_eval(path, "--policy", one_word_policy, *options)
    assert approx_value(result["labels"]["abuse"]["recall"]) == 0.5


def test_default_policy_reports_stages_and_exits(invoke_eval, labeled_file):
    result = invoke_eval(labeled_file, "--device", "cpu", "--stage-sample", 8)
    stages = {stage["name"]: stage for stage in result["stages"]}
    assert list(stages) == ["rules", "screen", "judge", "cascade"]
    assert {stage["labels"]["abuse"]["posts"] for stage in stages.values()} == {8}
    abuse = result["labels"]["abuse"]
    for exits in (result["exits"], abuse["exits"]):
        assert sum(item["share"] for item in exits) == pytest.approx(1, abs=1e-4)
    correct_count = sum(
        item["labelled"] * item["accuracy"]["value"] for item in abuse["exits"] if item["labelled"]
    )
    assert approx_value(abuse["accuracy"]) == correct_count / 44


def test_stage_policy_uses_only_its_stage():
    communities = {"kids": {"labels": {"profane": {"action": "review"}}}}
    policy = load_policy("default").with_overrides(communities=communities)
    for stage, stage_policy in build_stage_policies(policy).items():
        [verdict] = Moderator.load(stage_policy, device="cpu").classify(["you fucking idiot"])
        assert {label.stage for label in verdict.labels.values()} == {stage}


def test_recall_is_estimated_from_audit_samples(invoke_eval, simulate_decisions):
    policy, decisions = simulate_decisions(0.2)
    result = invoke_eval(decisions, "--policy", policy)
    recall = result["labels"]["abuse"]["recall"]
    assert 0.25 < recall["low"] < 0.4 < recall["high"] < 0.6
    assert result["actions"]["review"] == pytest.approx(0.1, abs=0.02)


def test_recall_is_null_without_audit_samples(invoke_eval, simulate_decisions):
    policy, decisions = simulate_decisions(0)
    result = invoke_eval(decisions, "--policy", policy)
    abuse = result["labels"]["abuse"]
    assert abuse["posts"] == 100
    assert abuse["recall"] is None
    assert approx_value(abuse["precision"]) == 1
    assert any("audit_rate" in note for note in result["notes"])


def test_queue_change_is_weighted_by_audit_rate(invoke_eval, simulate_decisions, two_word_policy):
    policy, decisions = simulate_decisions(0.2)
    result = invoke_eval(decisions, "--policy", two_word_policy, "--against", policy)
    low, high = result["comparison"]["review_volume_change_interval"]
    assert 0.5 < low < 150 / 100 < high < 3


def test_queue_change_without_audit_samples_has_note(
    invoke_eval, simulate_decisions, two_word_policy
):
    policy, decisions = simulate_decisions(0)
    result = invoke_eval(decisions, "--policy", two_word_policy, "--against", policy)
    assert "omits the allowed posts" in result["notes"][-1]


@pytest.mark.parametrize(
    ("gate", "expected_status"),
    [("0.6", 0), ("0.7", 4), ("abuse.precision=83", 0), ("recall=0.5", 4), ("hate.f1=0", 4)],
)
def test_fail_under_sets_status(invoke_cli, labeled_file, one_word_policy, gate, expected_status):
    result = invoke_cli("eval", labeled_file, "--policy", one_word_policy, "--fail-under", gate)
    assert result.exit_code == expected_status
    assert json.loads(result.stdout)["posts"] == 50


def test_fail_under_fails_without_labels(invoke_cli, one_word_policy, write_jsonl):
    path = write_jsonl([{"text": "hi"}])
    result = invoke_cli("eval", path, "--policy", one_word_policy, "--fail-under", "0.1")
    assert result.exit_code == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--slice", "chanel"], "available fields: community, channel, old"),
        (["--fail-under", "speed=1"], "the metrics are"),
        (["--against-score", "hat=old.toxicity"], "no label `hat`"),
        (["--against-score", "channel"], "no post has a number"),
        (["--report", "absent/report.html"], "cannot write"),
        (["--report", "output", "--export", "output"], "the same file"),
    ],
)
def test_invalid_option_raises(invoke_cli, labeled_file, one_word_policy, options, message):
    with pytest.raises(ModsieveError, match=message):
        invoke_cli("eval", labeled_file, "--policy", one_word_policy, *options)


def test_ambiguous_label_column_raises(invoke_cli, tmp_path):
    path = tmp_path / "posts.csv"
    path.write_text("text,Label\nhi,0\n")
    with pytest.raises(ModsieveError, match="--label-column hate=COLUMN"):
        invoke_cli("eval", path, "--policy", "fast")


def test_export_refuses_to_overwrite_input(invoke_cli, labeled_file, one_word_policy):
    with pytest.raises(ModsieveError, match="overwritten"):
        invoke_cli("eval", labeled_file, "--policy", one_word_policy, "--export", labeled_file)


def test_export_escapes_formulas(invoke_eval, one_word_policy, write_jsonl, tmp_path):
    formulas = ["=1+1", " @SUM(A1)", "-2", "\t=3"]
    texts = [*formulas, "plain, text"]
    path = write_jsonl({"id": "+1", "text": text, "labels": {"abuse": 1}} for text in texts)
    invoke_eval(path, "--policy", one_word_policy, "--export", tmp_path / "errors.csv")
    rows = read_csv_rows((tmp_path / "errors.csv").read_bytes())
    assert [row["text"] for row in rows] == [*(f"'{text}" for text in formulas), "plain, text"]
    assert {row["id"] for row in rows} == {"'+1"}
    assert {row["missed"] for row in rows} == {"abuse"}
