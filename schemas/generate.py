"""Generates the JSON Schemas in this directory from the types. Run it with `make schemas`."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from modsieve.decisions import Decision
from modsieve.posts import PostRecord
from modsieve.stream.dead_letters import DeadLetter
from modsieve.verdicts import ReviewRecord, Verdict

TYPES = {
    "post": PostRecord,
    "verdict": Verdict,
    "review-record": ReviewRecord,
    "dead-letter": DeadLetter,
    "decision": Decision,
}


def generate_schemas() -> dict[str, str]:
    """Return the content of each schema file, by file name."""
    contents = {}
    for name, record_type in TYPES.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        schema |= TypeAdapter(record_type).json_schema()
        contents[f"{name}.schema.json"] = json.dumps(schema, indent=2) + "\n"
    return contents


if __name__ == "__main__":
    for name, text in generate_schemas().items():
        Path(__file__).with_name(name).write_text(text, "utf-8")
