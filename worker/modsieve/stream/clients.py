"""Kafka client factories with safe options, diagnosed connection errors and timeouts."""

import asyncio
import ssl
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import structlog
from aiokafka import AIOKafkaProducer, errors
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import collect_hosts, create_conn
from aiokafka.protocol.metadata import MetadataRequest

from modsieve.errors import SettingsError, WorkerError, format_redacted_error
from modsieve.stream.aiokafka_patches import (
    PRODUCE_OVERHEAD_BYTES,
    PatchedConsumer,
    PatchedProducer,
)
from modsieve.stream.plugins import load_function
from modsieve.stream.settings import PREFIX, Settings

_CLOSE_TIMEOUT_SECONDS = 3
_PROBE_TIMEOUT_SECONDS = 10
_PROBE_RETRY_SECONDS = 0.5
_TOPIC_TIMEOUT_SECONDS = 10
_MIN_REQUEST_TIMEOUT_SECONDS = 5
# Bounds the time to notice a fenced broker, an added partition or a recreated topic.
_METADATA_MAX_AGE_MS = 2000
# Azure drops a connection without notice after 240 s of inactivity.
_CONNECTION_MAX_IDLE_MS = 180_000
_MAX_PRODUCE_BATCH_BYTES = 256 << 10
# A broker that is starting or stopping also closes connections, so one disconnect is not final.
_MAX_CONSECUTIVE_DISCONNECTS = 5

log = structlog.get_logger()


@asynccontextmanager
async def broker_timeout(settings: Settings, operation: str) -> AsyncIterator[None]:
    """Limit a block of Kafka calls to `broker_timeout_seconds`; aiokafka retries many forever.

    Args:
        settings: Provides the timeout.
        operation: A verb phrase for the error message, such as "commit offsets".

    Raises:
        WorkerError: `broker_timeout` on a timeout, or `kafka_refused` on any other Kafka error.
    """
    try:
        async with asyncio.timeout(settings.broker_timeout_seconds):
            yield
    except (TimeoutError, errors.KafkaTimeoutError):
        raise WorkerError(
            "broker_timeout",
            f"Kafka at {','.join(settings.bootstrap_servers)} did not {operation} within "
            f"{settings.broker_timeout_seconds:g} s",
        ) from None
    except errors.KafkaError as error:
        raise WorkerError("kafka_refused", f"Kafka refused to {operation}: {error}") from None


@asynccontextmanager
async def open_producer(settings: Settings) -> AsyncIterator[PatchedProducer]:
    """Start an idempotent producer. An acknowledgement means all in-sync replicas have a record."""
    # Several attempts must fit within the broker timeout.
    request_timeout_seconds = max(settings.broker_timeout_seconds / 4, _MIN_REQUEST_TIMEOUT_SECONDS)
    max_batch_bytes = settings.max_output_bytes - 2 * PRODUCE_OVERHEAD_BYTES
    options = await _wait_for_broker(settings)
    producer = PatchedProducer(
        compression_type=None if settings.compression == "none" else settings.compression,
        max_batch_size=min(_MAX_PRODUCE_BATCH_BYTES, max_batch_bytes),
        max_request_size=settings.max_output_bytes,
        request_timeout_ms=_to_milliseconds(request_timeout_seconds),
        delivery_timeout_seconds=settings.broker_timeout_seconds,
        **options,
    )
    async with _run_client(producer, settings):
        yield producer


@asynccontextmanager
async def open_consumer(
    settings: Settings, *topics: str, **options: Any
) -> AsyncIterator[PatchedConsumer]:
    """Start a `read_committed` consumer of raw bytes, with automatic commits disabled.

    Args:
        settings: Connection settings and timeouts.
        topics: Topics to subscribe to.
        options: Arguments for aiokafka. The consumer joins a group only if they have `group_id`.
    """
    rebalance_timeout_seconds = settings.drain_timeout_seconds + settings.session_timeout_seconds
    defaults: dict[str, Any] = {
        "enable_auto_commit": False,
        "auto_offset_reset": "earliest",
        "isolation_level": "read_committed",
        # One fetch is in flight per broker, so a long poll of an idle partition would delay a
        # busy one.
        "fetch_max_wait_ms": 100,
        "fetch_max_bytes": 8 << 20,
        "max_batch_bytes": settings.max_batch_bytes,
        "session_timeout_ms": _to_milliseconds(settings.session_timeout_seconds),
        "heartbeat_interval_ms": _to_milliseconds(min(1, settings.session_timeout_seconds / 3)),
        "rebalance_timeout_ms": _to_milliseconds(rebalance_timeout_seconds),
        # The request timeout also applies to JoinGroup, which lasts as long as the rebalance.
        "request_timeout_ms": _to_milliseconds(rebalance_timeout_seconds + 5),
    }
    defaults |= await _wait_for_broker(settings)
    consumer = PatchedConsumer(*topics, **defaults | options)
    async with _run_client(consumer, settings):
        yield consumer


