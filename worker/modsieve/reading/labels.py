"""Interprets the values of label columns."""

import re
from dataclasses import dataclass
from typing import Any, Self

from modsieve.errors import PostError
from modsieve.records import get_json_type_name

_DEFAULT_POSITIVE = frozenset(("1", "true", "yes", "y"))
_DEFAULT_NEGATIVE = frozenset(("0", "false", "no", "n"))
_UNKNOWN = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "unknown", "?", "-"))
_MAX_QUOTED_CHARS = 20
_DECIMAL_NUMBER = re.compile(r"-?\d{1,15}(\.\d++(e[+-]?\d\d?)?|e[+-]\d\d?)")


@dataclass(frozen=True, slots=True)
class LabelParser:
    """Maps label values to 1 or 0. If `negative` is empty, every value not in `positive` is 0."""

    positive: frozenset[str]
    negative: frozenset[str]

    @classmethod
    def from_options(cls, positive: tuple[str, ...], negative: tuple[str, ...] = ()) -> Self:
        """Create a parser from `--positive` and `--negative`, with defaults for unset options."""
        positive_values = frozenset(map(_normalize_value, positive))
        negative_values = frozenset(map(_normalize_value, negative))
        if positive_values:
            return cls(positive_values, negative_values)
        return cls(_DEFAULT_POSITIVE - negative_values, _DEFAULT_NEGATIVE | negative_values)

    def parse(self, value: Any, column: str) -> int | None:
        """Return 1, 0, or None for an unknown label.

        Raises:
            PostError: With the code bad_label, if the value has no defined meaning.
        """
        description = get_json_type_name(value)
        if not isinstance(value, dict | list):
            normalized = "" if value is None else _normalize_value(value)
            if normalized in self.positive:
                return 1
            if normalized in self.negative:
                return 0
            if normalized in _UNKNOWN:
                return None
            if not self.negative:
                return 0
            # A longer value may be post text in the wrong column, which must not be quoted.
            if len(normalized) <= _MAX_QUOTED_CHARS and " " not in normalized:
                description = f"`{str(value).strip()}`"
        raise PostError(
            "bad_label", f"`{column}` is {description}: define it with --positive or --negative"
        )


def _normalize_value(value: Any) -> str:
    """Normalize case, whitespace, a final period, and spellings of an integer such as `1.0e+00`."""
    text = str(value).strip().casefold()
    if _DECIMAL_NUMBER.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text.removesuffix(".")
