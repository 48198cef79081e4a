"""The optional HTTP port of a transport that serves only probes and metrics."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from prometheus_client.registry import Collector


@asynccontextmanager
async def serve_endpoints(
    host: str, port: int | None, collector: Collector, get_status: Callable[[], str]
) -> AsyncIterator[None]:
    """Serve on the caller's event loop, so that any response shows that the loop is running.

    Args:
        host: The address to listen on.
        port: None opens no port, and 0 opens any free one.
        collector: The source of /metrics.
        get_status: The body of /readyz, whose status is 200 only for `ready`.

    Raises:
        WorkerError: With code `http_port`, if the port cannot be opened.
    """
    if port is None:
        yield
        return
    # A process without a port does not import aiohttp.
    from modsieve.server.listener import ConnectionLimiter, serve_application
    from modsieve.server.probes import create_probe_application

    app = create_probe_application(collector, get_status)
    async with serve_application(app, host, port, ConnectionLimiter()):
        yield
