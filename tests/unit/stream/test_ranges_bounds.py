from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modsieve.errors import SettingsError
from modsieve.stream.ranges import Bounds


@pytest.mark.parametrize(
    "text",
    ["2026-03-01", "2026-03-01 00:00", "2026-03-01t00:00z", "2026-03-01T01:00+01:00", "1772323200"],
)
def test_bounds_parse_time_format(text):
    since, _ = Bounds(since=text).resolve_timestamps()
    assert since == datetime(2026, 3, 1, tzinfo=UTC).timestamp() * 1000


@pytest.mark.parametrize(
    "bounds",
    [
        {"since": "last week"},
        {"since": "99999999999w"},
        {"since": "1d", "until": "2d"},
        {"to_offset": 0},
        {"shard": 2, "shards": 2},
    ],
)
def test_bounds_reject_invalid_values(bounds):
    with pytest.raises(SettingsError):
        Bounds(**bounds)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(1, 40), st.integers(1, 50))
def test_shards_select_every_partition_once(partition_count, shard_count):
    selected = []
    for shard in range(shard_count):
        bounds = Bounds(shard=shard, shards=shard_count)
        selected += bounds.select_partitions("posts", range(partition_count))
    assert sorted(selected) == list(range(partition_count))
