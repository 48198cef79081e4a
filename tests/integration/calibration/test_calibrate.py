import json
import random

import numpy as np
import pytest

from modsieve import Moderator, Post
from modsieve.decisions import Decision
from modsieve.errors import ModsieveError
from modsieve.policy import load_policy
from modsieve.tools.calibration.score_collection import collect_scores
from modsieve.tools.calibration.simulation import LabelSettings
from modsieve.tools.training.phrases import generate_synthetic_examples

EXAMPLES = list(generate_synthetic_examples(seed=5))


def write_jsonl(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def write_decisions(path, audit_rate=None):
    """Write 80 decisions on `hate`. With `audit_rate`, the negatives are audit samples."""
    examples = [(text, labels["hate"]) for text, labels in EXAMPLES if "hate" in labels]
    decisions = [
        Decision(
            verdict_id=str(index),
            text=text,
            labels={"hate": value},
            audit_rate=None if value else audit_rate,
        )
        for index, (text, value) in enumerate(random.Random(0).sample(examples, 80))
    ]
    path.write_bytes(b"\n".join(decision.to_json() for decision in decisions))
    return path


def test_simulation_matches_serving(default_moderator, monkeypatch):
    # The judge's exit heads only estimate the scores of unflagged posts, and are tested separately.
    [judge] = default_moderator.runner.judges
    compute_layers = judge.iter_layers
    monkeypatch.setattr(judge, "iter_layers", lambda premises, _: compute_layers(premises))
    posts = [Post(text) for text, _ in EXAMPLES[::200]]
    settings = LabelSettings.from_policy(default_moderator.policy, "hate")
    outcome = settings.simulate(collect_scores(default_moderator, posts)["hate"])
    served = [verdict.labels["hate"] for verdict in default_moderator.classify(posts)]
    assert outcome.judged.tolist() == [label.stage == "judge" for label in served]
    np.testing.assert_allclose(outcome.scores, [label.score for label in served], atol=1e-3)


def test_simulation_matches_served_vote(tmp_path):
    rules_path = tmp_path / "rules.toml"
    rules_path.write_text('[[rules]]\nname = "you"\nlabel = "hate"\nwords = ["you"]\n')
    vote = {"model": 5, "rule": 2, "intercept": -3}
    policy = load_policy("fast").with_overrides(rules=[rules_path], labels={"hate": {"vote": vote}})
    moderator = Moderator.load(policy, device="cpu")
    posts = [Post(text) for text, _ in EXAMPLES[::200]]
    scores = collect_scores(moderator, posts)["hate"]
    outcome = LabelSettings.from_policy(policy, "hate").simulate(scores)
    assert 0 < scores.is_rule_matched.mean() < 1
    served_scores = [verdict.labels["hate"].score for verdict in moderator.classify(posts)]
    np.testing.assert_allclose(outcome.scores, served_scores, atol=1e-3)


def test_calibrate_matches_logged_flag_rate(invoke_cli, tmp_path):
    rng = random.Random(0)
    rows = [
        {"text": text, "labels": {"abuse": labels["abuse"]}, "meta": {"old": rng.random()}}
        for text, labels in EXAMPLES[::12]
        if labels.get("threat") == 0 and "abuse" in labels
    ]
    result = invoke_cli(
        "calibrate", write_jsonl(tmp_path / "rows.jsonl", rows), "--policy", "fast",
        "--out", tmp_path / "tuned", "--match-score", "abuse=old:0.9",
    )  # fmt: skip
    report = json.loads(result.stdout)
    assert report["label"] == "abuse"
    mean_layers = [point["mean_layer"] for point in report["trade_off"]]
    assert mean_layers == sorted(mean_layers, reverse=True)
    assert mean_layers[0] > mean_layers[-1]
    assert "too little data" in result.stderr
    policy = load_policy(tmp_path / "tuned")
    assert policy.labels["hate"].calibration == load_policy("fast").labels["hate"].calibration
    verdicts = Moderator.load(policy).classify(row["text"] for row in rows)
    flag_rate = np.mean([verdict.labels["abuse"].flagged for verdict in verdicts])
    logged_flag_rate = np.mean([row["meta"]["old"] >= 0.9 for row in rows])
    assert flag_rate == pytest.approx(logged_flag_rate, abs=0.03)
    assert report["after"]["flag_rate"] == pytest.approx(flag_rate, abs=0.005)
    recall_warning = f"recall falls from {report['before']['recall']:.3f}"
    assert recall_warning in result.stderr


@pytest.mark.parametrize("audit_rate", [None, 0.05])
def test_80_decisions_keep_policy(invoke_cli, tmp_path, audit_rate):
    policy_path = tmp_path / "policy.toml"
    policy_path.write_text('extend = "fast"\n[communities.kids.labels.hate]\nthreshold = 0.2\n')
    decisions_path = write_decisions(tmp_path / "decisions.jsonl", audit_rate)
    result = invoke_cli(
        "calibrate", decisions_path, "--policy", policy_path, "--out", tmp_path / "tuned"
    )
    report = json.loads(result.stdout)
    assert report["changed"] == []
    assert report["after"] == report["before"]
    assert "old policy -> new: judged" in result.stderr
    assert ("only ones that were flagged" in result.stderr) == (audit_rate is None)
    old_policy = load_policy(policy_path)
    new_policy = load_policy(tmp_path / "tuned")
    assert new_policy.communities == old_policy.communities
    for name in old_policy.labels:
        old_settings = LabelSettings.from_policy(old_policy, name)
        assert LabelSettings.from_policy(new_policy, name) == old_settings


def test_flag_rate_on_flagged_posts_requires_traffic(invoke_cli, tmp_path):
    decisions_path = write_decisions(tmp_path / "decisions.jsonl")
    with pytest.raises(ModsieveError, match="requires --traffic"):
        invoke_cli("calibrate", decisions_path, "--policy", "fast", "--max-flag-rate", 0.02)


def test_block_option_enables_blocking(invoke_cli, tmp_path):
    rows = [{"text": text, "labels": labels} for text, labels in EXAMPLES[::40]]
    arguments = [write_jsonl(tmp_path / "rows.jsonl", rows), "--policy", "fast"]
    arguments += ["--label", "threat", "--false-blocks", 0.05]
    assert json.loads(invoke_cli("calibrate", *arguments).stdout)["block_threshold"] is None
    result = invoke_cli("calibrate", *arguments, "--block", "threat")
    assert json.loads(result.stdout)["block_threshold"] >= 0.95
