"""The progress file, from which an interrupted replay resumes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from modsieve.errors import WorkerError
from modsieve.file_utils import write_atomically
from modsieve.stream.offset_tracker import InFlightRecord
from modsieve.stream.ranges import Range


class ReplayCheckpoint(BaseModel):
    """The aliases are the stored names."""

    model_config = ConfigDict(populate_by_name=True)

    format: Literal[1] = 1
    request: dict[str, Any]
    """Everything that determines the output. Only the same request may resume."""
    remaining_range: Range = Field(alias="left")
    total_offsets: int = Field(alias="size")
    output_bytes: int = Field(0, alias="out_bytes")
    """Anything past this in the output file was written after the last save."""
    action_counts: Counter[str] = Field(Counter(), alias="actions")
    error_counts: Counter[str] = Field(Counter(), alias="not_judged")
    """By the code that the worker would give their dead letters."""
    skipped_count: int = Field(0, alias="skipped")
    """Tombstones and filtered events."""

    def count_records(self, items: Iterable[InFlightRecord]) -> None:
        """Add processed records to the counts."""
        for item in items:
            if item.verdict:
                self.action_counts[item.verdict.action] += 1
            elif item.error:
                self.error_counts[item.error.code] += 1
            else:
                self.skipped_count += 1

    def save(self, path: Path) -> None:
        """Replace the file atomically and durably."""
        write_atomically(path, self.model_dump_json(by_alias=True).encode())


def load_checkpoint(path: Path, request: dict[str, Any]) -> ReplayCheckpoint | None:
    """Return the checkpoint at `path`, or None if there is none.

    Raises:
        WorkerError: With code `bad_progress`, if it is invalid or belongs to another request.
    """
    if not path.exists():
        return None
    try:
        checkpoint = ReplayCheckpoint.model_validate_json(path.read_bytes())
    except ValidationError:
        raise WorkerError(
            "bad_progress", f"{path} is not a progress file of this release: delete it or move it"
        ) from None
    changed_names = [
        name
        for name in request | checkpoint.request
        if checkpoint.request.get(name) != request.get(name)
    ]
    if changed_names:
        raise WorkerError(
            "bad_progress",
            f"{path} belongs to an unfinished replay with another {', '.join(changed_names)}: "
            "run that one again to finish it, or add --restart",
        )
    return checkpoint


@contextmanager
def acquire_checkpoint_lock(path: Path) -> Iterator[None]:
    """Hold the checkpoint exclusively, or raise `WorkerError` if another replay has it."""
    lock = FileLock(f"{path}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise WorkerError("bad_progress", f"another replay is using {path}") from None
    try:
        yield
    finally:
        lock.release()
        Path(lock.lock_file).unlink(missing_ok=True)
