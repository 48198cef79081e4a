"""Reads modsieve's stored records: verdicts and moderators' decisions."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from modsieve.decisions import META_KEY
from modsieve.errors import PostError
from modsieve.posts import Post, replace_surrogates
from modsieve.verdicts import Verdict

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def is_verdict(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has the keys of a verdict."""
    return "policy" in record and "action" in record and "schema" in record


def is_decision(record: Mapping[str, Any]) -> bool:
    """Return whether `record` has the keys of a decision."""
    return "verdict_id" in record


def is_error_line(record: Any) -> bool:
    """Return whether `record` is what `classify` writes to a pipe for a line without a verdict."""
    return isinstance(record, dict) and record.keys() == {"line", "error"}


def to_verdict(record: Any) -> Verdict:
    """Validate a stored verdict. Raise `PostError` with the code bad_schema or bad_verdict."""
    from pydantic import ValidationError  # deferred, because the import is slow

    if isinstance(record, Mapping):
        _check_schema_version(record)
    try:
        return _get_verdict_adapter().validate_python(record)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the record"
        message = f"not a verdict ({location}: {first_error['msg']})"
        raise PostError("bad_verdict", message) from None


def add_decision_metadata(post: Post, record: Mapping[str, Any]) -> None:
    """Move a decision's fields to `post.meta[META_KEY]`. In a table, they are all strings.

    Raises:
        PostError: With the code bad_schema or bad_decision.
    """
    _check_schema_version(record)
    audit_rate = _parse_audit_rate(record.get("audit_rate"))
    verdict_id = record["verdict_id"]
    if verdict_id == "" or not isinstance(verdict_id, str | int | float):
        raise PostError(
            "bad_decision", "`verdict_id` is empty or not a string: copy the review record's `id`"
        )
    post.meta[META_KEY] = {
        "verdict_id": replace_surrogates(str(verdict_id)),
        "moderator": post.meta.pop("moderator", None),
        "audit_rate": audit_rate,
    }
    for key in ("schema", "verdict_id", "audit_rate"):
        post.meta.pop(key, None)
    if "community" in record and post.meta.get("community") in (None, ""):
        post.meta.pop("community", None)


def _parse_audit_rate(value: Any) -> float | None:
    if value in (None, ""):
        return None
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(value) <= 1:
            return float(value)
    raise PostError("bad_decision", "`audit_rate` must be above 0 and at most 1, or absent")


def _check_schema_version(record: Mapping[str, Any]) -> None:
    if record.get("schema", 1) not in (1, "1", "1.0"):
        raise PostError("bad_schema", "`schema` is not 1, the only version that this release reads")


@cache
def _get_verdict_adapter() -> "TypeAdapter[Verdict]":
    from pydantic import TypeAdapter

    return TypeAdapter(Verdict)
