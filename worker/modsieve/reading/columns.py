"""Finds a record's text, id, community, label and other columns."""

import re
from collections.abc import Mapping
from typing import Any

from modsieve.errors import PostError
from modsieve.posts import Post, replace_surrogates
from modsieve.reading.labels import LabelParser
from modsieve.reading.layout import ID_NAMES, Layout, normalize_column_name
from modsieve.reading.tables import TableRow
from modsieve.records import (
    DEFAULT_COMMUNITY_PATH,
    FieldMap,
    get_by_path,
    get_json_type_name,
    parse_json,
    to_json_safe,
)

# pandas writes an integer column that has empty cells as `1.0`.
_INTEGER_WITH_DECIMALS = re.compile(r"(-?\d++)\.0++")
_MAX_LISTED_COLUMNS = 5


class ColumnMap:
    """A layout, resolved against the top-level keys of a record."""

    def __init__(self, layout: Layout, keys: tuple[str, ...]) -> None:
        """Resolve `layout`. Raise `PostError` if the text column is ambiguous."""
        self._layout = layout
        self._keys = frozenset(keys)
        self._keys_by_folded_name = {normalize_column_name(key): key for key in reversed(keys)}

        text_columns = layout.text or tuple(layout.find_text_columns(keys)) or ("text",)
        if not layout.text and len(text_columns) > 1:
            names = " and ".join(f"`{name}`" for name in text_columns[:_MAX_LISTED_COLUMNS])
            raise PostError("bad_row", f"{names} could each be the text: pass --text-column")
        default_id_column = next((n for n in ID_NAMES if n in self._keys_by_folded_name), "id")
        self._fields = FieldMap(
            text=tuple(map(self._resolve_path, text_columns)),
            id=tuple(map(self._resolve_path, layout.id or (default_id_column,))),
            amr=self._resolve_path("amr"),
            meta=(self._resolve_path("meta"),),
            community=self._resolve_path(layout.community or DEFAULT_COMMUNITY_PATH),
        )
        self._default_label_parser = LabelParser.from_options(layout.positive, layout.negative)
        self._label_columns = self._find_label_columns()
        self._labels_key = self._resolve_path("labels")

        # The community column also stays in `meta`, where it can define a slice.
        used_keys = {"", self._labels_key, self._fields.amr}
        used_keys.update(self._fields.text, self._fields.id, self._fields.meta)
        used_keys.update(path for path, _ in self._label_columns.values())
        self._meta_names = {key: key.removeprefix("meta.") for key in keys if key not in used_keys}

    def to_post(
        self, record: Mapping[str, Any], fallback_id: str, unmatched_columns: set[str]
    ) -> Post:
        """Build the post for `record`.

        Args:
            record: A record with the keys that this map was resolved against.
            fallback_id: The id to use if the record has none.
            unmatched_columns: Configured columns without a value so far. Those that have a value
                in `record` are removed.

        Raises:
            PostError: If the record is not a valid post.
        """
        is_table_row = isinstance(record, TableRow)
        if is_table_row:
            record = self._parse_cells(record)
        matched_paths: set[str] | None = set() if unmatched_columns else None
        try:
            post = self._fields.to_post(
                record, fallback_id=fallback_id, matched_paths=matched_paths
            )
        finally:
            if matched_paths:
                unmatched_columns -= {
                    name for name in unmatched_columns if self._resolve_path(name) in matched_paths
                }
        reads_labels = self._layout.requested_labels is not None
        if self._meta_names and (is_table_row or reads_labels):  # any column can define a slice
            other_values = {name: record[key] for key, name in self._meta_names.items()}
            post.meta = to_json_safe(other_values) | post.meta
        if reads_labels:
            post.labels = self._read_labels(record)
        return post

    def _resolve_path(self, path: str) -> str:
        """Respell `path`, or its first segment, as the record spells that key."""
        if path in self._keys:
            return path
        key = self._keys_by_folded_name.get(normalize_column_name(path))
        if key:
            return key
        head, separator, tail = path.partition(".")
        if head not in self._keys:
            head = self._keys_by_folded_name.get(normalize_column_name(head), head)
        return head + separator + tail

    def _parse_cells(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """Decode the cells that contain JSON objects, and normalize identifiers."""
        record = dict(row)
        for key in (*self._fields.meta, self._labels_key):
            cell = record.get(key)
            if isinstance(cell, str):
                record[key] = parse_json(cell) if cell.startswith("{") else cell or None
        for key in (*self._fields.id, self._fields.community):
            cell = record.get(key)
            if isinstance(cell, str) and key not in self._fields.text:
                match = _INTEGER_WITH_DECIMALS.fullmatch(cell.strip())
                record[key] = match[1] if match else cell.strip()
        return record

    def _find_label_columns(self) -> dict[str, tuple[str, LabelParser]]:
        """Return the path and the value parser of every label that has a column."""
        requested_labels = self._layout.requested_labels
        if requested_labels is None:
            return {}
        only_label = requested_labels[0] if len(requested_labels) == 1 else None
        columns = {}
        if self._layout.label_columns:
            for column in self._layout.label_columns:
                parser = self._default_label_parser
                if column.positive:
                    parser = LabelParser.from_options(column.positive)
                label = column.label or only_label or normalize_column_name(column.column)
                columns[label] = (self._resolve_path(column.column), parser)
            return columns
        if only_label and "label" in self._keys_by_folded_name:
            columns[only_label] = (self._keys_by_folded_name["label"], self._default_label_parser)
        for name, key in self._keys_by_folded_name.items():
            if name in requested_labels or name.startswith("labels."):
                columns[name.removeprefix("labels.")] = (key, self._default_label_parser)
        return columns

    def _read_labels(self, record: Mapping[str, Any]) -> dict[str, int]:
        labels = {
            name: parser.parse(get_by_path(record, path), path)
            for name, (path, parser) in self._label_columns.items()
        }
        nested_labels = None if self._layout.label_columns else record.get(self._labels_key)
        if isinstance(nested_labels, dict):
            for key, value in nested_labels.items():
                name = str(key).strip().casefold()
                labels[name] = self._default_label_parser.parse(value, f"labels.{key}")
        elif nested_labels is not None:
            raise PostError(
                "bad_label",
                f"`labels` is {get_json_type_name(nested_labels)}: write it as "
                '{"hate": 1}, or pass --label-column',
            )
        return {
            replace_surrogates(name): value for name, value in labels.items() if value is not None
        }
