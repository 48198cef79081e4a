"""Worker settings, from environment variables (`MODSIEVE_GROUP_ID`) and flags (`--group-id`)."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BeforeValidator,
    Field,
    FilePath,
    SecretStr,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from modsieve.errors import SettingsError, format_validation_error

PREFIX = "MODSIEVE_"
_TRACE_HEADERS = (
    "traceparent", "tracestate", "baggage", "b3", "x-b3-*", "uber-trace-id", "x-datadog-*",
    "x-amzn-trace-id", "sentry-trace", "x-request-id",
)  # fmt: skip
# Variables with the prefix that are read outside of `Settings`.
_NON_SETTING_VARIABLES = ("cache_dir", "test_kafka")
_MAX_PORT = 65_535
_ADDRESS_PATTERN = re.compile(r"(?:[\w.-]+|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?")
_TOPIC_PATTERN = re.compile(r"[A-Za-z0-9._-]{1,249}")
# RFC 7628, section 3.1. The key `auth` is reserved for the token.
_OAUTH_EXTENSION_PATTERN = re.compile(r"(?!auth=)[A-Za-z]+=[\x20-\x7e]+")


def _split_commas(value: Any) -> Any:
    """Split a comma-separated string into its non-empty items. Other values are unchanged."""
    if not isinstance(value, str):
        return value
    return [item.strip() for item in value.split(",") if item.strip()]


def _field(default: Any, description: str, **constraints: Any) -> Any:
    return Field(default, description=description, **constraints)


Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_commas)]
Uppercase = BeforeValidator(str.upper)
Lowercase = BeforeValidator(str.lower)
SecurityProtocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
SaslMechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


class Settings(BaseSettings):
    """All worker settings. Each field's description is its flag's help text."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    # Topics
    bootstrap_servers: Names = _field(("localhost:9092",), "brokers, as host:port", min_length=1)
    group_id: str = _field("modsieve", "consumer group", min_length=1)
    input_topic: Names = _field(("posts",), "topics to consume", min_length=1)
    output_topic: str = _field("verdicts", "topic for every verdict")
    review_topic: str = _field("review", "topic for verdicts that need review, with the text")
    dead_letter_topic: str = _field("dead-letters", "topic for records that cannot be classified")
    start_from: Annotated[Literal["earliest", "latest"], Lowercase] = _field(
        "earliest", "initial offset of a new group: earliest or latest"
    )
    compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"], Lowercase] = _field(
        "none", "output codec: none, gzip, snappy, lz4 or zstd"
    )

    # Models
    policy: str = _field("default", "fast, default, thorough, or a policy file or directory")
    policy_poll_seconds: float = _field(2, "interval between policy reload checks; 0: never", ge=0)
    device: str = _field("auto", "auto, cpu, cuda or cuda:N")
    precision: str = _field("auto", "auto, int8, bf16, fp16 or fp32")
    threads: int | None = _field(None, "model threads; by default, the CPU quota", ge=1)
    processes: int | None = _field(
        None, "frontend processes; by default 1 on a CPU, and from the CPU quota on a GPU", ge=1
    )

    # Input
    text_field: Names = _field(("text",), "dotted paths to the text", min_length=1)
    id_field: Names = _field(("id",), "dotted paths to the parts of the id", min_length=1)
    amr_field: str = _field("amr", "dotted path to the post's AMR graph")
    meta_field: Names = _field(("meta",), "dotted paths to values copied to the verdict's meta")
    community_field: str = _field("community", "dotted path to the post's community")
    value_format: Annotated[Literal["json", "text"], Lowercase] = _field("json", "json or text")
    decoder: str | None = _field(None, "custom function from bytes to a record, as module:function")
    filter: Names = _field((), "conditions that a record must meet: path=value|value, or path")
    pass_headers: Names = _field(_TRACE_HEADERS, "headers copied to the output; * is a wildcard")

    # Security
    security_protocol: Annotated[SecurityProtocol, Uppercase] = _field(
        "PLAINTEXT", "PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL"
    )
    ssl_ca_file: FilePath | None = _field(None, "PEM CA certificates; by default, the system's")
    ssl_cert_file: FilePath | None = _field(None, "PEM client certificate, for mutual TLS")
    ssl_key_file: FilePath | None = _field(None, "PEM private key, if not in the certificate file")
    ssl_key_password: SecretStr | None = _field(None, "password of the private key")
    ssl_key_password_file: FilePath | None = _field(None, "file that contains the key's password")
    sasl_mechanism: Annotated[SaslMechanism, Uppercase] = _field(
        "PLAIN", "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER"
    )
    sasl_username: str | None = _field(None, "user name for PLAIN and SCRAM")
    sasl_password: SecretStr | None = _field(None, "password for PLAIN and SCRAM")
    sasl_password_file: FilePath | None = _field(None, "file that contains the password")
    oauth_token: SecretStr | None = _field(None, "token for OAUTHBEARER")
    oauth_token_file: FilePath | None = _field(None, "token file, read for every connection")
    oauth_token_function: str | None = _field(None, "module:function that returns a valid token")
    oauth_extensions: Names = _field((), "SASL extensions for OAUTHBEARER, as key=value")
    api_key: SecretStr | None = _field(None, "key that HTTP classification requests must present")

    # Limits and timeouts
    batch_posts: int = _field(512, "maximum posts in a micro-batch", ge=1)
    batch_tokens: int = _field(16_384, "token count at which a micro-batch is full", ge=1)
    batch_wait_ms: float = _field(4, "maximum wait for a micro-batch to fill", ge=0, le=10_000)
    judge_queue_tokens: int | None = _field(
        None, "maximum tokens queued for the judge; by default, four judge batches", ge=1
    )
    recheck_rate: float = _field(
        0.002, "fraction of early exits that the judge rechecks when idle", ge=0, le=1
    )
    max_record_bytes: int = _field(2 << 20, "a larger input record is a dead letter", ge=1)
    max_batch_bytes: int = _field(
        128 << 20, "exit if an input batch decompresses to more than this", ge=1, le=2**31
    )
    max_output_bytes: int = _field(1_000_000, "maximum size of a produce request", ge=16_384)
    max_model_failures: int = _field(20, "maximum consecutive posts that fail in a model", ge=1)
    broker_timeout_seconds: float = _field(60, "exit if Kafka is unresponsive for this long", gt=0)
    drain_timeout_seconds: float = _field(
        20, "time to finish records in flight at a shutdown or rebalance", gt=0
    )
    session_timeout_seconds: float = _field(10, "consumer group session timeout", ge=1)
    stall_timeout_seconds: float = _field(300, "exit if one model step takes this long", gt=0)

    # Monitoring
    http_port: int | None = _field(
        None, "port for /healthz, /readyz and /metrics; unset: no server", ge=0, le=_MAX_PORT
    )
    http_host: str = _field("0.0.0.0", "address that the server listens on")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], Lowercase] = _field(
        "info", "debug, info, warning or error"
    )

    @field_validator("bootstrap_servers")
    @classmethod
    def _validate_addresses(cls, servers: tuple[str, ...]) -> tuple[str, ...]:
        # Cloud consoles often prefix the address with the listener name.
        addresses = tuple(re.sub(r"^\w+://", "", server) for server in servers)
        for address in addresses:
            match = _ADDRESS_PATTERN.fullmatch(address)
            if not match or int(match["port"] or 0) > _MAX_PORT:
                raise ValueError("expected host:port, with commas between brokers")
        return addresses

    @field_validator("input_topic", "output_topic", "review_topic", "dead_letter_topic")
    @classmethod
    def _validate_topic_names(cls, value: str | tuple[str, ...]) -> str | tuple[str, ...]:
        names = [value] if isinstance(value, str) else value
        if not all(map(_TOPIC_PATTERN.fullmatch, names)):
            raise ValueError("a topic name has only letters, digits, `.`, `_` and `-`")
        return value

    @field_validator("oauth_extensions")
    @classmethod
    def _validate_oauth_extensions(cls, extensions: tuple[str, ...]) -> tuple[str, ...]:
        if not all(map(_OAUTH_EXTENSION_PATTERN.fullmatch, extensions)):
            raise ValueError(
                "expected key=value pairs, where a key has only letters and is not `auth`, "
                "and a value is printable ASCII"
            )
        keys = {extension.partition("=")[0] for extension in extensions}
        if len(keys) < len(extensions):
            raise ValueError("a key is repeated")
        return extensions

    @field_serializer("meta_field")
    def _serialize_meta_field(self, paths: tuple[str, ...]) -> str:
        # Replay checkpoints store this setting as a string.
        return ",".join(paths)

    @model_validator(mode="after")
    def _validate_topics(self) -> Self:
        overlapping_topics = set(self.input_topic) & set(self.output_topics)
        if overlapping_topics:
            raise ValueError(
                f"{PREFIX}INPUT_TOPIC names `{min(overlapping_topics)}`, which is also an output "
                "topic, so the worker would consume its own output: use different topics"
            )
        if len(set(self.output_topics)) < len(self.output_topics):
            raise ValueError(
                f"{PREFIX}OUTPUT_TOPIC, {PREFIX}REVIEW_TOPIC and {PREFIX}DEAD_LETTER_TOPIC "
                "must be three different topics"
            )
        return self

    @model_validator(mode="after")
    def _validate_value_format(self) -> Self:
        if self.value_format == "text" and (self.decoder or self.filter):
            raise ValueError(f"{PREFIX}VALUE_FORMAT=text takes no decoder or filter: unset one")
        return self

    @model_validator(mode="after")
    def _validate_tls(self) -> Self:
        if "SSL" not in self.security_protocol and (self.ssl_ca_file or self.ssl_cert_file):
            raise ValueError(
                f"certificates are set but unused: set {PREFIX}SECURITY_PROTOCOL to SSL or SASL_SSL"
            )
        if self.ssl_key_file and not self.ssl_cert_file:
            raise ValueError(f"{PREFIX}SSL_KEY_FILE requires {PREFIX}SSL_CERT_FILE")
        return self

    @model_validator(mode="after")
    def _validate_sasl(self) -> Self:
        has_token = bool(self.oauth_token or self.oauth_token_file or self.oauth_token_function)
        has_password = bool(self.sasl_password or self.sasl_password_file)
        if "SASL" not in self.security_protocol:
            if has_token or has_password or self.oauth_extensions:
                raise ValueError(
                    f"credentials are set but unused: set {PREFIX}SECURITY_PROTOCOL to SASL_SSL"
                )
        elif self.sasl_mechanism == "OAUTHBEARER":
            if not has_token:
                raise ValueError(
                    f"OAUTHBEARER requires {PREFIX}OAUTH_TOKEN, or its _FILE or _FUNCTION"
                )
        elif self.oauth_extensions:
            raise ValueError(
                f"{PREFIX}OAUTH_EXTENSIONS requires {PREFIX}SASL_MECHANISM=OAUTHBEARER"
            )
        elif not (self.sasl_username and has_password):
            raise ValueError(
                f"{self.sasl_mechanism} requires {PREFIX}SASL_USERNAME, and "
                f"{PREFIX}SASL_PASSWORD or {PREFIX}SASL_PASSWORD_FILE"
            )
        return self

    @property
    def output_topics(self) -> tuple[str, str, str]:
        """The verdict, review and dead-letter topics."""
        return self.output_topic, self.review_topic, self.dead_letter_topic

    def read_secret(self, name: str) -> str | None:
        """Return the secret setting `name`, or else the current content of `{name}_file`.

        Trailing line breaks are removed from a file's content.

        Raises:
            SettingsError: If the file cannot be read.
        """
        value = getattr(self, name)
        if value:
            return str(value.get_secret_value())
        path = getattr(self, f"{name}_file", None)
        if path is None:
            return None
        try:
            return str(path.read_text("utf-8-sig").rstrip("\r\n"))
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "not UTF-8 text")
            raise SettingsError(f"{PREFIX}{name.upper()}_FILE: {path}: {cause}") from None


