"""Compare replay to a file with the worker, on the same posts and cores, excluding start-up.

python -m benchmarks.deploy.replay_speed --posts FILE [--count 8000] [--policy default]
"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.stream.throughput import measure_throughput, read_texts
from modsieve.cli.options import load_moderator
from modsieve.stream.replay.runner import ReplayRequest, run_replay
from modsieve.stream.settings import load_settings
from tests.support.kafka import get_shared_broker


def measure_replay(texts, policy):
    """Return the replay's throughput, and its resident memory after each quarter of the batches."""
    broker = get_shared_broker()
    topics = broker.topics(partitions=4)
    posts = [{"id": index, "text": text} for index, text in enumerate(texts)]
    broker.send(topics.input_topic, posts)
    moderator = load_moderator(policy)
    moderator.warm_up()
    timestamps = []
    resident_megabytes = []

    def record_progress(_checkpoint):
        timestamps.append(time.perf_counter())
        resident_megabytes.append(round(psutil.Process().memory_info().rss / 1e6))

    with tempfile.TemporaryDirectory() as output_directory:
        request = ReplayRequest(
            topics.input_topic,
            output_file=Path(output_directory, "verdicts.jsonl"),
            checkpoint_file=Path(output_directory, "checkpoint"),
        )
        settings = load_settings(**vars(topics))
        frontend = moderator.create_frontend()
        checkpoint = asyncio.run(run_replay(request, settings, frontend, record_progress))
    elapsed_seconds = timestamps[-1] - timestamps[0]
    batch_count = len(timestamps) - 1
    return {
        "replay_posts_per_second": round(checkpoint.action_counts.total() / elapsed_seconds),
        "resident_megabytes_by_quarter": [
            resident_megabytes[batch_count * quarter // 4] for quarter in (1, 2, 3, 4)
        ],
    }


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--posts", type=Path, required=True)
    parser.add_argument("--count", type=int, default=8000)
    parser.add_argument("--policy", default="default")
    options = parser.parse_args()
    texts = read_texts(options.posts, options.count)
    results = {
        "worker_posts_per_second": round(measure_throughput(texts, options.policy).posts_per_second)
    }
    results |= measure_replay(texts, options.policy)
    print(json.dumps(results))


if __name__ == "__main__":
    main()
