"""Turns a verdict or an error into the output records for it, each of bounded size."""

import fnmatch
import re
from dataclasses import replace

from aiokafka import ConsumerRecord

from modsieve.errors import PostError
from modsieve.stream.dead_letters import DeadLetter, Headers
from modsieve.stream.offset_tracker import InFlightRecord, OutputRecord
from modsieve.stream.settings import PREFIX, Settings
from modsieve.verdicts import Verdict

_MAX_HEADER_BYTES = 4096
_HEADER_FRAMING_BYTES = 4
_ENVELOPE_BYTES = _MAX_HEADER_BYTES + 4096 + 256  # headers, the longest key and Kafka's framing
_META_DROPPED_NOTE = "`meta` was left out, as the record would have been too large to publish"


class OutputSerializer:
    """Builds the records for the output, review and dead-letter topics."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._max_value_bytes = settings.max_output_bytes - _ENVELOPE_BYTES
        patterns = "|".join(map(fnmatch.translate, settings.pass_headers)) or "(?!)"
        self._match_passed_header = re.compile(patterns, re.IGNORECASE).match

    def serialize_verdict(
        self, item: InFlightRecord, text: str, verdict: Verdict
    ) -> list[OutputRecord]:
        """Return the verdict's record, followed by its review record if it needs one.

        Raises:
            PostError: With code `output_too_large`, if it does not fit even without `meta`.
        """
        assert verdict.post_id
        key = verdict.post_id.encode()
        headers = self._filter_headers(item.record) if item.record.headers else []
        value = verdict.to_json()
        outputs: list[OutputRecord] = [(self._settings.output_topic, key, value, headers)]
        if verdict.needs_review:
            value = verdict.with_text(text, item.timestamp).to_json()
            outputs.append((self._settings.review_topic, key, value, headers))
        if len(value) <= self._max_value_bytes:
            return outputs
        if verdict.meta:  # otherwise padding in `meta` would deny a post its verdict
            smaller_verdict = replace(verdict, meta={}, notes=[*verdict.notes, _META_DROPPED_NOTE])
            return self.serialize_verdict(item, text, smaller_verdict)
        message = f"its output needs {len(value):,} bytes: raise {PREFIX}MAX_OUTPUT_BYTES"
        raise PostError("output_too_large", message)

    def serialize_error(self, record: ConsumerRecord, error: PostError) -> list[OutputRecord]:
        """Return the dead letter for `record`."""
        letter = DeadLetter.from_record(record, error, self._max_value_bytes)
        topic = self._settings.dead_letter_topic
        return [(topic, letter.origin.encode(), letter.to_json(), self._filter_headers(record))]

    def _filter_headers(self, record: ConsumerRecord) -> Headers:
        headers = []
        remaining_bytes = _MAX_HEADER_BYTES
        for name, value in record.headers:
            size = len(name.encode()) + len(value or b"") + _HEADER_FRAMING_BYTES
            if size <= remaining_bytes and self._match_passed_header(name):
                headers.append((name, value))
                remaining_bytes -= size
        return headers
