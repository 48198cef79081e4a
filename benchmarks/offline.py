"""Times the offline commands from start to exit, on a typical input and on ten times as much.

python -m benchmarks.offline DATA [--policy fast] [--only COMMAND ...]

With `fast`, the times are mostly the commands' overhead. A judge adds its inference time.
"""

import argparse
import json
import random
import tempfile
from pathlib import Path

from benchmarks.timing import print_result, run_command
from modsieve.reading import read_posts

DATASETS = ("davidson", "hatexplain", "implicithate")
# The typical post count, and the argument template.
COMMANDS = {
    "eval": (2000, "eval {posts} --policy {policy} --report {output}.html"),
    "calibrate": (2000, "calibrate {posts} --policy {policy} --out {output}"),
    "mine": (4000, "rules mine {posts} --label hate"),
    "label add": (100, "label add {output} custom --examples {posts}"),
}


def load_rows(data_directory):
    """Return shuffled training posts, with `hate` copied to the label that `label add` learns."""
    rows = [
        {"text": post.text, "labels": post.labels | {"custom": post.labels["hate"]}}
        for name in DATASETS
        for post in read_posts(data_directory / f"{name}.train.jsonl.gz")
    ]
    random.Random(0).shuffle(rows)
    return rows


def measure_command(name, rows, policy):
    """Return the command's duration in seconds, and its peak memory in MB."""
    _, template = COMMANDS[name]
    with tempfile.TemporaryDirectory() as directory:
        posts_path = Path(directory, "posts.jsonl")
        output_path = Path(directory, "output")
        posts_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        if name == "label add":
            run_command("policy", "init", output_path, "--policy", policy)
        arguments = [
            argument.format(posts=posts_path, output=output_path, policy=policy)
            for argument in template.split()
        ]
        return run_command(*arguments)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--policy", default="fast")
    parser.add_argument("--only", nargs="+", default=list(COMMANDS))
    options = parser.parse_args()
    rows = load_rows(options.data_directory)
    for name in options.only:
        typical_count, _ = COMMANDS[name]
        for post_count in (typical_count, 10 * typical_count):
            seconds, peak_memory_mb = measure_command(name, rows[:post_count], options.policy)
            print_result(command=name, posts=post_count, seconds=seconds, mb=peak_memory_mb)


if __name__ == "__main__":
    main()
