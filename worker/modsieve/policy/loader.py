"""Finds a policy file, and resolves its `extend` chain and relative paths."""

import tomllib
from pathlib import Path
from typing import Any

from modsieve.errors import PolicyError
from modsieve.policy.schema import Policy, merge_tables, validate_policy

SHIPPED_DIRECTORY = Path(__file__).parents[1] / "policies"
POLICY_FILE = "policy.toml"
_FILE_KEYS = ("rules", "weights", "prototypes", "tuned")


def list_shipped_policies() -> list[str]:
    """Return the names of the policies in the package."""
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.toml"))


def find_policy(name_or_path: str | Path, base_directory: Path = Path()) -> Path:
    """Return the absolute path of a policy's TOML file.

    Args:
        name_or_path: A shipped policy's name, a file, or a directory that contains `policy.toml`.
        base_directory: The directory against which a relative path is resolved.

    Raises:
        PolicyError: If there is no such policy.
    """
    if isinstance(name_or_path, str) and name_or_path in list_shipped_policies():
        return SHIPPED_DIRECTORY / f"{name_or_path}.toml"
    path = base_directory / name_or_path
    if path.is_dir():
        path /= POLICY_FILE
    if not path.is_file():
        raise PolicyError(
            f"there is no policy at {path}: pass a TOML file, a directory with {POLICY_FILE}, "
            f"or one of {', '.join(list_shipped_policies())}"
        )
    return path.absolute()


def load_policy(name_or_path: str | Path) -> Policy:
    """Read and validate the policy that `find_policy` locates.

    Raises:
        PolicyError: If it is missing, unreadable or invalid.
    """
    path = find_policy(name_or_path)
    return validate_policy(_read_table(path, ()), str(path))


def _read_table(path: Path, visited_paths: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in visited_paths:
        raise PolicyError(f"{path}: `extend` leads back to this policy")
    try:
        table: dict[str, Any] = tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise PolicyError(f"{path}: {error}") from None
    table = dict(_resolve_paths(table, path.parent))
    table.setdefault("name", path.parent.name if path.name == POLICY_FILE else path.stem)
    if "extend" not in table:
        return table
    base_path = find_policy(str(table.pop("extend")), path.parent)
    base_table = _read_table(base_path, (*visited_paths, path.resolve()))
    if isinstance(table.get("rules"), list):
        table["rules"] = [*base_table.get("rules", []), *table["rules"]]
    _drop_stale_tuning(base_table, table)
    return merge_tables(base_table, table)


def _drop_stale_tuning(base_table: dict[str, Any], table: dict[str, Any]) -> None:
    """Remove `tuned` from the base labels whose `hypothesis` is overridden by `table`."""
    labels = table.get("labels")
    base_labels = base_table.get("labels")
    if not (isinstance(labels, dict) and isinstance(base_labels, dict)):
        return
    for name, label in labels.items():
        base_label = base_labels.get(name)
        if isinstance(label, dict) and isinstance(base_label, dict):
            base_hypothesis = base_label.get("hypothesis")
            if label.get("hypothesis", base_hypothesis) != base_hypothesis:
                base_label.pop("tuned", None)


def _resolve_paths(value: Any, directory: Path, key: str = "") -> Any:
    """Make paths absolute, so that they stay valid when a policy elsewhere extends this one."""
    if isinstance(value, dict):
        return {name: _resolve_paths(item, directory, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_resolve_paths(item, directory, key) for item in value]
    if not isinstance(value, str):
        return value
    is_local_model = key == "model" and (directory / value).is_dir()
    if key in _FILE_KEYS or is_local_model:
        return str(directory / value)
    return value
