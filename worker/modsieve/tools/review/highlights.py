"""Locates a verdict's span evidence in the post's full text."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from modsieve.verdicts import SpanEvidence, Verdict

_MAX_FIELD_CANDIDATES = 8


class Highlight(NamedTuple):
    """A range of the full text, in code points, that is evidence for `labels`."""

    start: int
    end: int
    labels: tuple[str, ...]


def locate_highlights(
    text: str, verdicts: Iterable[Verdict], fields: Sequence[tuple[str, int]] = ()
) -> list[Highlight]:
    """Return the evidence of `verdicts` as sorted, non-overlapping ranges of `text`.

    A span's offsets are relative to its field, and stored records do not say where fields start.
    Fields are joined by newlines, so a field's start is a line start at which all of its spans
    match. If several line starts do, the spans are highlighted at all of them. A span that does
    not match `text` is omitted.

    Args:
        text: The post's text, with all fields joined.
        verdicts: Verdicts on that text.
        fields: Each field's name and start offset, if available.
    """
    spans_by_field: dict[str | None, list[tuple[str, SpanEvidence]]] = defaultdict(list)
    for verdict in verdicts:
        for label, label_verdict in verdict.labels.items():
            for evidence in label_verdict.evidence:
                if isinstance(evidence, SpanEvidence) and evidence.text:
                    spans_by_field[evidence.field].append((label, evidence))

    field_starts: dict[str | None, int] = {None: 0, **dict(fields)}
    highlights = []
    for field, labeled_spans in spans_by_field.items():
        if field in field_starts:
            offsets = [field_starts[field]]
        else:
            offsets = _infer_field_starts(text, [span for _, span in labeled_spans])
        for offset in offsets:
            for label, span in labeled_spans:
                if _matches(text, span, offset):
                    start = offset + span.start
                    highlights.append(Highlight(start, start + len(span.text), (label,)))
    return _merge_overlaps(highlights)


def _matches(text: str, span: SpanEvidence, offset: int) -> bool:
    return span.start >= 0 and text.startswith(span.text, offset + span.start)


def _infer_field_starts(text: str, spans: Sequence[SpanEvidence]) -> list[int]:
    line_starts = (match.start() for match in re.finditer("^", text, re.MULTILINE))
    candidates = (
        offset for offset in line_starts if all(_matches(text, span, offset) for span in spans)
    )
    return list(islice(candidates, _MAX_FIELD_CANDIDATES))


def _merge_overlaps(highlights: Iterable[Highlight]) -> list[Highlight]:
    merged: list[Highlight] = []
    for highlight in sorted(highlights, key=lambda highlight: highlight.start):
        if merged and highlight.start < merged[-1].end:
            previous = merged[-1]
            labels = tuple(dict.fromkeys(previous.labels + highlight.labels))
            merged[-1] = Highlight(previous.start, max(previous.end, highlight.end), labels)
        else:
            merged.append(highlight)
    return merged
