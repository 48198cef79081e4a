import json
from xml.etree import ElementTree

import pytest

from modsieve.tools.review.highlights import locate_highlights
from modsieve.tools.review.label_studio import format_labeling_config, format_tasks
from modsieve.tools.review.spreadsheet import escape_cell
from tests.support.review import build_record


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("=1+1", "'=1+1"),
        (" ＠a", "' ＠a"),
        ("a;=1+1", "a;'=1+1"),
        ("a\n-1", "a\n'-1"),
        ("1234567890123456789", "'1234567890123456789"),
        ("007", "'007"),
        ("0.5", "0.5"),
        ("a-b, @c", "a-b, @c"),
    ],
)
def test_escape_cell(value, expected):
    assert escape_cell(value) == expected


@pytest.mark.parametrize(
    ("text", "spans", "expected_ranges"),
    [
        ("😀 idiot idiot", [(None, 8, "idiot")], [(8, 13)]),
        ("a long idiot\nan idiot", [("body", 3, "idiot")], [(16, 21)]),
        ("a b\na c", [("body", 0, "a"), ("body", 2, "c")], [(4, 5), (6, 7)]),
        ("idiot\nidiot", [("body", 0, "idiot")], [(0, 5), (6, 11)]),
        ("you idiot", [(None, 0, "you idiot"), (None, 4, "idiot")], [(0, 9)]),
        ("other text", [(None, 0, "idiot")], []),
    ],
)
def test_highlight_ranges(text, spans, expected_ranges):
    highlights = locate_highlights(text, [build_record(1, text, spans=spans)])
    assert [(highlight.start, highlight.end) for highlight in highlights] == expected_ranges


def test_highlights_use_field_offsets():
    record = build_record(1, "idiot\nidiot", spans=[("body", 0, "idiot")])
    [highlight] = locate_highlights(record.text, [record], [("title", 0), ("body", 6)])
    assert highlight.start == 6


def test_tasks_match_labeling_config():
    record = build_record(1, spans=[(None, 4, "idiot")])
    [task] = json.loads(format_tasks([record], ["abuse", "threat"]))
    root = ElementTree.fromstring(format_labeling_config(["abuse", "threat"]))
    controls = {tag.get("name"): tag for tag in root.iter() if tag.get("toName")}
    results = task["predictions"][0]["result"]
    assert {result["from_name"] for result in results} == set(controls)
    for result in results:
        control = controls[result["from_name"]]
        assert control.tag.lower() == result["type"]
        assert control.get("toName") == result["to_name"]
        assert set(result["value"][result["type"]]) <= {child.get("value") for child in control}
    for tag in root.iter("Text"):
        assert task["data"][tag.get("value").removeprefix("$")]
