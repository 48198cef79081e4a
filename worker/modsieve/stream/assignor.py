"""A partition assignor that keeps workers with different filters out of one consumer group."""

import hashlib
from collections.abc import Iterable

import orjson
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor


def create_assignor(filter_conditions: Iterable[str]) -> type:
    """Return a round-robin assignor whose protocol name identifies `filter_conditions`.

    Group members with different filters would each skip the other's posts in their partitions.
    The coordinator rejects a member whose protocol name differs from the group's. The name does
    not depend on whitespace, or on the order of conditions and values.
    """
    normalized_conditions = set()
    for condition in filter_conditions:
        path, _, values = condition.partition("=")
        unique_values = {value.strip() for value in values.split("|")}
        normalized_conditions.add((path.strip(), *sorted(unique_values)))
    if not normalized_conditions:
        return RoundRobinPartitionAssignor  # type: ignore[no-any-return]
    digest = hashlib.sha256(orjson.dumps(sorted(normalized_conditions))).hexdigest()

    class FilterAssignor(RoundRobinPartitionAssignor):  # type: ignore[misc]
        name = f"roundrobin-filter-{digest[:16]}"

    return FilterAssignor
