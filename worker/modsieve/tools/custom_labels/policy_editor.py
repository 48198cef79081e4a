"""Adds or replaces one label in a policy file, and preserves the rest of its text."""

from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import InlineTable

from modsieve.errors import PolicyError
from modsieve.file_utils import write_atomically
from modsieve.policy import Label, ModelConfig, Policy, load_policy

_ALWAYS_WRITTEN_KEYS = {"meaning", "action", "severity", "threshold"}
_UNTRAINED_OPTIONAL_KEYS = ("block_threshold", "vote")


def check_label_replaceable(path: Path, policy: Policy, name: str) -> None:
    """Raise `PolicyError` if the label inherits a key that no retrained label has.

    `write_label` detects every such conflict, but only after training.
    """
    if name not in policy.labels:
        return
    local_keys = tomlkit.parse(_read_text(path)).get("labels", {}).get(name, {})
    inherited_keys = [
        key
        for key in _UNTRAINED_OPTIONAL_KEYS
        if getattr(policy.labels[name], key) is not None and key not in local_keys
    ]
    if inherited_keys:
        raise _build_inheritance_error(path, name, ", ".join(inherited_keys))


def write_label(
    path: Path, policy: Policy, name: str, label: Label, new_judge: ModelConfig | None = None
) -> list[str]:
    """Edit the policy file, validate the result, and then replace the file atomically.

    Args:
        path: The absolute path of the TOML file.
        policy: Its content when training began.
        name: The label to add or replace.
        label: Its settings. Its files must already exist in the directory of `path`.
        new_judge: The judge to add to a policy that has none. Only this label will use it.

    Returns:
        A description of every edit.

    Raises:
        PolicyError: If the edited file would differ from `policy` in any other way. The file is
            then unchanged.
    """
    text = _read_text(path)
    is_replacement = name in policy.labels
    expected_labels = {**policy.labels, name: label}
    changes = [f"{'replaced' if is_replacement else 'added'} [labels.{name}]"]
    if new_judge:
        text = _append_table(text, {"judge": new_judge.model_dump(mode="json", exclude_none=True)})
        changes.append("added [judge]")
        for other_name, other_label in policy.labels.items():
            if other_name != name and other_label.hypothesis and other_label.judge:
                text = _set_label_keys(text, other_name, {"judge": False})
                expected_labels[other_name] = other_label.model_copy(update={"judge": False})
                changes.append(f"set judge = false in [labels.{other_name}]")
    # A default value must be explicit if the label may inherit another value.
    include_defaults = is_replacement and "extend" in tomlkit.parse(text)
    values = _serialize_label(label, path.parent, include_defaults=include_defaults)
    text = _set_label_keys(text, name, values, remove_other_keys=True)

    edited_policy = _load_edited_policy(path, text, name)
    expected_policy = policy.model_copy(
        update={
            "name": edited_policy.name,
            "labels": expected_labels,
            "judge": new_judge or policy.judge,
        }
    )
    conflicting_keys = [
        key for key, value in label if getattr(edited_policy.labels[name], key) != value
    ]
    if conflicting_keys:
        raise _build_inheritance_error(path, name, ", ".join(conflicting_keys))
    if edited_policy.model_dump() != expected_policy.model_dump():
        raise PolicyError(f"{path} was modified during training: run the command again")
    write_atomically(path.resolve(), text.encode())
    return changes


def _read_text(path: Path) -> str:
    return path.read_bytes().decode("utf-8-sig")  # `read_text` would convert line endings


def _serialize_label(label: Label, directory: Path, *, include_defaults: bool) -> dict[str, Any]:
    values = label.model_dump(mode="json", include=_ALWAYS_WRITTEN_KEYS)
    values |= label.model_dump(
        mode="json", exclude_none=True, exclude_defaults=not include_defaults
    )
    for key in values.keys() & {"prototypes", "tuned"}:
        values[key] = Path(values[key]).relative_to(directory).as_posix()
    return values


def _append_table(text: str, table: dict[str, Any]) -> str:
    """Append to the end of the file, so that no comment is separated from the table below it."""
    newline = "\r\n" if "\r\n" in text else "\n"
    if not text.endswith("\n"):
        text += newline
    return text + newline + tomlkit.dumps(table).replace("\n", newline)


def _set_label_keys(
    text: str, name: str, values: dict[str, Any], *, remove_other_keys: bool = False
) -> str:
    document = tomlkit.parse(text)
    labels = document.get("labels", {})
    if name not in labels:
        if not isinstance(labels, InlineTable):
            return _append_table(text, {"labels": {name: values}})
        labels[name] = {}
    _update_table(labels[name], values, remove_other_keys)
    return tomlkit.dumps(document)


def _update_table(table: Any, values: dict[str, Any], remove_other_keys: bool) -> None:
    """Update key by key, because replacing a table would delete the comments within it."""
    if remove_other_keys:
        for key in set(table) - set(values):
            del table[key]
    for key, value in values.items():
        if isinstance(value, dict):
            if key not in table:
                table[key] = tomlkit.inline_table()  # valid under every syntax for its parent
            _update_table(table[key], value, remove_other_keys)
        elif table.get(key) != value:
            table[key] = value


def _load_edited_policy(path: Path, text: str, label_name: str) -> Policy:
    """Load `text` from a temporary file in the same directory, so that relative paths resolve."""
    candidate_path = path.with_name(f"{path.name}.candidate")
    write_atomically(candidate_path, text.encode())
    try:
        return load_policy(candidate_path)
    except PolicyError as error:
        cause = str(error).removeprefix(f"{candidate_path}: ")
        raise PolicyError(
            f"{path} is unchanged, because it would be invalid with the new labels.{label_name} "
            f"({cause}). Use another label name, or a full copy from `modsieve policy init`"
        ) from None
    finally:
        candidate_path.unlink()


def _build_inheritance_error(path: Path, name: str, keys: str) -> PolicyError:
    return PolicyError(
        f"{path}: labels.{name} inherits {keys} through `extend`, which cannot remove a key. "
        "Use another label name, or a full copy from `modsieve policy init`"
    )
