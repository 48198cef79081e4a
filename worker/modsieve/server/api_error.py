"""The error that a route returns to its client."""

import re
from typing import Any

from modsieve.errors import ModsieveError

_IDENTIFIER = re.compile(r"[\w@-]{1,48}", re.ASCII)


class ApiError(ModsieveError):
    """A request failed. The message contains no post text.

    Args:
        status: The HTTP status.
        code: A stable identifier of the cause.
        message: The cause, for a person.
        details: Additional fields for Perspective's `error.details`.
    """

    def __init__(
        self, status: int, code: str, message: str, details: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.details = details or {}


def create_overload_error(limit_name: str) -> ApiError:
    """Return the 429 error for a request that would exceed the limit on `limit_name`."""
    return ApiError(429, "overloaded", f"the server is at its limit of {limit_name}: retry later")


def redact_name(name: str | int) -> str:
    """Return a client's field name for an error message, unless it could be a post's text."""
    return str(name) if _IDENTIFIER.fullmatch(str(name)) else "<redacted>"
