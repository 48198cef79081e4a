"""Converts a decoded record, from Kafka or from a file, to a post."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jiter
import orjson

from modsieve.errors import PostError
from modsieve.posts import Post, Source, check_text_length, replace_surrogates

MAX_DEPTH = 64
MAX_ID_CHARS = 1_000
MAX_COMMUNITY_CHARS = 256
MAX_TEXT_FIELDS = 10_000
DEFAULT_COMMUNITY_PATH = "community"

_MAX_EXACT_FLOAT_INTEGER = 2**53
# `dict` comes first because an isinstance check against an abstract class is slow.
_OBJECT_TYPES = (dict, Mapping)
_LIST_TYPES = (list, tuple)
_JSON_TYPE_NAMES = {
    str: "a string",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    type(None): "null",
}

_PathSteps = list[tuple[str, str]]
"""For every segment of a dotted path: the key, and the path from that key onward."""


class _ObjectWithDuplicates(dict[str, Any]):
    """A JSON object in which some keys were repeated. Such a key maps to its last value."""

    duplicate_keys: frozenset[str]


@dataclass(frozen=True)
class FieldMap:
    """The dotted paths of a post's parts in a record.

    `FieldMap(text=("title", "record.body", "images.*.alt"), id=("did", "rkey")).to_post(record)`

    A number in a path is a list index. In `text`, `*` selects every item of a list.

    Attributes:
        text: Paths to the text. The values that are present are joined by newlines.
        id: Paths to the parts of the id, which are joined by `:`. All must be present.
        amr: Path to the AMR graph.
        meta: Paths to pass-through values. With several, `meta` is an object keyed by path.
        community: Path to the community, a string or an integer.
        requires_id: Whether a record without an id is an error.
    """

    text: tuple[str, ...] = ("text",)
    id: tuple[str, ...] = ("id",)
    amr: str = "amr"
    meta: tuple[str, ...] = ("meta",)
    community: str = DEFAULT_COMMUNITY_PATH
    requires_id: bool = False

    def to_post(
        self,
        record: Any,
        *,
        fallback_id: str | None = None,
        source: Source | None = None,
        matched_paths: set[str] | None = None,
    ) -> Post:
        """Build the post for `record`.

        Args:
            record: A value from `parse_json` or from a custom decoder.
            fallback_id: The id to use if the record has none.
            source: The Kafka record that the value came from.
            matched_paths: If set, receives the text, id, meta and community paths that have a
                value, even when an error is raised afterwards.

        Raises:
            PostError: With the code not_an_object, missing_text, text_not_a_string, wrong_shape,
                duplicate_key, text_too_long, missing_id, id_too_long, bad_community or too_deep.
        """
        if type(record) is dict and matched_paths is None and self._flat_keys:
            # Fast path for top-level keys. It must return what the general path returns.
            text_key, id_key, optional_keys = self._flat_keys
            text = record.get(text_key)
            if type(text) is str:
                check_text_length(text)
                post_id = record.get(id_key)
                if type(post_id) is int:
                    post_id = str(post_id)
                if not (
                    type(post_id) is str and 0 < len(post_id) <= MAX_ID_CHARS and post_id.isascii()
                ):
                    post_id = self._read_id(record) or fallback_id
                post = Post(replace_surrogates(text), post_id)
                post.source = source
                if not optional_keys.isdisjoint(record):
                    self._add_optional_fields(post, record)
                return post

        if not isinstance(record, _OBJECT_TYPES):
            raise PostError(
                "not_an_object", f"the record is {get_json_type_name(record)}, not an object"
            )
        if matched_paths is not None:
            for path in (*self.id, *self.meta, self.community):
                if get_by_path(record, path) not in (None, ""):
                    matched_paths.add(path)
        text, field_offsets = self._read_text(record, matched_paths)
        post = Post(text, self._read_id(record) or fallback_id, source=source, fields=field_offsets)
        self._add_optional_fields(post, record)
        return post

    @cached_property
    def _text_steps(self) -> dict[str, _PathSteps]:
        """For every text path, its steps up to the first wildcard."""
        steps = {}
        for path in self.text:
            keys = path.partition(".*")[0].split(".")
            steps[path] = [(key, ".".join(keys[index:])) for index, key in enumerate(keys)]
        return steps

    @cached_property
    def _flat_keys(self) -> tuple[str, str, frozenset[str]] | None:
        """The text key, the id key and the optional keys, if all paths are top-level keys."""
        optional_paths = (self.amr, self.community, *self.meta)
        if len(self.text) > 1 or len(self.id) > 1:
            return None
        if any("." in path or "*" in path for path in (*self.text, *self.id, *optional_paths)):
            return None
        return self.text[0], self.id[0], frozenset(optional_paths)

    def _add_optional_fields(self, post: Post, record: Mapping[str, Any]) -> None:
        post.amr = self._read_amr(record)
        post.meta = self._read_meta(record)
        post.community = self._read_community(record)

    def _read_text(
        self, record: Mapping[str, Any], matched_paths: set[str] | None
    ) -> tuple[str, tuple[tuple[str, int], ...]]:
        """Return the joined text and, if several fields are possible, their names and offsets."""
        fields: list[tuple[str, str]] = []
        for path in self.text:
            if _is_absent(record, self._text_steps[path]):
                continue
            previous_count = len(fields)
            _collect_text_fields(record, path, "", fields)
            if matched_paths is not None and len(fields) > previous_count:
                matched_paths.add(path)
        if not fields:
            raise self._build_missing_text_error(record)
        if len(self.text) == 1 and "*" not in self.text[0]:
            text = fields[0][1]
            check_text_length(text)
            return replace_surrogates(text), ()

        text = "\n".join(value for _, value in fields)
        check_text_length(text)
        field_offsets = []
        offset = 0
        for name, value in fields:
            field_offsets.append((name, offset))
            offset += len(value) + 1
        return replace_surrogates(text), tuple(field_offsets)

    def _build_missing_text_error(self, record: Mapping[str, Any]) -> PostError:
        for path in self.text:
            parent_path, _, key = path.rpartition(".")
            parent = get_by_path(record, parent_path)
            if path in record or (isinstance(parent, _OBJECT_TYPES) and key in parent):
                return PostError("missing_text", f"`{path}` is null")
        names = " or ".join(f"`{path}`" for path in self.text)
        return PostError("missing_text", f"the record has no {names}")

    def _read_id(self, record: Mapping[str, Any]) -> str | None:
        parts = []
        for path in self.id:
            part = _format_id_part(get_by_path(record, path))
            if part:
                parts.append(part)
            elif self.requires_id:
                raise PostError("missing_id", f"the record has no id at `{path}`")
            else:
                return None
        post_id = ":".join(parts)
        if len(post_id) > MAX_ID_CHARS:
            raise PostError("id_too_long", f"the id has more than {MAX_ID_CHARS:,} characters")
        return post_id

    def _read_amr(self, record: Mapping[str, Any]) -> str | None:
        amr = get_by_path(record, self.amr)
        if amr is None:
            return None
        if not isinstance(amr, str):
            return f"<{get_json_type_name(amr)}>"  # fails to parse, so the verdict has a note
        return replace_surrogates(amr) if amr.strip() else None

    def _read_meta(self, record: Mapping[str, Any]) -> dict[str, Any]:
        if len(self.meta) == 1:
            value = get_by_path(record, self.meta[0])
        else:
            values = {path: get_by_path(record, path) for path in self.meta}
            value = {path: item for path, item in values.items() if item is not None}
        if value is None:
            return {}
        meta = to_json_safe(value)
        return meta if isinstance(meta, dict) else {"value": meta}

    def _read_community(self, record: Mapping[str, Any]) -> str | None:
        value = get_by_path_strictly(record, self.community)
        if value is None:
            return None
        if self.community == DEFAULT_COMMUNITY_PATH and isinstance(value, _OBJECT_TYPES):
            return None  # some platforms have an unrelated object under the default key
        if isinstance(value, float) and _is_exact_integer(value):
            value = int(value)
        if isinstance(value, bool) or not isinstance(value, str | int):
            raise PostError(
                "bad_community",
                f"`{self.community}` is {get_json_type_name(value)}, not a string or an integer",
            )
        community = replace_surrogates(str(value))
        if len(community) > MAX_COMMUNITY_CHARS:
            raise PostError(
                "bad_community",
                f"`{self.community}` has more than {MAX_COMMUNITY_CHARS} characters",
            )
        return community or None


def parse_json(data: bytes | str) -> Any:
    """Parse JSON, including what common producers write and strict parsers reject.

    NaN and lone surrogates are accepted. A duplicate key maps to its last value, and is recorded
    so that `get_by_path_strictly` can reject it.

    Raises:
        PostError: With the code not_json or too_deep.
    """
    try:
        encoded = data.encode() if isinstance(data, str) else data
        return jiter.from_json(encoded, catch_duplicate_keys=True, cache_mode="keys")
    except ValueError:
        pass  # the slower parser below accepts more, and its errors do not quote the input
    try:
        return json.loads(data, object_pairs_hook=_build_object)
    except RecursionError:
        raise _build_too_deep_error() from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
    except UnicodeDecodeError as error:
        cause = f"byte {error.start + 1} is not UTF-8"
    except ValueError:
        cause = "a number is too long"
    raise PostError("not_json", f"the record is not JSON ({cause})")


def get_by_path(record: Any, path: str) -> Any:
    """Return the value at a dotted path, or None. A key that contains the dots takes precedence."""
    value = record
    while True:
        if isinstance(value, _OBJECT_TYPES):
            if path in value:
                return value[path]
            key, separator, path = path.partition(".")
            value = value.get(key)
        elif isinstance(value, _LIST_TYPES):
            key, separator, path = path.partition(".")
            value = value[int(key)] if key.isdecimal() and int(key) < len(value) else None
        else:
            return None
        if value is None or not separator:
            return value


def get_by_path_strictly(
    record: Any, path: str, *, check_shape: bool = False, prefix: str = ""
) -> Any:
    """Return the value at a dotted path, or None, unless the lookup could miss another value.

    Args:
        record: The value to start from.
        path: The dotted path.
        check_shape: Also reject a value on the path that has no such child, such as a string
            where the path needs an object.
        prefix: The path of `record` with a trailing dot, for error messages.

    Raises:
        PostError: With the code duplicate_key if a key on the path is repeated, or wrong_shape if
            the path enters JSON that is encoded as a string, or `check_shape` rejects a value.
    """
    value = record
    remaining_path = path
    while True:
        key, separator, child_path = remaining_path.partition(".")
        if isinstance(value, _OBJECT_TYPES):
            if separator and remaining_path in value:
                if get_by_path(value.get(key), child_path) is not None:
                    raise _build_duplicate_key_error(prefix + path)
                key = remaining_path
                separator = ""
            if type(value) is _ObjectWithDuplicates and key in value.duplicate_keys:
                raise _build_duplicate_key_error(prefix + path)
            value = value.get(key)
        elif isinstance(value, _LIST_TYPES) and key.isdecimal():
            value = value[int(key)] if int(key) < len(value) else None
        elif check_shape or _is_encoded_object(value):
            parent_name = (prefix + path).removesuffix(f".{remaining_path}")
            raise _build_wrong_shape_error(parent_name, value, "an object")
        else:
            return None
        if value is None or not separator:
            return value
        remaining_path = child_path


def get_json_type_name(value: Any) -> str:
    """Describe a value's type, for an error message that must not show the value."""
    if isinstance(value, _OBJECT_TYPES):
        return "an object"
    return _JSON_TYPE_NAMES.get(type(value), f"a {type(value).__name__}")


