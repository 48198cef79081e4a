import gzip
import io
import sys

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from modsieve.reading import InputError
from tests.support.reading import read_content


def build_parquet(columns):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), buffer, row_group_size=2)
    return buffer.getvalue()


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


COLUMNS = {"id": [1.0, 2.0, None], "Comment Text": ["é\nb", "c", "d"], "hate": [True, False, None]}
FILES = {
    "a.parquet": build_parquet(COLUMNS),
    "a.xlsx": build_workbook(posts=[list(COLUMNS), *zip(*COLUMNS.values(), strict=True)]),
}


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
@pytest.mark.parametrize("name", FILES)
def test_table_is_detected_from_content(tmp_path, name, encode):
    result = read_content(tmp_path / "export", encode(FILES[name]))
    assert result.texts == COLUMNS["Comment Text"]
    assert result.ids[:2] == ["1", "2"]
    assert [post.labels for post in result.posts] == [{"hate": 1}, {"hate": 0}, {}]


@pytest.mark.parametrize("name", FILES)
def test_truncated_table_is_rejected(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_content(tmp_path / name, FILES[name][:-30])


@pytest.mark.parametrize(("name", "package"), [("a.parquet", "pyarrow"), ("a.xlsx", "openpyxl")])
def test_missing_library_error_names_extra(tmp_path, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=r"modsieve\[files\]"):
        read_content(tmp_path / name, FILES[name])


def test_parquet_null_text_is_a_bad_row(tmp_path):
    result = read_content(tmp_path / "a.parquet", build_parquet({"text": ["a", None, "b"]}))
    assert result.texts == ["a", "b"]
    assert result.errors == ["row 2: `text` is null"]


def test_parquet_nested_column(tmp_path):
    content = build_parquet({"post": [{"images": [{"alt": "a"}, {"alt": "b"}]}]})
    result = read_content(tmp_path / "a.parquet", content, text=("post.images.*.alt",))
    assert result.texts == ["a\nb"]


def test_parquet_nanosecond_timestamp(tmp_path):
    times = pyarrow.array([1], pyarrow.timestamp("ns"))
    [post] = read_content(tmp_path / "a.parquet", build_parquet({"text": ["a"], "at": times})).posts
    assert post.meta == {"at": "1970-01-01 00:00:00.000000001"}


@pytest.mark.parametrize(
    ("cell", "text"), [("=you idiot", "=you idiot"), (404, "404"), ("a_x000D_\nb", "a\r\nb")]
)
def test_xlsx_cell_is_read_as_text(tmp_path, cell, text):
    content = build_workbook(posts=[["text"], [cell]])
    assert read_content(tmp_path / "a.xlsx", content).texts == [text]


def test_xlsx_reads_every_sheet_with_text_column(tmp_path):
    content = build_workbook(
        first=[["March export"], [], [None, "text"], [None, "a"], [], [None, "b"]],
        notes=[["not posts"]],
        empty=[],
        last=[["body"], ["c"]],
    )
    result = read_content(tmp_path / "a.xlsx", content)
    assert result.texts == ["a", "b", "c"]
    assert result.ids == ["4", "6", "last!2"]
    assert [warning.split("`")[1] for warning in result.warnings] == ["notes"]


def test_xlsx_without_text_column_is_rejected(tmp_path):
    with pytest.raises(InputError, match="--text-column"):
        read_content(tmp_path / "a.xlsx", build_workbook(posts=[["words"], ["a"]]))
