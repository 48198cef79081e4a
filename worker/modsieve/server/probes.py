"""/healthz, /readyz and /metrics."""

from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.registry import Collector


def create_probe_application(
    collector: Collector, get_status: Callable[[], str]
) -> web.Application:
    """Return an application with the three routes.

    Args:
        collector: The source of /metrics.
        get_status: The body of /readyz, whose status is 200 only for `ready`.
    """

    async def handle_health(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def handle_readiness(_: web.Request) -> web.Response:
        status = get_status()
        return web.Response(text=f"{status}\n", status=200 if status == "ready" else 503)

    async def handle_metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        return web.Response(body=generate_latest(collector), headers=headers)

    app = web.Application()
    app.router.add_get("/healthz", handle_health)
    app.router.add_get("/readyz", handle_readiness)
    app.router.add_get("/metrics", handle_metrics)
    return app