def to_json_safe(value: Any, depth: int = 0) -> Any:
    """Return a copy of `value` that orjson can serialize. Unsupported types become strings.

    Raises:
        PostError: With the code too_deep, past `MAX_DEPTH` levels of nesting.
    """
    if isinstance(value, str):
        return replace_surrogates(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if value is None or type(value) is float:
        return value
    if depth >= MAX_DEPTH:
        raise _build_too_deep_error()
    if isinstance(value, _LIST_TYPES):
        return [to_json_safe(item, depth + 1) for item in value]
    if isinstance(value, _OBJECT_TYPES):
        return {
            replace_surrogates(str(key)): to_json_safe(item, depth + 1)
            for key, item in value.items()
        }
    return replace_surrogates(str(value))


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) == len(pairs):
        return mapping
    key_counts = Counter(key for key, _ in pairs)
    result = _ObjectWithDuplicates(mapping)
    result.duplicate_keys = frozenset(key for key, count in key_counts.items() if count > 1)
    return result


def _is_absent(value: Any, steps: _PathSteps) -> bool:
    """Check quickly whether the path leads through plain objects to a missing key."""
    for key, remaining_path in steps:
        if type(value) is not dict or remaining_path in value:
            return False
        value = value.get(key)
        if value is None:
            return True
    return False


