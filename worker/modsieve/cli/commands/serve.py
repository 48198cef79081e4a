"""`modsieve serve`."""

from dataclasses import fields
from typing import TYPE_CHECKING, Annotated, Any

import typer

from modsieve.cli.service import prepare_service
from modsieve.errors import SettingsError

if TYPE_CHECKING:
    from modsieve.server.config import ServerConfig
    from modsieve.stream.settings import Settings

app = typer.Typer()


def _define_option(help_text: str) -> Any:
    return typer.Option(help=help_text, show_default=False)


@app.command("serve")
def run_server(
    context: typer.Context,
    http_port: Annotated[int | None, _define_option("Port to listen on; 0: any.")] = None,
    http_host: Annotated[str | None, _define_option("Address; 127.0.0.1 by default.")] = None,
    policy: Annotated[
        str | None, _define_option("fast, default, thorough, or a policy file or directory.")
    ] = None,
    policy_poll_seconds: Annotated[
        float | None, _define_option("Interval between policy reload checks; 0: never.")
    ] = None,
    device: Annotated[str | None, _define_option("auto, cpu, cuda or cuda:N.")] = None,
    precision: Annotated[str | None, _define_option("auto, int8, bf16, fp16 or fp32.")] = None,
    threads: Annotated[int | None, _define_option("Model threads.")] = None,
    batch_posts: Annotated[int | None, _define_option("Maximum posts in a micro-batch.")] = None,
    batch_tokens: Annotated[
        int | None, _define_option("Token count at which a micro-batch is full.")
    ] = None,
    batch_wait_ms: Annotated[
        float | None, _define_option("Maximum wait for a micro-batch under concurrent load.")
    ] = None,
    judge_queue_tokens: Annotated[
        int | None, _define_option("Maximum tokens queued for the judge.")
    ] = None,
    recheck_rate: Annotated[
        float | None, _define_option("Fraction of early exits that the judge rechecks when idle.")
    ] = None,
    max_model_failures: Annotated[
        int | None, _define_option("Maximum consecutive posts that fail in a model.")
    ] = None,
    drain_timeout_seconds: Annotated[
        float | None, _define_option("Time to finish requests in progress at a shutdown.")
    ] = None,
    stall_timeout_seconds: Annotated[
        float | None, _define_option("Exit if one model step takes this long.")
    ] = None,
    log_level: Annotated[str | None, _define_option("debug, info, warning or error.")] = None,
) -> None:
    """Classify posts over HTTP, without Kafka.

    Every flag is also an environment variable: --http-port is MODSIEVE_HTTP_PORT. If
    MODSIEVE_API_KEY is set, classification requests must present it.
    """
    from modsieve.stream.settings import load_settings

    settings = load_settings(**context.params)
    config = build_server_config(settings)
    source = prepare_service(settings)
    from modsieve.engine.host import EngineHost
    from modsieve.server.http_server import HttpServer
    from modsieve.server.process import run_service

    host = EngineHost(source, settings.policy_poll_seconds, settings.judge_queue_tokens)
    run_service(lambda: HttpServer(config, host))


def build_server_config(settings: "Settings") -> "ServerConfig":
    """Select the server's settings. Unlike the worker's probes, it listens on loopback by default.

    Raises:
        SettingsError: If the port is unset, or the API key is blank.
    """
    from modsieve.server.config import ServerConfig

    if settings.http_port is None:
        raise SettingsError("MODSIEVE_HTTP_PORT (--http-port) is required")
    values = settings.model_dump(include={field.name for field in fields(ServerConfig)})
    if "http_host" not in settings.model_fields_set:
        del values["http_host"]
    elif not settings.http_host:  # asyncio would listen on every interface
        raise SettingsError("MODSIEVE_HTTP_HOST (--http-host) is empty")
    if settings.api_key is not None:
        # A secret that was created from a file often ends with a line break.
        values["api_key"] = settings.api_key.get_secret_value().strip()
        if not values["api_key"]:
            raise SettingsError("MODSIEVE_API_KEY is blank: set a key, or unset the variable")
    return ServerConfig(**values)
