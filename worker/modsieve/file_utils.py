"""File hashing and atomic writes."""

import hashlib
import os
from pathlib import Path

from modsieve.errors import ModsieveError


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` with `content`, creating its directory. Readers never see a partial file.

    Raises:
        ModsieveError: If the file cannot be written.
    """
    partial_path = Path(f"{path}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial_path.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file)
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)
    except OSError as error:
        raise ModsieveError(f"cannot write {path}: {error.strerror}") from None
