"""Latency and throughput of `modsieve serve`, compared with the Python interface.

    python -m benchmarks.http_server POSTS [--policy NAME] [--clients N] [--seconds S]

Every request has one post. The clients run on the same cores as the server. The Python interface
and the server classify the same posts in alternating rounds, and neither sees a post twice.
"""

import argparse
import asyncio
import json
import os
import random
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import aiohttp
import orjson
import psutil
from more_itertools import divide

from benchmarks.timing import print_result
from modsieve import Moderator
from modsieve.reading import read_posts

_MAX_POSTS = 50_000
_WARM_UP_POSTS = 128
_LATENCY_POSTS = 200
_MAX_SHORT_POST_CHARS = 140
_ROUND_COUNT = 2


@contextmanager
def start_server(policy):
    """Yield a `modsieve serve` process on loopback, which may still be loading."""
    command = [sys.executable, "-m", "modsieve", "serve", "--policy", policy]
    command += ["--http-host=127.0.0.1", "--http-port=0", "--log-level=info"]
    env = os.environ | {"MODSIEVE_API_KEY": ""}  # empty means unset
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for_event(process, name):
    """Return the server's next log event called `name`."""
    line = ""
    for line in process.stderr:
        if f'"event":"{name}"' in line:
            return json.loads(line)
    raise RuntimeError(f"the server exited before the event `{name}`: {line}")


async def send_posts(port, texts, client_count, max_seconds=None):
    """Return `(seconds, verdict)` for the posts, in order of completion."""
    results = []
    remaining_texts = iter(texts)
    first_start_time = time.perf_counter()

    async def run_client(session):
        for text in remaining_texts:
            start_time = time.perf_counter()
            if max_seconds and start_time - first_start_time > max_seconds:
                return
            body = orjson.dumps({"posts": [{"text": text}]})
            async with session.post("/v1/classify", data=body) as response:
                response_body = await response.read()
            seconds = time.perf_counter() - start_time
            results.append((seconds, orjson.loads(response_body)["verdicts"][0]))

    async with aiohttp.ClientSession(
        f"http://127.0.0.1:{port}", connector=aiohttp.TCPConnector(limit=0), raise_for_status=True
    ) as session:
        await asyncio.gather(*(run_client(session) for _ in range(client_count)))
    return results


def measure_latency(port, texts):
    """Print the latency of sequential requests for short posts that do not reach the judge."""
    short_texts = [text for text in texts if len(text) <= _MAX_SHORT_POST_CHARS]
    milliseconds = [
        1000 * seconds
        for seconds, verdict in asyncio.run(send_posts(port, short_texts, 1, max_seconds=5))
        if all(label["stage"] != "judge" for label in verdict["labels"].values())
    ]
    percentiles = statistics.quantiles(milliseconds, n=100)
    print_result(posts=len(milliseconds), median_ms=percentiles[49], p95_ms=percentiles[94])


def measure_throughput(process, port, moderator, texts, client_count):
    """Print both rates, and the CPU time per post of each participant."""
    server_process = psutil.Process(process.pid)
    python_seconds = 0.0
    http_seconds = 0.0
    cpu_seconds = {"python": 0.0, "server": 0.0, "clients": 0.0}
    for round_texts in map(list, divide(_ROUND_COUNT, texts)):
        start_time = time.perf_counter()
        start_cpu_time = time.process_time()
        moderator.classify(round_texts)
        python_seconds += time.perf_counter() - start_time
        cpu_seconds["python"] += time.process_time() - start_cpu_time

        start_server_cpu_time = sum(server_process.cpu_times()[:2])
        start_time = time.perf_counter()
        start_cpu_time = time.process_time()
        asyncio.run(send_posts(port, round_texts, client_count))
        http_seconds += time.perf_counter() - start_time
        cpu_seconds["clients"] += time.process_time() - start_cpu_time
        cpu_seconds["server"] += sum(server_process.cpu_times()[:2]) - start_server_cpu_time
    print_result(
        posts=len(texts),
        clients=client_count,
        python_rate=len(texts) / python_seconds,
        http_rate=len(texts) / http_seconds,
        ratio=python_seconds / http_seconds,
        **{f"{name}_cpu_ms": 1000 * seconds / len(texts) for name, seconds in cpu_seconds.items()},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("posts", type=Path, help="a file of posts")
    parser.add_argument("--policy", default="default")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=8, help="target for the Python interface")
    arguments = parser.parse_args()
    posts = islice(read_posts(arguments.posts), _MAX_POSTS)
    texts = list(dict.fromkeys(post.text for post in posts))
    min_post_count = 2 * (2 * _WARM_UP_POSTS + _LATENCY_POSTS)
    if len(texts) < min_post_count:
        parser.error(f"{arguments.posts} has fewer than {min_post_count} distinct posts")
    random.Random(0).shuffle(texts)
    unused_texts = iter(texts)

    with start_server(arguments.policy) as process:
        moderator = Moderator.load(arguments.policy)
        moderator.warm_up()
        port = wait_for_event(process, "listening")["port"]
        wait_for_event(process, "warm")
        warm_up_texts = list(islice(unused_texts, _WARM_UP_POSTS))
        moderator.classify(warm_up_texts)
        asyncio.run(send_posts(port, warm_up_texts, arguments.clients))
        start_time = time.perf_counter()
        moderator.classify(islice(unused_texts, _WARM_UP_POSTS))
        estimated_rate = _WARM_UP_POSTS / (time.perf_counter() - start_time)

        measure_latency(port, list(islice(unused_texts, _LATENCY_POSTS)))
        post_count = max(_WARM_UP_POSTS, int(estimated_rate * arguments.seconds))
        throughput_texts = list(islice(unused_texts, post_count))
        measure_throughput(process, port, moderator, throughput_texts, arguments.clients)


if __name__ == "__main__":
    main()
