"""The frontend over a real engine and pipeline, with fake models."""

import time

import numpy as np
import pytest

from modsieve.engine.client import InProcessClient, PolicyUpdate
from modsieve.engine.config import EngineConfig
from modsieve.engine.engine import Engine
from modsieve.engine.frontend import Frontend
from modsieve.engine.metrics import EngineMetrics
from modsieve.pipeline.pipeline import Pipeline, PipelineSpec
from modsieve.pipeline.preprocessor import MAX_SCREEN_TOKENS_PER_POST
from modsieve.posts import Post
from tests.support.fake_models import FakeModels, build_fake_spec


def build_pipeline(**overrides):
    spec = build_fake_spec()
    return Pipeline(PipelineSpec(spec.policy.with_overrides(**overrides), [], spec.screens))


@pytest.fixture
def models():
    return FakeModels()


@pytest.fixture
def engine(models):
    engine = Engine(EngineConfig.for_device(1024), EngineMetrics())
    engine.runners[0] = models
    return engine


@pytest.fixture
def frontend(engine):
    pipeline = Pipeline(build_fake_spec())
    return Frontend(pipeline, InProcessClient(engine), engine.config, EngineMetrics())


def poll_verdicts(frontend, count):
    """Return verdicts by tag, in the order of completion."""
    verdicts = {}
    for _ in range(10_000):
        for completion in frontend.poll(0):
            verdicts.update(zip(completion.tags, completion.verdicts, strict=True))
        if len(verdicts) >= count:
            return verdicts
    raise TimeoutError(f"{len(verdicts)} of {count} posts completed")


def join_sentences(template, count):
    return " ".join(template.format(index) for index in range(count))


def test_full_judge_queue_applies_backpressure(frontend, models):
    models.judge_may_finish.clear()
    frontend.submit([Post("UNCERTAIN about this")] * 400, range(400))
    frontend.poll(0)
    assert frontend.get_token_capacity() == 0
    models.judge_may_finish.set()
    poll_verdicts(frontend, 400)
    assert frontend.get_token_capacity() > 0


def test_deadline_sends_pending_post_to_review(frontend, models):
    models.judge_may_finish.clear()
    frontend.submit([Post("UNCERTAIN"), Post("fine")], ["pending", "decided"], time.monotonic())
    verdicts = poll_verdicts(frontend, 2)
    assert verdicts["pending"].action == "review"
    assert "timed out" in verdicts["pending"].notes[0]
    assert verdicts["decided"].action == "allow"


def test_reload_keeps_old_models_until_their_posts_finish(frontend, engine, models):
    models.judge_may_finish.clear()
    frontend.submit([Post("UNCERTAIN")], ["old"])
    engine.runners[1] = FakeModels()
    frontend.client.policy_updates.put(PolicyUpdate(build_pipeline(name="new"), 1))
    frontend.submit([Post("fine")], ["new"])
    assert poll_verdicts(frontend, 1)["new"].policy.name == "new"
    assert set(engine.runners) == {0, 1}
    models.judge_may_finish.set()
    assert poll_verdicts(frontend, 1)["old"].policy.name == "fake"
    assert set(engine.runners) == {1}


def test_small_post_overtakes_large_post(frontend):
    large_text = join_sentences("The delivery with number {} arrived at the depot today.", 1000)
    frontend.submit([Post(large_text), Post("fine")], ["large", "small"])
    verdicts = poll_verdicts(frontend, 2)
    assert list(verdicts) == ["small", "large"]
    assert verdicts["large"].action == "allow"


def test_post_over_judge_budget_goes_to_review(frontend, models):
    text = join_sentences("I am UNCERTAIN about the delivery with number {} at the depot.", 200)
    frontend.submit([Post(text)], ["post"])
    verdict = poll_verdicts(frontend, 1)["post"]
    assert verdict.action == "review"
    assert "not checked by the judge" in verdict.notes[0]
    assert 0 < sum(models.judge_batch_sizes) < 50


def test_post_over_screen_budget_goes_to_review(frontend):
    post = Post(join_sentences("we go, so do it, up to {}.", 3400))
    _, screen_input = frontend.pipeline.preprocessor.preprocess([post])
    assert screen_input.token_counts.sum() <= MAX_SCREEN_TOKENS_PER_POST
    frontend.submit([post], ["post"])
    verdict = poll_verdicts(frontend, 1)["post"]
    assert verdict.action == "review"
    assert "checked only by rules" in verdict.notes[0]


def test_lowered_community_threshold_lowers_negative_exit():
    pipeline = build_pipeline(communities={"kids": {"labels": {"hate": {"threshold": 0.1}}}})
    _, screen_input = pipeline.preprocessor.preprocess([Post("hi"), Post("hi", community="kids")])
    default_shifts, kids_shifts = screen_input.exit_shifts
    assert not default_shifts.any()
    threshold = pipeline.policy.labels["hate"].threshold
    expected = np.log(0.1 / 0.9) - np.log(threshold / (1 - threshold))
    assert kids_shifts[0].tolist() == pytest.approx([expected, 0])
    assert not kids_shifts[1:].any()


def test_label_with_vote_does_not_decide_its_implied_label(models):
    vote = {"model": 1, "rule": 5, "intercept": -5}
    pipeline = build_pipeline(labels={"hate": {"vote": vote, "implies": ["abuse"]}})
    batch, screen_input = pipeline.preprocessor.preprocess([Post("RUDE")])
    output = models.run_screen(screen_input)
    output.has_exited[0, pipeline.labels.indices["abuse"]] = False
    assert list(pipeline.router.apply_screen_output(batch, output)) == [0]
