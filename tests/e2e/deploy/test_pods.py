"""The real processes, in the image, with only what a rendered manifest provides."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.e2e.deploy.manifests import (
    create_overlay,
    get_container,
    get_object,
    get_pod_template,
    render_overlay,
)
from tests.e2e.deploy.pods import build_pod_command
from tests.e2e.deploy.promql import list_queries, list_selectors
from tests.e2e.deploy.tools import run_command
from tests.support.kafka_broker import PASSWORD, USER, free_ports, write_identity
from tests.support.kafka_client import wait_until

POSTS = [{"id": str(index), "text": "good morning"} for index in range(4)]
API_KEY = "0123456789abcdef0123456789abcdef"
START_TIMEOUT_SECONDS = 180


def send_request(port, path, body=None, headers=()):
    """Return the response's status and text. The status is None if the connection fails."""
    request = Request(f"http://127.0.0.1:{port}{path}", body, dict(headers))
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, ""
    except URLError:
        return None, ""


@contextmanager
def run_pod(command, objects, port):
    """Enter once the pod passes its probes. On exit, assert that SIGTERM stops it cleanly."""

    def passes_probe(probe):
        assert sandbox.poll() is None
        status, _ = send_request(port, get_container(objects)[probe]["httpGet"]["path"])
        return status == 200

    with subprocess.Popen(command) as sandbox:
        try:
            wait_until(lambda: passes_probe("startupProbe"), "start-up", START_TIMEOUT_SECONDS)
            wait_until(lambda: passes_probe("readinessProbe"), "readiness", START_TIMEOUT_SECONDS)
            assert passes_probe("livenessProbe")
            yield
            entrypoint_pid = Path(f"/proc/{sandbox.pid}/task/{sandbox.pid}/children").read_text()
            os.kill(int(entrypoint_pid), signal.SIGTERM)
            grace_period = get_pod_template(objects)["spec"]["terminationGracePeriodSeconds"]
            assert sandbox.wait(grace_period) == 0
        finally:
            sandbox.kill()


def render_with_fast_policy(directory, overlay_name, components=(), **settings):
    """Render a shipped overlay with a policy that extends `fast`, the test image's only one."""
    overlay_directory = create_overlay(
        directory, f"overlays/{overlay_name}", components, **settings
    )
    policy_path = overlay_directory.parent / overlay_name / "policy.toml"
    policy_path.write_text('extend = "fast"\nname = "custom"\n')
    return render_overlay(overlay_directory)


@pytest.fixture
def secrets(broker, tmp_path):
    identity = write_identity(broker.authority, "worker", tmp_path / "client.pem").read_text()
    key, certificate_header, certificate = identity.partition("-----BEGIN CERTIFICATE")
    return {
        "modsieve-sasl": {"username": USER, "password": PASSWORD},
        "modsieve-kafka-ca": {"ca.crt": broker.ca_file.read_text()},
        "modsieve-kafka-client": {"tls.key": key, "tls.crt": certificate_header + certificate},
    }


def test_production_pod_classifies_over_sasl(image, broker, secrets, tmp_path):
    topics = broker.topics()
    [port] = free_ports(1)
    settings = topics.env(bootstrap_servers=broker.listeners["SASL"], http_port=port)
    objects = render_with_fast_policy(tmp_path, "production", **settings)
    [endpoint] = get_object(objects, "PodMonitor")["spec"]["podMetricsEndpoints"]

    with run_pod(build_pod_command(image, objects, tmp_path, secrets), objects, port):
        broker.send(topics.input_topic, [*POSTS, b"not JSON"])
        broker.wait_for_commit(topics)
        _, metrics_text = send_request(port, endpoint["path"])

    verdicts = broker.read(topics.output_topic)
    assert [verdict["policy"]["name"] for verdict in verdicts] == ["custom"] * len(POSTS)
    assert "\nmodsieve_ready 1" in metrics_text
    for query in list_queries():
        for metric_name, _ in list_selectors(query):
            if not metric_name.startswith("modsieve_"):
                assert f"\n{metric_name} " in metrics_text


def test_replay_pod_reads_its_shard_over_mutual_tls(image, broker, secrets, tmp_path):
    topics = broker.topics(partitions=len(POSTS))
    for partition, post in enumerate(POSTS):
        broker.send(topics.input_topic, [post], partition=partition)
    settings = topics.env(bootstrap_servers=broker.listeners["MTLS"])
    objects = render_with_fast_policy(tmp_path, "replay", ["tls", "mutual-tls"], **settings)
    shard_count = get_object(objects, "Job")["spec"]["completions"]
    last_shard = shard_count - 1

    run_command(*build_pod_command(image, objects, tmp_path, secrets, last_shard))

    [output_path] = (tmp_path / "replay").iterdir()
    assert str(last_shard) in output_path.name
    post_ids = [int(json.loads(line)["post_id"]) for line in output_path.read_text().splitlines()]
    assert sorted(post_ids) == list(range(last_shard, len(POSTS), shard_count))


def test_server_pod_requires_its_api_key(image, tmp_path):
    [port] = free_ports(1)
    settings = {"MODSIEVE_POLICY": "fast", "MODSIEVE_HTTP_PORT": port}
    objects = render_overlay(create_overlay(tmp_path, "overlays/serve", **settings))
    secrets = {"modsieve-api-key": {"key": API_KEY}}
    body = json.dumps({"posts": POSTS}).encode()
    headers = {"Content-Type": "application/json"}

    with run_pod(build_pod_command(image, objects, tmp_path, secrets), objects, port):
        anonymous_status, _ = send_request(port, "/v1/classify", body, headers)
        headers["Authorization"] = f"Bearer {API_KEY}"
        status, response_text = send_request(port, "/v1/classify", body, headers)
        _, metrics_text = send_request(port, "/metrics")

    assert anonymous_status == 401
    assert status == 200
    assert len(json.loads(response_text)["verdicts"]) == len(POSTS)
    assert "\nmodsieve_ready 1" in metrics_text  # the PodMonitor sends no key


def test_gpu_pod_exits_without_a_gpu(image, topics, tmp_path):
    settings = topics.env(http_port=0) | {"CUDA_VISIBLE_DEVICES": ""}
    objects = render_overlay(create_overlay(tmp_path, "overlays/gpu", **settings))
    command = build_pod_command(image, objects, tmp_path)
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "device is cuda, but" in result.stderr
