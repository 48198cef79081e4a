import numpy as np
import pytest

from modsieve.engine.config import EngineConfig, StageLimits
from modsieve.engine.request import InferenceRequest
from modsieve.engine.scheduler import Scheduler
from modsieve.pipeline.model_io import JudgeInput

CONFIG = EngineConfig(StageLimits(400, 100), StageLimits(400, 100), 1000)


def add_request(scheduler, request_id, stage, token_counts=(10,), runner_id=0):
    inputs = JudgeInput(*[np.array(token_counts)] * 3)
    scheduler.add_request(InferenceRequest(request_id, runner_id, stage, inputs, 1))


def schedule_rows(scheduler):
    batch = scheduler.schedule_batch("screen")
    return [(queued.request.request_id, start, stop) for queued, start, stop in batch]


@pytest.fixture
def scheduler():
    return Scheduler(CONFIG, lambda: 0.0)


def test_judge_runs_as_long_as_last_screen_step(scheduler):
    add_request(scheduler, 0, "screen")
    scheduler.record_step("screen", 2)
    for expected_stage in ("judge", "screen"):
        scheduler.record_step("judge", 1)
        assert scheduler.select_stage(["judge"]) == expected_stage


@pytest.mark.parametrize(("screen_tokens", "timeout"), [(10, 0.25), (100, 3.0)])
def test_partial_judge_batch_waits_for_timeout(screen_tokens, timeout):
    scheduler = Scheduler(CONFIG, iter([0, 0, timeout - 0.01, timeout]).__next__)
    add_request(scheduler, 0, "screen", [screen_tokens])
    add_request(scheduler, 1, "judge")
    scheduler.record_step("screen", 1)
    assert [scheduler.select_stage([]) for _ in range(2)] == ["screen", "judge"]


def test_large_posts_take_turns_without_delaying_small_one(scheduler):
    for request_id, token_counts in enumerate([[50] * 4, [50] * 4, [10]]):
        add_request(scheduler, request_id, "screen", token_counts)
    batches = [schedule_rows(scheduler) for _ in range(4)]
    assert batches == [[(0, 0, 2), (2, 0, 1)], [(1, 0, 2)], [(0, 2, 4)], [(1, 2, 4)]]


def test_abort_removes_remaining_slices(scheduler):
    add_request(scheduler, 0, "screen", [50] * 4)
    schedule_rows(scheduler)
    scheduler.abort_requests({0})
    assert scheduler.select_stage([]) is None


def test_batch_has_one_runner(scheduler):
    for request_id in range(3):
        add_request(scheduler, request_id, "screen", runner_id=request_id % 2)
    assert schedule_rows(scheduler) == [(0, 0, 1), (2, 0, 1)]
    assert schedule_rows(scheduler) == [(1, 0, 1)]
