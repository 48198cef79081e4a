"""Formats a review queue as a CSV file for a spreadsheet."""

from collections.abc import Sequence

from more_itertools import padded

from modsieve.tools.review.display import LABEL_FIELD_PREFIX, build_display_fields
from modsieve.tools.review.highlights import locate_highlights
from modsieve.tools.review.payload import PAYLOAD_FIELD, encode_payload
from modsieve.tools.review.spreadsheet import format_csv
from modsieve.verdicts import ReviewRecord

# Excel's limit is 32,767 UTF-16 units per cell. A code point takes up to two units, also after
# escaping, because only characters of one unit get an apostrophe.
_MAX_DISPLAY_CHARS = 16_000
_MAX_CHUNK_CHARS = 32_000
_CONTEXT_COLUMNS = (
    "action",
    "flagged",
    "evidence",
    "explanation",
    "time",
    "community",
    "post_id",
    "meta",
    "verdict_id",
)


def format_queue_csv(queue: Sequence[ReviewRecord], label_names: Sequence[str]) -> bytes:
    """Return a file with one row per record, and an empty column for each of `label_names`."""
    payloads = [encode_payload(record, _MAX_CHUNK_CHARS) for record in queue]
    chunk_count = max(map(len, payloads), default=1)
    answer_columns = [LABEL_FIELD_PREFIX + name for name in label_names] + ["moderator"]
    display_columns = ["rank", "priority", "text", *answer_columns, *_CONTEXT_COLUMNS]
    payload_columns = [f"{PAYLOAD_FIELD}_{number}" for number in range(2, chunk_count + 1)]

    rows = [[*display_columns, PAYLOAD_FIELD, *payload_columns]]
    for rank, (record, chunks) in enumerate(zip(queue, payloads, strict=True), 1):
        fields = build_display_fields(record)
        highlights = locate_highlights(record.text, [record])
        fields["evidence"] = " | ".join(fields["text"][start:end] for start, end, _ in highlights)
        fields["rank"] = str(rank)
        fields["priority"] = str(record.priority)
        cells = [_truncate(fields.get(column, "")) for column in display_columns]
        rows.append([*cells, *padded(chunks, "", chunk_count)])
    return format_csv(rows)


def _truncate(value: str) -> str:
    omitted_count = len(value) - _MAX_DISPLAY_CHARS
    if omitted_count <= 0:
        return value
    return f"{value[:_MAX_DISPLAY_CHARS]} [{omitted_count:,} more characters are not shown]"