async def require_topics(producer: AIOKafkaProducer, topics: Iterable[str]) -> None:
    """Check that `topics` exist, allowing a few seconds for a new topic's metadata to propagate.

    Raises:
        WorkerError: `missing_topic`, naming every topic that is missing or not authorized.
    """

    async def check_topic(topic: str) -> str | None:
        try:
            await asyncio.wait_for(producer.partitions_for(topic), _TOPIC_TIMEOUT_SECONDS)
        except errors.TopicAuthorizationFailedError:
            return f"this user is not authorized for topic `{topic}`: grant it access"
        except (TimeoutError, errors.UnknownTopicOrPartitionError):
            return f"topic `{topic}` does not exist: create it"
        return None

    results = await asyncio.gather(*map(check_topic, topics))
    messages = [message for message in results if message]
    if messages:
        raise WorkerError("missing_topic", "; ".join(messages))


def build_connection_options(settings: Settings) -> dict[str, Any]:
    """Return the arguments that every aiokafka client takes, including the admin client."""
    return {
        "bootstrap_servers": list(settings.bootstrap_servers),
        "metadata_max_age_ms": _METADATA_MAX_AGE_MS,
        "connections_max_idle_ms": _CONNECTION_MAX_IDLE_MS,
        **_build_security_options(settings),
    }


def _build_security_options(settings: Settings) -> dict[str, Any]:
    ssl_context = None
    if "SSL" in settings.security_protocol:
        ssl_context = _create_ssl_context(settings)
    return {
        "client_id": "modsieve",
        "security_protocol": settings.security_protocol,
        "ssl_context": ssl_context,
        "sasl_mechanism": settings.sasl_mechanism,
        "sasl_plain_username": settings.sasl_username,
        "sasl_plain_password": settings.read_secret("sasl_password"),
        "sasl_oauth_token_provider": _TokenProvider(settings),
    }


def _create_ssl_context(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_file)
    except OSError as error:
        raise SettingsError(
            f"{PREFIX}SSL_CA_FILE must contain PEM certificates ({error})"
        ) from None
    if settings.ssl_cert_file:
        password = settings.read_secret("ssl_key_password") or ""  # with None, OpenSSL would prompt
        try:
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file, password)
        except OSError as error:
            raise SettingsError(
                f"{PREFIX}SSL_CERT_FILE and {PREFIX}SSL_KEY_FILE must be a PEM certificate and "
                f"its key, and an encrypted key needs the correct {PREFIX}SSL_KEY_PASSWORD "
                f"({error})"
            ) from None
    return context


