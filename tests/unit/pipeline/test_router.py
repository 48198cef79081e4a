"""Routing and verdicts for a policy whose labels have only hypotheses."""

import numpy as np

from modsieve.pipeline.model_io import JudgeOutput, ScreenOutput
from modsieve.pipeline.pipeline import Pipeline, PipelineSpec
from modsieve.policy import Policy
from modsieve.posts import Post


def route_post(first_label, second_label=None, community=None, **settings):
    base = {"meaning": "is spam", "hypothesis": "this is spam"}
    labels = {"first": base | first_label, "second": base | (second_label or {})}
    policy = Policy(name="test", judge={"model": "unused"}, labels=labels, **settings)
    pipeline = Pipeline(PipelineSpec(policy, [], []))
    batch, _ = pipeline.preprocessor.preprocess([Post("hello", community=community)])
    zeros = np.zeros((1, 2))
    output = ScreenOutput(zeros, zeros.astype(int), zeros.astype(bool), np.zeros((1, 2, 2)), ())
    pipeline.router.apply_screen_output(batch, output)
    return pipeline, batch


def build_verdict(pipeline, batch, logits):
    pipeline.router.apply_judge_output(batch, JudgeOutput(np.array([logits], np.float32)))
    return pipeline.postprocessor.build_verdicts(batch)[0]


def test_timeout_reviews_without_flagging_unscored_label():
    pipeline, batch = route_post({"action": "block"})
    pipeline.router.cancel_judge(batch, "it timed out")
    (verdict,) = pipeline.postprocessor.build_verdicts(batch)
    assert verdict.action == "review"
    assert verdict.notes == ["it timed out"]
    assert not verdict.labels["first"].flagged


def test_implied_score_does_not_block():
    routed = route_post({"implies": ["second"]}, {"block_threshold": 0.9})
    verdict = build_verdict(*routed, [9, -9])
    assert verdict.labels["second"].score > 0.9
    assert verdict.action == "review"


def test_threshold_override_applies_only_to_its_community():
    communities = {"kids": {"labels": {"first": {"threshold": 0.1}}}}
    for community, action in [("kids", "review"), ("unknown", "allow"), (None, "allow")]:
        routed = route_post({}, community=community, communities=communities)
        assert build_verdict(*routed, [-1, -9]).action == action
