"""The optional API key."""

import hashlib
import hmac

from aiohttp import web

from modsieve.server.api_error import ApiError


def check_api_key(request: web.Request, api_key: str) -> None:
    """Require `api_key` as a bearer token, or where Google's clients send a key.

    Raises:
        ApiError: With status 401, if the key is missing or wrong.
    """
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    candidates = (
        token.strip() if scheme.lower() == "bearer" else None,
        request.query.get("key"),
        request.headers.get("X-Goog-Api-Key"),
    )
    expected_digest = _hash_key(api_key)
    for candidate in candidates:
        if candidate and hmac.compare_digest(_hash_key(candidate), expected_digest):
            return
    message = "the API key is missing or wrong: send `Authorization: Bearer KEY` or `?key=KEY`"
    raise ApiError(401, "unauthorized", message)


def _hash_key(key: str) -> bytes:
    """Digests have a fixed length, so the comparison's time does not reveal the key's length."""
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