class _TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Provide the OAUTHBEARER token and SASL extensions for every new connection."""

    def __init__(self, settings: Settings) -> None:
        self._extensions = dict(pair.split("=", 1) for pair in settings.oauth_extensions)
        self._fetch_token: Callable[[], object] = partial(settings.read_secret, "oauth_token")
        if settings.oauth_token_function:
            self._fetch_token = load_function(settings.oauth_token_function, "oauth_token_function")

    async def token(self) -> str:
        # Failures are raised as Kafka errors, so that the client retries.
        try:
            token = await asyncio.to_thread(self._fetch_token)
        except Exception as error:
            raise errors.AuthenticationFailedError(
                f"cannot fetch a token: {format_redacted_error(error)}"
            ) from None
        if isinstance(token, tuple) and token:  # Amazon MSK's signer returns (token, expiry)
            token = token[0]
        if not isinstance(token, str):
            raise errors.AuthenticationFailedError(
                f"expected a token string or (token, expiry), got {type(token).__name__}"
            )
        return token

    def extensions(self) -> dict[str, str]:
        return self._extensions


@asynccontextmanager
async def _run_client(client: Any, settings: Settings) -> AsyncIterator[None]:
    try:
        async with broker_timeout(settings, "initialize the client"):
            await client.start()
        yield
    finally:
        # `stop` runs in a task because it can hang, suppress a cancellation or raise a stray one.
        stop_task = asyncio.create_task(client.stop())
        stop_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.wait([stop_task], timeout=_CLOSE_TIMEOUT_SECONDS)
        stop_task.cancel()


async def _wait_for_broker(settings: Settings) -> dict[str, Any]:
    """Return `build_connection_options` for the first bootstrap server to respond.

    aiokafka's `start` tries the servers once, one at a time, and reports every cause with the same
    message. This tries them concurrently, and retries until the broker timeout.
    """
    deadline = time.monotonic() + settings.broker_timeout_seconds
    security_options = _build_security_options(settings)
    disconnect_count = 0
    has_warned = False
    while True:
        probes = [
            asyncio.create_task(_probe_server(server, settings, security_options))
            for server in settings.bootstrap_servers
        ]
        try:
            for probe in asyncio.as_completed(probes):
                result = await probe
                if isinstance(result, str):
                    return build_connection_options(settings) | {"bootstrap_servers": [result]}
                if result.code not in ("broker_unreachable", "connection_closed"):
                    raise result
                error = result
        finally:
            for task in probes:
                task.cancel()
        disconnect_count = disconnect_count + 1 if error.code == "connection_closed" else 0
        if disconnect_count >= _MAX_CONSECUTIVE_DISCONNECTS or time.monotonic() > deadline:
            raise error
        if not has_warned:
            has_warned = True
            log.warning("waiting_for_broker", cause=str(error))
        await asyncio.sleep(_PROBE_RETRY_SECONDS)


async def _probe_server(
    server: str, settings: Settings, security_options: dict[str, Any]
) -> str | WorkerError:
    """Return `server` if it answers a metadata request, or else the diagnosed error."""
    ((host, port, _),) = collect_hosts([server])
    try:
        async with asyncio.timeout(min(_PROBE_TIMEOUT_SECONDS, settings.broker_timeout_seconds)):
            connection = await create_conn(host, port, **security_options)
            try:
                response = await connection.send(MetadataRequest([]))
            finally:
                connection.close()
        if response.brokers:
            return server
        # aiokafka does not notice a rejected token, and then receives an empty broker list.
        if settings.sasl_mechanism == "OAUTHBEARER":
            raise errors.SaslAuthenticationFailed()
        raise OSError("the broker is starting")
    except (OSError, errors.KafkaError) as error:
        return _diagnose_connection_error(error, f"{host}:{port}", settings)


def _diagnose_connection_error(error: Exception, address: str, settings: Settings) -> WorkerError:
    uses_oauth = settings.sasl_mechanism == "OAUTHBEARER"
    if isinstance(error, ssl.SSLCertVerificationError):
        return WorkerError(
            "bad_certificate",
            f"the certificate of {address} is not trusted ({error.verify_message}): check "
            f"{PREFIX}SSL_CA_FILE, and that the certificate names this host",
        )
    if isinstance(error, errors.UnsupportedSaslMechanismError):
        return WorkerError(
            "authentication_failed",
            f"{address} does not support {settings.sasl_mechanism}: check {PREFIX}SASL_MECHANISM",
        )
    if isinstance(error, errors.AuthenticationFailedError):
        return WorkerError(
            "authentication_failed", f"{PREFIX}OAUTH_TOKEN_FUNCTION or _FILE: {error}"
        )
    if isinstance(error, errors.SaslAuthenticationFailed):
        cause = "wrong user name or password"
        if uses_oauth:
            cause = f"wrong or expired token, or wrong {PREFIX}OAUTH_EXTENSIONS"
        return WorkerError(
            "authentication_failed",
            f"{address} refused {settings.sasl_mechanism} authentication: {cause}",
        )
    if isinstance(error, errors.KafkaError | ssl.SSLError | ConnectionResetError):
        advice = f"check that it expects {PREFIX}SECURITY_PROTOCOL={settings.security_protocol}"
        if "SSL" in settings.security_protocol:
            advice += f", and a client certificate that it trusts ({PREFIX}SSL_CERT_FILE), if any"
        if uses_oauth:
            advice += ", and that the token is valid"
        return WorkerError("connection_closed", f"{address} closed the connection: {advice}")
    return WorkerError(
        "broker_unreachable",
        f"cannot reach Kafka at {address} ({str(error) or 'no response'}): "
        f"check {PREFIX}BOOTSTRAP_SERVERS",
    )


def _to_milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
