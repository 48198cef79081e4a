"""Posts per second for modsieve and the baselines, in one run on the same cores.

python -m benchmarks.speed DATA [--quick] [--workload NAME ...] [--max-posts N] [--no-kafka]
python -m benchmarks.speed DATA --sizes [COUNT ...]

The posts of a measurement are distinct, and it starts with empty word caches. No model was trained
on the workloads. `--sizes` needs more posts than they have, so it continues with `tweets.train`.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from benchmarks import baselines
from benchmarks.stream import throughput
from benchmarks.timing import measure_rate, print_result, run_command
from modsieve import Moderator
from modsieve.reading import read_posts

_POLICIES = ("default", "fast")
_WORKLOADS = ("tweets", "mixed", "reddit", "dynahate")
_LABELED_TWEET_DATASETS = ("olid.dev", "davidson.dev", "implicithate.dev", "hasoc2021.test")
_DEFAULT_SIZES = (1, 100, 30_000)
# A baseline is timed on a prefix of the shuffled workload, of about this many characters.
_INT8_BASELINE_CHARS = 120_000
_FLOAT_BASELINE_CHARS = 25_000


def read_shuffled_texts(data_directory, dataset_name, rng):
    texts = [post.text for post in read_posts(data_directory / f"{dataset_name}.jsonl.gz")]
    return rng.sample(texts, len(texts))


def load_workloads(data_directory):
    """Return the shuffled texts of each workload, by name."""
    rng = random.Random(0)
    tweets = read_shuffled_texts(data_directory, "tweets.dev", rng)
    mixed = tweets[:3600]
    for dataset_name in _LABELED_TWEET_DATASETS:
        mixed += read_shuffled_texts(data_directory, dataset_name, rng)[:100]
    return {
        "tweets": tweets,
        "mixed": rng.sample(mixed, len(mixed)),
        "reddit": read_shuffled_texts(data_directory, "cad.dev", rng)[:1200],
        "dynahate": read_shuffled_texts(data_directory, "dynahate.dev", rng)[:300],
    }


def measure_python_rate(moderator, texts):
    """Return posts/s. A new `Moderator` shares the warm models, but not the tokenizer's cache."""
    return measure_rate(Moderator(moderator.runner).classify, texts)


def measure_command(policy, texts):
    """Return the seconds of `modsieve classify` from start to exit, and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "posts.jsonl")
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return run_command("classify", path, "--policy", policy)


def extract_decisions(verdicts):
    """Return the action and the flags of each verdict, which is a dict."""
    return [
        (verdict["action"], [label["flagged"] for label in verdict["labels"].values()])
        for verdict in verdicts
    ]


def compare_in_python(workloads, moderators):
    """Print each policy's rate beside that of ONNX Runtime, and return the latter by workload."""
    classify_with_baseline = baselines.load_onnx_baseline()
    baseline_rates = {}
    for name, texts in workloads.items():
        baseline_rate = measure_rate(classify_with_baseline, texts, _INT8_BASELINE_CHARS)
        baseline_rates[name] = baseline_rate
        print_result(workload=name, system="toxic-bert, ONNX Runtime int8", rate=baseline_rate)
        for policy, moderator in moderators.items():
            python_rate = measure_python_rate(moderator, texts)
            speedup = python_rate / baseline_rate
            print_result(
                workload=name, system=f"{policy}, Python", rate=python_rate, speedup=speedup
            )
    return baseline_rates


def compare_through_kafka(tweets, moderators, baseline_rate):
    for policy, moderator in moderators.items():
        result = throughput.measure_throughput(tweets, policy)
        expected_decisions = extract_decisions(
            verdict.to_dict() for verdict in moderator.classify(tweets)
        )
        print_result(
            workload="tweets",
            system=f"{policy}, Kafka",
            rate=result.posts_per_second,
            speedup=result.posts_per_second / baseline_rate,
            broker_cores=result.broker_cores,
            same_as_classify=extract_decisions(result.verdicts) == expected_decisions,
        )


def measure_other_baselines(tweets, calibration_texts):
    loaders = {
        "OpenVINO int8": (
            lambda: baselines.load_openvino_baseline(calibration_texts),
            _INT8_BASELINE_CHARS,
        ),
        "Detoxify": (baselines.load_detoxify_baseline, _FLOAT_BASELINE_CHARS),
        "judge alone": (baselines.load_judge_baseline, _FLOAT_BASELINE_CHARS),
    }
    for system, (load_baseline, max_chars) in loaders.items():
        print_result(
            workload="tweets", system=system, rate=measure_rate(load_baseline(), tweets, max_chars)
        )


def measure_sizes(texts, post_counts, moderators):
    """Print the seconds that each interface takes for each number of posts."""
    for policy, moderator in moderators.items():
        for post_count in post_counts:
            sample = texts[:post_count]
            command_seconds, command_megabytes = measure_command(policy, sample)
            print_result(
                policy=policy,
                posts=len(sample),
                python_s=len(sample) / measure_python_rate(moderator, sample),
                kafka_s=len(sample)
                / throughput.measure_throughput(sample, policy).posts_per_second,
                command_s=command_seconds,
                command_mb=command_megabytes,
            )


def parse_options():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--quick", action="store_true", help="no baseline but ONNX Runtime")
    parser.add_argument("--no-kafka", action="store_true")
    parser.add_argument("--workload", action="append", choices=_WORKLOADS)
    parser.add_argument("--max-posts", type=int, help="for each workload")
    parser.add_argument(
        "--sizes", nargs="*", type=int, help=f"time these post counts; by default {_DEFAULT_SIZES}"
    )
    return parser.parse_args()


def main():
    options = parse_options()
    all_workloads = load_workloads(options.data_directory)
    moderators = {policy: Moderator.load(policy, device="cpu") for policy in _POLICIES}
    for moderator in moderators.values():
        moderator.warm_up()
    if options.sizes is not None:
        extra_texts = read_shuffled_texts(options.data_directory, "tweets.train", random.Random(0))
        texts = all_workloads["tweets"] + extra_texts
        measure_sizes(texts, options.sizes or _DEFAULT_SIZES, moderators)
        return

    workloads = {
        name: all_workloads[name][: options.max_posts] for name in options.workload or _WORKLOADS
    }
    baseline_rates = compare_in_python(workloads, moderators)
    if "tweets" in workloads and not options.no_kafka:
        compare_through_kafka(workloads["tweets"], moderators, baseline_rates["tweets"])
    if "tweets" in workloads and not options.quick:
        measure_other_baselines(workloads["tweets"], all_workloads["reddit"])


if __name__ == "__main__":
    main()
