"""A long-running service as a process: signals, background threads and the exit status."""

import asyncio
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import NoReturn, Protocol, TypeVar

import structlog

from modsieve.errors import ModsieveError, WorkerError, format_redacted_error
from modsieve.log_config import route_library_logs

T = TypeVar("T")

_GC_ALLOCATION_THRESHOLD = 50_000


class Service(Protocol):
    """Something that runs until it is asked to stop."""

    async def run(self) -> None:
        """Return after `stop`, or raise after a fatal error."""

    def stop(self) -> None:
        """Ask `run` to finish the work in flight and return."""


def log_exit(error: WorkerError | None) -> None:
    """Write the process's last log line."""
    if error:
        structlog.get_logger().error("stopped", code=error.code, cause=str(error))
    else:
        structlog.get_logger().info("stopped")


def run_service(
    create_service: Callable[[], Service],
    report_exit: Callable[[WorkerError | None], None] = log_exit,
) -> NoReturn:
    """Run a service, and exit with 0 after SIGTERM or SIGINT, or with 1 after an error.

    Args:
        create_service: Called inside the event loop.
        report_exit: Called last, with the redacted error if there was one.
    """
    route_library_logs()
    failure = None
    try:
        asyncio.new_event_loop().run_until_complete(_run_with_signals(create_service))
    except Exception as error:
        default_code = (
            type(error).__name__ if isinstance(error, ModsieveError) else "internal_error"
        )
        failure = WorkerError(getattr(error, "code", default_code), format_redacted_error(error))
    report_exit(failure)
    sys.stderr.flush()
    os._exit(1 if failure else 0)  # a normal exit would wait for a stuck model or for retries


async def _run_with_signals(create_service: Callable[[], Service]) -> None:
    service = create_service()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, service.stop)
    # A full collection over the imported libraries would stall every post for 0.1 s or more.
    gc.freeze()
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)
    await service.run()


def run_in_daemon_thread(function: Callable[[], T], name: str) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but the thread cannot delay the process's exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)
        except BaseException as error:  # such as `sys.exit` in a user's decoder
            future.set_exception(RuntimeError(type(error).__name__))

    threading.Thread(target=run_function, name=name, daemon=True).start()
    return asyncio.wrap_future(future)
