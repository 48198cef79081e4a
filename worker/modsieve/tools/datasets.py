"""Seeded samples of posts with one binary label."""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from modsieve.array_types import BoolArray
from modsieve.errors import ModsieveError
from modsieve.posts import Post
from modsieve.text.normalizer import normalize_text
from modsieve.text.windows import MAX_WINDOW_BYTES

T = TypeVar("T")
_POSTS_PER_TEST_POST = 5
_MAX_TEST_POSTS_PER_CLASS = 250


def sample_items(items: Sequence[T], limit: int | None = None, seed: int = 0) -> list[T]:
    """Return the first `limit` items of a seeded shuffle: a prefix of any larger sample."""
    return random.Random(seed).sample(items, len(items))[:limit]


def normalize_and_truncate(text: str) -> str:
    """Normalize `text` and truncate it to one window, as the papers truncate their inputs."""
    return normalize_text(text).encode()[:MAX_WINDOW_BYTES].decode(errors="ignore")


@dataclass(frozen=True)
class LabeledDataset:
    """Posts, their normalized and truncated texts, and their targets for `label_name`."""

    label_name: str
    posts: list[Post]
    texts: list[str]
    targets: BoolArray

    @classmethod
    def from_posts(
        cls,
        posts: Iterable[Post],
        label_name: str,
        *,
        limit: int | None = None,
        limit_per_class: int | None = None,
    ) -> "LabeledDataset":
        """Draw a seeded sample of the posts that have the label `label_name`.

        Raises:
            ModsieveError: If the sample lacks one of the two classes.
        """
        posts = sample_items([post for post in posts if label_name in post.labels], limit)
        negatives = [post for post in posts if post.labels[label_name] == 0]
        positives = [post for post in posts if post.labels[label_name] == 1]
        if not negatives or not positives:
            raise ModsieveError(
                f"the label {label_name} needs posts of both classes, but has {len(positives):,} "
                f"positive and {len(negatives):,} negative"
            )
        if limit_per_class:
            posts = sample_items(negatives[:limit_per_class] + positives[:limit_per_class])
        texts = [normalize_and_truncate(post.text) for post in posts]
        targets = np.array([bool(post.labels[label_name]) for post in posts])
        return cls(label_name, posts, texts, targets)

    def select_rows(self, indices: list[int]) -> "LabeledDataset":
        """Return the posts at `indices`."""
        posts = [self.posts[index] for index in indices]
        texts = [self.texts[index] for index in indices]
        return LabeledDataset(self.label_name, posts, texts, self.targets[indices])

    def split_train_test(self) -> "DatasetSplit":
        """Hold out a fifth of each class, and remove those texts from the training set.

        Raises:
            ModsieveError: If the training set would lack one of the two classes.
        """
        test_indices: list[int] = []
        for target in (False, True):
            class_indices = np.flatnonzero(self.targets == target)
            test_count = math.ceil(len(class_indices) / _POSTS_PER_TEST_POST)
            test_indices.extend(class_indices[: min(test_count, _MAX_TEST_POSTS_PER_CLASS)])
        test = self.select_rows(test_indices)
        test_texts = set(test.texts)
        train = self.select_rows(
            [index for index, text in enumerate(self.texts) if text not in test_texts]
        )
        if len(set(train.targets)) < 2:
            raise ModsieveError(
                f"the label {self.label_name} has too few distinct posts for a train/test split"
            )
        return DatasetSplit(train, test)


@dataclass(frozen=True)
class DatasetSplit:
    """A training set and a test set."""

    train: LabeledDataset
    test: LabeledDataset
