"""`modsieve serve`: the routes, and the server's life cycle.

A request passes through these steps, in order:

1. `HttpServer` checks its method and API key, and `BodyReader` reads its JSON.
2. `classify_api` or `perspective_api` converts the JSON to posts.
3. `AsyncClassifier` admits the posts, and `RequestBatcher` runs them with those of other requests.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import orjson
import structlog
from aiohttp import web

from modsieve.engine.host import FrontendFactory
from modsieve.errors import format_redacted_error
from modsieve.server import classify_api, perspective_api
from modsieve.server.api_descriptions import (
    OPENAPI_PATH,
    build_discovery_document,
    build_openapi_document,
)
from modsieve.server.api_error import ApiError
from modsieve.server.authentication import check_api_key
from modsieve.server.classifier import AsyncClassifier
from modsieve.server.config import ServerConfig
from modsieve.server.listener import ConnectionLimiter, serve_application
from modsieve.server.metrics import ServerMetrics
from modsieve.server.probes import create_probe_application
from modsieve.server.request_body import BodyReader

_Operation = Callable[[AsyncClassifier, dict[str, Any], float], Awaitable[dict[str, Any]]]

_OPERATIONS: dict[str, _Operation] = {
    classify_api.CLASSIFY_PATH: classify_api.classify_posts,
    perspective_api.ANALYZE_PATH: perspective_api.analyze_comment,
}
_ERROR_HEADERS = {
    401: {"WWW-Authenticate": 'Bearer realm="modsieve"'},
    405: {"Allow": "POST"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}
_MAX_BUSY_CONNECTION_FRACTION = 0.75  # the others can always be closed to admit a probe
_DRAIN_POLL_SECONDS = 0.01

log = structlog.get_logger()


class HttpServer:
    """Create it inside a running event loop, and `await run()`.

    Args:
        config: The server's settings.
        frontend_factory: The engine.
        limiter: By default, one with the default limits.

    Attributes:
        port: The port that is open, once `run` has opened it.
    """

    def __init__(
        self,
        config: ServerConfig,
        frontend_factory: FrontendFactory,
        limiter: ConnectionLimiter | None = None,
    ) -> None:
        self.metrics = ServerMetrics()
        self.port: int | None = None
        self._config = config
        self._limiter = limiter or ConnectionLimiter()
        max_requests = int(_MAX_BUSY_CONNECTION_FRACTION * self._limiter.max_connections)
        self._classifier = AsyncClassifier(config, frontend_factory, self.metrics, max_requests)
        self._body_reader = BodyReader(config)
        self._active_request_count = 0
        self._stop_requested = asyncio.Event()
        self.metrics.ready.set_function(lambda: self.get_status() == "ready")
        self.metrics.connections.set_function(lambda: len(self._limiter.transports))

    def stop(self) -> None:
        """Ask `run` to refuse new requests, finish those in progress, and return."""
        self._stop_requested.set()

    def get_status(self) -> str:
        """Return `loading`, `ready` or `draining`."""
        if self._stop_requested.is_set():
            return "draining"
        return "ready" if self._classifier.is_loaded else "loading"

    async def run(self) -> None:
        """Serve until `stop` is called, or raise the models' fatal error."""
        config = self._config
        app = self._create_application()
        async with serve_application(
            app, config.http_host, config.http_port, self._limiter
        ) as port:
            self.port = port
            tasks = [
                asyncio.create_task(self._classifier.run()),
                asyncio.create_task(self._drain_after_stop()),
            ]
            try:
                finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in finished_tasks:
                    task.result()
            finally:
                self.stop()
                self._classifier.close()
                for task in tasks:
                    task.cancel()

    async def _drain_after_stop(self) -> None:
        await self._stop_requested.wait()
        log.info("draining", requests=self._active_request_count)
        deadline = time.monotonic() + self._config.drain_timeout_seconds
        while self._active_request_count or self._limiter.has_unsent_data():
            if time.monotonic() > deadline:
                log.warning("drain_timed_out", requests=self._active_request_count)
                return
            await asyncio.sleep(_DRAIN_POLL_SECONDS)

    def _create_application(self) -> web.Application:
        app = create_probe_application(self.metrics.registry, self.get_status)
        for path in _OPERATIONS:
            app.router.add_route("*", path, partial(self._handle_operation, path))
        app.router.add_get(OPENAPI_PATH, self._handle_openapi)
        app.router.add_get(perspective_api.DISCOVERY_PATH, _handle_discovery)
        app.router.add_post(perspective_api.SUGGEST_SCORE_PATH, _handle_suggest_score)
        app.router.add_route("*", "/{path:.*}", _handle_unknown_route)
        return app

    async def _handle_operation(self, path: str, request: web.Request) -> web.Response:
        self._active_request_count += 1
        try:
            response = _create_response(await self._run_operation(_OPERATIONS[path], request))
        except Exception as error:
            response = _create_error_response(request, _convert_error(error))
        finally:
            self._active_request_count -= 1
        self.metrics.requests.labels(path, response.status).inc()
        if self._stop_requested.is_set():
            response.force_close()
        return response

    async def _run_operation(self, operation: _Operation, request: web.Request) -> dict[str, Any]:
        arrival_time = time.monotonic()
        if request.method != "POST":
            raise ApiError(405, "method_not_allowed", "this route accepts only POST")
        if self._config.api_key is not None:
            check_api_key(request, self._config.api_key)
        status = self.get_status()
        if status != "ready":
            raise ApiError(503, "unavailable", f"the server is {status}: retry later")
        self._limiter.reset_idle_time(request.transport)
        async with self._body_reader.read_object(request) as document:
            with self._limiter.mark_busy(request.transport):
                return await operation(self._classifier, document, arrival_time)

    async def _handle_openapi(self, _: web.Request) -> web.Response:
        return _create_response(build_openapi_document(self._config.api_key is not None))


async def _handle_discovery(request: web.Request) -> web.Response:
    """Point the client at the address that it used, which a proxy may serve with TLS."""
    scheme = "https" if request.headers.get("X-Forwarded-Proto") == "https" else "http"
    if not request.host.isascii():
        error = ApiError(400, "invalid_request", "the Host header is not ASCII")
        return _create_error_response(request, error)
    response = _create_response(build_discovery_document(f"{scheme}://{request.host}/"))
    response.headers["Cache-Control"] = "no-store"  # it depends on the request's headers
    return response


async def _handle_suggest_score(request: web.Request) -> web.Response:
    error = ApiError(501, "unimplemented", "comments:suggestscore is not supported.")
    return _create_error_response(request, error)


async def _handle_unknown_route(request: web.Request) -> web.Response:
    error = ApiError(404, "not_found", f"no such route; {OPENAPI_PATH} lists the routes")
    return _create_error_response(request, error)


def _convert_error(error: Exception) -> ApiError:
    """Return the client's error for `error`, and log it if the server is the cause."""
    if not isinstance(error, ApiError):
        error = ApiError(500, "internal_error", format_redacted_error(error))
    if error.status == 500:
        log.error("request_failed", code=error.code, cause=str(error))
    return error


def _create_response(document: dict[str, Any], status: int = 200) -> web.Response:
    return web.Response(body=orjson.dumps(document), status=status, content_type="application/json")


def _create_error_response(request: web.Request, error: ApiError) -> web.Response:
    if request.path.startswith((f"/{perspective_api.API_VERSION}/", "/$discovery/")):
        document = perspective_api.format_error(error)
    else:
        document = classify_api.format_error(error)
    response = _create_response(document, error.status)
    response.headers.update(_ERROR_HEADERS.get(error.status, {}))
    return response
