"""Times a classifier or a command, and prints results as JSON Lines."""

import json
import subprocess
import sys
import time

from modsieve.text.normalizer import clear_caches

_MIN_SAMPLE_POSTS = 32


def measure_rate(classify, texts, max_chars=None):
    """Return posts/s. With `max_chars`, time a sample of that size and scale by text length."""
    classify(["a few words to warm up with", "and some more of them"] * 16)
    clear_caches()
    total_chars = sum(map(len, texts))
    sample = texts
    if max_chars:
        sample = texts[: max(_MIN_SAMPLE_POSTS, len(texts) * max_chars // total_chars)]
    start_time = time.perf_counter()
    classify(sample)
    chars_per_second = sum(map(len, sample)) / (time.perf_counter() - start_time)
    return chars_per_second * len(texts) / total_chars


def run_command(*arguments):
    """Return a modsieve command's seconds from start to exit, and its peak memory in MB."""
    # A child's peak memory starts from its parent's, so the parent must be a new process.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=-3, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-m", "modsieve", *arguments]
    start_time = time.perf_counter()
    peak_kilobytes = subprocess.check_output([sys.executable, "-c", launcher, *command])
    return time.perf_counter() - start_time, int(peak_kilobytes) // 1024


def print_result(**values):
    """Print one JSON line, with floats rounded."""
    for name, value in values.items():
        if isinstance(value, float):
            values[name] = round(value, 3 if value < 1 else 2)
    print(json.dumps(values), flush=True)
