"""Expands the templates in `phrases.toml` into synthetic, model-labelled examples."""

import random
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

_SLOT = re.compile(r"\{(\w+)\}")
_CHOICE = re.compile(r"\[([^\[\]]*)\]")


@cache
def load_grammar() -> dict[str, Any]:
    """Return the parsed `phrases.toml`."""
    return tomllib.loads(files(__package__).joinpath("phrases.toml").read_text("utf-8"))


def expand_template(template: str, rng: random.Random, **slot_values: str) -> str:
    """Sample one sentence. `slot_values` fill additional slots, and are inserted literally."""
    slots = load_grammar()["slots"] | {name: [text] for name, text in slot_values.items()}
    template = _CHOICE.sub(lambda match: rng.choice(match[1].split("|")), template)
    return _SLOT.sub(lambda match: rng.choice(slots[match[1]]), template)


def generate_synthetic_examples(seed: int) -> Iterator[tuple[str, dict[str, int]]]:
    """Yield `(text, labels)` pairs, grouped by kind. Texts may repeat."""
    rng = random.Random(seed)
    for kind in load_grammar()["kinds"]:
        for _ in range(kind["count"]):
            template = "{opener}" + rng.choice(kind["patterns"]) + "{closer}"
            yield expand_template(template, rng), dict(kind["labels"])