def load_settings(flags: Sequence[str] = (), **values: Any) -> Settings:
    """Load settings from `values`, `flags` and the environment, in that order of precedence.

    Args:
        flags: Command-line arguments, such as `["--group-id", "a"]`.
        **values: Settings by field name. None means unset.

    Raises:
        SettingsError: If a flag is unknown or a setting is invalid.
    """
    arguments, unknown_flags = _build_parser().parse_known_args(flags)
    if unknown_flags:
        flag_name = unknown_flags[0].partition("=")[0]  # the value may be a secret
        raise SettingsError(
            f"{flag_name} is not a flag; `modsieve run --help` lists the flags "
            "(secrets are read from the environment or a file)"
        )
    overrides = {name: value for name, value in values.items() if value is not None}
    try:
        return Settings(**vars(arguments) | overrides)
    except ValidationError as error:
        raise SettingsError(format_validation_error(error, _format_location)) from None


def find_unknown_variables() -> list[str]:
    """List the `MODSIEVE_` environment variables that are not settings.

    They are probably typos, but not errors, because Kubernetes defines such names for services.
    """
    names = {name.removeprefix(PREFIX).lower() for name in os.environ if name.startswith(PREFIX)}
    valid_names = {*Settings.model_fields, *_NON_SETTING_VARIABLES}
    return sorted(PREFIX + name.upper() for name in names - valid_names)


