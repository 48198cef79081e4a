import random
import time

import pytest

from modsieve.engine.host import EngineHost
from modsieve.engine.metrics import EngineMetrics
from modsieve.posts import Post
from modsieve.server.batcher import PendingRequest, RequestBatcher
from modsieve.server.config import ServerConfig
from tests.support.fake_models import FakeModels


def create_batcher(models, judge_queue_tokens=None, **settings):
    frontend = EngineHost(models, 0, judge_queue_tokens).create_frontend(EngineMetrics())
    return RequestBatcher(ServerConfig(http_port=0, **settings), frontend)


def submit_texts(batcher, texts, deadline=None):
    posts = [Post(text, str(index)) for index, text in enumerate(texts)]
    request = PendingRequest(posts, time.monotonic(), deadline)
    batcher.submit(request)
    return request


def step_until_finished(batcher, request_count):
    finished_requests = []
    while len(finished_requests) < request_count:
        finished_requests += batcher.step()
    return finished_requests


def test_concurrent_requests_share_a_batch():
    models = FakeModels()
    batcher = create_batcher(models)
    for index in range(20):
        submit_texts(batcher, ["hello"], time.monotonic() + index)
    step_until_finished(batcher, 20)
    assert models.screen_batch_sizes == [20]


def test_single_client_skips_batch_wait():
    batcher = create_batcher(FakeModels(), batch_wait_ms=10_000)
    for _ in range(3):
        request = submit_texts(batcher, ["hello"])
        assert batcher.step() == [request]


def test_small_request_overtakes_large_request():
    batcher = create_batcher(FakeModels())
    large_request = submit_texts(batcher, ["hello"] * 1000)
    small_request = submit_texts(batcher, ["hello"])
    assert batcher.step() == [small_request]
    assert len(large_request.verdicts) < 200


def test_deadline_bypasses_full_judge_queue():
    models = FakeModels()
    models.judge_may_finish.clear()
    batcher = create_batcher(models, judge_queue_tokens=1)
    submit_texts(batcher, ["UNCERTAIN"])
    batcher.step()
    assert batcher.frontend.get_token_capacity() == 0
    submit_texts(batcher, ["hello"])
    timed_request = submit_texts(batcher, ["UNCERTAIN"], time.monotonic())
    assert step_until_finished(batcher, 1) == [timed_request]


@pytest.mark.parametrize("seed", range(5))
def test_every_request_finishes_once(seed):
    rng = random.Random(seed)
    batcher = create_batcher(FakeModels(), 20, batch_posts=7, batch_wait_ms=0)
    requests = []
    finished_requests = []
    for _ in range(25):
        texts = rng.choices(
            ["hi", "RUDE", "UNCERTAIN", "SCREEN"], [9, 9, 9, 1], k=rng.randrange(12)
        )
        requests.append(submit_texts(batcher, texts, rng.choice([None, time.monotonic()])))
        if rng.random() < 0.2:
            rng.choice(requests).is_cancelled = True
        if rng.random() < 0.5:
            finished_requests += batcher.step()
    finished_requests += step_until_finished(batcher, len(requests) - len(finished_requests))
    assert sorted(finished_requests, key=requests.index) == requests
    for request in requests:
        if request.is_cancelled:
            continue
        if any(post.text == "SCREEN" for post in request.posts):
            assert request.error
        else:
            post_ids = {index: verdict.post_id for index, verdict in request.verdicts.items()}
            assert post_ids == {index: post.id for index, post in enumerate(request.posts)}
