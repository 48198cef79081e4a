"""Review records, and a moderator's edits of the CSV export."""

import csv
import hashlib
import io

from modsieve.verdicts import LabelVerdict, PolicyId, ReviewRecord, SpanEvidence


def build_record(post_id, text="you idiot", label="abuse", priority=0.5, spans=(), **overrides):
    """Return a record that flags `label`, or an audit sample if `label` is None.

    Each item of `spans` is `(field, start, text)`.
    """
    labels = {name: LabelVerdict(False, 0.1, "screen", 1) for name in ("abuse", "threat")}
    fields = {"action": "allow", "audit_rate": 0.1}
    if label:
        evidence = [
            SpanEvidence(start=start, end=start + len(word), text=word, stage="screen", field=field)
            for field, start, word in spans
        ]
        labels[label] = LabelVerdict(True, 0.9, "screen", 1, evidence)
        fields = {"action": "review"}
    fields["id"] = hashlib.sha256(repr((post_id, text)).encode()).hexdigest()[:32]
    return ReviewRecord(
        post_id=str(post_id),
        text=text,
        priority=priority,
        explanation="An explanation.",
        labels=labels,
        policy=PolicyId("test", "1"),
        **(fields | overrides),
    )


def write_records(path, records):
    """Write `records` as JSON Lines, and return `path`."""
    path.write_bytes(b"".join(record.to_json() + b"\n" for record in records))
    return path


def read_csv_rows(content):
    """Parse the bytes of a CSV export."""
    return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def write_csv_rows(path, rows, encoding="utf-8-sig", delimiter=","):
    """Save `rows` as a spreadsheet would, and return `path`."""
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return path
