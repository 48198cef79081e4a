"""Batch and queue limits."""

from dataclasses import dataclass

_MIN_SCREEN_BATCH_TOKENS = 16_384


@dataclass(frozen=True)
class StageLimits:
    """Token limits for one stage."""

    batch_tokens: int
    """The engine merges requests up to this size."""
    request_tokens: int
    """A frontend groups posts up to this size. A larger post runs in slices of this size."""


@dataclass(frozen=True)
class EngineConfig:
    """Every limit that depends on the device."""

    screen: StageLimits
    judge: StageLimits
    judge_queue_tokens: int
    """A frontend accepts no posts while it has this many tokens waiting for the judge."""

    @classmethod
    def for_device(
        cls, max_batch_tokens: int, judge_queue_tokens: int | None = None
    ) -> "EngineConfig":
        """Scale the limits to `DeviceConfig.max_batch_tokens`, so queues drain in similar times."""
        return cls(
            screen=StageLimits(
                max(_MIN_SCREEN_BATCH_TOKENS, 4 * max_batch_tokens), max_batch_tokens
            ),
            judge=StageLimits(max_batch_tokens, max_batch_tokens // 4),
            judge_queue_tokens=judge_queue_tokens or 4 * max_batch_tokens,
        )
