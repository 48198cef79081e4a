"""Reads a directory of `<source>.<split>.jsonl.gz` files."""

from functools import cache
from pathlib import Path

from modsieve.posts import Post
from modsieve.reading import read_posts
from modsieve.tools.datasets import normalize_and_truncate, sample_items

LABEL_BY_DATASET = {
    "hatexplain": "offensive",
    "olid": "offensive",
    "implicithate": "hate",
    "sbic": "offensive",
}
"""The prototype paper's datasets, and the label that it uses from each."""
_SBIC_SPLIT_RANGES = {"train": (0, 0.6), "dev": (0.6, 0.75), "test": (0.75, 1)}


@cache
def load_posts(data_directory: Path, source: str, split: str) -> list[Post]:
    """Read one split. SBIC's splits are all taken from its dev file."""
    if source == "sbic":
        posts = sample_items(list(read_posts(data_directory / "sbic.dev.jsonl.gz")))
        start, end = _SBIC_SPLIT_RANGES[split]
        return posts[int(start * len(posts)) : int(end * len(posts))]
    return list(read_posts(data_directory / f"{source}.{split}.jsonl.gz"))


def remove_overlap(train_posts: list[Post], *held_out_sets: list[Post]) -> list[Post]:
    """Return the training posts whose normalized text is in none of `held_out_sets`."""
    excluded = {normalize_and_truncate(post.text) for posts in held_out_sets for post in posts}
    return [post for post in train_posts if normalize_and_truncate(post.text) not in excluded]
