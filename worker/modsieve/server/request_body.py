"""Reads, decompresses and parses request bodies, in bounded memory and time."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from aiohttp.http import HttpProcessingError

from modsieve.errors import PostError
from modsieve.records import get_json_type_name, parse_json
from modsieve.server.api_error import ApiError, create_overload_error, redact_name
from modsieve.server.config import MAX_BODY_BYTES, MAX_JSON_VALUES, ServerConfig

_ZLIB_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}


class BodyReader:
    """Limits the size of one body, and the total size of the bodies in use."""

    def __init__(self, config: ServerConfig) -> None:
        self._config = config
        self._buffered_bytes = 0

    @asynccontextmanager
    async def read_object(self, request: web.Request) -> AsyncIterator[dict[str, Any]]:
        """Yield the request's JSON object. Its size counts as buffered until the block exits.

        Raises:
            ApiError: With status 400, 408, 413, 415 or 429.
        """
        encoding = request.headers.get("Content-Encoding", "identity").lower()
        if encoding != "identity" and encoding not in _ZLIB_WINDOW_BITS:
            raise ApiError(415, "unsupported_encoding", "Content-Encoding must be gzip or deflate")
        _check_body_size(request.content_length or 0)
        body = bytearray()
        try:
            await self._receive_body(request, body)
            if encoding != "identity":
                data = _decompress_body(body, encoding)
                self._clear_buffer(body)
                self._extend_buffer(body, data)
                del data
            yield _parse_object(bytes(body))
        finally:
            self._clear_buffer(body)

    async def _receive_body(self, request: web.Request, body: bytearray) -> None:
        if request.content.is_eof():  # a small body arrives with the headers, and needs no timer
            self._extend_buffer(body, request.content.read_nowait())
            return
        timeout = self._config.body_timeout_seconds
        try:
            async with asyncio.timeout(timeout):
                async for chunk in request.content.iter_any():
                    self._extend_buffer(body, chunk)
        except TimeoutError:
            message = f"the request body did not arrive within {timeout:g} s"
            raise ApiError(408, "body_timeout", message) from None
        except (HttpProcessingError, web.RequestPayloadError):
            raise ApiError(400, "bad_encoding", "the body's chunked encoding is invalid") from None

    def _extend_buffer(self, body: bytearray, chunk: bytes) -> None:
        _check_body_size(len(body) + len(chunk))
        if self._buffered_bytes + len(chunk) > self._config.max_buffered_bytes:
            raise create_overload_error("buffered request bodies")
        self._buffered_bytes += len(chunk)
        body.extend(chunk)

    def _clear_buffer(self, body: bytearray) -> None:
        self._buffered_bytes -= len(body)
        body.clear()


def _check_body_size(size_bytes: int) -> None:
    if size_bytes > MAX_BODY_BYTES:
        message = f"the request body is larger than {MAX_BODY_BYTES:,} bytes, uncompressed"
        raise ApiError(413, "body_too_large", message)


def _decompress_body(body: bytearray, encoding: str) -> bytes:
    error = ApiError(400, "bad_encoding", f"the request body is not one complete {encoding} stream")
    decompressor = zlib.decompressobj(_ZLIB_WINDOW_BITS[encoding])
    try:
        data = decompressor.decompress(body, MAX_BODY_BYTES + 1)
    except zlib.error:
        raise error from None
    _check_body_size(len(data))
    if not decompressor.eof or decompressor.unused_data:
        raise error
    return data


def _parse_object(data: bytes) -> dict[str, Any]:
    try:
        document = parse_json(data)
    except PostError as error:
        message = str(error).replace("the record", "the request body")
        raise ApiError(400, error.code, message) from None
    if not isinstance(document, dict):
        message = f"the request body is {get_json_type_name(document)}, not an object"
        raise ApiError(400, "not_an_object", message)
    _check_structure(document)
    return document


def _check_structure(document: dict[str, Any]) -> None:
    """Limit the value count, and reject a duplicate key: parsers disagree on its value."""
    value_count = 0
    containers: list[Any] = [document]
    while containers:
        container = containers.pop()
        value_count += len(container)
        if value_count > MAX_JSON_VALUES:
            message = f"the request body has more than {MAX_JSON_VALUES:,} JSON values"
            raise ApiError(413, "body_too_large", message)
        duplicate_keys = getattr(container, "duplicate_keys", None)  # set by parse_json
        if duplicate_keys:
            message = f"the request body has the duplicate key `{redact_name(min(duplicate_keys))}`"
            raise ApiError(400, "duplicate_key", message)
        children = container.values() if isinstance(container, dict) else container
        containers += [child for child in children if child and isinstance(child, dict | list)]
