"""`modsieve run --processes 2` against real Kafka."""

import os
import random
import signal
from pathlib import Path

import psutil
import pytest

from modsieve import Post
from modsieve.policy import load_policy
from tests.support.kafka import broker, kafka, topics  # noqa: F401
from tests.support.kafka_client import wait_until
from tests.support.kafka_worker import FAKE_MODELS_PROGRAM, WorkerProcess

# ruff: noqa: F811

PARTITION_COUNT = 4
POST_COUNT = 4000
EXIT_TIMEOUT_SECONDS = 30
EASY_TEMPLATES = ("see you at {} on friday", "thanks for the {} photos", "happy birthday, {} today")
JUDGED_TEXTS = ("Refugees are subhuman", "That swamp is full of vermin", "Nobody is subhuman")


def generate_posts():
    generator = random.Random(0)
    texts = [
        generator.choice(EASY_TEMPLATES).format(generator.randint(2, 99)) for _ in range(POST_COUNT)
    ]
    texts[::250] = generator.choices(JUDGED_TEXTS, k=POST_COUNT // 250)
    texts[1::100] = ["shut up, you fucking idiot"] * (POST_COUNT // 100)
    return [{"id": str(index), "text": text} for index, text in enumerate(texts)]


def send_evenly(kafka, topics, posts):
    for partition in range(PARTITION_COUNT):
        kafka.send(topics.input_topic, posts[partition::PARTITION_COUNT], partition=partition)


def wait_for_both_frontends(kafka, topics, worker):
    """Return the partitions of each frontend, once both have some."""

    def get_assignments():
        members = kafka.describe_group(topics.group_id).members
        assignments = [
            [entry.partition for entry in member.assignment.topic_partitions] for member in members
        ]
        is_balanced = list(map(len, assignments)) == [PARTITION_COUNT // 2] * 2
        return assignments if is_balanced and worker.is_ready() else None

    return worker.wait_for(get_assignments, "both frontends had partitions")


def start_fake_worker(topics):
    return WorkerProcess(topics, FAKE_MODELS_PROGRAM, processes=2, session_timeout_seconds=3)


def create_slow_posts(count):
    return [{"id": str(index), "text": "UNCERTAIN SLOW"} for index in range(count)]


class TestRealModels:
    """These tests share one worker, which has classified `POST_COUNT` posts."""

    @pytest.fixture(scope="class")
    @classmethod
    def topics(cls, kafka):
        return kafka.topics(PARTITION_COUNT)

    @pytest.fixture(scope="class")
    @classmethod
    def policy_path(cls, tmp_path_factory):
        path = tmp_path_factory.mktemp("policy") / "live.toml"
        path.write_text('extend = "default"\n')
        return path

    @pytest.fixture(scope="class")
    @classmethod
    def worker(cls, kafka, topics, policy_path):
        with WorkerProcess(
            topics,
            policy=policy_path,
            device="cpu",
            processes=2,
            policy_poll_seconds=0.2,
            session_timeout_seconds=6,
        ) as worker:
            wait_for_both_frontends(kafka, topics, worker)
            send_evenly(kafka, topics, generate_posts())
            worker.wait_for(lambda: kafka.get_lag(topics) == 0, "all posts were committed")
            yield worker

    def test_verdicts_equal_classify(self, kafka, topics, worker, default_moderator):
        posts = generate_posts()
        verdicts = kafka.read(topics.output_topic)
        verdicts.sort(key=lambda verdict: int(verdict["post_id"]))
        assert [verdict["post_id"] for verdict in verdicts] == [post["id"] for post in posts]
        texts = sorted({post["text"] for post in posts})
        expected_verdicts = dict(
            zip(texts, default_moderator.classify(map(Post, texts)), strict=True)
        )
        for post, verdict in zip(posts, verdicts, strict=True):
            expected = expected_verdicts[post["text"]]
            assert verdict["action"] == expected.action
            for name, label in expected.labels.items():
                actual = verdict["labels"][name]
                assert actual["flagged"] == label.flagged
                assert (actual["stage"], actual["layer"]) == (label.stage, label.layer)
                assert actual["score"] == pytest.approx(label.score, abs=2e-4)
        stages = {label["stage"] for verdict in verdicts for label in verdict["labels"].values()}
        assert stages == {"rules", "screen", "judge"}

    def test_metrics_are_summed(self, kafka, topics, worker):
        verdict_count = sum(kafka.get_end_offsets(topics.output_topic))
        wait_until(lambda: worker.get_metric("modsieve_verdicts_total") == verdict_count)
        assert worker.get_metric("modsieve_records_total") == verdict_count
        assert worker.get_metric("modsieve_batch_posts_sum", stage="screen") == verdict_count
        assert worker.get_metric("modsieve_assigned_partitions") == PARTITION_COUNT
        for name in ("modsieve_ready", "modsieve_broker_up", "modsieve_policy_info"):
            assert worker.get_metric(name) == 1

    def test_only_parent_serves_probes(self, worker):
        assert len(worker.get_log_events("listening")) == 1
        assert worker.get("/healthz") == (200, "ok\n")
        assert worker.get("/readyz") == (200, "ready\n")

    @pytest.mark.skipif(not psutil.LINUX, reason="reads /proc")
    def test_frontends_do_not_import_torch(self, worker):
        def has_torch(pid):
            return "libtorch" in Path(f"/proc/{pid}/maps").read_text()

        assert has_torch(worker.process.pid)
        assert list(map(has_torch, worker.get_frontend_pids())) == [False, False]

    def test_reload_reaches_both_frontends(self, kafka, topics, worker, policy_path):
        policy_path.write_text('extend = "default"\n[labels.profane]\naction = "block"\n')
        version = load_policy(policy_path).id.version
        worker.wait_for(lambda: worker.get_log_events("policy_loaded"), "the reload")

        def is_new_policy_used_everywhere():
            send_evenly(kafka, topics, [{"text": "fucking lovely weather"}] * PARTITION_COUNT)
            kafka.wait_for_commit(topics)
            partitions = {
                verdict["source"]["partition"]
                for verdict in kafka.read(topics.output_topic)
                if verdict["policy"]["version"] == version and verdict["action"] == "block"
            }
            return len(partitions) == PARTITION_COUNT

        wait_until(is_new_policy_used_everywhere, "verdicts of the new policy")
        assert worker.get_metric("modsieve_policy_info", version=version) == 1
        assert worker.get_metric("modsieve_policy_reloads_total", result="loaded") == 1


def test_sigterm_commits_exactly_what_was_published(kafka):
    """The idle frontend leaves first, so the group rebalances while the busy one drains."""
    topics = kafka.topics(PARTITION_COUNT)
    with start_fake_worker(topics) as worker:
        busy_partitions, _ = wait_for_both_frontends(kafka, topics, worker)
        kafka.send(topics.input_topic, create_slow_posts(3000), partition=busy_partitions[0])
        kafka.read(topics.output_topic, at_least=1)
        assert worker.stop() == 0, worker.read_log()
        worker.wait_for_all_processes()
        assert [event.get("code") for event in worker.get_log_events("stopped")] == [None]
    committed_count = sum(kafka.get_committed_offsets(topics.group_id, topics.input_topic))
    post_ids = sorted(int(verdict["post_id"]) for verdict in kafka.read(topics.output_topic))
    assert 0 < committed_count < 3000
    assert post_ids == list(range(committed_count))


@pytest.mark.parametrize("killed_process", ["frontend", "engine"])
def test_sigkill_stops_all_processes_and_loses_nothing(kafka, killed_process):
    topics = kafka.topics(PARTITION_COUNT)
    posts = create_slow_posts(120)
    with start_fake_worker(topics) as worker:
        wait_for_both_frontends(kafka, topics, worker)
        frontend_pids = worker.get_frontend_pids()
        send_evenly(kafka, topics, posts)
        wait_until(lambda: sum(kafka.get_end_offsets(topics.output_topic)), "the first verdict")
        pid = frontend_pids[0] if killed_process == "frontend" else worker.process.pid
        os.kill(pid, signal.SIGKILL)
        assert worker.process.wait(EXIT_TIMEOUT_SECONDS) != 0
        worker.wait_for_all_processes()
        events = worker.get_log_events("stopped")
    assert {event["code"] for event in events} == {"process_died"}
    assert all(killed_process in event["cause"] for event in events)
    assert kafka.get_lag(topics) > 0

    with start_fake_worker(topics) as worker:
        worker.wait_for(lambda: kafka.get_lag(topics) == 0, "all posts were committed")
    post_ids = {verdict["post_id"] for verdict in kafka.read(topics.output_topic)}
    assert post_ids == {post["id"] for post in posts}


def test_invalid_policy_stops_all_processes(topics, tmp_path):
    with WorkerProcess(topics, policy=tmp_path / "missing.toml", processes=2) as worker:
        worker.wait_for_all_processes()
        assert worker.process.returncode != 0
        assert "there is no policy at" in worker.read_log()
