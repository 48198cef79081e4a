"""Posts/s from Kafka to Kafka, through real worker processes, excluding start-up.

python -m benchmarks.stream.throughput --posts FILE [--policy default] [--workers 1] [--processes 1]

With --recorded-scores, the models cost nothing, which measures the frontends and the engine loop.
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.recorded_models import record_scores
from benchmarks.timing import print_result
from modsieve.reading import read_posts
from modsieve.stream.demo import SAMPLE_POSTS
from tests.support.kafka import get_shared_broker
from tests.support.kafka_worker import WORKER_PROGRAM, WorkerProcess

_PARTITIONS_PER_FRONTEND = 4
_RECORDED_POSTS = 4000
_WARM_UP_PREFIX = "warm-up-"


@dataclass
class Throughput:
    posts_per_second: float
    broker_cores: float
    """The broker's CPU seconds per second of the run."""
    worker_cpu_seconds: float
    """Of the main processes. With several processes in a worker, that is its engine."""
    frontend_cpu_seconds: float
    """Of the workers' child processes."""
    verdict_values: list[bytes]
    """In the order of the texts; a text's index is its `post_id`."""
    posts_by_worker: list[int]

    @property
    def verdicts(self):
        return list(map(json.loads, self.verdict_values))

    def summarize(self):
        scale = 1e6 / len(self.verdict_values)
        return {
            "posts": len(self.verdict_values),
            "posts_per_second": round(self.posts_per_second),
            "main_process_cpu_us_per_post": self.worker_cpu_seconds * scale,
            "frontend_process_cpu_us_per_post": self.frontend_cpu_seconds * scale,
            "broker_cores": self.broker_cores,
        }


def measure_throughput(
    texts,
    policy="default",
    workers=1,
    prefixes=None,
    program=WORKER_PROGRAM,
    warm_up_texts=SAMPLE_POSTS * 4,
    **settings,
):
    """Send `texts` through new workers, and check that each gets exactly one verdict.

    Args:
        texts: The timed posts.
        policy: The workers' policy.
        workers: The number of workers in the group.
        prefixes: For each worker, words before its command, such as `["taskset", "-c", "0"]`.
        program: The arguments to Python that start a worker.
        warm_up_texts: Posts that are processed before the timing starts.
        settings: The workers' settings.
    """
    broker = get_shared_broker()
    partitions_per_worker = _PARTITIONS_PER_FRONTEND * settings.setdefault("processes", 1)
    topics = create_timestamped_topics(broker, partitions_per_worker * workers)
    with ExitStack() as stack:
        processes = [
            stack.enter_context(WorkerProcess(topics, program, prefix, policy=policy, **settings))
            for prefix in prefixes or [()] * workers
        ]
        for worker in processes:
            _wait_for_assignment(worker, partitions_per_worker)
        warm_up_posts = [
            {"id": f"{_WARM_UP_PREFIX}{index}", "text": text}
            for index, text in enumerate(warm_up_texts)
        ]
        _send_and_wait(broker, topics, processes, warm_up_posts)
        counts_before = [worker.get_metric("modsieve_verdicts_total") for worker in processes]
        posts = [{"id": index, "text": text} for index, text in enumerate(texts)]
        start_time, (broker_seconds, *worker_seconds) = _send_and_wait(
            broker, topics, processes, posts
        )
        broker.wait_for_commit(topics)
        counts_after = [worker.get_metric("modsieve_verdicts_total") for worker in processes]

    records = broker.records(topics.output_topic)
    records = [
        record for record in records if not record.key().startswith(_WARM_UP_PREFIX.encode())
    ]
    records.sort(key=lambda record: int(record.key()))
    if [int(record.key()) for record in records] != list(range(len(posts))):
        raise RuntimeError("the posts did not get exactly one verdict each")
    seconds = max(record.timestamp()[1] for record in records) / 1000 - start_time
    return Throughput(
        len(posts) / seconds,
        broker_seconds / seconds,
        *worker_seconds,
        [record.value() for record in records],
        [int(after - before) for before, after in zip(counts_before, counts_after, strict=True)],
    )


def _wait_for_assignment(worker, partition_count):
    """Wait until every frontend has joined, so that no rebalance falls inside the timing."""

    def is_assigned():
        has_partitions = worker.get_metric("modsieve_assigned_partitions") == partition_count
        return has_partitions and worker.is_ready()

    worker.wait_for(is_assigned, "joining")


def _send_and_wait(broker, topics, workers, posts):
    """Commit `posts` in one transaction, so that the time to send them is not counted.

    Returns:
        The time of the commit, and the CPU seconds from then until the last verdict: the
        broker's, the workers' and their children's.
    """
    expected_count = sum(broker.get_end_offsets(topics.output_topic)) + len(posts)
    partition_count = len(broker.partitions(topics.input_topic))
    producer = broker.create_transactional_producer()
    producer.begin_transaction()
    for partition in range(partition_count):
        broker.send(
            topics.input_topic, posts[partition::partition_count], producer, partition=partition
        )
    main_processes = [psutil.Process(worker.process.pid) for worker in workers]
    child_processes = [child for process in main_processes for child in process.children()]
    groups = [[broker.process], main_processes, child_processes]
    seconds_before = [sum(map(get_cpu_seconds, group)) for group in groups]
    start_time = time.time()
    producer.commit_transaction(60)
    workers[0].wait_for(
        lambda: sum(broker.get_end_offsets(topics.output_topic)) >= expected_count,
        "the verdicts",
        3600,
        0.25,
    )
    seconds_after = [sum(map(get_cpu_seconds, group)) for group in groups]
    return start_time, [
        after - before for before, after in zip(seconds_before, seconds_after, strict=True)
    ]


def create_timestamped_topics(broker, partitions):
    """Create topics in which each verdict's timestamp is the time that the broker stored it."""
    topics = broker.topics(partitions)
    broker.configure(topics.output_topic, message_timestamp_type="LogAppendTime")
    return topics


def get_cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def read_texts(path, count=None):
    """Return the file's posts, or else the demo's, repeated if `count` asks for more."""
    texts = [post.text for post in read_posts(path)] if path else SAMPLE_POSTS
    return [texts[index % len(texts)] for index in range(count or len(texts))]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--posts", type=Path, required=True)
    parser.add_argument("--warm-up-posts", type=Path, help="other posts, to fill the word caches")
    parser.add_argument("--count", type=int)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--recorded-scores", action="store_true")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--core", help="pin the worker to this core")
    options = parser.parse_args()
    texts = read_texts(options.posts, options.count)
    with tempfile.TemporaryDirectory() as directory:
        program = WORKER_PROGRAM
        if options.recorded_scores:
            recording_file = Path(directory, "scores.pickle")
            record_scores(texts[:_RECORDED_POSTS], options.policy, recording_file)
            program = ("-m", "benchmarks.recorded_models", recording_file)
        prefix = ["taskset", "-c", options.core] if options.core else []
        result = measure_throughput(
            texts,
            options.policy,
            options.workers,
            [prefix] * options.workers,
            program,
            read_texts(options.warm_up_posts),
            processes=options.processes,
        )
    print_result(**result.summarize())


if __name__ == "__main__":
    main()
