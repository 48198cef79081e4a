"""Every security mode against a real broker, and the error for every misconfiguration."""

import base64
import json
import socket
import time

import pytest
import trustme
from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import SaslAuthenticateRequest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from modsieve.errors import SettingsError, WorkerError
from modsieve.stream.clients import build_connection_options, open_producer
from modsieve.stream.redrive import redrive
from modsieve.stream.settings import load_settings
from tests.support.kafka_broker import PASSWORD, RESTRICTED_USER, USER, write_identity
from tests.support.kafka_client import TIMEOUT

MODES = ["tls", "mutual", "plain", "scram-256", "scram-512", "token-file", "token-function", "msk"]


def build_unsigned_token(lifetime_seconds=600):
    now = int(time.time())
    claims = {"sub": USER, "iat": now - 1000, "exp": now + lifetime_seconds}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims))
    return "".join(base64.urlsafe_b64encode(part).decode().rstrip("=") + "." for part in parts)


@pytest.fixture
def mode_settings(broker, tmp_path):
    """Valid settings for every mode in `MODES`."""
    (tmp_path / "password").write_text(PASSWORD + "\n")
    (tmp_path / "token").write_text(build_unsigned_token() + "\n")
    token_module = tmp_path / "tokens.py"
    token_module.write_text(
        f"def fetch():\n    return {build_unsigned_token()!r}\n"
        "def fetch_with_expiry():\n    return fetch(), 1_900_000_000_000\n"
        "def fetch_dict():\n    return {'access_token': fetch()}\n"
    )

    def build_tls(listener, protocol, **overrides):
        return {
            "bootstrap_servers": broker.listeners[listener],
            "security_protocol": protocol,
            "ssl_ca_file": broker.ca_file,
            **overrides,
        }

    def build_sasl(mechanism, **overrides):
        return build_tls(
            "SASL", "SASL_SSL", sasl_mechanism=mechanism, sasl_username=USER, **overrides
        )

    identity = write_identity(broker.authority, "worker", tmp_path / "worker.pem", "key-secret")
    return {
        "tls": build_tls("TLS", "ssl"),
        "mutual": build_tls("MTLS", "SSL", ssl_cert_file=identity, ssl_key_password="key-secret"),
        "plain": build_sasl("PLAIN", sasl_password=PASSWORD),
        "scram-256": build_sasl("SCRAM-SHA-256", sasl_password=PASSWORD),
        "scram-512": build_sasl("SCRAM-SHA-512", sasl_password_file=tmp_path / "password"),
        "token-file": build_sasl("OAUTHBEARER", oauth_token_file=tmp_path / "token"),
        "token-function": build_sasl("OAUTHBEARER", oauth_token_function=f"{token_module}:fetch"),
        "msk": build_sasl("OAUTHBEARER", oauth_token_function=f"{token_module}:fetch_with_expiry"),
    }


@pytest.mark.parametrize("mode", MODES)
def test_worker_delivers_post(broker, start_worker, fake_models, mode_settings, mode):
    topics = broker.topics()
    broker.send(topics.input_topic, [{"id": "1", "text": "hello"}])
    assert start_worker(topics, fake_models, **mode_settings[mode]).wait_finished(1).stop() is None
    assert len(broker.read(topics.output_topic)) == 1
    assert broker.get_lag(topics) == 0


async def test_oauth_extensions_are_sent(mode_settings, monkeypatch):
    send = AIOKafkaConnection.send
    payloads = []

    def send_and_record(connection, request, **options):
        if isinstance(request, SaslAuthenticateRequest):
            payloads.append(request.prepare(connection._versions).encode())
        return send(connection, request, **options)

    monkeypatch.setattr(AIOKafkaConnection, "send", send_and_record)
    extensions = "logicalCluster=lkc-abc,identityPoolId=pool-xyz"
    async with open_producer(
        load_settings(**mode_settings["token-file"], oauth_extensions=extensions)
    ):
        pass
    assert payloads
    for payload in payloads:
        assert payload.endswith(b".\x01logicalCluster=lkc-abc\x01identityPoolId=pool-xyz\x01\x01")


def test_connection_options_meet_event_hubs_limits():
    options = build_connection_options(load_settings())
    assert options["connections_max_idle_ms"] < 240_000
    assert options["metadata_max_age_ms"] < 240_000
    assert load_settings().max_output_bytes < 1_046_528


def grant_permission(broker, operation, resource_type, *names):
    bindings = [
        AclBinding(
            resource_type,
            name,
            ResourcePatternType.LITERAL,
            f"User:{RESTRICTED_USER}",
            "*",
            operation,
            AclPermissionType.ALLOW,
        )
        for name in names
    ]
    for future in broker.admin.create_acls(bindings).values():
        future.result(TIMEOUT)


