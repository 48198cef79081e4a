"""Loads a directory of `<source>.<split>.jsonl.gz` files as training examples."""

import random
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

from modsieve.errors import ModsieveError
from modsieve.models.config import DeviceConfig
from modsieve.posts import Post
from modsieve.reading import read_posts
from modsieve.text.edits import Span
from modsieve.text.normalizer import OffsetMap, normalize_text
from modsieve.tools.training.phrases import generate_synthetic_examples
from modsieve.tools.training.recipe import MetaLabelRule, Recipe, StageRecipe
from modsieve.tools.training.score_cache import hash_text
from modsieve.tools.training.teacher import get_teacher_scores
from modsieve.tools.training.weak_labels import fill_unknown_labels

SYNTHETIC_SOURCE = "written"
_MAX_POST_CHARS = 500  # truncating a longer post could remove the words that its label is for
_WORD = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class Example:
    """One training row. An omitted label is unknown."""

    text: str
    """Normalized."""
    labels: Mapping[str, float]
    spans: tuple[Span, ...] | None = None
    """The words of `text` that annotators marked as the rationale, if the source has them."""


Corpus = Mapping[str, list[Example]]
"""Examples by source name."""


class HeldOutSet:
    """The posts of a directory's dev and test files, ignoring case, spacing and punctuation."""

    def __init__(self, data_directory: Path) -> None:
        self._fingerprints = {
            _compute_fingerprint(normalize_text(post.text))
            for split in ("dev", "test")
            for path in find_split_files(data_directory, split).values()
            for post in read_posts(path)
        }

    def __contains__(self, normalized_text: str) -> bool:
        return _compute_fingerprint(normalized_text) in self._fingerprints


def _compute_fingerprint(normalized_text: str) -> str:
    return "".join(_WORD.findall(normalized_text))


def find_split_files(data_directory: Path, split: str) -> dict[str, Path]:
    """Return the files of `split`, by source name."""
    return {path.name.split(".")[0]: path for path in sorted(data_directory.glob(f"*.{split}.*"))}


def read_source(path: Path, meta_labels: Sequence[MetaLabelRule] = ()) -> list[Post]:
    """Return the posts of at most `_MAX_POST_CHARS`, in a reproducible pseudo-random order."""
    posts = [post for post in read_posts(path) if len(post.text) <= _MAX_POST_CHARS]
    for rule in meta_labels:
        for post in posts:
            if post.meta.get(rule.field) == rule.value:
                post.labels = {**rule.labels, **post.labels}
    return sorted(posts, key=lambda post: hash_text(post.text))


def load_corpus(
    recipe: Recipe,
    data_directory: Path,
    work_directory: Path,
    held_out: HeldOutSet,
    device_config: DeviceConfig,
    excluded_sources: Collection[str] = (),
) -> dict[str, list[Example]]:
    """Load the training rows that are not in `held_out`, and fill in their unknown labels.

    Raises:
        ModsieveError: If there is no training file outside `excluded_sources`.
    """
    sources = {
        name: read_source(path, recipe.meta_labels)
        for name, path in find_split_files(data_directory, "train").items()
        if name not in excluded_sources
    }
    if not sources:
        raise ModsieveError(f"{data_directory} has no file named <source>.train.jsonl.gz to use")
    teacher_texts = []
    for name, posts in sources.items():
        candidate_texts = [post.text for post in posts if post.labels.get("offensive") != 0]
        teacher_texts += candidate_texts[: recipe.teacher_row_counts.get(name, 0)]
    teacher_scores = get_teacher_scores(
        teacher_texts, device_config, work_directory / "teacher.jsonl"
    )
    if SYNTHETIC_SOURCE not in excluded_sources:
        labels_by_text = dict(generate_synthetic_examples(seed=0))
        synthetic_posts = [Post(text, labels=labels) for text, labels in labels_by_text.items()]
        random.Random(0).shuffle(synthetic_posts)
        sources[SYNTHETIC_SOURCE] = synthetic_posts

    corpus: dict[str, list[Example]] = {name: [] for name in sources}
    for name, posts in sources.items():
        for post in posts:
            text = normalize_text(post.text)
            if text and text not in held_out:
                labels = fill_unknown_labels(text, post.labels, teacher_scores.get(post.text))
                corpus[name].append(Example(text, labels, _find_rationale_spans(post, text)))
    return corpus


def overlaps_any_span(span: Span, other_spans: Iterable[Span]) -> bool:
    """Return whether `span` has a character in common with any of `other_spans`."""
    start, end = span
    return any(other_start < end and start < other_end for other_start, other_end in other_spans)


def _find_rationale_spans(post: Post, normalized_text: str) -> tuple[Span, ...] | None:
    """Map the spans in the post's `meta` to whole words of `normalized_text`."""
    annotated_spans = post.meta.get("spans")
    if not annotated_spans:
        return None
    offset_map = OffsetMap(post.text)
    return tuple(
        word.span()
        for word in _WORD.finditer(normalized_text)
        if overlaps_any_span(offset_map.to_original(*word.span()), annotated_spans)
    )


def sample_texts(examples: Iterable[Example], count: int) -> list[str]:
    """Return a reproducible sample of at most `count` distinct texts."""
    return sorted({example.text for example in examples}, key=hash_text)[:count]


def sample_by_source(corpus: Corpus, stage: StageRecipe) -> list[Example]:
    """Return the stage's row count from every source, repeating a source that has fewer rows."""
    sample: list[Example] = []
    for name, examples in corpus.items():
        if stage.max_chars:
            examples = [example for example in examples if len(example.text) <= stage.max_chars]
        sample += islice(cycle(examples), stage.row_counts.get(name, len(examples)))
    return sample
