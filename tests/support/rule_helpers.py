"""Builders for the tests of rules."""

import json

from modsieve.posts import Post
from modsieve.rules.loader import build_rule
from modsieve.rules.rule_engine import RuleEngine


def create_engine(rules):
    """Build an engine from one rule's fields or a list of them. Names and labels have defaults."""
    if isinstance(rules, dict):
        rules = [rules]
    built_rules = []
    for index, fields in enumerate(rules):
        defaults = {"name": f"r{index}"}
        if fields.get("effect") != "mask":
            defaults["label"] = "x"
        built_rules.append(build_rule(defaults | fields, "test"))
    return RuleEngine(built_rules)


def match_post(rules, text="", amr=None):
    """Return the `RuleResult` of `create_engine(rules)` for one post."""
    return create_engine(rules).match_posts([Post(text, amr=amr)])[0]


def find_matches(rules, text="", amr=None):
    return match_post(rules, text, amr).matches


def write_text(path, text):
    path.write_text(text, "utf-8")
    return path


def write_jsonl(path, records):
    return write_text(path, "".join(json.dumps(record) + "\n" for record in records))


def write_rule_policy(directory, rules, extra_toml="", file_name="rules.toml"):
    """Write a policy with no models, the label `threat` and one rule file, and return its path."""
    write_text(directory / file_name, rules)
    label = '[labels.threat]\nmeaning = "threatens someone"\n'
    return write_text(directory / "policy.toml", f'rules = ["{file_name}"]\n{label}{extra_toml}')
