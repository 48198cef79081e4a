"""Each model's throughput as a fraction of one core's int8 matrix multiplication peak.

python -m benchmarks.roofline DATA [--screen-posts 1000] [--judge-posts 50]

Every layer runs for every post, without early exit. A profile attributes the time to operations.
"""

import argparse
import cProfile
import pstats
import timeit
from collections import Counter
from pathlib import Path

import torch

from modsieve import Moderator
from modsieve.models.device import set_thread_count
from modsieve.models.screen import pool_layers
from modsieve.reading import read_posts
from modsieve.text.normalizer import normalize_text
from modsieve.text.windows import split_windows

# A function's category is that of the first substring that occurs in its file or name.
_CATEGORIES_BY_SUBSTRING = {
    "onednn": "matrix products",
    "compute_attention": "attention",
    "add_low_rank": "adapter",
    "cpu_kernels.py": "quantization, GELU and norms",
    "tokenizers": "tokenization",
}


def measure_min_seconds(function, repeat_count):
    return min(timeit.repeat(function, number=1, repeat=repeat_count))


def measure_peak_ops_per_second(row_count=512, matrix_size=1024):
    """Time oneDNN's int8 product on operands that fit in the cache."""
    weight = torch.randint(-99, 99, (matrix_size, matrix_size), dtype=torch.int8)
    packed_weight = torch.ops.onednn.qlinear_prepack(weight, None)
    inputs = torch.randint(0, 255, (row_count, matrix_size), dtype=torch.uint8)
    weight_scales = torch.ones(matrix_size)
    weight_zero_points = torch.zeros(matrix_size, dtype=torch.long)

    def multiply_matrices():
        torch.ops.onednn.qlinear_pointwise(
            inputs, 1.0, 0, packed_weight, weight_scales, weight_zero_points,
            None, 1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip

    return 2 * row_count * matrix_size**2 / measure_min_seconds(multiply_matrices, 200)


def get_category(function_location):
    for substring, category in _CATEGORIES_BY_SUBSTRING.items():
        if substring in function_location:
            return category
    return "other"


def profile_categories(function):
    """Return the seconds that one call of `function` spends in each category."""
    profile = cProfile.Profile()
    profile.runcall(function)
    seconds_by_category = Counter()
    for (file_name, _, function_name), (_, _, seconds, *_) in pstats.Stats(profile).stats.items():
        seconds_by_category[get_category(file_name + function_name)] += seconds
    return seconds_by_category


def report_model(name, config, token_count, run_model, peak_ops_per_second):
    weights_per_layer = sum(rows * columns for rows, columns in config.linear_shapes.values())
    operation_count = 2 * weights_per_layer * config.num_layers * token_count
    ops_per_second = operation_count / measure_min_seconds(run_model, 3)
    seconds_by_category = profile_categories(run_model)
    breakdown = ", ".join(
        f"{category} {seconds / seconds_by_category.total():.0%}"
        for category, seconds in seconds_by_category.most_common()
    )
    print(
        f"{name}: {ops_per_second / 1e9:.0f} GOP/s, "
        f"{ops_per_second / peak_ops_per_second:.0%} of the peak; {breakdown}"
    )


def read_windows(path):
    texts = [normalize_text(post.text) for post in read_posts(path)]
    return [text[start:end] for text in texts for start, end in split_windows(text)]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--screen-posts", type=int, default=1000)
    parser.add_argument("--judge-posts", type=int, default=50)
    options = parser.parse_args()
    set_thread_count(1)
    runner = Moderator.load("default", device="cpu", precision="int8").runner
    windows = read_windows(options.data_directory / "tweets.dev.jsonl.gz")
    peak_ops_per_second = measure_peak_ops_per_second()
    print(f"int8 peak: {peak_ops_per_second / 1e9:.0f} GOP/s")

    screen_encoder = runner.screens[0].encoder
    screen_windows = windows[: options.screen_posts]
    report_model(
        "screen",
        screen_encoder.config,
        len(screen_encoder.tokenize(screen_windows).values),
        lambda: pool_layers(screen_encoder, screen_windows),
        peak_ops_per_second,
    )

    judge = runner.judges[0]
    premises = windows[: options.judge_posts]
    pairs = [(premise, judge.hypothesis.text) for premise in premises]
    report_model(
        "judge",
        judge.encoder.config,
        sum(map(len, judge.encoder.tokenizer.encode_batch_fast(pairs))),
        lambda: judge.compute_logits(premises),
        peak_ops_per_second,
    )


if __name__ == "__main__":
    main()
