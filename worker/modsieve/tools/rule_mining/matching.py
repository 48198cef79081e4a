"""Run rules or the parser over a stream of posts."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from more_itertools import chunked

from modsieve.posts import Post
from modsieve.rules.amr.parser import AmrParser
from modsieve.rules.rule_engine import RuleEngine
from modsieve.rules.schema import RuleResult
from modsieve.text.normalizer import OffsetMap

_BATCH_SIZE = 256


def iterate_results(engine: RuleEngine, posts: Iterable[Post]) -> Iterator[tuple[Post, RuleResult]]:
    """Yield every post with its result, in order."""
    for batch in chunked(posts, _BATCH_SIZE):
        yield from zip(batch, engine.match_posts(batch), strict=True)


def build_match_record(post: Post, result: RuleResult) -> dict[str, Any]:
    """Return the JSON record of `modsieve rules match`, with spans in the original text."""
    matches = []
    if result.matches:
        offset_map = OffsetMap(post.text)
        for match in result.matches:
            spans = [offset_map.to_original(*span) for span in match.spans]
            words = [post.text[start:end] for start, end in spans]
            matches.append(asdict(match) | {"spans": spans, "words": words})
    record: dict[str, Any] = {"post_id": post.id, "matches": matches}
    if result.notes:
        record["notes"] = result.notes
    return record


def add_graphs(parser: AmrParser, posts: Iterable[Post]) -> Iterator[dict[str, Any]]:
    """Yield every post as a JSON record. One without `amr` is parsed; a failure gives None."""
    for batch in chunked(posts, _BATCH_SIZE):
        graphs = parser.parse_texts(post.text for post in batch if not post.amr)
        for post in batch:
            yield {
                "id": post.id,
                "text": post.text,
                "labels": post.labels,
                "meta": post.meta,
                "amr": post.amr or graphs[post.text],
            }
