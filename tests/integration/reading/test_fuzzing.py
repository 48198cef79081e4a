"""Mutated files and pathological input give posts, bad rows or `InputError`, in linear time."""

import gzip
import io
import json
import os
import random
import time
import zipfile
from contextlib import suppress

import openpyxl
import orjson
import pyarrow
import pyarrow.parquet
import pytest

from modsieve.reading import InputError
from modsieve.reading.containers import zstd
from tests.support.reading import read_content

MUTATION_COUNT = int(os.environ.get("FUZZ_MUTATIONS", 150))
MAX_CPU_SECONDS = 10
RECORDS = [
    {"id": 1, "text": 'a "b"\nc', "labels": {"hate": 1}, "meta": {"k": [1.5]}, "community": "x"},
    {"verdict_id": "v", "text": ["é", {"type": "b", "text": "d"}], "audit_rate": 0.5},
]
TABLE = b'title\nid,text,hate,meta\n1.0,"a ""b""\nc",1,{}\n2,d,,\n'
FRAGMENTS = [
    *(bytes([byte]) for byte in b'[]{}",:\\\n\r\t\0\xff'),
    *(b"null", b"NaN", b"1e999", b"9" * 400, b"\\ud83d", b"[" * 900 + b"]" * 900, b'"text":'),
]


def build_samples():
    parquet = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS[:1]), parquet, compression=None)
    workbook = openpyxl.Workbook()
    workbook.active.append(["id", "text"])
    workbook.active.append([1, "a"])
    xlsx = io.BytesIO()
    workbook.save(xlsx)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr(zipfile.ZipInfo("a.csv"), TABLE)
    return {
        "a.jsonl": "\n".join(map(json.dumps, RECORDS)).encode(),
        "a.json": json.dumps(RECORDS, indent=1).encode(),
        "export.json": json.dumps({"chats": [{"messages": RECORDS}]}).encode(),
        "a.csv": TABLE,
        "utf16.tsv": TABLE.decode().replace(",", "\t").encode("utf-16"),
        "a.csv.gz": gzip.compress(TABLE, mtime=0),
        "a.csv.zst": zstd.compress(TABLE),
        "a.zip": archive.getvalue(),
        "a.parquet": parquet.getvalue(),
        "a.xlsx": xlsx.getvalue(),
    }


SAMPLES = build_samples()


def mutate(content, generator):
    content = bytearray(content)
    for _ in range(generator.randint(1, 3)):
        index = generator.randrange(len(content))
        if generator.random() < 0.5:
            content[index] = generator.randrange(256)
        else:
            content[index : index + generator.randrange(4)] = generator.choice(FRAGMENTS)
    return bytes(content)


def check_file(path, content):
    options = {"records": "chats.*.messages"} if path.name == "export.json" else {}
    start_time = time.process_time()
    with suppress(InputError):
        orjson.dumps(read_content(path, content, **options).posts)
    assert time.process_time() - start_time < MAX_CPU_SECONDS


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_file(tmp_path, name):
    generator = random.Random(name)
    for _ in range(MUTATION_COUNT):
        check_file(tmp_path / name, mutate(SAMPLES[name], generator))


PATHOLOGICAL_FILES = [
    ("a", b"[" + b" " * 1_000_000 + b"x"),
    ("a", b"text" + b"," * 1_000_000),
    ("a.json", b"[\n" + b"[" * 200_000),
    ("a.json", b'["' + b'\\"' * 500_000),
    ("a.json", b"[\n" + b'" ' * 500_000),
    ("export.json", b'{"chats":' * 100_000),
    ("export.json", b'{"' + b"k" * 1_000_000 + b'":[' + b"[]," * 50_000),
    ("a.csv", b"id,text\n" + b"1" * 1_000_000 + b".0x,a"),
    ("a.csv", b"text,n\n" + b"\n" * 100_000 + b'a","b\n' * 1_900 + b"x" * 3_000_000),
]


@pytest.mark.parametrize(
    ("name", "content"), PATHOLOGICAL_FILES, ids=range(len(PATHOLOGICAL_FILES))
)
def test_pathological_file(tmp_path, name, content):
    check_file(tmp_path / name, content)
