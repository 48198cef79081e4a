"""Measures a label that is trained from one sentence and 50 examples per class.

    python benchmarks/labels/new_labels.py DATA [--sms-path SMSSpamCollection]

The datasets in topics/ are model-written and model-labelled, and easier than real traffic. The SMS
Spam Collection (Almeida, Gómez Hidalgo and Yamakami, 2011) is real: each line is a class, a tab and
a text.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import typer
from data import load_posts

from modsieve import Moderator
from modsieve.cli.options import prepare_process
from modsieve.cli.output import print_rows
from modsieve.policy import POLICY_FILE, load_policy
from modsieve.policy.writer import save_policy
from modsieve.posts import Post
from modsieve.reading import Layout, read_posts
from modsieve.tools.custom_labels.request import LabelRequest
from modsieve.tools.custom_labels.workflow import add_label
from modsieve.tools.datasets import LabeledDataset, normalize_and_truncate, sample_items
from modsieve.tools.metrics import compute_macro_f1

SENTENCES = {
    "spam": "This text is spam or a scam.",
    "sexual": "This text contains sexual content.",
    "self-harm": "The writer wants to hurt or kill themselves.",
    "spoilers": "This text reveals the plot of a story.",
    "sms": "This message is spam.",
}
MODES = ("sentence", "sentence+traffic", "examples", "examples+traffic")


def load_topic(name: str) -> list[Post]:
    path = Path(__file__).with_name("topics") / f"{name}.csv"
    return list(read_posts(path, Layout(requested_labels=(name,))))


def load_sms_collection(path: Path) -> list[Post]:
    posts_by_text = {}
    for line in path.read_text(errors="replace").splitlines():
        class_name, _, text = line.partition("\t")
        labels = {"sms": int(class_name == "spam")}
        posts_by_text[normalize_and_truncate(text)] = Post(text, labels=labels)
    return list(posts_by_text.values())


def measure_label(
    name: str,
    mode: str,
    posts: list[Post],
    data_directory: Path,
    base_policy: str,
    tweet_count: int,
) -> dict:
    train_posts = LabeledDataset.from_posts(posts, name, limit_per_class=50).posts
    remaining_posts = [post for post in posts if post not in train_posts]
    test = LabeledDataset.from_posts(remaining_posts, name, limit_per_class=250)
    examples = train_posts if "examples" in mode else []
    traffic = []
    if "traffic" in mode:
        traffic = sample_items(load_posts(data_directory, "tweets", "train"), 4_000)
        if not examples:  # the judge must then find the positives among the tweets
            traffic += [Post(post.text) for post in train_posts]
    request = LabelRequest(
        name=name, hypothesis=SENTENCES[name], examples=examples, traffic=traffic
    )
    tweets = sample_items(load_posts(data_directory, "tweets", "dev"), tweet_count)
    with tempfile.TemporaryDirectory() as directory:
        save_policy(load_policy(base_policy), Path(directory))
        start_time = time.process_time()
        report = add_label(Path(directory, POLICY_FILE), request)
        cpu_seconds = time.process_time() - start_time
        policy = load_policy(directory)
        policy = policy.model_copy(update={"labels": {name: policy.labels[name]}, "rules": []})
        moderator = Moderator.load(policy)
        test_results = [verdict.labels[name] for verdict in moderator.classify(test.posts)]
        tweet_results = [verdict.labels[name] for verdict in moderator.classify(tweets)]
    return {
        "topic": name,
        "mode": mode,
        "learned from": report.learned_from,
        "screen": report.screen,
        "expected": report.quality.macro_f1.value if report.quality else None,
        "macro-F1": compute_macro_f1(test.targets, [result.flagged for result in test_results]),
        "test posts": len(test_results),
        "tweet flag rate": np.mean([result.flagged for result in tweet_results]),
        "tweet judge rate": np.mean([result.stage == "judge" for result in tweet_results]),
        "CPU seconds": round(cpu_seconds),
    }


def main(
    data_directory: Path,
    sms_path: Path | None = None,
    topics: str = "spam,sexual,self-harm,spoilers",
    modes: str = ",".join(MODES),
    policy: str = "default",
    tweet_count: int = 300,
) -> None:
    prepare_process()
    datasets = {name: load_topic(name) for name in topics.split(",") if name}
    if sms_path:
        datasets["sms"] = load_sms_collection(sms_path)
    print_rows(
        measure_label(name, mode, posts, data_directory, policy, tweet_count)
        for name, posts in datasets.items()
        for mode in modes.split(",")
    )


if __name__ == "__main__":
    typer.run(main)
