"""Read the RULES argument of a command, and write rules as TOML."""

from collections.abc import Iterable
from pathlib import Path

import tomlkit

from modsieve.errors import PolicyError
from modsieve.policy import POLICY_FILE, AmrParserConfig, list_shipped_policies, load_policy
from modsieve.rules import potato
from modsieve.rules.loader import FORMAT_VERSION, normalize_label, read_rule_files, read_rules
from modsieve.rules.rule_engine import RuleEngine
from modsieve.rules.schema import DialectName, Rule

FILE_HEADER = f"format = {FORMAT_VERSION}\n"


def load_rule_source(
    source: str, dialect: DialectName | None = None
) -> tuple[list[Rule], AmrParserConfig | None]:
    """Return the rules of a rule file, or the rules and the parser settings of a policy."""
    path = Path(source)
    if source in list_shipped_policies() or path.is_dir() or path.name == POLICY_FILE:
        policy = load_policy(source)
        return read_rule_files(policy.rules), policy.amr
    return read_rules(path, dialect), None


def convert_to_toml(source: str, dialect: DialectName | None, label: str | None) -> str:
    """Validate the enabled rules of `source`, and format them as a TOML rule file.

    Args:
        source: See `load_rule_source`.
        dialect: The dialect of a POTATO file.
        label: If set, it replaces the label of every rule that has one.
    """
    rules, _ = load_rule_source(source, dialect)
    tables = []
    for rule in RuleEngine(rules).rules:
        if label and rule.label:
            rule = rule.model_copy(update={"label": label})
        tables.append(format_rule(rule))
    return FILE_HEADER + "".join(tables)


def format_rule(rule: Rule, comment: str = "") -> str:
    """Format one `[[rules]]` table, without its example posts."""
    fields = rule.model_dump(exclude_defaults=True, exclude={"matches", "misses"})
    for key in ("words", "graph"):
        if len(fields.get(key, ())) == 1:
            fields[key] = fields[key][0]
    comment_line = f"# {comment}\n" if comment else ""
    return f"\n{comment_line}[[rules]]\n{tomlkit.dumps(fields)}"


def read_existing_rules(path: Path, label: str) -> list[Rule]:
    """Read the file that new rules for `label` will be appended to, if it exists.

    Rules for other labels are returned disabled and without patterns: only their names matter.

    Raises:
        PolicyError: If `path` is not a valid TOML rule file.
    """
    if path.suffix.lower() in potato.SUFFIXES:
        raise PolicyError(f"rules are saved as TOML, so {path} needs a name that ends in .toml")
    if not path.exists():
        return []
    rules = []
    for rule in read_rules(path):
        if rule.label is not None and normalize_label(rule.label) != label:
            rule = rule.model_copy(update={"enabled": False, "words": (), "graph": ()})
        rules.append(rule)
    return rules


def append_rule_tables(path: Path, tables: Iterable[str]) -> None:
    """Append `format_rule` output to `path`, which preserves its comments and layout.

    Raises:
        PolicyError: If the file cannot be written.
    """
    try:
        with path.open("a", encoding="utf-8") as file:
            if file.tell() == 0:
                file.write(FILE_HEADER)
            file.write("".join(tables))
    except OSError as error:
        raise PolicyError(f"cannot write {path}: {error.strerror}") from None
