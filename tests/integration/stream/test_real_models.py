"""The whole worker, with the shipped models."""

import json
import os
import signal
import socket
import time

import orjson

from modsieve import Post
from modsieve.posts import Source
from modsieve.stream.demo import SAMPLE_POSTS
from tests.support.kafka_broker import PASSWORD, USER
from tests.support.kafka_worker import FAKE_MODELS_PROGRAM, WorkerProcess

INSULT = "you are a pathetic idiot and nobody can stand you"
FRENCH = "Nous sommes allés au marché ce matin pour acheter des légumes et du fromage frais."


def test_worker_verdicts_match_classify(kafka, topics, start_worker, default_moderator):
    texts = [*SAMPLE_POSTS, "", FRENCH] * 3
    kafka.send(
        topics.input_topic, [{"id": index, "text": text} for index, text in enumerate(texts)]
    )
    worker = (
        start_worker(topics, device="cpu", batch_posts=5).wait_ready().wait_finished(len(texts))
    )
    verdicts = sorted(kafka.read(topics.output_topic), key=lambda verdict: int(verdict["post_id"]))
    sources = [Source(topics.input_topic, 0, index) for index in range(len(texts))]
    posts = [Post(text, str(index), source=sources[index]) for index, text in enumerate(texts)]
    expected = [orjson.loads(verdict.to_json()) for verdict in default_moderator.classify(posts)]

    def summarize_verdict(verdict):
        labels = {
            name: (label["flagged"], label["stage"]) for name, label in verdict["labels"].items()
        }
        return verdict["id"], verdict["action"], labels

    assert list(map(summarize_verdict, verdicts)) == list(map(summarize_verdict, expected))
    flagged = {verdict["id"] for verdict in expected if verdict["action"] != "allow"}
    assert flagged
    assert {verdict["id"] for verdict in kafka.read(topics.review_topic)} == flagged
    assert worker.get_metric("other_language_total") == 3
    assert worker.get_metric("judged_posts_total") > 0
    assert worker.get_metric("latency_seconds_count") == len(texts)


def test_spans_name_their_field(kafka, topics, start_worker, fast_moderator):
    post = {"title": "Hello", "body": {"text": INSULT}, "amr": "(broken"}
    kafka.send(topics.input_topic, [post])
    start_worker(topics, policy="fast", text_field="title,body.text").wait_ready().wait_finished(1)
    (verdict,) = kafka.read(topics.output_topic)
    spans = [item for item in verdict["labels"]["abuse"]["evidence"] if item["kind"] == "span"]
    fields = {"title": "Hello", "body.text": INSULT}
    assert spans
    for span in spans:
        assert fields[span["field"]][span["start"] : span["end"]] == span["text"]
    assert "amr" in " ".join(verdict["notes"]).lower()


def test_policy_reload_keeps_last_valid_policy(
    kafka, topics, start_worker, fast_moderator, tmp_path
):
    path = tmp_path / "policy.toml"
    path.write_text('extend = "fast"\n')
    worker = start_worker(topics, policy=str(path), policy_poll_seconds=0.05).wait_ready()

    def classify_insult():
        kafka.send(topics.input_topic, [{"text": INSULT}])
        return kafka.read(topics.output_topic, sum(kafka.get_end_offsets(topics.input_topic)))[-1]

    first_verdict = classify_insult()
    path.write_text('extend = "fast"\n[labels.abuse]\naction = "delete"\n')
    worker.wait_for(lambda: worker.get_metric("policy_stale"))
    assert classify_insult()["policy"] == first_verdict["policy"]

    path.write_text('extend = "fast"\n[labels.abuse]\naction = "block"\n')
    worker.wait_for(lambda: worker.get_metric("policy_reloads_total", result="loaded"))
    last_verdict = classify_insult()
    assert first_verdict["action"] == "review"
    assert last_verdict["action"] == "block"
    assert (
        worker.get_metric("policy_info")
        == worker.get_metric("policy_info", **last_verdict["policy"])
        == 1
    )
    assert worker.get_metric("policy_stale") == 0
    assert worker.get_metric("rebalances_total") == 1


