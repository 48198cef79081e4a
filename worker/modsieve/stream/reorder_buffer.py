"""Lets finished records overtake unfinished ones, except those with the same key."""

from collections.abc import Hashable

from modsieve.stream.offset_tracker import InFlightRecord


class ReorderBuffer:
    """Keeps input order among records with equal keys."""

    def __init__(self) -> None:
        self._records_by_key: dict[Hashable, list[InFlightRecord]] = {}

    def add_record(self, key: Hashable, item: InFlightRecord) -> None:
        """Append an unfinished record. Call it in input order."""
        self._records_by_key.setdefault(key, []).append(item)

    def pop_ready_records(self, key: Hashable) -> list[InFlightRecord]:
        """Remove and return the finished records that no earlier one with `key` holds back."""
        items = self._records_by_key.pop(key)
        for index, item in enumerate(items):
            if item.outcome is None:
                self._records_by_key[key] = items[index:]
                return items[:index]
        return items
