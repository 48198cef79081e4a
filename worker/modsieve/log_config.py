"""JSON logs on standard error, including those of other libraries."""

import logging
import sys
import time

import orjson
import structlog

_LIBRARY_LOG_INTERVAL_SECONDS = 10


def configure_logs(level: str = "info") -> None:
    """Write this package's events at `level` and above as JSON lines."""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(
                lambda event, **options: orjson.dumps(event, **options).decode()
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level.lower()),
        # One write for each line, so that lines from several processes do not interleave.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    logging.getLogger("httpx2").setLevel(logging.WARNING)


def route_library_logs() -> None:
    """Forward other libraries' warnings only: at debug, aiokafka logs whole records."""
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogHandler()], force=True)
    logging.captureWarnings(True)


class _LibraryLogHandler(logging.Handler):
    """Rate-limits each call site, because a retry loop would flood the log."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._next_log_times: dict[str, float] = {}

    def emit(self, record: logging.LogRecord) -> None:
        location = f"{record.name}:{record.lineno}"
        now = time.monotonic()
        if now < self._next_log_times.get(location, now):
            return
        self._next_log_times[location] = now + _LIBRARY_LOG_INTERVAL_SECONDS
        log = structlog.get_logger()
        if not record.name.startswith("aiokafka"):
            log.warning("library_warning", place=location)  # its message may quote a post
        elif "because it is rebalancing" in str(record.msg):
            log.info("rebalancing")
        else:
            log.warning("kafka_client", message=record.getMessage())
