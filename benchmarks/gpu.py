"""The CUDA parity tests, then throughput, latency and GPU memory beside toxic-bert in fp16.

python -m benchmarks.gpu POSTS [--processes 1 12] [--count 30000] [--real-weights]

Without --real-weights it needs no network: the models have the real architectures with seeded
random weights, and a tokenizer learned from POSTS. The Kafka runs need Java and the test broker's
jars, which `make kafka` downloads once.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
from pathlib import Path

import pytest
import torch

from benchmarks.baselines import TOXIC_BERT, load_transformers_baseline
from benchmarks.random_weights import create_random_policies
from benchmarks.stream.throughput import measure_throughput, read_texts
from benchmarks.timing import measure_rate, print_result
from modsieve import Moderator
from modsieve.models.device import count_available_cores, select_device
from tests.support.paths import ROOT
from tests.support.random_models import create_random_checkpoint, train_tokenizer

_BASELINE_BATCH_SIZES = (256, 1024)
_REPETITIONS = 3
_WARM_UP_POSTS = 2000
_LATENCY_POSTS = 300


def measure_python(name, classify, texts, baseline_rate=None):
    """Print and return the median posts/s of an in-process classifier."""
    classify(texts[-_WARM_UP_POSTS:])
    gc.freeze()  # as the worker does
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    posts_per_second = statistics.median(measure_rate(classify, texts) for _ in range(_REPETITIONS))
    latencies = []
    for text in texts[:_LATENCY_POSTS]:
        start_time = time.perf_counter()
        classify([text])
        latencies.append(1000 * (time.perf_counter() - start_time))
    print_result(
        system=name,
        interface="Python",
        posts_per_second=round(posts_per_second),
        times_baseline=posts_per_second / (baseline_rate or posts_per_second),
        single_post_median_ms=statistics.median(latencies),
        single_post_max_ms=max(latencies),
        peak_gpu_megabytes=torch.cuda.max_memory_allocated() >> 20,
    )
    gc.unfreeze()
    return posts_per_second


def measure_baseline(model_config, texts, device):
    """Return the rate of the best batch size. The tokenizer uses every core."""
    dtype = select_device(device).weight_dtype
    return max(
        measure_python(
            f"toxic-bert, batches of {batch_size}",
            load_transformers_baseline(model_config, dtype, device, batch_size),
            texts,
        )
        for batch_size in _BASELINE_BATCH_SIZES
    )


def measure_policy(name, policy, texts, device, baseline_rate):
    moderator = Moderator.load(policy, device=device)
    verdicts = moderator.classify(texts[:_WARM_UP_POSTS])
    print_result(
        system=name,
        judged=statistics.fmean(verdict.labels["hate"].stage == "judge" for verdict in verdicts),
        uses_cuda_graphs=any(judge.graphs for judge in moderator.runner.judges),
    )
    measure_python(name, moderator.classify, texts, baseline_rate)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("posts", type=Path)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--count", type=int, default=30_000, help="posts for each process")
    parser.add_argument("--processes", type=int, nargs="*", default=[1, 12])
    parser.add_argument("--real-weights", action="store_true")
    parser.add_argument("--skip-parity", action="store_true")
    options = parser.parse_args()
    if not options.skip_parity:
        exit_code = pytest.main(["-q", str(ROOT / "tests/integration/models/test_cuda.py")])
        if exit_code:
            raise SystemExit(exit_code)
    device_name = torch.cuda.get_device_name() if torch.cuda.is_available() else "none"
    print_result(gpu=device_name, cores=count_available_cores(), real_weights=options.real_weights)
    texts = read_texts(options.posts, options.count)
    with tempfile.TemporaryDirectory() as directory:
        baseline_model = TOXIC_BERT
        policies = {"default": "default", "fast": "fast"}
        if not options.real_weights:
            os.environ["MODSIEVE_CACHE_DIR"] = directory
            tokenizer = train_tokenizer(texts)
            baseline_model = create_random_checkpoint(
                "baseline", Path(directory, "baseline"), tokenizer
            )
            policies = create_random_policies(texts, tokenizer, Path(directory), options.device)
        baseline_rate = measure_baseline(baseline_model, texts, options.device)
        for name, policy in policies.items():
            gc.collect()
            measure_policy(name, policy, texts, options.device, baseline_rate)
        for process_count in options.processes:
            result = measure_throughput(
                texts * process_count,
                policies["default"],
                processes=process_count,
                device=options.device,
            )
            print_result(
                system="default",
                interface="Kafka",
                processes=process_count,
                times_baseline=result.posts_per_second / baseline_rate,
                **result.summarize(),
            )


if __name__ == "__main__":
    main()
