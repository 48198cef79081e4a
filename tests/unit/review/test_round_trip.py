import json
import random

import pytest

from modsieve import ModsieveError
from tests.support.review import build_record, read_csv_rows, write_csv_rows, write_records

TEXTS = [
    "=1+1",
    "'quoted",
    "0012",
    "",
    " padded ",
    'a,b;"c"\r\nd\te\r',
    "nul \0 escape \x1b[2J \x9b",
    "😀 Désolé \u202e",
    "".join(random.Random(0).choices("😀👳ab;=\n", k=100_000)),
]
CONTEXT = {"meta": {"url": "x", "count": 1}, "community": "kids", "timestamp": 1_799_400_000_000}


@pytest.fixture
def export_records(invoke_cli, tmp_path):
    def export(records, *options):
        path = write_records(tmp_path / "review.jsonl", records)
        result = invoke_cli("review", "export", path, *options)
        assert result.exit_code == 0, result.stderr
        return result.stdout_bytes

    return export


def parse_decisions(result):
    return [json.loads(line) for line in result.stdout_bytes.splitlines()]


def build_annotation(answer, **fields):
    value = {"choices": [answer]}
    return {"result": [{"from_name": "label_abuse", "type": "choices", "value": value}], **fields}


@pytest.mark.parametrize(("encoding", "delimiter"), [("utf-8-sig", ","), ("cp1252", ";")])
def test_csv_round_trip_restores_text(invoke_cli, export_records, tmp_path, encoding, delimiter):
    records = [build_record(index, text, **CONTEXT) for index, text in enumerate(TEXTS)]
    rows = read_csv_rows(export_records(records))
    for row in rows:
        assert all(len(cell.encode("utf-16-le")) // 2 <= 32_767 for cell in row.values())
        row |= {"label_abuse": "Yes", "label_threat": "0", "moderator": "Zoé", "post_id": "1E+18"}
    path = write_csv_rows(tmp_path / "queue.csv", rows, encoding, delimiter)
    decisions = parse_decisions(invoke_cli("review", "import", path, "--encoding", encoding))
    decisions.sort(key=lambda decision: decision["post_id"])
    for decision, record in zip(decisions, records, strict=True):
        assert decision == {
            "schema": 1,
            "verdict_id": record.id,
            "post_id": record.post_id,
            "text": record.text,
            "labels": {"abuse": 1, "threat": 0},
            "audit_rate": None,
            "moderator": "Zoé",
            "meta": record.meta,
            "community": "kids",
        }


def test_csv_shows_context(export_records):
    [row] = read_csv_rows(export_records([build_record(1, spans=[(None, 4, "idiot")], **CONTEXT)]))
    assert row["time"] == "2027-01-08 09:20:00 UTC"
    assert row["community"] == "kids"
    assert json.loads(row["meta"]) == CONTEXT["meta"]
    assert row["evidence"] == "idiot"


@pytest.mark.parametrize("output_format", ["csv", "label-studio"])
def test_export_has_no_terminal_controls(export_records, output_format):
    text = "\x1b[2J\x9b"
    record = build_record(text, text, meta={"key": text}, community=text)
    output = export_records([record], "--format", output_format).decode()
    assert set(output).isdisjoint("\x1b\x9b")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"label_abuse": "maybe"}, "line 3: `label_abuse` must be yes, no"),
        ({"record": "v1_AAAA"}, "line 3: `record` was modified"),
        ({"record": ""}, "line 3: `record` is missing"),
    ],
)
def test_import_reports_bad_row(invoke_cli, export_records, tmp_path, edit, message):
    rows = read_csv_rows(export_records([build_record(1), build_record(2)]))
    rows = [rows[0] | {"label_abuse": "1"}, rows[1] | {"label_abuse": "1"} | edit]
    result = invoke_cli("review", "import", write_csv_rows(tmp_path / "queue.csv", rows))
    assert result.exit_code == 3
    assert message in result.stderr
    assert [decision["labels"] for decision in parse_decisions(result)] == [{"abuse": 1}]


def test_import_without_answers_raises(invoke_cli, export_records, tmp_path):
    path = tmp_path / "queue.csv"
    path.write_bytes(export_records([build_record(1)]))
    with pytest.raises(ModsieveError, match="no row has a valid answer"):
        invoke_cli("review", "import", path)


@pytest.mark.parametrize(("answered_count", "expected_weight"), [(10, 20 + 40), (9, 9)])
def test_import_keeps_weights_only_with_audit_samples(
    invoke_cli, export_records, tmp_path, answered_count, expected_weight
):
    records = [build_record(index, label="abuse" if index < 20 else None) for index in range(24)]
    rows = read_csv_rows(export_records(records, "--limit", 10))
    for row in rows[:answered_count]:
        row["label_abuse"] = "1"
    result = invoke_cli("review", "import", write_csv_rows(tmp_path / "queue.csv", rows))
    weights = [1 / (decision["audit_rate"] or 1) for decision in parse_decisions(result)]
    assert sum(weights) == pytest.approx(expected_weight)


def test_import_uses_latest_annotation(invoke_cli, export_records, tmp_path):
    records = [build_record(1, TEXTS[6], priority=0.9), build_record(2)]
    tasks = json.loads(export_records(records, "--format", "label-studio"))
    tasks[0]["annotations"] = [
        build_annotation("no", updated_at="2027-01-02", completed_by={"email": "a@example.com"}),
        build_annotation("yes", updated_at="2027-01-01", completed_by=2),
        build_annotation("yes", updated_at="2027-01-03", was_cancelled=True),
    ]
    path = tmp_path / "project.json"
    path.write_text(json.dumps(tasks))
    [decision] = parse_decisions(invoke_cli("review", "import", path))
    assert decision["text"] == TEXTS[6]
    assert decision["labels"] == {"abuse": 0}
    assert decision["moderator"] == "a@example.com"


def test_export_keeps_existing_file(export_records, tmp_path):
    path = tmp_path / "queue.csv"
    path.write_text("answers")
    with pytest.raises(ModsieveError, match="--force"):
        export_records([build_record(1)], "--out", path)
    assert path.read_text() == "answers"


def test_export_rejects_unknown_label(export_records):
    with pytest.raises(ModsieveError, match="only abuse, threat"):
        export_records([build_record(1)], "--label", "spam")


def test_export_reports_verdict_without_text(invoke_cli):
    verdict = json.loads(build_record(1).to_json())
    del verdict["text"]
    result = invoke_cli("review", "export", "-", stdin=json.dumps(verdict))
    assert result.exit_code == 3
    assert "has no `text`" in result.stderr
