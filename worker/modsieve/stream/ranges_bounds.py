"""The time, offset and partition bounds that select part of a topic."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from modsieve.errors import SettingsError

_DURATION_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True)
class Bounds:
    """Lower bounds are inclusive, upper bounds exclusive. The default selects the whole topic."""

    since: str | None = None
    """A time such as `2026-03-01T12:00`, in UTC unless it has an offset, or an age such as `7d`."""
    until: str | None = None
    from_offset: int = 0
    to_offset: int | None = None
    partitions: tuple[int, ...] = ()
    shard: int = 0
    """Selects the partitions where `partition % shards == shard`."""
    shards: int = 1

    def __post_init__(self) -> None:
        since, until = self.resolve_timestamps()
        if since is not None and until is not None and since >= until:
            raise SettingsError("--since must be earlier than --until")
        if self.to_offset is not None and self.to_offset <= self.from_offset:
            raise SettingsError("--to-offset is exclusive, so it must be above --from-offset")
        if not 0 <= self.shard < self.shards:
            raise SettingsError("--shard counts from 0, and must be below --shards")

    def resolve_timestamps(self) -> tuple[int | None, int | None]:
        """Return `since` and `until` in Unix milliseconds. An age is relative to the call."""
        now = datetime.now(UTC)
        return _parse_timestamp(self.since, now), _parse_timestamp(self.until, now)

    def select_partitions(self, topic: str, existing_partitions: Collection[int]) -> list[int]:
        """Return the selected partition numbers in ascending order.

        Raises:
            SettingsError: If `partitions` names a partition that `topic` does not have.
        """
        missing_partitions = set(self.partitions) - set(existing_partitions)
        if missing_partitions:
            raise SettingsError(
                f"`{topic}` has partitions 0 to {max(existing_partitions)}, and no partition "
                f"{min(missing_partitions)}"
            )
        candidates = set(self.partitions or existing_partitions)
        return sorted(number for number in candidates if number % self.shards == self.shard)


def _parse_timestamp(text: str | None, now: datetime) -> int | None:
    if text is None:
        return None
    stripped_text = text.strip()
    if re.fullmatch(r"\d{10}|\d{13}", stripped_text):  # Unix seconds or milliseconds
        return int(stripped_text.ljust(13, "0"))
    age_match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw])", stripped_text)
    try:
        if age_match:
            amount, unit = age_match.groups()
            parsed_time = now - timedelta(**{_DURATION_UNITS[unit]: float(amount)})
        else:
            parsed_time = datetime.fromisoformat(stripped_text.upper())
    except (ValueError, OverflowError):
        raise SettingsError(
            f"`{text}` is not a time: write 2026-03-01, 2026-03-01T12:00+01:00, Unix seconds or "
            "milliseconds, or an age such as 90m, 12h or 7d"
        ) from None
    if parsed_time.tzinfo is None:
        parsed_time = parsed_time.replace(tzinfo=UTC)
    # Kafka interprets a negative timestamp as "earliest" or "latest".
    return max(0, round(parsed_time.timestamp() * 1000))
