"""Compare the output topics of a fault harness run with its input."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple


class RecordId(NamedTuple):
    """An input record. `generation` distinguishes the instances of a recreated topic."""

    topic: str
    generation: int
    partition: int
    offset: int


@dataclass
class AuditResult:
    posts: int
    judged_posts: int
    repeats: int
    lost: int
    """Missing verdicts, review records and dead letters."""
    unexpected: int
    """Outputs for an aborted record, or of the wrong type for their record."""
    changed_ids: int
    """Records whose repeated verdicts have different ids."""
    wrong_actions: int
    out_of_order: int
    """First verdicts that follow a later record's, for the same post id and partition."""

    @property
    def is_clean(self):
        return not any(
            (self.lost, self.unexpected, self.changed_ids, self.wrong_actions, self.out_of_order)
        )


def get_record_id(output):
    """Return the input record of a verdict, a review record or a dead letter."""
    generation = output.get("meta", {}).get("generation", 0)
    return RecordId(generation=generation, **output["source"])


def audit_outputs(expected_actions, verdicts, reviews, dead_letters):
    """Count the violations of the delivery guarantees.

    Args:
        expected_actions: Maps a `RecordId` to its action, or to None for a dead letter.
        verdicts: The verdict topic's values, in order within each of its partitions.
        reviews: The review topic's values.
        dead_letters: The dead-letter topic's values.
    """
    verdicts_by_record = defaultdict(list)
    last_offsets = {}
    out_of_order = 0
    wrong_actions = 0
    for verdict in verdicts:
        record_id = get_record_id(verdict)
        if record_id not in verdicts_by_record:
            key = (record_id.topic, record_id.partition, verdict["post_id"])
            if record_id.offset < last_offsets.get(key, -1):
                out_of_order += 1
            last_offsets[key] = record_id.offset
        if verdict["action"] != expected_actions.get(record_id):
            wrong_actions += 1
        verdicts_by_record[record_id].append(verdict)

    posts = {record_id for record_id, action in expected_actions.items() if action}
    flagged_posts = {record_id for record_id in posts if expected_actions[record_id] != "allow"}
    comparisons = [
        (posts, set(verdicts_by_record)),
        (flagged_posts, set(map(get_record_id, reviews))),
        (set(expected_actions) - posts, set(map(get_record_id, dead_letters))),
    ]
    copies_by_record = verdicts_by_record.values()
    return AuditResult(
        posts=len(posts),
        judged_posts=sum(_is_judged(copies[0]) for copies in copies_by_record),
        repeats=len(verdicts) - len(verdicts_by_record),
        lost=sum(len(expected - actual) for expected, actual in comparisons),
        unexpected=sum(len(actual - expected) for expected, actual in comparisons),
        changed_ids=sum(len({copy["id"] for copy in copies}) > 1 for copies in copies_by_record),
        wrong_actions=wrong_actions,
        out_of_order=out_of_order,
    )


def measure_longest_pause(timestamps_by_partition, start_time, end_time):
    """Return the longest gap in any partition's sorted output times that overlaps an interval.

    A gap that never ends is measured to `end_time`.
    """
    longest_pause = 0
    for timestamps in timestamps_by_partition.values():
        for earlier, later in pairwise([*timestamps, end_time]):
            if earlier < end_time and later > start_time:
                longest_pause = max(longest_pause, later - earlier)
    return longest_pause


def _is_judged(verdict):
    return any(label["stage"] == "judge" for label in verdict["labels"].values())
