"""The settings that differ between two policies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modsieve.file_utils import hash_file
from modsieve.policy import Policy
from modsieve.rules.loader import load_policy_rules

_MAX_LISTED_ITEMS = 8
_MAX_NUMBERS_SHOWN = 3
_RULE_EXAMPLE_KEYS = {"matches", "misses"}
_SUMMARY_KEYS = ("meaning", "effect", "label", "action", "threshold", "words", "graph", "model")


@dataclass(frozen=True, slots=True)
class SettingDifference:
    """One setting's two values, formatted for display. None means that it is not set."""

    setting: str
    """The dotted TOML key. A rule is `rules.NAME`."""
    before: str | None
    after: str | None


def diff_policies(baseline: Policy, candidate: Policy) -> list[SettingDifference]:
    """Compare settings, rules and file contents. Policy names and file paths are ignored."""
    return list(_diff_values((), _dump_settings(baseline), _dump_settings(candidate)))


def _dump_settings(policy: Policy) -> dict[str, Any]:
    settings = policy.model_dump(exclude={"name", "rules"})
    rules = load_policy_rules(policy)
    settings["rules"] = {rule.name: rule.model_dump(exclude=_RULE_EXAMPLE_KEYS) for rule in rules}
    return settings


def _diff_values(key: tuple[str, ...], before: Any, after: Any) -> Iterator[SettingDifference]:
    if before == after:
        return
    if key[:1] == ("communities",) and isinstance(before or after, dict):
        # A community is a set of overrides, so list them even if only one policy has it.
        before = before or {}
        after = after or {}
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _diff_values((*key, name), before.get(name), after.get(name))
        return
    setting = ".".join(key)
    if _is_string_list(before) and _is_string_list(after):
        if set(before) != set(after):
            yield SettingDifference(
                setting, _format_exclusive(before, after), _format_exclusive(after, before)
            )
        return
    before_text = _format_value(before)
    after_text = _format_value(after)
    if before_text != after_text:
        yield SettingDifference(setting, before_text, after_text)
    elif not isinstance(before, Path) and before_text is not None:
        yield SettingDifference(setting, before_text, f"{after_text}, changed")


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _format_exclusive(items: Sequence[str], other_items: Sequence[str]) -> str | None:
    """Format the `items` that are not in `other_items`, and count the common ones."""
    excluded = set(other_items)
    exclusive = [item for item in items if item not in excluded]
    parts = []
    if len(exclusive) < len(items):
        parts.append(f"{len(items) - len(exclusive):,} unchanged")
    if exclusive:
        parts.append(_format_items(exclusive))
    return " + ".join(parts) or None


def _format_items(items: Sequence[Any]) -> str:
    text = ", ".join(str(_format_value(item)) for item in items[:_MAX_LISTED_ITEMS])
    if len(items) > _MAX_LISTED_ITEMS:
        text += f" and {len(items) - _MAX_LISTED_ITEMS:,} more"
    return text


def _format_value(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, Path):
        return f"file {hash_file(value)[:12]}"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict):
        names = [name for name in _SUMMARY_KEYS if value.get(name)] or list(value)
        return "; ".join(f"{name}: {_format_value(value[name])}" for name in names)
    if isinstance(value, list | tuple):
        items = value
        if all(isinstance(item, tuple) for item in items):
            items = [element for item in items for element in item]
        if len(items) > _MAX_NUMBERS_SHOWN and isinstance(items[0], float):
            return f"{len(items)} fitted values"
        return _format_items(items) or None
    return str(value)
