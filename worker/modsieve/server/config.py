"""The HTTP server's settings and limits."""

from dataclasses import dataclass, field

MAX_BODY_BYTES = 2 << 20
"""Applies before and after decompression. It fits the longest post as JSON escapes."""
MAX_JSON_VALUES = 100_000
"""Bounds the time for which one body occupies the event loop, and its size as Python objects."""
MAX_POSTS_PER_REQUEST = 1_000
MAX_TIMEOUT_MS = 3_600_000


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    """Fields without a docstring are the settings of the same names."""

    http_port: int
    http_host: str = "127.0.0.1"
    api_key: str | None = field(default=None, repr=False)
    batch_posts: int = 512
    batch_tokens: int = 16_384
    batch_wait_ms: float = 4
    recheck_rate: float = 0.0
    max_model_failures: int = 20
    drain_timeout_seconds: float = 20
    stall_timeout_seconds: float = 300
    body_timeout_seconds: float = 20
    """The time that a client has to send a request's body."""
    max_buffered_bytes: int = 8 * MAX_BODY_BYTES
    """The total size of the bodies of all requests in progress."""
