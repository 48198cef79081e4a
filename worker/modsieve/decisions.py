"""Moderators' decisions, which a review queue returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import orjson

from modsieve.posts import Post
from modsieve.verdicts import ReviewRecord

META_KEY = "decision"
"""The `meta` key for the `verdict_id`, `moderator` and `audit_rate` of a post from a decision."""


@dataclass(slots=True, kw_only=True)
class Decision:
    """A moderator's labels for a review record. All other fields are copied from that record."""

    schema: Literal[1] = 1
    verdict_id: str
    """The review record's `id`. Among decisions with the same value, the last one read is used."""
    post_id: str | None = None
    text: str
    labels: dict[str, Literal[0, 1]]
    """The moderator's labels. An omitted label is unknown."""
    audit_rate: float | None = None
    """Set if the post reached the moderator as a random sample. Its weight is 1 / audit_rate."""
    moderator: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    community: str | None = None

    @classmethod
    def on(
        cls, review: ReviewRecord, labels: dict[str, Literal[0, 1]], moderator: str | None = None
    ) -> Self:
        """Create the decision that assigns `labels` to the post of `review`."""
        return cls(
            verdict_id=review.id,
            post_id=review.post_id,
            text=review.text,
            labels=labels,
            audit_rate=review.audit_rate,
            moderator=moderator,
            meta=review.meta,
            community=review.community,
        )

    def to_json(self) -> bytes:
        """Serialize the decision as one line of JSON, without a line break."""
        return orjson.dumps(self)


def get_decision_metadata(post: Post) -> dict[str, Any] | None:
    """Return the `verdict_id`, `moderator` and `audit_rate` of a post read from a decision."""
    metadata = post.meta.get(META_KEY)
    if isinstance(metadata, dict) and "verdict_id" in metadata:
        return metadata
    return None


def get_sample_weight(post: Post) -> float:
    """Return the inverse of the post's sampling probability: 1, unless it is an audit sample."""
    metadata = get_decision_metadata(post) or {}
    audit_rate: float = metadata.get("audit_rate") or 1
    return 1 / audit_rate


def get_deduplication_key(post: Post) -> object:
    """Return a key that is equal for decisions on one verdict, as after an appeal or redelivery."""
    metadata = get_decision_metadata(post)
    return metadata["verdict_id"] if metadata else id(post)


def deduplicate_decisions(posts: Iterable[Post]) -> list[Post]:
    """Keep only the last decision on each verdict, and every post that is not a decision."""
    return list({get_deduplication_key(post): post for post in posts}.values())
