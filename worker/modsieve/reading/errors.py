"""Errors of the file reader."""

from typing import Any

from modsieve.errors import ModsieveError, PostError


class InputError(ModsieveError):
    """A file, or one of its rows, cannot be read."""


class RowError(InputError):
    """One row cannot be read. Other rows are not affected.

    Attributes:
        source: The file or topic and the unit of `position`, as in `posts.csv, line`.
        position: The row's position in the source, usually a line number.
        cause: The error, with its code.
    """

    def __init__(self, source: str, position: int | str, cause: PostError) -> None:
        super().__init__(f"{source} {position}: {cause}")
        self.source = source
        self.position = position
        self.cause = cause

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.position, self.cause)

    def to_dict(self) -> dict[str, Any]:
        """Return the record that `classify` writes instead of this row's verdict."""
        error = {"code": self.cause.code, "message": str(self.cause)}
        return {"line": self.position, "error": error}


def build_missing_library_error(file_type: str, package: str) -> InputError:
    """Return the error for a file type whose optional library is not installed."""
    return InputError(f"reading {file_type} requires {package}: pip install 'modsieve[files]'")
