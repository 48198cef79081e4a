"""Errors that a user can fix, and their formatting. The command line prints no traceback."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import ValidationError


class ModsieveError(Exception):
    """Base class. The message names the cause and never contains post text or a secret."""


class CodedError(ModsieveError):
    """An error with a stable `code` that is suitable for a log field or a metric label."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, str(self))


class PolicyError(ModsieveError):
    """A policy, or a file that it references, is invalid."""


class ModelError(ModsieveError):
    """A model cannot be downloaded, converted or run on this device."""


class SettingsError(ModsieveError):
    """A worker setting is invalid. The message names the setting and the fix."""


class PostError(CodedError):
    """One record is not a post that can be classified."""


class WorkerError(CodedError):
    """The worker must stop, or it could lose posts. docs/operations.md lists every code."""


def format_redacted_error(error: BaseException) -> str:
    """Format `error` for a log.

    Another library's message may quote a post, so only its type and location are included.
    """
    if isinstance(error, ModsieveError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    if not frames:
        return type(error).__name__
    return f"{type(error).__name__} at {Path(frames[-1].filename).name}:{frames[-1].lineno}"


def _join_location(location: tuple[int | str, ...]) -> str:
    return ".".join(map(str, location))


def format_validation_error(
    error: "ValidationError",
    format_location: Callable[[tuple[int | str, ...]], str] = _join_location,
) -> str:
    """Format a pydantic error as `location: message; ...`, without input values other than paths.

    Args:
        error: The error to format.
        format_location: Formats a non-empty field location. The default joins it with dots.
    """
    messages = []
    for detail in error.errors():
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            message = "no such setting"
        elif detail["type"] == "path_not_file":
            message += f" ({detail['input']})"
        if detail["loc"]:
            message = f"{format_location(detail['loc'])}: {message}"
        messages.append(message)
    return "; ".join(messages)
