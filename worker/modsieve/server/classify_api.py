"""The request, response and error formats of `POST /v1/classify`."""

from typing import Any

from modsieve.errors import PostError
from modsieve.posts import Post
from modsieve.records import FieldMap
from modsieve.server.api_error import ApiError, redact_name
from modsieve.server.classifier import AsyncClassifier
from modsieve.server.config import MAX_POSTS_PER_REQUEST, MAX_TIMEOUT_MS

CLASSIFY_PATH = "/v1/classify"

_REQUEST_KEYS = frozenset(("posts", "timeout_ms"))
_POST_FIELDS = FieldMap()


async def classify_posts(
    classifier: AsyncClassifier, document: dict[str, Any], arrival_time: float
) -> dict[str, Any]:
    """Return the response to the request `document`, which arrived at `arrival_time`.

    Raises:
        ApiError: If the request is invalid, or cannot be classified.
    """
    unknown_keys = document.keys() - _REQUEST_KEYS
    if unknown_keys:
        name = redact_name(min(unknown_keys))
        message = f"`{name}` is not a request field; the fields are `posts` and `timeout_ms`"
        raise ApiError(400, "invalid_request", message)
    deadline = _compute_deadline(document.get("timeout_ms"), arrival_time)
    posts = _parse_posts(document.get("posts"))
    return {"verdicts": await classifier.classify(posts, arrival_time, deadline)}


def format_error(error: ApiError) -> dict[str, Any]:
    """Return the response body for `error`."""
    return {"error": {"code": error.code, "message": str(error)}}


def _compute_deadline(timeout_ms: Any, arrival_time: float) -> float | None:
    if timeout_ms is None:
        return None
    if type(timeout_ms) not in (int, float) or not 0 <= timeout_ms <= MAX_TIMEOUT_MS:
        message = f"`timeout_ms` must be a number from 0 to {MAX_TIMEOUT_MS:,}"
        raise ApiError(400, "invalid_request", message)
    return arrival_time + float(timeout_ms) / 1000


def _parse_posts(records: Any) -> list[Post]:
    if not isinstance(records, list):
        raise ApiError(400, "invalid_request", '`posts` must be a list, such as [{"text": "..."}]')
    if len(records) > MAX_POSTS_PER_REQUEST:
        message = f"`posts` has {len(records):,} items; the limit is {MAX_POSTS_PER_REQUEST:,}"
        raise ApiError(413, "too_many_posts", message)
    posts = []
    for index, record in enumerate(records):
        try:
            posts.append(_POST_FIELDS.to_post(record, fallback_id=str(index)))
        except PostError as error:
            status = 413 if error.code == "text_too_long" else 400
            raise ApiError(status, error.code, f"posts[{index}]: {error}") from None
    return posts
