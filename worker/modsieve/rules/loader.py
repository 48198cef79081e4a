"""Read rule files: TOML, and POTATO's JSON and TSV."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import re2
from pydantic import ValidationError

from modsieve.errors import PolicyError, format_validation_error
from modsieve.policy import Policy
from modsieve.rules import potato
from modsieve.rules.schema import MAX_NAME_CHARS, DialectName, Rule

FORMAT_VERSION = 1
MAX_FILE_BYTES = 20_000_000
MAX_KEY_PARTS = 64
_MAX_MESSAGE_CHARS = 1000
_RULE_HEADER = re.compile(r"\s*\[\[\s*rules\s*\]\]")
_KEY_PART = r"""[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*"""
# tomllib takes quadratic time and memory in the number of parts of a dotted key.
_LONG_DOTTED_KEY = re2.compile(rf"(?m)(?:^|[\[{{,])(?:{_KEY_PART}\.){{{MAX_KEY_PARTS}}}")
# NFC takes quadratic time in a run of combining marks. A chunk ends before ASCII if it can.
_NFC_CHUNK = re.compile(r".{1,256}[^\x00-\x7f]{0,256}", re.DOTALL)
_HASOC_LABELS = {"HOF": "offensive", "OFF": "offensive", "OFFN": "abuse", "PRFN": "profane"}


def load_policy_rules(policy: Policy) -> list[Rule]:
    """Read the policy's enabled rules, with their labels mapped to the policy's label names.

    Raises:
        PolicyError: If a rule file is invalid, or a rule's label is not in the policy.
    """
    return [_resolve_label(rule, policy) for rule in read_rule_files(policy.rules) if rule.enabled]


def read_rule_files(paths: Iterable[Path]) -> list[Rule]:
    """Read several rule files. A name that an earlier file uses gets a `<file number>/` prefix."""
    rules: dict[str, Rule] = {}
    for file_number, path in enumerate(dict.fromkeys(paths), 1):
        for rule in read_rules(path):
            name = rule.name
            while name in rules:
                name = f"{file_number}/{name}"
            rules[name] = rule.model_copy(update={"name": name})
    return list(rules.values())


def read_rules(path: Path, dialect: DialectName | None = None) -> list[Rule]:
    """Read one rule file, including its disabled rules.

    Args:
        path: A POTATO file if its suffix is `.json` or `.tsv`; otherwise TOML.
        dialect: The dialect of a POTATO file. By default it is inferred from the patterns.

    Raises:
        PolicyError: If the file is unreadable or invalid.
    """
    suffix = path.suffix.lower()
    try:
        text = _read_text(path)
        if suffix in potato.SUFFIXES:
            entries = potato.parse_entries(text, suffix, dialect)
        else:
            entries = _parse_toml_entries(text)
        rules = [build_rule(fields, f"{path}, {location}") for location, fields in entries]
    except OSError as error:
        raise PolicyError(f"cannot read the rule file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PolicyError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except RecursionError:
        raise PolicyError(f"{path}: arrays or tables are nested too deeply") from None
    except ValueError as error:
        raise PolicyError(f"{path}: {str(error)[:_MAX_MESSAGE_CHARS]}") from None

    rules_by_name: dict[str, Rule] = {}
    for rule in rules:
        first_rule = rules_by_name.setdefault(rule.name, rule)
        if first_rule is not rule:
            raise rule.create_error(f"the name is already used at {first_rule.location}")
    return rules


def build_rule(fields: Any, location: str) -> Rule:
    """Validate one rule's `fields`.

    Raises:
        PolicyError: If they are invalid. The message starts with `location`.
    """
    if not isinstance(fields, dict):
        raise PolicyError(f"{location}: a rule must be a table")
    if "location" in fields:
        cause = "location: no such setting"
    else:
        try:
            return Rule.model_validate(fields | {"location": location})
        except ValidationError as error:
            cause = format_validation_error(error)[:_MAX_MESSAGE_CHARS]
            cause = cause.replace("valid tuple", "string or a list of strings")
    if "name" in fields:
        location += f": rule {str(fields['name'])[:MAX_NAME_CHARS]!r}"
    raise PolicyError(f"{location}: {cause}")


def normalize_label(label: str) -> str:
    """Map a POTATO file's label to a policy label name: HASOC's `HOF` is `offensive`."""
    return _HASOC_LABELS.get(label, label.lower())


def _resolve_label(rule: Rule, policy: Policy) -> Rule:
    if rule.label is None or rule.label in policy.labels:
        return rule
    for label in (rule.label.lower(), normalize_label(rule.label)):
        if label in policy.labels:
            return rule.model_copy(update={"label": label})
    raise rule.create_error(
        f"the policy has no label {rule.label!r}, only {', '.join(policy.labels)}"
    )


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"the file exceeds the limit of {MAX_FILE_BYTES:,} bytes")
    text = path.read_text("utf-8-sig")
    return _NFC_CHUNK.sub(lambda chunk: unicodedata.normalize("NFC", chunk[0]), text)


def _parse_toml_entries(text: str) -> Iterator[tuple[str, Any]]:
    """Yield the location and the fields of every `[[rules]]` table."""
    if _LONG_DOTTED_KEY.search(text.encode()):
        raise ValueError(f"a dotted key has more than {MAX_KEY_PARTS} parts")
    document = tomllib.loads(text)
    version = document.pop("format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise ValueError(f"unsupported format {version!r}; expected format {FORMAT_VERSION}")
    entries = document.pop("rules", [])
    if document or not isinstance(entries, list):
        unexpected_key = next(iter(document), "rules")
        raise ValueError(f"unexpected key `{unexpected_key}`: start each rule with [[rules]]")

    header_line_numbers = [
        number for number, line in enumerate(text.split("\n"), 1) if _RULE_HEADER.match(line)
    ]
    for index, fields in enumerate(entries):
        if len(header_line_numbers) == len(entries):
            yield f"line {header_line_numbers[index]}", fields
        else:
            yield f"item {index + 1}", fields