def _collect_text_fields(value: Any, path: str, prefix: str, fields: list[tuple[str, str]]) -> None:
    """Append the name and text of every field that `path` selects in `value` to `fields`.

    `prefix` is the path of `value` with a trailing dot, or empty for the record itself.
    """
    if value is None:
        return
    head, wildcard, tail = f".{path}".partition(".*")
    head = head[1:]
    if head:
        value = get_by_path_strictly(value, head, check_shape=True, prefix=prefix)
    if value is None:
        return
    name = prefix + head if head else prefix[:-1]
    if not wildcard:
        if len(fields) == MAX_TEXT_FIELDS:
            raise PostError("text_too_long", f"the text has more than {MAX_TEXT_FIELDS:,} fields")
        fields.append((name, value if isinstance(value, str) else _join_entities(value, name)))
    elif isinstance(value, _LIST_TYPES):
        for index, item in enumerate(value):
            _collect_text_fields(item, tail[1:], f"{name}.{index}.", fields)
    else:
        raise _build_wrong_shape_error(name, value, "a list")


def _join_entities(value: Any, name: str) -> str:
    """Join a list of strings and `{"type": ..., "text": ...}` objects, as Telegram exports them."""
    if not isinstance(value, _LIST_TYPES) or all(isinstance(item, str) for item in value):
        # A list of only strings is not joined, because its separator is unknown.
        message = f"`{name}` is {get_json_type_name(value)}, not a string"
        if isinstance(value, _LIST_TYPES):
            message += f": the path `{name}.*` reads its items"
        raise PostError("text_not_a_string", message)
    parts = []
    for index, item in enumerate(value):
        part = item
        if isinstance(item, _OBJECT_TYPES) and "type" in item:
            part = get_by_path_strictly(item, "text", prefix=f"{name}.{index}.")
        if not isinstance(part, str):
            raise PostError(
                "text_not_a_string",
                f"`{name}.{index}` is neither a string nor an object with `type` and `text`",
            )
        parts.append(part)
    return "".join(parts)


