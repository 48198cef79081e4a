"""The `modsieve review import` workflow: from an answered export to decisions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

from modsieve.decisions import Decision
from modsieve.errors import ModsieveError, PostError
from modsieve.posts import replace_surrogates
from modsieve.reading.labels import LabelParser
from modsieve.reading.layout import Layout, normalize_column_name
from modsieve.records import get_json_type_name
from modsieve.tools.review.display import LABEL_FIELD_PREFIX
from modsieve.tools.review.label_studio import flatten_task
from modsieve.tools.review.payload import PAYLOAD_FIELD, Payload, decode_payload

_PAYLOAD_COLUMN = re.compile(rf"{PAYLOAD_FIELD}(?:_(\d{{1,4}}))?")
_LABEL_COLUMN = re.compile(rf"{LABEL_FIELD_PREFIX}([a-z][a-z0-9_-]{{0,39}})")
_MODERATOR_COLUMNS = ("moderator", "annotator")  # Label Studio's flat exports use the second
_LABEL_PARSER = LabelParser.from_options(positive=())


@dataclass(frozen=True, slots=True)
class ReviewedRow:
    """One row or task. `payload.decision.labels` is empty if the moderator did not answer."""

    payload: Payload
    has_blank_labels: bool


@dataclass(frozen=True, slots=True)
class ImportResult:
    """The decisions, and messages for the user."""

    decisions: list[Decision]
    messages: list[str]

    def to_json_lines(self) -> bytes:
        """Serialize the decisions as the file that `eval` and `calibrate` read."""
        return b"".join(decision.to_json() + b"\n" for decision in self.decisions)


def build_layout(encoding: str | None = None) -> Layout:
    """Return the layout of an answered export, whose header is the row with the payload column."""
    return Layout(encoding=encoding, text=(PAYLOAD_FIELD,))


def parse_reviewed_row(record: Any) -> ReviewedRow:
    """Parse a row of the CSV export, or a task that Label Studio exported.

    Raises:
        PostError: If its payload is missing or modified, or an answer is not yes or no.
    """
    if not isinstance(record, dict):
        raise PostError("not_an_object", f"the record is {get_json_type_name(record)}, not a task")
    if isinstance(record.get("data"), dict):
        record = flatten_task(record)
    row = {normalize_column_name(name): value for name, value in record.items()}
    payload = decode_payload(_get_payload_chunks(row))

    labels: dict[str, Literal[0, 1]] = {}
    has_blank_labels = False
    for column in sorted(row):
        match = _LABEL_COLUMN.fullmatch(column)
        if not match:
            continue
        answer = _parse_answer(row[column], column)
        if answer is None:
            has_blank_labels = True
        else:
            labels[match[1]] = answer
    decision = replace(payload.decision, labels=labels, moderator=_get_moderator(row))
    return ReviewedRow(Payload(decision, payload.action), has_blank_labels)


def import_decisions(rows: Iterable[ReviewedRow]) -> ImportResult:
    """Collect the answered rows. Of several for one verdict, the last is kept.

    Raises:
        ModsieveError: If no row has an answer.
    """
    rows = list(rows)
    answered = {row.payload.decision.verdict_id: row for row in rows if row.payload.decision.labels}
    if not answered:
        raise ModsieveError(
            f"no row has a valid answer: write yes or no in the {LABEL_FIELD_PREFIX}* columns, or "
            "submit annotations in Label Studio and export the project as JSON"
        )
    decisions = [row.payload.decision for row in answered.values()]
    unanswered_ids = {row.payload.decision.verdict_id for row in rows} - answered.keys()
    messages = [f"Imported {len(decisions):,} decisions; {len(unanswered_ids):,} posts have none."]

    partial_count = len([row for row in answered.values() if row.has_blank_labels])
    if partial_count:
        messages.append(
            f"warning: {partial_count:,} decisions have a blank label, which means unknown, not no"
        )
    has_audit_sample = any(row.payload.action == "allow" for row in answered.values())
    if has_audit_sample and unanswered_ids:
        messages.append("warning: estimates of recall are biased until every post has a decision")
    if not has_audit_sample and any(decision.audit_rate for decision in decisions):
        # `eval` would take the sampled flagged posts for audit samples, and report 100% recall.
        decisions = [replace(decision, audit_rate=None) for decision in decisions]
        messages.append("warning: no audit sample has a decision, so recall cannot be estimated")
    return ImportResult(decisions, messages)


def _get_payload_chunks(row: dict[str, Any]) -> list[str]:
    chunks_by_number = {}
    for column, value in row.items():
        match = _PAYLOAD_COLUMN.fullmatch(column)
        if match and isinstance(value, str) and value.strip():
            chunks_by_number[int(match[1] or 1)] = value
    if not chunks_by_number:
        raise PostError(
            "bad_decision",
            f"`{PAYLOAD_FIELD}` is missing or empty: keep that field of `modsieve review export`",
        )
    return [chunks_by_number[number] for number in sorted(chunks_by_number)]


def _parse_answer(value: Any, column: str) -> Literal[0, 1] | None:
    try:
        answer = _LABEL_PARSER.parse(value, column)
    except PostError:
        raise PostError("bad_label", f"`{column}` must be yes, no, 1, 0 or blank") from None
    if answer is None:
        return None
    return 1 if answer else 0


def _get_moderator(row: dict[str, Any]) -> str | None:
    for column in _MODERATOR_COLUMNS:
        value = row.get(column)
        if value is not None and str(value).strip():
            return replace_surrogates(str(value).strip())
    return None
