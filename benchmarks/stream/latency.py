"""Latency under an open-loop load, and the time from a warm start to the first verdict.

python -m benchmarks.stream.latency --posts FILE [--policy default] [--rate POSTS_PER_SECOND]

The default rate is half of the worker's measured throughput. Arrivals are a Poisson process, and
latency runs from a post's scheduled send time until the broker has stored its verdict. No post is
sent twice, so FILE needs `rate * (seconds + 2)` posts.
"""

import argparse
import json
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from confluent_kafka import Producer

from benchmarks.stream.throughput import create_timestamped_topics, measure_throughput, read_texts
from modsieve.stream.demo import SAMPLE_POSTS
from tests.support.kafka import get_shared_broker
from tests.support.kafka_worker import WorkerProcess

_PARTITION_COUNT = 4
_WARM_UP_SECONDS = 2
_MIN_SLEEP_SECONDS = 0.002  # limits the sender's wake-ups, because it shares the worker's cores
_FIRST_POST_ID = "first"


def send_open_loop(broker, topic, texts, posts_per_second):
    """Send each text at a random time, and return the scheduled times, even for late sends."""
    producer = Producer(broker.config(linger_ms=1, acks=1))
    producer.list_topics(topic, timeout=60)
    intervals = np.random.default_rng(0).exponential(1 / posts_per_second, len(texts))
    values = [json.dumps({"id": index, "text": text}) for index, text in enumerate(texts)]
    scheduled_times = (time.time() + intervals.cumsum()).tolist()
    for index, value in enumerate(values):
        delay = scheduled_times[index] - time.time()
        if delay > 0:
            producer.poll(0)
            time.sleep(max(delay, _MIN_SLEEP_SECONDS))
        producer.produce(topic, value, partition=index % _PARTITION_COUNT)
    producer.flush(60)
    return scheduled_times


def get_append_time(record):
    return record.timestamp()[1] / 1000


def summarize_latencies(verdict_records, scheduled_times):
    """Return the percentiles after the warm-up: for all posts, early exits and judged posts."""
    milliseconds_by_path = defaultdict(list)
    for record in verdict_records:
        scheduled_time = scheduled_times[int(record.key())]
        if scheduled_time < scheduled_times[0] + _WARM_UP_SECONDS:
            continue
        stages = {label["stage"] for label in json.loads(record.value())["labels"].values()}
        milliseconds = (get_append_time(record) - scheduled_time) * 1000
        milliseconds_by_path["all"].append(milliseconds)
        milliseconds_by_path["judged" if "judge" in stages else "early"].append(milliseconds)
    summary = {}
    for path, latencies in milliseconds_by_path.items():
        median, p99 = np.percentile(latencies, [50, 99]).round(1).tolist()
        summary[path] = {"posts": len(latencies), "median_ms": median, "p99_ms": p99}
    return summary


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--posts", type=Path, required=True)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--rate", type=float)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--capacity-posts", type=int, default=4000, help="to measure throughput")
    parser.add_argument("--threads", default="")
    options = parser.parse_args()
    texts = read_texts(options.posts)
    broker = get_shared_broker()
    # This warms the broker and the page cache too. It uses another worker, with its own caches.
    capacity_texts = texts[: options.capacity_posts]
    capacity = measure_throughput(
        capacity_texts, options.policy, threads=options.threads
    ).posts_per_second
    rate = options.rate or capacity / 2
    post_count = int(rate * (options.seconds + _WARM_UP_SECONDS))
    if post_count > len(texts):
        parser.error(f"--posts has {len(texts):,} posts, and this run needs {post_count:,}")

    topics = create_timestamped_topics(broker, _PARTITION_COUNT)
    broker.send(topics.input_topic, [{"id": _FIRST_POST_ID, "text": SAMPLE_POSTS[0]}])
    start_time = time.time()
    with WorkerProcess(topics, policy=options.policy, threads=options.threads) as worker:
        worker.wait_for(
            lambda: sum(broker.get_end_offsets(topics.output_topic)), "a verdict", poll_interval=0.5
        )
        scheduled_times = send_open_loop(broker, topics.input_topic, texts[:post_count], rate)
        broker.wait_for_commit(topics, 600)

    records_by_key = {record.key(): record for record in broker.records(topics.output_topic)}
    first_record = records_by_key.pop(_FIRST_POST_ID.encode())
    results = {
        "capacity": round(capacity),
        "rate": round(rate),
        "start_to_first_verdict_s": round(get_append_time(first_record) - start_time, 2),
    }
    print(json.dumps(results | summarize_latencies(records_by_key.values(), scheduled_times)))


if __name__ == "__main__":
    main()
