"""Deserializes a Kafka record to a post."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from aiokafka import ConsumerRecord

from modsieve.errors import PostError, SettingsError, WorkerError, format_redacted_error
from modsieve.posts import Post, Source, check_text_length
from modsieve.records import MAX_ID_CHARS, FieldMap, get_by_path_strictly, parse_json, to_json_safe
from modsieve.stream.plugins import load_function
from modsieve.stream.settings import PREFIX, Settings

ORIGIN_HEADER = "modsieve-origin"
"""The header of a redriven record that contains its original `topic:partition:offset`."""

# Schema Registry framing is a magic byte, followed by a 4-byte schema id or a 16-byte GUID.
_FRAMING_SIZES = {b"\0": 5, b"\1": 17}
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"
_DEFAULT_FIELDS = FieldMap()


class _Condition(NamedTuple):
    """One condition of the filter. With no `accepted_values`, any value is accepted."""

    path: str
    accepted_values: frozenset[str]


class RecordDeserializer:
    """Applies the input settings to Kafka records.

    Attributes:
        fields: The paths of a post's parts.
        field_match_counts: For every text, id, meta and community path that is not the default,
            the number of records that passed the filter and had a value there.
    """

    def __init__(self, settings: Settings, *, keep_labels: bool = False) -> None:
        """Create a deserializer. With `keep_labels`, a record's `labels` are copied to its post.

        Raises:
            SettingsError: If the decoder, the filter or the id field is invalid.
        """
        self.fields = FieldMap(
            text=settings.text_field,
            id=settings.id_field,
            amr=settings.amr_field,
            meta=settings.meta_field,
            community=settings.community_field,
            requires_id=settings.id_field != _DEFAULT_FIELDS.id,
        )
        self.field_match_counts = Counter(dict.fromkeys(_list_custom_paths(self.fields), 0))
        self._keep_labels = keep_labels
        self._max_record_bytes = settings.max_record_bytes
        self._conditions = [_parse_condition(text) for text in settings.filter]
        self._is_plain_text = settings.value_format == "text"
        if self._is_plain_text and self.fields.requires_id:
            raise SettingsError(
                f"{PREFIX}ID_FIELD cannot match with {PREFIX}VALUE_FORMAT=text: unset one"
            )
        self._custom_decoder = None
        if settings.decoder:
            self._custom_decoder = load_function(settings.decoder, "decoder")

    def to_post(self, record: ConsumerRecord) -> Post | None:
        """Return the record's post, or None for a tombstone or a filtered record.

        Raises:
            PostError: If the record must become a dead letter.
            WorkerError: If the custom decoder cannot reach a service.
        """
        value = record.value
        if value is None:
            return None
        if len(value) > self._max_record_bytes:
            raise PostError(
                "record_too_large",
                f"the record has {len(value):,} bytes; the limit is {self._max_record_bytes:,}",
            )
        source = Source(record.topic, record.partition, record.offset)
        if self._is_plain_text:
            return Post(_decode_plain_text(value), _get_fallback_id(record), source=source)

        if self._custom_decoder:
            decoded = _run_custom_decoder(self._custom_decoder, value)
            if decoded is None:
                return None
        elif value[:1] == b"{":
            decoded = parse_json(value)
        else:
            decoded = parse_json(_strip_framing(value))
        if self._conditions and not self._matches_filter(decoded):
            return None

        if self.field_match_counts:
            post = self._map_and_count_fields(decoded, source)
        else:
            post = self.fields.to_post(decoded, source=source)
        if not post.id:
            post.id = _get_fallback_id(record)
        if self._keep_labels:
            post.labels = _get_scalar_labels(decoded)
        return post

    def _matches_filter(self, decoded: Any) -> bool:
        for path, accepted_values in self._conditions:
            value = get_by_path_strictly(decoded, path)
            if value is None:
                return False
            if accepted_values and _format_scalar(value) not in accepted_values:
                return False
        return True

    def _map_and_count_fields(self, decoded: Any, source: Source) -> Post:
        matched_paths: set[str] = set()
        try:
            return self.fields.to_post(decoded, source=source, matched_paths=matched_paths)
        finally:
            for path in matched_paths:
                if path in self.field_match_counts:
                    self.field_match_counts[path] += 1


def get_origin(record: ConsumerRecord) -> str:
    """Return the record's `topic:partition:offset` from before any redrive."""
    for name, value in record.headers:
        if name == ORIGIN_HEADER and value and len(value) <= MAX_ID_CHARS:
            return str(value.decode(errors="replace"))
    return f"{record.topic}:{record.partition}:{record.offset}"


def _get_fallback_id(record: ConsumerRecord) -> str:
    key: bytes | None = record.key
    if not key or len(key) > MAX_ID_CHARS:
        return get_origin(record)
    text = key.decode(errors="surrogateescape")
    return text if text.isprintable() else key.hex()


def _list_custom_paths(fields: FieldMap) -> list[str]:
    paths: list[str] = []
    for configured_paths, default_paths in (
        (fields.text, _DEFAULT_FIELDS.text),
        (fields.id, _DEFAULT_FIELDS.id),
        (fields.meta, _DEFAULT_FIELDS.meta),
        ((fields.community,), (_DEFAULT_FIELDS.community,)),
    ):
        if configured_paths != default_paths:
            paths.extend(path for path in configured_paths if path)
    return paths


def _strip_framing(value: bytes) -> bytes:
    return value[_FRAMING_SIZES.get(value[:1], 0) :].removeprefix(_BYTE_ORDER_MARK)


def _decode_plain_text(value: bytes) -> str:
    try:
        text = value.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PostError("not_utf8", f"byte {error.start + 1} is not UTF-8") from None
    check_text_length(text)
    return text


def _run_custom_decoder(decoder: Callable[[bytes], Any], value: bytes) -> Any:
    try:
        return decoder(value)
    except PostError:
        raise
    except (ConnectionError, TimeoutError) as error:  # the record itself may be valid
        raise WorkerError(
            "decoder_offline", f"the decoder raised {format_redacted_error(error)}"
        ) from None
    except Exception as error:
        raise PostError(
            "decoder_failed", f"the decoder raised {format_redacted_error(error)}"
        ) from None


def _get_scalar_labels(decoded: Any) -> dict[str, Any]:
    """Return the values of `labels` that are not lists or objects. `eval` interprets them."""
    labels = decoded.get("labels")
    if not isinstance(labels, dict):
        return {}
    scalars = {name: value for name, value in labels.items() if not isinstance(value, dict | list)}
    return dict(to_json_safe(scalars))


def _parse_condition(text: str) -> _Condition:
    path, operator, values = (part.strip() for part in text.partition("="))
    if not path or path[-1] in "!<>~" or (operator and values[:1] in ("", "=")):
        raise SettingsError(f"{PREFIX}FILTER: expected path, path=value or path=a|b, not `{text}`")
    if not operator:
        return _Condition(path, frozenset())
    return _Condition(path, frozenset(map(str.strip, values.split("|"))))


def _format_scalar(value: Any) -> str | None:
    """Format a scalar as a filter spells it. Return None for a list or an object."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | int | float):
        return str(value)
    return None
