import csv
import gzip
import io
import json
import pickle
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modsieve.decisions import Decision, deduplicate_decisions, get_sample_weight
from modsieve.reading import Format, InputError, LabelColumn, read_posts
from modsieve.reading.lines import MAX_ROW_CHARS
from modsieve.verdicts import PolicyId, Verdict

EXPECTED = [("1", "Hello, café", {"hate": 0}), ("2", "go away", {"hate": 1}), ("3", "unsure", {})]
TABLE = 'id,text,hate\n1,"Hello, café",0\n2,go away,1\n3,unsure,\n'
ROWS = [{"id": post_id, "text": text, "labels": labels} for post_id, text, labels in EXPECTED]
JSON_LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
EQUIVALENT_FILES = {
    "plain.csv": TABLE,
    "no-suffix": TABLE,
    "windows.CSV": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "old-mac.csv": TABLE.replace("\n", "\r"),
    "excel.txt": "id\ttext\thate\n1\tHello, café\t0\n2\tgo away\t1\n3\tunsure\t\n".encode("utf-16"),
    "compressed.csv.gz": gzip.compress(TABLE.encode()),
    "titled.csv": "Export, March\n\n" + TABLE + ",,\n\n",
    "padded.csv": 'id, text, hate\n1, "Hello, café", 0\n2, go away, 1\n3, unsure, NA\n',
    "concatenated.csv": TABLE.replace("2,go", "id,text,hate\n2,go"),
    "german.csv": "sep=;\nID;Comment Text; HATE ;\n1;Hello, café;No;\n2;go away;TRUE;\n3;unsure;;",
    "flattened.csv": TABLE.replace("hate", "labels.hate").replace(",1\n", ",1.0\n"),
    "float-ids.csv": TABLE.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.00,"),
    "numpy.csv": TABLE.replace(",1\n", ",1.000e+00\n").replace(",0\n", ",0E+00\n"),
    "one-label.csv": TABLE.replace("hate", "label"),
    "plain.jsonl": JSON_LINES,
    "lines.json": JSON_LINES,
    "compressed-no-suffix": gzip.compress(JSON_LINES.encode()),
    "capitals.jsonl": JSON_LINES.replace("text", "Text").replace("labels", "Labels"),
    "array.json": json.dumps(ROWS),
    "indented.jsonl": json.dumps(ROWS, indent=2),
    "objects.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


def shorten_id(value):
    return value[:24] if isinstance(value, str) else "bytes"  # gzip output contains the time


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_equivalent_files_give_same_posts(read_file, name):
    result = read_file(name, EQUIVALENT_FILES[name])
    assert [(post.id, post.text, post.labels) for post in result.posts] == EXPECTED
    assert result.errors == []
    assert result.warnings == []


@pytest.mark.parametrize(
    "first_line",
    [
        "[deleted]",
        "{sad}",
        "no comment, message",
        "text",
        '"hi',
        "<p>hello</p>",
        "\x02\x034red\x03 \x1fand\x0f \x1b[1mbold",
        "one \0 in a post",
        "BZh9 PAR1",
    ],
)
def test_plain_line_is_a_post(read_file, first_line):
    result = read_file("posts.txt", f"{first_line}\n\nsecond, line\r\n")
    assert result.texts == [first_line, "second, line"]
    assert result.ids == ["1", "3"]
    assert result.errors == []


@pytest.mark.parametrize(("name", "content"), [("a.csv", TABLE), ("a.html", "<html>\nhi")])
def test_format_option_overrides_detection(read_file, name, content):
    assert read_file(name, content, format=Format.LINES).texts == content.splitlines()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text":"a"}\n\n{"text":\n{"text":"b"}', "line 3: the record is not JSON"),
        ("a.jsonl", '{"text":"a"}\n"bare"\n{"text":"b"}', "line 2: the record is a string"),
        ("a.jsonl", '{"text":"a"}\n{"id":2}\n{"text":"b"}', "line 2: the record has no `text`"),
        ("a.jsonl", '{"text":"a"}\n{"text":null}\n{"text":"b"}', "line 2: `text` is null"),
        ("a.json", '["a",\n{"text":"x","text":""},"b"]', "line 2: the record has a duplicate"),
        (
            "a.json",
            '[{"text":"a"},\n{"text":"open},\n{"text":"c"}},\n"b"]',
            "line 2: the record is",
        ),
        ("a.json", '["a",\n{"text":"x"}},\n"b"]', "line 2: the record is not JSON"),
        ("a.json", '[\n{"text":"a"},\n"b",\n{"text":', "line 4: this JSON never ends"),
        ("a.json", '["a", 5, "b"]', "line 1, item 2: the record is a number"),
        ("a.csv", 'text,hate\na,1\n"open,1\nb,0\n', "line 3: a quote is left open"),
        ("a.csv", "text,hate\na,1\nx, y,1\nb,0\n", "line 3: the header has 2 cells"),
        ("a.csv", 'hate,text\n1,a\nmaybe,"x\ny"\n0,b\n', "line 3: `hate` is `maybe`"),
        ("a.csv", b"text\na\ncaf\xe9\nb\n", "line 3: the row is not UTF-8"),
        ("a.txt", f"a\n{'x' * (2 * MAX_ROW_CHARS + 5)}\nb", "line 2: the row has more than"),
    ],
    ids=shorten_id,
)
def test_bad_row_does_not_affect_others(read_file, name, content, message):
    result = read_file(name, content)
    assert result.texts == ["a", "b"]
    assert len(result.errors) == 1
    assert result.errors[0].startswith(message)


