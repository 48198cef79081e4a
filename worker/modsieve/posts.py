"""The input type."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from modsieve.errors import PostError

MAX_TEXT_CHARS = 100_000
_SURROGATE = re.compile("[\ud800-\udfff]")


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, which cannot be encoded, with U+FFFD. Offsets are preserved."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def check_text_length(text: str) -> None:
    """Raise `PostError` if `text` is longer than `MAX_TEXT_CHARS`."""
    if len(text) > MAX_TEXT_CHARS:
        raise PostError(
            "text_too_long",
            f"the text has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}",
        )


@dataclass(frozen=True)  # orjson is faster without slots
class Source:
    """The Kafka record that a post came from."""

    topic: str
    partition: int
    offset: int


@dataclass
class PostRecord:
    """A post as JSON, under the default field names. An omitted label is unknown."""

    text: str
    id: str | int | None = None
    amr: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, Literal[0, 1]] = field(default_factory=dict)
    community: str | int | None = None


@dataclass(slots=True)
class Post:
    """Only `text` is required. A labeled example has `labels`; an omitted label is unknown."""

    text: str
    id: str | None = None
    amr: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    source: Source | None = None
    fields: tuple[tuple[str, int], ...] = ()
    """If `text` is several fields joined by newlines: each field's name and start offset."""
    community: str | None = None
    """Selects the policy's overrides for that community, if it has any."""
