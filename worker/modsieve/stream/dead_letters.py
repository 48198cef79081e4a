"""The dead letter that the worker publishes for a record that it cannot classify."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import orjson
from aiokafka import ConsumerRecord

from modsieve.errors import PostError
from modsieve.posts import Source
from modsieve.stream.deserializer import ORIGIN_HEADER, get_origin

Headers = list[tuple[str, bytes | None]]

_MAX_MESSAGE_CHARS = 500
_TRUNCATED_BYTES = 1024


class OriginalRecord(NamedTuple):
    """The input record that a dead letter contains."""

    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(frozen=True, slots=True)
class Cause:
    code: str
    message: str


@dataclass(frozen=True, slots=True)
class Header:
    name: str
    value: str | None
    """Base64."""


@dataclass(slots=True, kw_only=True)
class DeadLetter:
    schema: Literal[1] = 1
    error: Cause
    source: Source
    origin: str
    """`topic:partition:offset` before any redrive. It is also the dead letter's Kafka key."""
    timestamp: int | None
    """The input record's timestamp, in Unix milliseconds."""
    key: str | None
    """Base64."""
    headers: list[Header]
    value: str | None
    """Base64."""
    value_bytes: int
    """The size of the original value."""
    truncated: bool = False
    """The original did not fit: `key` and `value` are prefixes, and `headers` is empty."""

    @classmethod
    def from_record(cls, record: ConsumerRecord, error: PostError, max_bytes: int) -> "DeadLetter":
        """Build the dead letter for `record`, truncated if its JSON would exceed `max_bytes`."""
        dead_letter = cls(
            error=Cause(error.code, str(error)[:_MAX_MESSAGE_CHARS]),
            source=Source(record.topic, record.partition, record.offset),
            origin=get_origin(record),
            timestamp=record.timestamp,
            key=_encode_base64(record.key, _TRUNCATED_BYTES),
            headers=[],
            value=_encode_base64(record.value, _TRUNCATED_BYTES),
            value_bytes=len(record.value or b""),
            truncated=True,
        )
        if dead_letter.value_bytes >= max_bytes:
            return dead_letter
        complete = replace(
            dead_letter,
            key=_encode_base64(record.key),
            headers=[Header(name, _encode_base64(value)) for name, value in record.headers],
            value=_encode_base64(record.value),
            truncated=False,
        )
        if len(complete.to_json()) > max_bytes:
            return dead_letter
        return complete

    def to_json(self) -> bytes:
        """Serialize as the value of a dead-letter record."""
        return orjson.dumps(self)

    def decode_original(self) -> OriginalRecord:
        """Decode the record to redrive, with an origin header that preserves its fallback id.

        Raises:
            ValueError: If the key, the value or a header is not valid base64.
        """
        headers = [
            (header.name, _decode_base64(header.value))
            for header in self.headers
            if header.name != ORIGIN_HEADER
        ]
        headers.append((ORIGIN_HEADER, self.origin.encode()))
        return OriginalRecord(_decode_base64(self.key), _decode_base64(self.value), headers)


def _encode_base64(data: bytes | None, max_bytes: int | None = None) -> str | None:
    if data is None:
        return None
    return b64encode(data[:max_bytes]).decode()


def _decode_base64(text: str | None) -> bytes | None:
    if text is None:
        return None
    return b64decode(text, validate=True)
