"""A worker's memory during a long run at a constant rate, then its CPU use while idle.

python -m benchmarks.stream.soak --posts FILE [--minutes 20] [--rate 20] [--policy default]
python -m benchmarks.stream.soak --posts FILE --no-model --rate 1000    # the stream layer alone

One large post is added every --large-post-interval seconds. --data-limit-mib sets RLIMIT_DATA,
which limits the worker's private writable mappings, resident or not.
"""

import argparse
import itertools
import json
import random
import time
from pathlib import Path

from benchmarks.stream.throughput import get_cpu_seconds, read_texts
from modsieve.posts import MAX_TEXT_CHARS
from tests.support.kafka import get_shared_kafka
from tests.support.kafka_worker import FAKE_MODELS_PROGRAM, WORKER_PROGRAM, WorkerProcess

_IDLE_SECONDS = 30
_MEBIBYTE = 1 << 20
_MAX_MESSAGE_BYTES = 4 * _MEBIBYTE
_META_BYTES = 2_000_000
_DRAIN_TIMEOUT_SECONDS = 600


def generate_posts(texts):
    """Yield distinct posts indefinitely, so that an unbounded cache shows as growth."""
    for index, text in enumerate(itertools.cycle(texts)):
        yield {"id": index, "text": f"{text} n{index}"}


def generate_large_posts(texts):
    """Yield distinct large posts indefinitely: a hex run, nested `meta`, and prose in turn."""
    rng = random.Random(0)
    meta_item = {"a": [{"b": [[], {}]}]}
    meta_item_count = _META_BYTES // len(json.dumps(meta_item) + ", ")
    while True:
        yield {"text": rng.randbytes(MAX_TEXT_CHARS // 2).hex()}
        yield {"text": rng.choice(texts), "meta": {"items": [meta_item] * meta_item_count}}
        yield {"text": " ".join(rng.choices(texts, k=2000))[:MAX_TEXT_CHARS]}


def read_memory_usage(pid):
    """Return the process's memory in MiB. Resident memory includes the mapped weights."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    status_keys = {
        "resident_mib": "VmRSS",
        "peak_resident_mib": "VmHWM",
        "anonymous_mib": "RssAnon",
        "data_mib": "VmData",
    }
    return {name: round(int(status[key].split()[0]) / 1024, 1) for name, key in status_keys.items()}


def print_sample(worker, minute):
    sample = {
        "minute": minute,
        "verdicts": int(worker.get_metric("modsieve_verdicts_total")),
        "judged": int(worker.get_metric("modsieve_judged_posts_total")),
        "dead_letters": int(worker.get_metric("modsieve_dead_letters_total")),
        "lag": int(worker.get_metric("modsieve_lag_records")),
        "cpu_seconds": round(get_cpu_seconds(worker.process)),
    }
    print(json.dumps(sample | read_memory_usage(worker.process.pid)), flush=True)


def measure_idle_cores(process):
    seconds_before = get_cpu_seconds(process)
    time.sleep(_IDLE_SECONDS)
    return (get_cpu_seconds(process) - seconds_before) / _IDLE_SECONDS


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--posts", type=Path, required=True)
    parser.add_argument("--minutes", type=int, default=20)
    parser.add_argument("--rate", type=int, default=20, help="posts per second")
    parser.add_argument("--large-post-interval", type=int, default=40, help="seconds; 0 for none")
    parser.add_argument("--data-limit-mib", type=int)
    parser.add_argument("--policy", default="default")
    parser.add_argument("--no-model", action="store_true")
    options = parser.parse_args()

    texts = read_texts(options.posts)
    posts = generate_posts(texts)
    large_posts = generate_large_posts(texts)
    kafka = get_shared_kafka()
    topics = kafka.topics(partitions=4, max_message_bytes=_MAX_MESSAGE_BYTES)
    program = FAKE_MODELS_PROGRAM if options.no_model else WORKER_PROGRAM
    prefix = []
    if options.data_limit_mib:
        prefix = ["prlimit", f"--data={options.data_limit_mib * _MEBIBYTE}"]

    with WorkerProcess(topics, program, prefix, policy=options.policy) as worker:
        worker.wait_ready()
        print_sample(worker, minute=0)
        start_time = time.monotonic()
        for second in range(1, options.minutes * 60 + 1):
            worker.require_running(f"second {second}")
            batch = list(itertools.islice(posts, options.rate))
            if options.large_post_interval and second % options.large_post_interval == 0:
                batch.append({"id": f"large-{second}", **next(large_posts)})
            kafka.send(topics.input_topic, batch)
            time.sleep(max(0, start_time + second - time.monotonic()))
            if second % 60 == 0:
                print_sample(worker, minute=second // 60)
        kafka.wait_for_commit(topics, _DRAIN_TIMEOUT_SECONDS)
        idle_cores = measure_idle_cores(worker.process)
        print(json.dumps({"idle_cores": round(idle_cores, 4), "exit_status": worker.stop()}))


if __name__ == "__main__":
    main()
