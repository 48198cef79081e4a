"""The short form of the fault harness. `python -m benchmarks.stream.faults` runs the long form."""

import pytest

from tests.support.fault_harness import FAULTS, FaultHarness
from tests.support.kafka_broker import Cluster

# These take long, and repeat what `freeze_leader` and `kill_coordinator` test.
LONG_FORM_ONLY = ("kill_leader", "freeze_coordinator", "restart_brokers")
SHORT_FAULTS = [name for name in FAULTS if name not in LONG_FORM_ONLY]
CONSUMER_REQUEST_TIMEOUT_SECONDS = 31  # the drain and session timeouts, plus 5 s

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        harness = FaultHarness(cluster, "default", seed=0)
        return harness.run_faults(4000, len(SHORT_FAULTS), SHORT_FAULTS)


def test_faults_run_under_load(result):
    assert set(result.fault_counts) == set(SHORT_FAULTS)
    assert result.faults_under_load
    assert result.audit.posts >= 4000
    assert result.audit.judged_posts


def test_faults_lose_no_post(result):
    assert result.audit.is_clean, result


def test_broker_failure_ends_no_worker(result):
    assert result.exits_during_broker_faults == 0, result


def test_broker_failure_does_not_wait_for_request_timeout(result):
    """The long form checks the 20 s target. This only excludes waiting for a request timeout."""
    assert result.longest_broker_pause_seconds < CONSUMER_REQUEST_TIMEOUT_SECONDS, result
