"""Encodes the fields that a decision copies, so that they pass through other programs unchanged.

Spreadsheets truncate long cells, convert numbers and dates, and change line breaks and encodings.
The importer therefore ignores the displayed text, and reads this payload: compressed JSON in
base64, with zlib's checksum.
"""

import base64
import zlib
from dataclasses import dataclass
from functools import cache

import orjson
from pydantic import TypeAdapter

from modsieve.decisions import Decision
from modsieve.errors import PostError
from modsieve.verdicts import Action, ReviewRecord

PAYLOAD_FIELD = "record"
MAX_PAYLOAD_BYTES = 2_000_000
"""The limit on the uncompressed JSON."""

_CHUNK_PREFIX = "v1_"  # keeps a spreadsheet from parsing a chunk as a formula or a number


@dataclass(frozen=True, slots=True)
class Payload:
    """A decision without labels, and the action that sent its post to the queue."""

    decision: Decision
    action: Action


def check_payload_size(record: ReviewRecord) -> None:
    """Raise `PostError` if `decode_payload` would refuse the payload of `record`."""
    # `audit_rate` may be set later, so allow for the digits of a float.
    size = len(_serialize(record)) + 32
    if size > MAX_PAYLOAD_BYTES:
        raise PostError(
            "row_too_long", f"text and meta need {size:,} bytes; the limit is {MAX_PAYLOAD_BYTES:,}"
        )


def encode_payload(record: ReviewRecord, max_chunk_length: int | None = None) -> list[str]:
    """Return the payload of `record` as ASCII chunks. By default there is one chunk."""
    encoded = base64.urlsafe_b64encode(zlib.compress(_serialize(record))).decode()
    step = len(encoded)
    if max_chunk_length:
        step = max_chunk_length - len(_CHUNK_PREFIX)
    return [_CHUNK_PREFIX + encoded[start : start + step] for start in range(0, len(encoded), step)]


def decode_payload(chunks: list[str]) -> Payload:
    """Invert `encode_payload`.

    Raises:
        PostError: If a chunk is missing or was modified.
    """
    encoded = "".join(chunk.strip().removeprefix(_CHUNK_PREFIX) for chunk in chunks)
    decompressor = zlib.decompressobj()
    try:
        content = decompressor.decompress(base64.urlsafe_b64decode(encoded), MAX_PAYLOAD_BYTES)
        if decompressor.eof:
            return _get_payload_adapter().validate_python(orjson.loads(content))
    except (ValueError, zlib.error):
        pass
    raise PostError(
        "bad_decision", f"`{PAYLOAD_FIELD}` was modified or truncated: restore it from the export"
    )


def _serialize(record: ReviewRecord) -> bytes:
    return orjson.dumps(Payload(Decision.on(record, {}), record.action))


@cache
def _get_payload_adapter() -> TypeAdapter[Payload]:
    return TypeAdapter(Payload)
