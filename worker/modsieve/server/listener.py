"""Listens for HTTP connections, and limits their number and idle time."""

import asyncio
import resource
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import cast

import structlog
from aiohttp import web

from modsieve.errors import WorkerError

MAX_CONNECTIONS = 2048
IDLE_TIMEOUT_SECONDS = 65  # longer than the 60 s for which load balancers reuse a connection

_ACCEPT_BATCH_SIZE = 8
_LISTEN_BACKLOG = 1024


class ConnectionLimiter:
    """Closes a connection that is idle for too long, or the longest idle one when at the limit.

    A connection is idle except inside `mark_busy`, so also while its client is slow to send a
    request or to read a response.

    Args:
        max_connections: By default, `MAX_CONNECTIONS` or half of the open file limit.
        idle_timeout_seconds: How long a connection may be idle.
    """

    def __init__(
        self, max_connections: int | None = None, idle_timeout_seconds: float = IDLE_TIMEOUT_SECONDS
    ) -> None:
        file_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.max_connections = max_connections or min(MAX_CONNECTIONS, file_limit // 2)
        self.transports: set[asyncio.Transport] = set()
        self._idle_timeout_seconds = idle_timeout_seconds
        self._idle_start_times: dict[asyncio.Transport, float] = {}  # oldest first
        self._loop = asyncio.get_running_loop()

    def add_connection(self, transport: asyncio.Transport) -> None:
        """Track a new connection. If all others are busy and at the limit, close it."""
        self.transports.add(transport)
        self.reset_idle_time(transport)
        if len(self.transports) > self.max_connections:
            self._close_connection(next(iter(self._idle_start_times)))

    def remove_connection(self, transport: asyncio.Transport) -> None:
        """Stop tracking a closed connection."""
        self.transports.discard(transport)
        self._idle_start_times.pop(transport, None)

    def reset_idle_time(self, transport: asyncio.Transport | None) -> None:
        """Restart the connection's idle timeout."""
        if transport is not None and transport in self.transports:
            self._idle_start_times.pop(transport, None)
            self._idle_start_times[transport] = self._loop.time()

    @contextmanager
    def mark_busy(self, transport: asyncio.Transport | None) -> Iterator[None]:
        """Keep the connection open while its client waits for the server."""
        if transport is not None:
            self._idle_start_times.pop(transport, None)
        try:
            yield
        finally:
            self.reset_idle_time(transport)

    def has_unsent_data(self) -> bool:
        """Return whether any response is still in a write buffer."""
        return any(transport.get_write_buffer_size() for transport in self.transports)

    async def close_idle_connections(self) -> None:
        """Enforce the idle timeout until cancelled."""
        while True:
            await asyncio.sleep(self._idle_timeout_seconds / 16)
            min_start_time = self._loop.time() - self._idle_timeout_seconds
            for transport, start_time in list(self._idle_start_times.items()):
                if start_time < min_start_time:
                    self._close_connection(transport)

    def _close_connection(self, transport: asyncio.Transport) -> None:
        self.remove_connection(transport)
        transport.abort()  # close() would wait for the client to read the write buffer


class _LimitedConnection(web.RequestHandler):
    """aiohttp's protocol for one connection, registered with a `ConnectionLimiter`."""

    def __init__(self, server: web.Server, limiter: ConnectionLimiter) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(
            server,
            loop=loop,
            access_log=None,  # type: ignore[arg-type]  # the log would contain `?key=`
            auto_decompress=False,  # BodyReader decompresses, with a size limit
        )
        self._limiter = limiter

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._tracked_transport = cast(asyncio.Transport, transport)
        self._limiter.add_connection(self._tracked_transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._limiter.remove_connection(self._tracked_transport)
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Replace the parser's message, which quotes the request."""
        return super().handle_error(request, status, exc, "the request is not valid HTTP\n")


@asynccontextmanager
async def serve_application(
    app: web.Application, host: str, port: int, limiter: ConnectionLimiter
) -> AsyncIterator[int]:
    """Serve `app` on the caller's event loop, and yield the port. Port 0 opens any free one.

    A handler is cancelled when its client disconnects.

    Raises:
        WorkerError: With code `http_port`, if the port cannot be opened.
    """

    async def reset_idle_time(request: web.Request, _: web.StreamResponse) -> None:
        limiter.reset_idle_time(request.transport)

    app.on_response_prepare.append(reset_idle_time)
    runner = web.AppRunner(app, shutdown_timeout=1, handler_cancellation=True)
    await runner.setup()
    assert runner.server
    create_connection = partial(_LimitedConnection, runner.server, limiter)
    try:
        # asyncio accepts `backlog` sockets at a time, before the limiter can close any. So it
        # gets a small value, and a second listen() call enlarges the kernel's queue.
        server = await asyncio.get_running_loop().create_server(
            create_connection, host, port, backlog=_ACCEPT_BATCH_SIZE
        )
    except OSError as error:
        raise WorkerError(
            "http_port",
            f"cannot listen on {host}:{port} ({error.strerror}): "
            "change MODSIEVE_HTTP_PORT or MODSIEVE_HTTP_HOST",
        ) from None
    for listening_socket in server.sockets:
        with listening_socket.dup() as duplicate_socket:
            duplicate_socket.listen(_LISTEN_BACKLOG)
    bound_port = server.sockets[0].getsockname()[1]
    structlog.get_logger().info("listening", port=bound_port)
    timeout_task = asyncio.create_task(limiter.close_idle_connections())
    try:
        yield bound_port
    finally:
        timeout_task.cancel()
        server.close()
        await runner.cleanup()
