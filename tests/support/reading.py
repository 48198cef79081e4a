"""Helpers for tests of the file reader and the Kafka deserializer."""

import json
import re
from dataclasses import dataclass, field

from aiokafka import ConsumerRecord

from modsieve.reading import Layout, read_posts
from tests.support.paths import ROOT


@dataclass
class ReadResult:
    posts: list = field(default_factory=list)
    errors: list = field(default_factory=list)
    warnings: list = field(default_factory=list)

    @property
    def texts(self):
        return [post.text for post in self.posts]

    @property
    def ids(self):
        return [post.id for post in self.posts]


def read_content(path, content, **layout_options):
    """Write `content` to `path` and read it back, with the label `hate`."""
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    layout = Layout(**{"requested_labels": ("hate",), **layout_options})
    errors = []
    warnings = []
    posts = list(read_posts(path, layout, errors.append, warnings.append))
    return ReadResult(posts, [str(error).removeprefix(f"{path}, ") for error in errors], warnings)


def build_record(value, key=None, headers=()):
    """Build the record at posts:3:17. A `value` other than bytes or None is encoded as JSON."""
    if not isinstance(value, bytes | None):
        value = json.dumps(value).encode()
    return ConsumerRecord("posts", 3, 17, 1000, 0, key, value, None, -1, -1, tuple(headers))


def get_recipe(heading):
    """Return the first code block below `heading` in docs/kafka-input.md."""
    page = (ROOT / "docs" / "kafka-input.md").read_text()
    section = page.split(f"# {heading}\n")[1]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]