def test_bad_row_raises_without_callback(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"text": 1}')
    with pytest.raises(InputError, match="line 1"):
        list(read_posts(path))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,words\n1,hi\n", "--text-column"),
        ("a.csv", "text,text\nhi,ho\n", "rename one"),
        ("a.csv", "tweet,comment\nhi,ho\n", "could each be the text"),
        ("a.xlsx", b"PK\x03\x04", "not a zip file"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "workbook"),
        ("a.csv", TABLE.encode("utf-16-le"), "--encoding"),
        ("a.jsonl.gz", gzip.compress(JSON_LINES.encode())[:-12], "ended before"),
        ("a.csv", "text,n\n" + 'a","b\n' * 5000, "too many quotes"),
        ("export", 'window.data.part0 = [\n{"text": "hi"}\n]', "JavaScript"),
        ("export", '<?xml version="1.0"?>\n<post>hi</post>', "unsupported format"),
        ("export", "%PDF-1.7\nstream", "unsupported format"),
        ("export", pickle.dumps(ROWS), "binary"),
        ("export", random.Random(0).randbytes(2000), "binary"),
        ("a.yaml", "- text: hi\n", "cannot read this .yaml file"),
    ],
    ids=shorten_id,
)
def test_unreadable_file_is_rejected(read_file, name, content, message):
    with pytest.raises(InputError, match=message):
        read_file(name, content)


def test_encoding_option(read_file):
    assert read_file("a.csv", TABLE.encode("cp1252"), encoding="cp1252").texts[0] == "Hello, café"


def test_unquoted_tsv_keeps_quotes(read_file):
    texts = ['"Hi" she said', '"open', "between", 'closed"']
    result = read_file("a.tsv", "text\thate\n" + "".join(f"{text}\t0\n" for text in texts))
    assert result.texts == texts
    assert result.errors == []


def test_full_rows_above_header_cause_warning(read_file):
    [warning] = read_file("a.csv", "1,hello\n2,goodbye\n3,message\n4,thanks\n").warnings
    assert "2 full rows above the header" in warning


def test_label_columns_have_separate_values(read_file):
    columns = tuple(map(LabelColumn.parse, ["offensive=task_1", "profane=task_2:PRFN"]))
    content = (
        "_id\ttext\ttask_1\ttask_2\tlang\na\tx\tHOF\tPRFN\ten\nb\ty\tnot\tNONE\tde\nc\tz\t\t\t\n"
    )
    result = read_file(
        "a.tsv", content, label_columns=columns, positive=("HOF",), negative=("NOT",)
    )
    assert [(post.id, post.labels, post.meta["lang"]) for post in result.posts] == [
        ("a", {"offensive": 1, "profane": 1}, "en"),
        ("b", {"offensive": 0, "profane": 0}, "de"),
        ("c", {}, ""),
    ]


def test_columns_can_be_dotted_paths(read_file):
    row = '{"uri": "at://1", "record": {"title": "a", "text": "b"}, "mod": {"bad": true}}'
    options = {"text": ("record.title", "record.text"), "id": ("uri",)}
    [post] = read_file("a.jsonl", row, label_columns=(LabelColumn("mod.bad"),), **options).posts
    assert post.id == "at://1"
    assert post.text == "a\nb"
    assert post.labels == {"hate": 1}


def test_exact_key_takes_precedence_over_other_case(read_file):
    assert read_file("a.jsonl", '{"Text": "a", "text": "b"}', text=("text",)).texts == ["b"]


