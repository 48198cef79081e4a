"""Builds a moderation queue from review records: deduplication, order and limit."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any

from modsieve.errors import ModsieveError, PostError
from modsieve.posts import check_text_length
from modsieve.reading import to_verdict
from modsieve.records import to_json_safe
from modsieve.verdicts import ReviewRecord

THREAT_LABEL = "threat"
DEFAULT_SAMPLE_FRACTION = 0.2


class QueueTier(IntEnum):
    """The primary sort key. Within a tier, flagged posts are sorted by priority."""

    THREAT = 0
    FLAGGED = 1
    AUDIT = 2


def parse_review_record(record: Any) -> ReviewRecord:
    """Validate a record of the review topic or of `replay`'s output.

    Raises:
        PostError: If it is not a verdict with its text.
    """
    record = to_json_safe(record)
    verdict = to_verdict(record)
    text = record.get("text")
    if not isinstance(text, str):
        raise PostError(
            "missing_text",
            "this verdict has no `text`: export the review topic, or the output of `replay`",
        )
    check_text_length(text)
    timestamp = record.get("timestamp")
    if not isinstance(timestamp, int):
        timestamp = None
    return verdict.with_text(text, timestamp)


def get_tier(record: ReviewRecord) -> QueueTier:
    """Return the tier of a record that needs review."""
    if record.action == "allow":
        return QueueTier.AUDIT
    threat = record.labels.get(THREAT_LABEL)
    if threat and threat.flagged:
        return QueueTier.THREAT
    return QueueTier.FLAGGED


def build_queue(records: Iterable[ReviewRecord]) -> list[ReviewRecord]:
    """Return the records that need review, one per post, in the order to review them.

    Records are duplicates if they have the same community, post id and text, as after a
    redelivery or a replay with another policy. The one that sorts first is kept.
    """
    records_by_post: dict[object, ReviewRecord] = {}
    for record in records:
        if not record.needs_review:
            continue
        key = (record.community, record.post_id or record.id, record.text)
        records_by_post[key] = min(records_by_post.get(key, record), record, key=_get_sort_key)
    return sorted(records_by_post.values(), key=_get_sort_key)


def limit_queue(
    queue: Sequence[ReviewRecord], limit: int, sample_fraction: float = DEFAULT_SAMPLE_FRACTION
) -> list[ReviewRecord]:
    """Select `limit` records from the result of `build_queue`, so that recall stays estimable.

    Recall needs unbiased counts of both true positives and false negatives. So if the queue has
    audit samples, part of `limit` goes to uniform samples of those and of the flagged posts past
    the cutoff. A sampled record's `audit_rate` is its overall probability of selection.

    Args:
        queue: Records in review order.
        limit: The maximum number of records.
        sample_fraction: The fraction of `limit` reserved for the samples. If it is 0, flagged
            posts are never displaced.

    Raises:
        ModsieveError: If `limit` is not positive, or `sample_fraction` is outside [0, 1].
    """
    if limit < 1 or not 0 <= sample_fraction <= 1:
        raise ModsieveError(
            "expected limit >= 1 and sample_fraction in [0, 1]; "
            f"got limit={limit}, sample_fraction={sample_fraction}"
        )
    flagged = [record for record in queue if get_tier(record) != QueueTier.AUDIT]
    audited = [record for record in queue if get_tier(record) == QueueTier.AUDIT]
    reserved_count = 0
    if audited and sample_fraction:
        # Each of the two samples needs a record, and the first flagged post is never displaced.
        reserved_count = min(max(2, round(sample_fraction * limit)), limit - 1)
    min_audit_count = min(len(audited), (reserved_count + 1) // 2)
    if len(flagged) + min_audit_count <= limit:
        return flagged + _sample_records(audited, limit - len(flagged))
    if reserved_count < 2:
        return flagged[:limit]

    cutoff = limit - reserved_count
    return [
        *flagged[:cutoff],
        *_sample_records(flagged[cutoff:], reserved_count - min_audit_count),
        *_sample_records(audited, min_audit_count),
    ]


def _sample_records(records: Sequence[ReviewRecord], count: int) -> list[ReviewRecord]:
    """Select a uniform, reproducible sample in the same order, and scale its `audit_rate`."""
    if count >= len(records):
        return list(records)
    indices = sorted(range(len(records)), key=lambda index: _hash_record(records[index]))[:count]
    sampled = []
    for index in sorted(indices):
        probability = (records[index].audit_rate or 1) * count / len(records)
        sampled.append(replace(records[index], audit_rate=probability))
    return sampled


def _hash_record(record: ReviewRecord) -> bytes:
    return hashlib.sha256(record.id.encode()).digest()


def _get_sort_key(record: ReviewRecord) -> tuple[QueueTier, float, int, bytes]:
    tier = get_tier(record)
    if tier == QueueTier.AUDIT:
        # The order is random, so that any prefix of the audit samples is unbiased.
        return tier, 0, 0, _hash_record(record)
    return tier, -record.priority, record.timestamp or 0, _hash_record(record)
