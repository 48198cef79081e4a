"""Log capture that does not depend on the order of the tests."""

from contextlib import contextmanager

import structlog
import structlog.testing


@contextmanager
def capture_logs():
    """Capture events at every level. A command that ran in this process may have raised it."""
    wrapper_class = structlog.get_config()["wrapper_class"]
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("debug"))
    try:
        with structlog.testing.capture_logs() as events:
            yield events
    finally:
        structlog.configure(wrapper_class=wrapper_class)
