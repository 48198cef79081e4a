"""An append-only cache of model scores, so that interrupted pseudo-labeling resumes."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

import orjson

from modsieve.tools.progress import track_progress

T = TypeVar("T")


def hash_text(text: str) -> str:
    """Return a short digest. Sorting by it gives a reproducible pseudo-random order."""
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def get_cached_scores(
    texts: Sequence[str], score_texts: Callable[[list[str]], Iterable[T]], cache_path: Path
) -> dict[str, T]:
    """Return a score for every text, computing and storing those that are not cached.

    Args:
        texts: The texts to score.
        score_texts: Yields one JSON-serializable score per text, in order. It is called only on
            a cache miss, so it should load its model itself.
        cache_path: A JSON Lines file. Its name must change whenever the scores would.
    """
    lines = cache_path.read_bytes().splitlines(keepends=True) if cache_path.exists() else []
    complete_lines = [line for line in lines if line.endswith(b"\n")]
    cache: dict[str, T] = dict(map(orjson.loads, complete_lines))
    missing_texts = sorted({text for text in texts if hash_text(text) not in cache})
    if missing_texts:
        scores = track_progress(score_texts(missing_texts), "model labels", len(missing_texts))
        with cache_path.open("ab") as file:
            file.truncate(sum(map(len, complete_lines)))
            for text, score in zip(missing_texts, scores, strict=True):
                cache[hash_text(text)] = score
                file.write(orjson.dumps([hash_text(text), score]) + b"\n")
    return {text: cache[hash_text(text)] for text in texts}
