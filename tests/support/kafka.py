"""Real Apache Kafka for tests. `python -m tests.support.kafka [PORT]` starts a broker manually.

In a conftest.py: `from tests.support.kafka import broker, kafka, topics`. All test directories in
one process use the same broker. `MODSIEVE_TEST_KAFKA=host:port` points `kafka` at an existing
broker. `broker`, for tests that stop it or need its certificates, is always started locally.
"""

import atexit
import os
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from functools import cache

import pytest

from tests.support.kafka_broker import Broker
from tests.support.kafka_client import Kafka


@cache
def get_shared_broker(port=None):
    """Start a broker that runs until this process exits, or return the running one."""
    stack = ExitStack()
    atexit.register(stack.close)
    directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="modsieve-kafka-"))
    return stack.enter_context(Broker(directory, port))


def get_shared_kafka():
    """Return a client for `MODSIEVE_TEST_KAFKA` if it is set, or else the shared broker."""
    bootstrap_servers = os.environ.get("MODSIEVE_TEST_KAFKA")
    if bootstrap_servers:
        return Kafka(bootstrap_servers)
    return get_shared_broker()


@pytest.fixture(scope="session")
def broker():
    return get_shared_broker()


@pytest.fixture(scope="session")
def kafka():
    return get_shared_kafka()


@pytest.fixture
def topics(kafka):
    return kafka.topics()


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    port = int(sys.argv[1]) if sys.argv[1:] else 9092
    with suppress(KeyboardInterrupt):
        local_broker = get_shared_broker(port)
        local_broker.create_topics("posts", "verdicts", "review", "dead-letters", partitions=4)
        print(
            f"Kafka is at {local_broker.bootstrap}, with topics posts, verdicts, review and "
            "dead-letters. Ctrl-C stops it and deletes its data.",
            flush=True,
        )
        local_broker.process.wait()


if __name__ == "__main__":
    main()
