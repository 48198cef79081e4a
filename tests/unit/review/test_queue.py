import json
from dataclasses import replace

import pytest

from modsieve.tools.review.queue import build_queue, limit_queue, parse_review_record
from tests.support.paths import RELEASE_FIXTURES
from tests.support.review import build_record


def get_post_ids(records):
    return [record.post_id for record in records]


def build_mixed_queue(flagged_count, audit_count, prefix=""):
    flagged = [
        build_record(f"{prefix}flagged {index}", priority=1 - index / 1000)
        for index in range(flagged_count)
    ]
    audited = [build_record(f"{prefix}audit {index}", label=None) for index in range(audit_count)]
    return build_queue(flagged + audited)


def test_queue_order():
    records = [
        build_record("audit", label=None, priority=0.5),  # release 0.1.0 wrote this priority
        build_record("allowed", label=None, audit_rate=None),
        build_record("low", priority=0.1),
        build_record("newer", priority=0.8, timestamp=2),
        build_record("older", priority=0.8, timestamp=1),
        build_record("threat", label="threat", priority=0.25),
    ]
    assert get_post_ids(build_queue(records)) == ["threat", "older", "newer", "low", "audit"]


def test_duplicates_keep_most_urgent_record():
    flagged = build_record(1)
    assert build_queue([flagged, flagged, build_record(1, label=None, id="other")]) == [flagged]


def test_edits_and_communities_are_not_duplicates():
    record = build_record(1)
    assert len(build_queue([record, build_record(1, "edit"), replace(record, community="a")])) == 3


def test_released_records_are_readable():
    lines = (RELEASE_FIXTURES / "review-records.jsonl").read_text().splitlines()
    records = [parse_review_record(json.loads(line)) for line in lines]
    assert len(build_queue(records)) == len([record for record in records if record.needs_review])


def test_limit_without_audit_samples_truncates():
    queue = build_mixed_queue(30, 0)
    assert limit_queue(queue, 10) == queue[:10]


def test_limit_with_zero_sample_fraction_truncates():
    queue = build_mixed_queue(30, 10)
    assert limit_queue(queue, 10, sample_fraction=0) == queue[:10]


@pytest.mark.parametrize("flagged_count", [0, 1, 2, 9, 10, 11, 40])
@pytest.mark.parametrize("audit_count", [1, 3, 20])
def test_limit_preserves_total_weights(flagged_count, audit_count):
    queue = build_mixed_queue(flagged_count, audit_count)
    for limit in (3, 4, 10, 12, 100):
        selected = limit_queue(queue, limit)
        assert len(selected) == min(limit, len(queue))
        assert get_post_ids(build_queue(selected)) == get_post_ids(selected)
        weights = {"review": 0, "allow": 0}
        for record in selected:
            weights[record.action] += 1 / (record.audit_rate or 1)
        assert weights == pytest.approx({"review": flagged_count, "allow": 10 * audit_count})


def test_limit_samples_independently_of_priority():
    estimates = []
    for seed in range(30):
        selected = limit_queue(build_mixed_queue(200, 20, prefix=seed), 100)
        top_records = [record for record in selected if record.priority > 0.86]
        estimates.append(sum(1 / (record.audit_rate or 1) for record in top_records))
    assert sum(estimates) / len(estimates) == pytest.approx(140, abs=10)
