"""Convert POTATO's JSON and TSV rule files to rule fields."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from modsieve.rules.amr.dialects import ESCAPE_SEQUENCE
from modsieve.rules.schema import DialectName

SUFFIXES = (".json", ".tsv")

_MAX_GENERATED_NAME_CHARS = 60
_TSV_LAYOUT = "label, tab, positives, tab, negatives"
_POTATO_2021_SYNTAX = re.compile(rf"{ESCAPE_SEQUENCE.pattern}|:prep[a-z]|/\s*None\b")
_VARIABLE_DEFINITION = re.compile(r"\(\s*+\w++\s*+/")


class _Row(NamedTuple):
    location: str
    label: str
    positives: list[str]
    negatives: list[str]


def parse_entries(
    text: str, suffix: str, dialect: DialectName | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the fields of every rule in a POTATO file.

    Args:
        text: The file's content.
        suffix: One of `SUFFIXES`.
        dialect: The patterns' dialect, or None to infer it.

    Raises:
        ValueError: If `text` is not a POTATO rule file.
    """
    parse_rows = _parse_json_rows if suffix == ".json" else _parse_tsv_rows
    rows = list(parse_rows(text))
    dialect = dialect or _infer_dialect(rows)
    for number, row in enumerate(rows, 1):
        fields = {
            "name": f"{number}-{generate_rule_name(' '.join(row.positives))}",
            "label": row.label,
            "graph": row.positives,
            "unless": row.negatives,
            "dialect": dialect,
        }
        yield row.location, fields


def generate_rule_name(pattern: str) -> str:
    """Derive a short rule name from a phrase or a graph pattern."""
    labels = ESCAPE_SEQUENCE.sub(" ", _VARIABLE_DEFINITION.sub(" ", pattern))
    words = re.findall(r"[^\W_]+", labels.lower())
    return "-".join(words)[:_MAX_GENERATED_NAME_CHARS].rstrip("-") or "rule"


def _infer_dialect(rows: list[_Row]) -> DialectName:
    patterns = " ".join(pattern for row in rows for pattern in row.positives + row.negatives)
    return "potato-2021" if _POTATO_2021_SYNTAX.search(patterns) else "potato"


def _is_string_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _parse_json_rows(text: str) -> Iterator[_Row]:
    document = orjson.loads(text)
    if not isinstance(document, dict) or not all(isinstance(v, list) for v in document.values()):
        raise ValueError('a POTATO file maps each label to a list of rules: {"HOF": [...]}')
    for key, rules in document.items():
        for number, rule in enumerate(rules, 1):
            location = f"{key[:_MAX_GENERATED_NAME_CHARS]} item {number}"
            match rule:
                case [positives, negatives, str(label), *_] if all(map(_is_string_list, rule[:2])):
                    yield _Row(location, label, positives, negatives)
                case _:
                    raise ValueError(f"{location} must be [[positives], [negatives], label]")


def _parse_tsv_rows(text: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter="\t")
    has_rules = False
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if not any(cells) or cells[0].startswith("#"):
                continue
            if not has_rules and _is_header(cells):
                continue
            has_rules = True
            location = f"line {reader.line_num}"
            label, positives, negatives, *extra_cells = [*cells, "", ""]
            if not label or not positives or any("/" in cell for cell in extra_cells):
                raise ValueError(f"{location} must be {_TSV_LAYOUT}")
            yield _Row(location, label, _split_patterns(positives), _split_patterns(negatives))
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None
    if not has_rules:
        raise ValueError(f"no line is a rule; expected {_TSV_LAYOUT}")


def _is_header(cells: list[str]) -> bool:
    """Return whether a row without a pattern is a title or a list of column names."""
    values = [cell.lower() for cell in cells if cell]
    if "/" in "".join(values).partition("(")[2]:
        return False
    column_names = ("positive", "pattern", "rule")
    return len(values) == 1 or any(value.startswith(column_names) for value in values[1:])


def _split_patterns(cell: str) -> list[str]:
    return [pattern.strip() for pattern in cell.split(";") if pattern.strip()]
