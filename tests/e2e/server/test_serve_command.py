import json
import os
import resource
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection

import psutil
import pytest

from tests.support.paths import ROOT

FAKE_SERVER = ("-m", "tests.support.http_server")
PROBE_SERVER = """
import asyncio
from prometheus_client import CollectorRegistry
from modsieve.log_config import configure_logs
from modsieve.server.endpoints import serve_endpoints

async def serve_probes():
    async with serve_endpoints("127.0.0.1", 0, CollectorRegistry(), lambda: "ready"):
        await asyncio.Event().wait()

configure_logs()
asyncio.run(serve_probes())
"""


def limit_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))


def send_request(port, path, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("POST" if body else "GET", path, body)
        response = connection.getresponse()
        return response.status, response.read().decode()


@contextmanager
def start_process(*arguments, **variables):
    """Yield a ready server process, which may open 256 files, and its port."""
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=limit_open_files,
    ) as process:
        try:
            port = json.loads(next(line for line in process.stderr if "listening" in line))["port"]
            while send_request(port, "/readyz")[0] != 200:
                time.sleep(0.05)
            yield process, port
        finally:
            process.kill()


def test_serve_classifies_on_loopback():
    command = ("-m", "modsieve", "serve", "--http-port=0", "--policy=fast", "--device=cpu")
    with start_process(*command, MODSIEVE_API_KEY="s3cret") as (process, port):
        connections = psutil.Process(process.pid).net_connections()
        assert {connection.laddr.ip for connection in connections} == {"127.0.0.1"}
        body = json.dumps({"posts": [{"text": "you are a stupid idiot"}]})
        assert send_request(port, "/v1/classify", body)[0] == 401
        _, response = send_request(port, "/v1/classify?key=s3cret", body)
        assert json.loads(response)["verdicts"][0]["action"] != "allow"
        process.terminate()
        log_text = process.stderr.read()
        assert process.wait() == 0
    assert "s3cret" not in log_text
    assert "idiot" not in log_text


def test_sigterm_finishes_started_request():
    with (
        start_process(*FAKE_SERVER, "--http-port=0") as (process, port),
        closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection,
    ):
        posts = [{"text": "UNCERTAIN SLOW"}] * 40
        connection.request("POST", "/v1/classify", json.dumps({"posts": posts}))
        while "http_pending_requests 1" not in send_request(port, "/metrics")[1]:
            time.sleep(0.01)
        process.terminate()
        assert len(json.load(connection.getresponse())["verdicts"]) == len(posts)
        assert process.wait(30) == 0


@pytest.mark.parametrize(
    "arguments", [(*FAKE_SERVER, "--http-port=0"), ("-c", PROBE_SERVER)], ids=["serve", "worker"]
)
def test_idle_connections_do_not_starve_probe(arguments):
    with start_process(*arguments) as (process, port), ExitStack() as sockets:
        for _ in range(300):
            sockets.enter_context(socket.create_connection(("127.0.0.1", port)))
        assert send_request(port, "/healthz")[0] == 200
        process.terminate()
        log_text = process.stderr.read()
    assert "library_warning" not in log_text  # asyncio logs an error when accept() fails
    assert "Too many open files" not in log_text
