"""The fields that a moderator sees, in either export format."""

from datetime import UTC, datetime

import orjson

from modsieve.verdicts import ReviewRecord

LABEL_FIELD_PREFIX = "label_"
"""The prefix of the CSV columns and Label Studio controls that hold a moderator's answers."""

_CONTROL_CODE_POINTS = (*range(0x20), *range(0x7F, 0xA0))
_DISPLAY_TRANSLATION = dict.fromkeys(_CONTROL_CODE_POINTS, "\ufffd") | {
    ord("\t"): "\t",
    ord("\n"): "\n",
    ord("\r"): " ",
}


def replace_control_characters(text: str) -> str:
    """Replace the characters that terminals obey or databases reject. Offsets do not change."""
    return text.translate(_DISPLAY_TRANSLATION)


def build_display_fields(record: ReviewRecord) -> dict[str, str]:
    """Return the text and context of `record`. A missing value is an empty string."""
    flagged_labels = [name for name, label in record.labels.items() if label.flagged]
    fields = {
        "text": record.text,
        "action": record.action,
        "flagged": ", ".join(flagged_labels),
        "explanation": " ".join([record.explanation, *record.notes]),
        "time": _format_timestamp(record.timestamp),
        "community": record.community or "",
        "post_id": record.post_id or "",
        "meta": orjson.dumps(record.meta).decode() if record.meta else "",
        "verdict_id": record.id,
    }
    return {name: replace_control_characters(value) for name, value in fields.items()}


def _format_timestamp(timestamp_ms: int | None) -> str:
    if timestamp_ms is None or timestamp_ms < 0:  # Kafka uses -1 for a missing timestamp
        return ""
    try:
        return datetime.fromtimestamp(timestamp_ms / 1000, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (ValueError, OverflowError, OSError):  # the producer used another unit
        return str(timestamp_ms)
