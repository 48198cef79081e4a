"""Commits and output order are correct for any completion order."""

import random

import pytest
from aiokafka import ConsumerRecord, TopicPartition

from modsieve.stream.offset_tracker import OffsetTracker
from modsieve.stream.reorder_buffer import ReorderBuffer

PARTITION = TopicPartition("posts", 3)


def track_offsets(tracker, offsets):
    records = [ConsumerRecord(*PARTITION, n, 0, 0, None, b"{}", None, -1, -1, ()) for n in offsets]
    return tracker.track_records(PARTITION, records)


@pytest.mark.parametrize("seed", range(30))
def test_commit_is_first_unfinished_offset(seed):
    generator = random.Random(seed)
    tracker = OffsetTracker()
    items = track_offsets(tracker, sorted(generator.sample(range(60), seed + 1)))
    tracker.set_position(PARTITION, 70)
    abandoned = [items.pop() for _ in range(generator.randrange(len(items)))]
    tracker.abandon_records(abandoned)
    generator.shuffle(items)
    while items:
        tracker.finish_record(items.pop())
        expected = min((item.record.offset for item in items + abandoned), default=70)
        assert tracker.get_committable_offsets() == {PARTITION: expected}
    assert tracker.record_count == tracker.byte_count == 0


@pytest.mark.parametrize("seed", range(30))
def test_record_waits_only_for_earlier_records_with_its_key(seed):
    generator = random.Random(seed)
    keys = {item: generator.choice("abc") for item in track_offsets(OffsetTracker(), range(20))}
    buffer = ReorderBuffer()
    for item, key in keys.items():
        buffer.add_record(key, item)
    released = []
    for item in generator.sample(list(keys), len(keys)):
        item.outcome = "verdict"
        released += buffer.pop_ready_records(keys[item])
        earlier = [other for other in list(keys)[: item.record.offset] if keys[other] == keys[item]]
        assert (item in released) == all(other.outcome for other in earlier)
    assert sorted(released, key=keys.get) == sorted(keys, key=keys.get)
