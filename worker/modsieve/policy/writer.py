"""Writes a policy as a directory that contains everything except the base models."""

from pathlib import Path
from typing import Any

import tomlkit

from modsieve.errors import PolicyError
from modsieve.file_utils import hash_file, write_atomically
from modsieve.policy.loader import POLICY_FILE, SHIPPED_DIRECTORY, load_policy
from modsieve.policy.schema import Policy

_ALWAYS_WRITTEN_KEYS = {"meaning", "action", "severity", "threshold"}  # the ones that users edit


def save_policy(policy: Policy, output_directory: Path, file_name: str = POLICY_FILE) -> Policy:
    """Write `policy` and copies of its files, and return it as loaded from `output_directory`.

    The TOML file is replaced last and atomically, so a running worker never sees a partial policy.

    Raises:
        ModsieveError: If a file cannot be written.
    """
    output_directory = output_directory.resolve()
    relative_paths = {
        path: _copy_into_directory(path, output_directory) for path in set(policy.iter_files())
    }
    table: dict[str, Any] = {"format": policy.format} | policy.model_dump(exclude_defaults=True)
    for name, label in policy.labels.items():
        explicit_keys = label.model_dump(include=_ALWAYS_WRITTEN_KEYS)
        table["labels"][name] = explicit_keys | table["labels"][name]
    document = tomlkit.dumps(_replace_paths(table, relative_paths))
    write_atomically(output_directory / file_name, document.encode())
    return load_policy(output_directory / file_name)


def check_not_shipped(path: Path) -> None:
    """Raise `PolicyError` if `path` is inside the package's own policies."""
    if path.resolve().is_relative_to(SHIPPED_DIRECTORY.resolve()):
        raise PolicyError("a shipped policy cannot be changed: copy it with `modsieve policy init`")


def _copy_into_directory(path: Path, directory: Path) -> str:
    """Return the file's path relative to `directory`, copying it there if it is outside."""
    if path.resolve().is_relative_to(directory):
        return path.resolve().relative_to(directory).as_posix()
    destination = directory / path.name
    digest = hash_file(path)
    if destination.exists() and hash_file(destination) != digest:
        destination = destination.with_stem(f"{path.stem}-{digest[:12]}")
    if not destination.exists():
        write_atomically(destination, path.read_bytes())
    return destination.name


def _replace_paths(value: Any, relative_paths: dict[Path, str]) -> Any:
    if isinstance(value, dict):
        return {key: _replace_paths(item, relative_paths) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_replace_paths(item, relative_paths) for item in value]
    if isinstance(value, Path):
        return relative_paths[value]
    return value
