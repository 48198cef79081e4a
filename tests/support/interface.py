"""Lists every public name of the product, for comparison with a release's snapshot.

`python -m tests.support.interface` prints the snapshot for a new release.
"""

import contextlib
import io
import json
import re

import typer

from modsieve.cli.app import app
from modsieve.policy import Policy
from modsieve.stream.metrics import WorkerMetrics
from modsieve.stream.settings import Settings, load_settings
from tests.support.paths import ROOT

SCHEMA_DIRECTORY = ROOT / "schemas"


def list_command_flags(command=None, path="modsieve"):
    command = command or typer.main.get_command(app)
    yield path
    for parameter in command.params:
        for flag in (*parameter.opts, *parameter.secondary_opts):
            if flag.startswith("-"):
                yield f"{path} {flag}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_command_flags(subcommand, f"{path} {name}")


def list_worker_flags():
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        load_settings(["--help"])
    return re.findall(r"^  (--[a-z-]+)", output.getvalue(), re.MULTILINE)


def list_schema_paths(schema, definitions=None, prefix=""):
    """Yield the dotted path of every property in a JSON Schema."""
    definitions = definitions or schema.get("$defs", {})
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for name, child in schema.get("properties", {}).items():
        yield prefix + name
        yield from list_schema_paths(child, definitions, f"{prefix}{name}.")
    children = [schema.get("items"), schema.get("additionalProperties")]
    children += [*schema.get("anyOf", ()), *schema.get("patternProperties", {}).values()]
    for child in children:
        if isinstance(child, dict):
            yield from list_schema_paths(child, definitions, prefix)


def list_json_fields():
    for path in SCHEMA_DIRECTORY.glob("*.schema.json"):
        record_name = path.name.removesuffix(".schema.json")
        yield from list_schema_paths(json.loads(path.read_text()), prefix=f"{record_name}: ")


def list_metrics():
    for collector, names in WorkerMetrics().registry._collector_to_names.items():
        if names and names[0].startswith("modsieve_"):
            yield f"{names[0]} {collector._type} {','.join(collector._labelnames)}".strip()


def describe_interface():
    sections = {
        "commands": list_command_flags(),
        "worker_flags": list_worker_flags(),
        "settings": Settings.model_fields,
        "policy_keys": list_schema_paths(Policy.model_json_schema()),
        "json_fields": list_json_fields(),
        "metrics": list_metrics(),
    }
    return {section: sorted(set(names)) for section, names in sections.items()}


if __name__ == "__main__":
    print(json.dumps(describe_interface(), indent=1))
