"""Run a worker in a separate process, as an operator would."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from tests.support.kafka_client import TIMEOUT, wait_until
from tests.support.paths import ROOT

WORKER_PROGRAM = ("-m", "modsieve", "run")
FAKE_MODELS_PROGRAM = ("-m", "tests.support.fake_models")

_START_TIMEOUT_SECONDS = 280  # a first run downloads the models
_OPENER_WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class WorkerProcess:
    """`with WorkerProcess(topics, policy="fast") as worker: ...`, with any worker settings."""

    def __init__(self, topics, program=WORKER_PROGRAM, prefix=(), **settings):
        self._directory = tempfile.TemporaryDirectory(prefix="modsieve-worker-")
        self._log_path = Path(self._directory.name, "log")
        env = os.environ | topics.env(http_host="127.0.0.1", http_port=0, **settings)
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, *program],
                env=env,
                cwd=ROOT,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.signal_all_processes(signal.SIGKILL)
            self.process.wait(TIMEOUT)
        self._directory.cleanup()

    def stop(self, signal_number=signal.SIGTERM):
        """Signal the parent process, and return its exit status."""
        self.process.send_signal(signal_number)
        return self.process.wait(TIMEOUT)

    def signal_all_processes(self, signal_number):
        os.killpg(self.process.pid, signal_number)

    def wait_for_all_processes(self):
        """Wait until the parent and all its descendants have exited."""

        def is_running(process):
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                is_member = os.getpgid(process.pid) == self.process.pid
                return is_member and process.status() != psutil.STATUS_ZOMBIE
            return False

        self.process.wait(TIMEOUT)
        wait_until(lambda: not any(map(is_running, psutil.process_iter())), "all processes to exit")

    def get_frontend_pids(self):
        """Return the child processes that have a TCP connection, which excludes helpers."""
        children = psutil.Process(self.process.pid).children(recursive=True)
        return sorted(child.pid for child in children if child.net_connections("tcp"))

    def read_log(self):
        return self._log_path.read_text()

    def get_log_events(self, name):
        """Return the complete log lines of one event, parsed."""
        lines = (line for line in self.read_log().split("\n")[:-1] if line.startswith("{"))
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def require_running(self, description):
        if self.process.poll() is not None:
            raise RuntimeError(
                f"the worker exited before {description}:\n{self.read_log()[-3000:]}"
            )

    def wait_for(self, condition, description, timeout=_START_TIMEOUT_SECONDS, poll_interval=0.1):
        """Wait as `wait_until` does, but fail at once if the worker exits."""

        def check_condition():
            self.require_running(description)
            return condition()

        return wait_until(check_condition, description, timeout, poll_interval)

    def wait_ready(self):
        self.wait_for(lambda: self.get_log_events("assigned"), "joining its group")
        return self

    def is_ready(self):
        """Return whether /readyz responds with 200 now."""
        if self.process.poll() is not None or not self.get_log_events("listening"):
            return False
        try:
            status, _ = self.get("/readyz")
        except (OSError, RuntimeError):  # the worker is exiting
            return False
        return status == 200

    def get(self, path):
        """Send a GET request, and return the status and the body."""
        port = self.wait_for(lambda: self.get_log_events("listening"), "opening its port")[0][
            "port"
        ]
        url = f"http://127.0.0.1:{port}{path}"
        try:
            with _OPENER_WITHOUT_PROXY.open(url, timeout=TIMEOUT) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def get_metric(self, name, /, **labels):
        _, body = self.get("/metrics")
        return sum_metric(text_string_to_metric_families(body), name, **labels)


def sum_metric(families, name, /, **labels):
    """Return the sum of the samples of `name` that have `labels`."""
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
