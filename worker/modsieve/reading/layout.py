"""Describes a file's format and columns, and defines the defaults."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from modsieve.reading.errors import InputError

FALLBACK_TEXT_NAMES = frozenset(
    ("tweet", "tweet_text", "comment", "comment_text", "content", "body", "message")
)
ID_NAMES = ("id", "post_id", "_id", "tweet_id", "text_id", "comment_id")

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])")


class Format(StrEnum):
    """A text format. Parquet, xlsx and compression are always detected from the content."""

    AUTO = "auto"
    JSONL = "jsonl"
    JSON = "json"
    CSV = "csv"
    TSV = "tsv"
    LINES = "lines"


@dataclass(frozen=True, slots=True)
class LabelColumn:
    """A column that contains one label.

    Attributes:
        column: The column's name or dotted path.
        label: The label's name. By default, the only requested label, or else the column's name.
        positive: The values that mean 1 in this column. All others then mean 0.
    """

    column: str
    label: str | None = None
    positive: tuple[str, ...] = ()

    @classmethod
    def parse(cls, option: str) -> Self:
        """Parse `[LABEL=]COLUMN[:VALUE,...]`."""
        label, _, column_and_values = option.rpartition("=")
        column, _, values = column_and_values.partition(":")
        if not column:
            raise InputError(f"`{option}` names no column: expected LABEL=COLUMN")
        return cls(
            column, normalize_column_name(label) or None, tuple(values.split(",")) if values else ()
        )


@dataclass(frozen=True, slots=True, kw_only=True)
class Layout:
    """How to read a file. A column is a header or a dotted path, and is case-insensitive.

    Attributes:
        format: The text format.
        encoding: The text encoding. By default UTF-8, or UTF-16 after a byte order mark.
        records: The dotted path of the list of records in a JSON document.
        text: The text columns.
        id: The columns that form the id.
        community: The community column.
        label_columns: The label columns.
        positive: The label values that mean 1.
        negative: The label values that mean 0. With only `positive` set, all others mean 0.
        requested_labels: The labels to read from columns of the same name. None reads no labels.
    """

    format: Format = Format.AUTO
    encoding: str | None = None
    records: str | None = None
    text: tuple[str, ...] = ()
    id: tuple[str, ...] = ()
    community: str | None = None
    label_columns: tuple[LabelColumn, ...] = ()
    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()
    requested_labels: tuple[str, ...] | None = ()

    def find_text_columns(self, names: Iterable[str]) -> list[str]:
        """Return the column names that are candidates for the text."""
        folded_names = [(name, normalize_column_name(name)) for name in names]
        expected_names = {normalize_column_name(name) for name in self.text or ("text",)}
        matches = [name for name, folded in folded_names if folded in expected_names]
        if matches or self.text:
            return matches
        return [name for name, folded in folded_names if folded in FALLBACK_TEXT_NAMES]


def normalize_column_name(name: str) -> str:
    """Normalize a column name, so that `Comment Text `, `commentText` and `comment_text` match."""
    return "_".join(_CAMEL_CASE_BOUNDARY.sub(" ", name).casefold().split())