async def test_documented_grants_are_sufficient(broker, start_worker, fake_models, mode_settings):
    topics = broker.topics()
    credentials = mode_settings["plain"] | {"sasl_username": RESTRICTED_USER}
    output_topics = (topics.output_topic, topics.review_topic, topics.dead_letter_topic)
    grant_permission(broker, AclOperation.READ, ResourceType.GROUP, topics.group_id)
    grant_permission(broker, AclOperation.READ, ResourceType.TOPIC, topics.input_topic)
    grant_permission(broker, AclOperation.WRITE, ResourceType.TOPIC, *output_topics)
    broker.send(topics.input_topic, [{"text": "RUDE"}, b"{"])
    assert start_worker(topics, fake_models, **credentials).wait_finished(2).stop() is None
    assert broker.get_lag(topics) == 0

    settings = load_settings(**vars(topics) | credentials)
    grant_permission(broker, AclOperation.READ, ResourceType.TOPIC, topics.dead_letter_topic)
    grant_permission(broker, AclOperation.WRITE, ResourceType.TOPIC, topics.input_topic)
    grant_permission(broker, AclOperation.READ, ResourceType.GROUP, f"{topics.group_id}-redrive")
    assert (await redrive(settings)).sent == {"not_json": 1}


def test_missing_group_grant_is_named(broker, start_worker, fake_models, mode_settings):
    topics = broker.topics()
    credentials = mode_settings["plain"] | {"sasl_username": RESTRICTED_USER}
    output_topics = (topics.output_topic, topics.review_topic, topics.dead_letter_topic)
    grant_permission(broker, AclOperation.READ, ResourceType.TOPIC, topics.input_topic)
    grant_permission(broker, AclOperation.WRITE, ResourceType.TOPIC, *output_topics)
    assert "GroupAuthorizationFailed" in str(
        start_worker(topics, fake_models, **credentials).wait_for_exit()
    )


async def get_connection_error(settings, error_type=WorkerError):
    with pytest.raises(error_type) as raised:
        async with open_producer(load_settings(**settings)):
            pass
    return str(raised.value)


@pytest.mark.parametrize("mode", ["plain", "scram-256"])
async def test_wrong_password_is_named(mode_settings, mode):
    settings = mode_settings[mode] | {"sasl_password": "not-the-password"}
    message = await get_connection_error(settings)
    assert "wrong user name or password" in message
    assert "not-the-password" not in message


async def test_expired_token_is_named(mode_settings):
    settings = mode_settings["token-file"] | {"oauth_token": build_unsigned_token(-500)}
    assert "token" in await get_connection_error(settings)


async def test_token_of_wrong_type_is_named(mode_settings):
    settings = mode_settings["token-function"]
    settings["oauth_token_function"] += "_dict"
    assert "got dict" in await get_connection_error(settings)


async def test_untrusted_broker_certificate_is_named(mode_settings, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    settings = mode_settings["tls"] | {"ssl_ca_file": tmp_path / "other.pem"}
    assert "is not trusted" in await get_connection_error(settings)


async def test_host_name_mismatch_is_named(mode_settings):
    settings = mode_settings["tls"]
    settings["bootstrap_servers"] = settings["bootstrap_servers"].replace("127.0.0.1", "localhost")
    assert "mismatch" in await get_connection_error(settings)


async def test_untrusted_client_certificate_is_named(mode_settings, tmp_path):
    identity = write_identity(trustme.CA(), "worker", tmp_path / "untrusted.pem")
    settings = mode_settings["mutual"] | {"ssl_cert_file": identity}
    assert "client certificate" in await get_connection_error(settings)


async def test_wrong_key_password_is_named(mode_settings):
    settings = mode_settings["mutual"] | {"ssl_key_password": "wrong"}
    assert "MODSIEVE_SSL_KEY_PASSWORD" in await get_connection_error(settings, SettingsError)


async def test_wrong_protocol_is_named(broker):
    settings = {"bootstrap_servers": broker.listeners["TLS"]}
    assert "SECURITY_PROTOCOL" in await get_connection_error(settings)


async def test_unreachable_broker_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        settings = {"bootstrap_servers": address, "broker_timeout_seconds": 0.2}
        assert f"cannot reach Kafka at {address}" in await get_connection_error(settings)


async def test_frozen_bootstrap_server_does_not_block_start(broker):
    with socket.create_server(("127.0.0.1", 0)) as frozen_server:
        servers = f"127.0.0.1:{frozen_server.getsockname()[1]},{broker.bootstrap}"
        settings = load_settings(bootstrap_servers=servers, broker_timeout_seconds=4)
        async with open_producer(settings) as producer:
            assert producer.client.cluster.brokers()
