import asyncio
import threading

import pytest
from prometheus_client import CollectorRegistry

from modsieve.errors import WorkerError
from modsieve.server.endpoints import serve_endpoints
from modsieve.server.listener import ConnectionLimiter
from tests.support.fake_models import FakeModels
from tests.support.http_server import run_server, wait_until
from tests.support.logs import capture_logs

PARTIAL_REQUEST = b"POST /v1/classify HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n{"


async def exchange_bytes(server, data):
    """Send `data`, and return the first bytes of the response, or b"" if the server closes."""
    reader, writer = await asyncio.open_connection("127.0.0.1", server.server.port)
    try:
        writer.write(data)
        return await asyncio.wait_for(reader.read(4096), 10)
    finally:
        writer.close()


async def test_request_is_refused_while_loading():
    may_load = threading.Event()

    class SlowModels(FakeModels):
        def load(self):
            may_load.wait()
            return super().load()

    async with run_server(SlowModels(), initial_status="loading") as server:
        response = await server.classify("hello")
        may_load.set()
    assert response.status == 503
    assert response.headers["Retry-After"] == "1"


@pytest.mark.parametrize(
    ("max_connections", "settings", "request_count", "texts"),
    [
        (4, {}, 3, ["UNCERTAIN"]),
        (None, {}, 4, ["UNCERTAIN " * 25] * 700),
        (None, {"max_buffered_bytes": 40}, 1, ["UNCERTAIN"]),
    ],
    ids=["requests", "tokens", "bytes"],
)
async def test_full_server_returns_429(max_connections, settings, request_count, texts):
    async with run_server(limiter=ConnectionLimiter(max_connections), **settings) as server:
        tasks = [await server.start_blocked_request(*texts) for _ in range(request_count)]
        response = await server.classify("hello")
        assert response.status == 429
        assert response.headers["Retry-After"] == "1"
        for task in tasks:
            task.cancel()
        server.models.judge_may_finish.set()
        await wait_until(lambda: server.get_metric("http_pending_requests") == 0)
        assert (await server.classify("hello")).status == 200


async def test_drain_finishes_started_requests(server):
    blocked_task = await server.start_blocked_request()
    server.server.stop()
    assert (await server.classify("hello")).status == 503
    async with server.session.get("/readyz") as response:
        assert await response.text() == "draining\n"
    server.models.judge_may_finish.set()
    assert (await blocked_task).status == 200
    await server.task


async def test_drain_timeout_returns_503():
    async with run_server(drain_timeout_seconds=0.01) as server:
        blocked_task = await server.start_blocked_request()
        server.server.stop()
        assert (await blocked_task).status == 503
        await server.task


async def test_broken_model_stops_server(server):
    server.models.is_broken = True
    assert (await server.classify("hello")).status == 503
    with pytest.raises(WorkerError) as raised:
        await server.task
    assert raised.value.code == "model_broken"


async def test_stalled_model_stops_server():
    may_return = threading.Event()
    async with run_server(stall_timeout_seconds=0.01) as server:
        server.models.run_screen = lambda _: may_return.wait()
        assert (await server.classify("hello")).status == 503
        with pytest.raises(WorkerError) as raised:
            await server.task
    may_return.set()
    assert raised.value.code == "stalled"


async def test_slow_body_returns_408():
    async with run_server(body_timeout_seconds=0.01) as server:
        assert (await exchange_bytes(server, PARTIAL_REQUEST)).startswith(b"HTTP/1.1 408")


async def test_malformed_http_is_not_quoted(server):
    response = await exchange_bytes(server, b"POST /?key=secret text HTTP/1.1\r\n\r\n")
    assert b" 400 " in response
    assert b"secret" not in response


async def test_idle_timeout_skips_busy_connection():
    async with run_server(limiter=ConnectionLimiter(idle_timeout_seconds=0.2)) as server:
        blocked_task = await server.start_blocked_request()
        assert await exchange_bytes(server, b"GET /hea") == b""
        server.models.judge_may_finish.set()
        assert (await blocked_task).status == 200


async def test_connection_limit_closes_oldest_idle_connection():
    async with run_server(limiter=ConnectionLimiter(2)) as server:
        blocked_task = await server.start_blocked_request()
        idle_task = asyncio.create_task(exchange_bytes(server, b""))
        await wait_until(lambda: server.get_metric("http_connections") == 2)
        async with server.session.get("/healthz") as response:
            assert response.status == 200
        assert await idle_task == b""
        server.models.judge_may_finish.set()
        assert (await blocked_task).status == 200


async def test_used_port_is_an_error():
    arguments = (CollectorRegistry(), lambda: "ready")
    with capture_logs() as events:
        async with serve_endpoints("127.0.0.1", 0, *arguments):
            with pytest.raises(WorkerError, match="MODSIEVE_HTTP_PORT"):
                async with serve_endpoints("127.0.0.1", events[0]["port"], *arguments):
                    pass
