"""Label Studio's formats: tasks, the labeling configuration, and exported annotations."""

from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import orjson
from pydantic import BaseModel, ValidationError

from modsieve.errors import PostError, format_validation_error
from modsieve.tools.review.display import LABEL_FIELD_PREFIX, build_display_fields
from modsieve.tools.review.highlights import locate_highlights
from modsieve.tools.review.payload import PAYLOAD_FIELD, encode_payload
from modsieve.verdicts import ReviewRecord

# A project shows the predictions of one model version, so all policies use the same one.
_MODEL_VERSION = "modsieve"
_TEXT_TAG = "text"
_EVIDENCE_TAG = "evidence"
_EVIDENCE_LABEL = "evidence"
_CONTEXT_FIELDS = ("post_id", "community", "time", "meta")


class _Result(BaseModel):
    from_name: str = ""
    value: dict[str, Any] = {}


class _Annotation(BaseModel):
    result: list[_Result] = []
    completed_by: int | str | dict[str, Any] | None = None
    was_cancelled: bool = False
    updated_at: str | None = None


class _ExportedTask(BaseModel):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


def format_tasks(queue: Sequence[ReviewRecord], label_names: Sequence[str]) -> bytes:
    """Return a JSON array of tasks, whose predictions have the evidence and the policy's flags."""
    tasks = [_build_task(record, rank, label_names) for rank, record in enumerate(queue, 1)]
    return b"[\n" + b",\n".join(map(orjson.dumps, tasks)) + b"\n]\n"


def format_labeling_config(label_names: Sequence[str]) -> bytes:
    """Return the project's XML configuration, with a yes/no question for each of `label_names`."""
    root = Element("View")
    style = SubElement(root, "Style")
    style.text = ".context { font-size: 13px; opacity: 0.75; overflow-wrap: anywhere; }"

    post_view = SubElement(root, "View", style="font-size: 18px; margin-bottom: 12px")
    SubElement(post_view, "Text", name=_TEXT_TAG, value="$text")
    context_view = SubElement(root, "View", className="context")
    SubElement(context_view, "Text", name="explanation", value="$explanation")
    SubElement(context_view, "Text", name="context", value="$context")
    labels = SubElement(root, "Labels", name=_EVIDENCE_TAG, toName=_TEXT_TAG)
    SubElement(labels, "Label", value=_EVIDENCE_LABEL, background="#ffa500")

    for name in label_names:
        row = SubElement(root, "View", style="display: flex; align-items: baseline; gap: 16px")
        heading = SubElement(row, "View", style="min-width: 120px")
        SubElement(heading, "Header", value=name, size="5")
        choices = SubElement(
            row,
            "Choices",
            name=LABEL_FIELD_PREFIX + name,
            toName=_TEXT_TAG,
            choice="single-radio",
            showInline="true",
        )
        SubElement(choices, "Choice", value="yes")
        SubElement(choices, "Choice", value="no")
    ElementTree.indent(root)
    return (ElementTree.tostring(root, encoding="unicode") + "\n").encode()


def flatten_task(record: dict[str, Any]) -> dict[str, Any]:
    """Merge an exported task's data with the answers of its latest annotation that is not skipped.

    Returns:
        A record with the same keys as a row of the CSV export.

    Raises:
        PostError: If `record` is not a task.
    """
    try:
        task = _ExportedTask.model_validate(record)
    except ValidationError as error:
        message = f"not a Label Studio task ({format_validation_error(error)})"
        raise PostError("bad_decision", message) from None
    row = {PAYLOAD_FIELD: task.data.get(PAYLOAD_FIELD)}
    annotations = [annotation for annotation in task.annotations if not annotation.was_cancelled]
    if not annotations:
        return row
    latest = max(reversed(annotations), key=lambda annotation: annotation.updated_at or "")
    for result in latest.result:
        choices = result.value.get("choices")
        if result.from_name.startswith(LABEL_FIELD_PREFIX) and choices:
            is_single_choice = isinstance(choices, list) and len(choices) == 1
            row[result.from_name] = choices[0] if is_single_choice else choices
    if isinstance(latest.completed_by, dict):
        row["moderator"] = latest.completed_by.get("email") or latest.completed_by.get("id")
    else:
        row["moderator"] = latest.completed_by
    return row


def _build_task(record: ReviewRecord, rank: int, label_names: Sequence[str]) -> dict[str, Any]:
    fields = build_display_fields(record)
    context = "\n".join(f"{name}: {fields[name]}" for name in _CONTEXT_FIELDS if fields[name])
    [payload] = encode_payload(record)
    data = {"rank": rank, "priority": record.priority, **fields}
    data |= {"context": context or "(no context)", PAYLOAD_FIELD: payload}

    results = []
    for start, end, _ in locate_highlights(record.text, [record]):
        # Label Studio's offsets count code points, as ours do.
        span = {"start": start, "end": end, "text": fields["text"][start:end]}
        results.append(_build_result(_EVIDENCE_TAG, "labels", span | {"labels": [_EVIDENCE_LABEL]}))
    for name in label_names:
        if name in record.labels:
            answer = "yes" if record.labels[name].flagged else "no"
            results.append(
                _build_result(LABEL_FIELD_PREFIX + name, "choices", {"choices": [answer]})
            )
    prediction = {"model_version": _MODEL_VERSION, "score": record.priority, "result": results}
    return {"data": data, "predictions": [prediction]}


def _build_result(control_name: str, result_type: str, value: dict[str, Any]) -> dict[str, Any]:
    return {"from_name": control_name, "to_name": _TEXT_TAG, "type": result_type, "value": value}