def _format_id_part(value: Any) -> str | None:
    if type(value) is int:
        return str(value)
    if isinstance(value, float) and value.is_integer():
        # A larger float has lost digits, so two posts could get the same id.
        value = int(value) if _is_exact_integer(value) else None
    if value is None:
        return None
    value = to_json_safe(value)
    return value if isinstance(value, str) else orjson.dumps(value).decode()


def _is_exact_integer(value: float) -> bool:
    return value.is_integer() and abs(value) < _MAX_EXACT_FLOAT_INTEGER


def _is_encoded_object(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("{")


def _build_wrong_shape_error(name: str, value: Any, expected_type: str) -> PostError:
    if _is_encoded_object(value):
        return PostError(
            "wrong_shape",
            f"`{name}` is a string of JSON, as in Debezium's MongoDB events, not {expected_type}: "
            "decode it first (the worker does with --decoder)",
        )
    return PostError("wrong_shape", f"`{name}` is {get_json_type_name(value)}, not {expected_type}")


def _build_duplicate_key_error(path: str) -> PostError:
    return PostError("duplicate_key", f"the record has a duplicate key on the path `{path}`")


def _build_too_deep_error() -> PostError:
    return PostError("too_deep", f"the record is nested more than {MAX_DEPTH} levels deep")