def test_unmatched_columns_cause_warnings(read_file):
    content = '{"Title": "a"}\n{"Title": "b", "body": "c"}\n'
    result = read_file("a.jsonl", content, text=("title", "body", "bdy"), id=("i",), community="c")
    assert [warning.split("`")[1] for warning in result.warnings] == ["bdy", "c", "i"]


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.jsonl", '{"text": "a", "community": 7}', None),
        ("a.csv", "text,Community\na,7.0\n", None),
        ("a.jsonl", '{"text": "a", "room": {"id": "7"}}', "room.id"),
    ],
)
def test_community_is_read(read_file, name, content, column):
    assert read_file(name, content, community=column).posts[0].community == "7"


def test_community_survives_review_and_decision(read_file):
    verdict = Verdict(
        id="v", post_id="1", action="review", priority=1.0, explanation="", labels={},
        policy=PolicyId("p", "1"), community="kids",
    )  # fmt: skip
    review = verdict.with_text("a")
    content = review.to_json() + b"\n" + Decision.on(review, {"hate": 1}).to_json()
    assert [post.community for post in read_file("a.jsonl", content).posts] == ["kids", "kids"]


def test_last_decision_is_kept_with_its_weight(read_file):
    rows = "verdict_id,post_id,text,hate,audit_rate\nv,1,a,1,\nw,2,b,0,0.02\nv,1,a,0,\n"
    posts = deduplicate_decisions(read_file("decisions.csv", rows).posts)
    weighted_labels = [(post.id, post.labels["hate"], get_sample_weight(post)) for post in posts]
    assert weighted_labels == [("1", 0, 1), ("2", 0, 50)]


@pytest.mark.parametrize(
    ("members", "message"),
    [('"schema": 2', "line 1: `schema` is not 1"), ('"audit_rate": 7', "line 1: `audit_rate`")],
)
def test_invalid_decision_is_a_bad_row(read_file, members, message):
    result = read_file("a.jsonl", f'{{{members}, "verdict_id": "v", "text": "a"}}')
    assert result.errors[0].startswith(message)


def test_single_line_array_may_exceed_row_limit(read_file):
    texts = ["\\" * 50_000 + '"' * count for count in range(45)]
    result = read_file("a.json", json.dumps([{"text": text} for text in texts]))
    assert result.texts == texts
    assert result.errors == []


EXPORT = {
    "about": {"messages": [{"text": "another path"}], "note": '"messages": ["in a string"]'},
    "messages": [{"text": "a"}, {"text": "b"}],
    "chats": {"list": [{"messages": ["c"]}, {"messages": []}, {"name": "x", "messages": ["d"]}]},
}


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    ("path", "texts"),
    [
        ("messages", ["a", "b"]),
        ("chats.list.*.messages", ["c", "d"]),
        ("chats.list.2.messages", ["d"]),
    ],
)
def test_records_path_selects_list(read_file, path, texts, indent):
    result = read_file("export", json.dumps(EXPORT, indent=indent), records=path)
    assert result.texts == texts
    assert result.errors == []


def test_records_path_applies_to_every_document(read_file):
    content = '{"data": ["a"]}\n{"d\\u0061ta": ["b"], "data": ["c"]}\n'
    assert read_file("a.jsonl", content, records="data").texts == ["a", "b", "c"]


@pytest.mark.parametrize("ending", [', "b"', '], "more": ['])
def test_truncated_export_is_reported(read_file, ending):
    result = read_file("a.json", '{"data": ["a"' + ending, records="data")
    assert result.texts == ["a"]
    assert len(result.errors) == 1
    assert "never ends" in result.errors[0]


def test_unmatched_records_path_is_rejected(read_file):
    with pytest.raises(InputError, match="no list at `mesages`"):
        read_file("a.json", json.dumps(EXPORT), records="mesages")


def test_export_without_records_option_gets_hint(read_file):
    assert "--records messages" in read_file("a.json", json.dumps(EXPORT, indent=1)).errors[0]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.text('ab ,;:\t"\\\n\r[]{}é', max_size=8), max_size=5),
    st.sampled_from(",;|"),
    st.sampled_from([None, 1]),
)
def test_written_texts_round_trip(read_file, texts, separator, indent):
    table = io.StringIO()
    csv.writer(table, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    records = [{"text": text} for text in texts]
    document = {"before": {text: [text] for text in texts}, "posts": records}
    for result in (
        read_file("a.csv", table.getvalue()),
        read_file("a.json", json.dumps(records, indent=indent)),
        read_file("a.json", json.dumps(document, indent=indent), records="posts"),
    ):
        assert result.texts == texts
        assert result.errors == []