def test_worker_joins_group_after_warmup(kafka, topics, start_worker, fake_models):
    fake_models.judge_may_finish.clear()
    load = fake_models.load
    fake_models.load = lambda: fake_models.judge_may_finish.wait() and load()
    worker = start_worker(topics, fake_models)
    kafka.send(topics.input_topic, [{"text": "hello"}])
    time.sleep(1)
    assert worker.worker.get_status() == "loading"
    assert worker.get_metric("rebalances_total") == 0
    fake_models.judge_may_finish.set()
    worker.wait_finished(1)


def test_logs_and_metrics_omit_text_and_secrets(broker):
    topics = broker.topics()
    private_text = "zebra-crossing-confession"
    values = [
        {
            "id": private_text,
            "text": f"{INSULT} {private_text}",
            "meta": {private_text: private_text},
        },
        {"text": private_text, "amr": f"(a / {private_text} :ARG0"},
        {"text": [private_text]},
        f'{{"text": "{private_text}'.encode(),
    ]
    broker.send(topics.input_topic, values, key=private_text, headers=[("baggage", private_text)])
    security = {
        "bootstrap_servers": broker.listeners["SASL"],
        "security_protocol": "SASL_SSL",
        "ssl_ca_file": broker.ca_file,
        "sasl_mechanism": "SCRAM-SHA-512",
        "sasl_username": USER,
        "sasl_password": PASSWORD,
    }
    with WorkerProcess(topics, policy="fast", log_level="debug", **security) as worker:
        worker.wait_for(lambda: worker.get_metric("modsieve_records_total") == 4, "four records")
        assert worker.get("/healthz")[0] == 200
        assert worker.get("/readyz") == (200, "ready\n")
        metrics = worker.get("/metrics")[1]
        assert worker.stop() == 0
        log = worker.read_log()
    assert {json.loads(line)["event"] for line in log.splitlines()} >= {"dead_letters", "stopped"}
    assert broker.get_lag(topics) == 0
    for secret in (private_text, "pathetic", PASSWORD):
        assert secret not in log + metrics


def test_model_error_log_omits_post_text(kafka, topics):
    kafka.send(topics.input_topic, [{"text": "SCREEN_POISON zebra"}] * 3)
    with WorkerProcess(
        topics, FAKE_MODELS_PROGRAM, log_level="debug", max_model_failures=2
    ) as worker:
        assert worker.process.wait(120) == 1
        assert worker.get_log_events("stopped")[0]["code"] == "model_broken"
        assert worker.get_log_events("model_error")
        assert "zebra" not in worker.read_log()


def test_worker_without_broker_is_healthy_but_not_ready(topics):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        with WorkerProcess(topics, FAKE_MODELS_PROGRAM, bootstrap_servers=address) as worker:
            worker.wait_for(lambda: worker.get_log_events("waiting_for_broker"), "a warning")
            assert worker.get("/healthz")[0] == 200
            assert worker.get("/readyz")[0] == 503
            assert worker.stop(signal.SIGINT) == 0


def test_invalid_policy_error_names_field(run_cli_subprocess, topics, tmp_path):
    (tmp_path / "policy.toml").write_text('extend = "fast"\n[labels.hate]\nthreshold = 7\n')
    result = run_cli_subprocess("run", "--policy", tmp_path, env=os.environ | topics.env())
    assert result.returncode == 1
    assert "labels.hate.threshold" in result.stderr


def test_demo_ignores_worker_settings(invoke_cli, default_moderator, monkeypatch):
    monkeypatch.setenv("MODSIEVE_SECURITY_PROTOCOL", "SASL_SSL")
    result = invoke_cli("demo")
    verdicts = [json.loads(line) for line in result.stdout.splitlines()]
    assert [verdict["text"] for verdict in verdicts] == list(SAMPLE_POSTS)
    assert verdicts[0]["action"] == "allow" != verdicts[6]["action"]
    assert "dead letter" in result.stderr
