"""Load the HASOC files of a data directory, and split them for the study."""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from modsieve.posts import Post
from modsieve.reading import read_posts
from modsieve.text.normalizer import normalize_text

YEARS = (2019, 2020, 2021)
VALIDATION_FRACTION = 0.15


@dataclass
class HasocSplits:
    """Posts whose `meta` has `year`, and `fine` for the task 1B class."""

    train: list[Post]
    validation: list[Post]
    test_by_year: dict[int, list[Post]]

    def select_years(self, first_year: int) -> "HasocSplits":
        """Return the posts of `first_year` and later."""
        return HasocSplits(
            [post for post in self.train if post.meta["year"] >= first_year],
            [post for post in self.validation if post.meta["year"] >= first_year],
            {year: posts for year, posts in self.test_by_year.items() if year >= first_year},
        )


def _read_split(data_directory: Path, year: int, split: str) -> list[Post]:
    posts = list(read_posts(data_directory / f"hasoc{year}.{split}.jsonl.gz"))
    for post in posts:
        post.meta = {"year": year, "fine": post.meta["fine"]}
    return posts


def load_hasoc(data_directory: Path) -> HasocSplits:
    """Load all years. Training texts are deduplicated, and test texts are removed from them.

    The 2021 test posts have their published graphs.
    """
    test_by_year = {year: _read_split(data_directory, year, "test") for year in YEARS}
    parsed_posts = read_posts(data_directory / "amr/hasoc2021_parsed.test.jsonl")
    graphs_by_id = {post.id: post.amr for post in parsed_posts}
    for post in test_by_year[2021]:
        post.amr = graphs_by_id.get(post.id)

    test_texts = {normalize_text(post.text) for posts in test_by_year.values() for post in posts}
    posts_by_text = {
        normalize_text(post.text): post
        for year in YEARS
        for post in _read_split(data_directory, year, "train")
    }
    posts = [post for text, post in posts_by_text.items() if text not in test_texts]
    random.Random(0).shuffle(posts)
    validation_count = int(VALIDATION_FRACTION * len(posts))
    return HasocSplits(posts[validation_count:], posts[:validation_count], test_by_year)


def get_offensive_labels(posts: Iterable[Post]) -> list[bool]:
    """Return the task 1A label of every post."""
    return [bool(post.labels["offensive"]) for post in posts]
