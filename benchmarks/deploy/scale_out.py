"""Measure the throughput of one single-threaded worker, then of two, on real Kafka.

python -m benchmarks.deploy.scale_out --posts FILE [--count 8000] [--policy default]

Each worker is pinned to a separate core. The broker is not pinned.
"""

import argparse
import json
import os
from pathlib import Path

from benchmarks.stream.throughput import measure_throughput, read_texts


def measure_pinned_workers(texts, policy, worker_count):
    """Return the `Throughput` of `worker_count` workers, each with one thread on one core."""
    cores = sorted(os.sched_getaffinity(0))
    prefixes = [["taskset", "-c", str(cores[index % len(cores)])] for index in range(worker_count)]
    return measure_throughput(texts, policy, worker_count, threads=1, prefixes=prefixes)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--posts", type=Path, required=True)
    parser.add_argument("--count", type=int, default=8000)
    parser.add_argument("--policy", default="default")
    options = parser.parse_args()
    texts = read_texts(options.posts, options.count)
    rates = {}
    for worker_count in (1, 2):
        throughput = measure_pinned_workers(texts, options.policy, worker_count)
        rates[worker_count] = throughput.posts_per_second
        results = {
            "workers": worker_count,
            "posts_per_second": round(throughput.posts_per_second),
            "posts_by_worker": throughput.posts_by_worker,
            "broker_cores": round(throughput.broker_cores, 2),
            "speed_up": round(rates[worker_count] / rates[1], 2),
        }
        print(json.dumps(results), flush=True)


if __name__ == "__main__":
    main()
