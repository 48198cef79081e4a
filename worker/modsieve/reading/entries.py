"""Converts rows to posts and stored verdicts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from modsieve.errors import PostError
from modsieve.posts import Post
from modsieve.reading.columns import ColumnMap
from modsieve.reading.errors import RowError
from modsieve.reading.layout import Layout
from modsieve.reading.rows import Row
from modsieve.reading.stored import (
    add_decision_metadata,
    is_decision,
    is_error_line,
    is_verdict,
    to_verdict,
)
from modsieve.records import FieldMap, get_by_path_strictly
from modsieve.verdicts import Verdict

T = TypeVar("T")

_DEFAULT_FIELDS = FieldMap()
_COLUMN_MAP_CACHE_SIZE = 64
# Column maps are cached only for records within these limits, which bounds the cache's memory.
_MAX_CACHED_KEYS = 2_000
_MAX_CACHED_KEY_CHARS = 50_000
_MAX_HINT_KEY_CHARS = 40


class Entry(NamedTuple):
    """A post, and its verdict if the row was a stored verdict."""

    post: Post
    verdict: Verdict | None = None


def parse_entries(
    rows: Iterable[Row], layout: Layout, on_warning: Callable[[str], object]
) -> Iterator[Entry | RowError]:
    """Yield an entry or an error for every row of one source.

    At the end, `on_warning` is called for every column in `layout` that had no value in any row.
    """
    parser = _EntryParser(layout)
    row = None
    for row in rows:
        yield parse_row(row, parser.parse)
    if row is not None:
        for column in sorted(parser.unmatched_columns):
            on_warning(f"{row.source_name}: no row has a value at `{column}`: check its spelling")


def parse_verdicts(rows: Iterable[Row]) -> Iterator[Verdict | RowError]:
    """Yield a verdict or an error for every row, except for the error lines of `classify`."""
    for row in rows:
        if not is_error_line(row.record):
            yield parse_row(row, lambda record, _: to_verdict(record))


def skip_bad_rows(
    results: Iterable[T | RowError], on_bad_row: Callable[[RowError], object] | None
) -> Iterator[T]:
    """Pass errors to `on_bad_row`, or raise the first if it is None. Yield the other results."""
    for result in results:
        if not isinstance(result, RowError):
            yield result
        elif on_bad_row is None:
            raise result
        else:
            on_bad_row(result)


def parse_row(row: Row, parse_record: Callable[[Any, str], T]) -> T | RowError:
    """Return `parse_record(record, position)`, or a `RowError` if the row is invalid."""
    cause = row.record
    if not isinstance(cause, PostError):
        try:
            return parse_record(row.record, str(row.position))
        except PostError as error:
            cause = error
    # A copy has no traceback, which would keep the record in memory.
    return RowError(f"{row.source_name}, {row.unit}", row.position, copy(cause))


class _EntryParser:
    """Parses the records of one source, and tracks which configured columns had a value."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._verdict_layout = replace(layout, text=(), id=(), community=None)
        self._get_cached_map = lru_cache(_COLUMN_MAP_CACHE_SIZE)(partial(ColumnMap, layout))
        self._get_verdict_map = lru_cache(1)(partial(ColumnMap, self._verdict_layout))
        self.unmatched_columns = {*layout.text, *layout.id}
        if layout.community:
            self.unmatched_columns.add(layout.community)

    def parse(self, record: Any, fallback_id: str) -> Entry:
        if isinstance(record, str):
            return Entry(_DEFAULT_FIELDS.to_post({"text": record, "id": fallback_id}))
        if not isinstance(record, dict):
            return Entry(_DEFAULT_FIELDS.to_post(record))  # raises not_an_object
        if is_verdict(record) and not is_decision(record):
            return self._parse_verdict(record, fallback_id)
        try:
            post = self._get_column_map(record).to_post(record, fallback_id, self.unmatched_columns)
        except PostError as error:
            list_key = _find_record_list(record)
            if error.code != "missing_text" or self._layout.records or not list_key:
                raise
            hint = f"if the posts are in `{list_key}`, pass --records {list_key}"
            raise PostError(error.code, f"{error}; {hint}") from None
        if self._layout.requested_labels is not None and is_decision(record):
            add_decision_metadata(post, record)
        return Entry(post)

    def _get_column_map(self, record: Mapping[str, Any]) -> ColumnMap:
        keys = tuple(record)
        if len(keys) > _MAX_CACHED_KEYS or sum(map(len, keys)) > _MAX_CACHED_KEY_CHARS:
            return ColumnMap(self._layout, keys)
        return self._get_cached_map(keys)

    def _parse_verdict(self, record: Mapping[str, Any], fallback_id: str) -> Entry:
        verdict = to_verdict(record)
        if "text" not in record:
            raise PostError("missing_text", "this verdict has no `text`, unlike those of replay")
        post_record = {
            "id": verdict.post_id,
            "text": get_by_path_strictly(record, "text"),
            "amr": record.get("amr"),
            "meta": verdict.meta,
            "labels": record.get("truth"),
        }
        post = self._get_verdict_map(tuple(post_record)).to_post(post_record, fallback_id, set())
        post.source = verdict.source
        post.community = verdict.community
        return Entry(post, verdict)


def _find_record_list(record: Mapping[str, Any]) -> str | None:
    """Return the key of the longest list of objects in `record`, if there is one."""
    lengths = {
        key: len(value)
        for key, value in record.items()
        if isinstance(value, list) and value and isinstance(value[0], dict)
        if key.isidentifier() and len(key) <= _MAX_HINT_KEY_CHARS
    }
    return max(lengths, key=lengths.__getitem__, default=None)