def _format_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _format_location(location: tuple[int | str, ...]) -> str:
    name = str(location[0])
    return f"{PREFIX}{name.upper()} ({_format_flag(name)})"


def _build_parser() -> argparse.ArgumentParser:
    # pydantic-settings' CLI source cannot replace this parser: it still accepts the flag of a
    # suppressed secret, and it parses the value `null` as None.
    parser = argparse.ArgumentParser(
        "modsieve run",
        usage="%(prog)s [--setting VALUE ...]",
        description="Consumes posts from Kafka and produces one verdict per post. Every flag is "
        f"also an environment variable: --group-id is {PREFIX}GROUP_ID. Lists take commas.",
        argument_default=argparse.SUPPRESS,
        allow_abbrev=False,
    )
    for name, field in Settings.model_fields.items():
        if SecretStr in get_args(field.annotation):
            continue  # a command line is visible to every user of the machine
        default = field.default
        options: dict[str, Any] = {"metavar": "VALUE"}
        if isinstance(default, tuple):
            default = ",".join(default)
            options = {"metavar": "LIST", "action": "extend", "type": _split_commas}
        help_text = f"{field.description}"
        if default not in (None, ""):
            help_text += f" [{default}]"
        parser.add_argument(_format_flag(name), help=help_text, **options)
    return parser
