import bz2
import gzip
import io
import lzma
import zipfile

import pytest

from modsieve.reading import InputError, containers
from modsieve.reading.containers import zstd

TABLE = b"text\nhello there\ngoodbye\n"  # one column, so only the suffix makes it a table


def build_zip(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def compress_with_long_window(content):
    compressor = zstd.ZstdCompressor()
    frame = bytearray(compressor.compress(content) + compressor.flush())
    frame[5] = (31 - 10) << 3  # the window descriptor of `zstd --long=31`
    return bytes(frame)


COMPRESSED_FILES = {
    "a.csv.gz": gzip.compress(TABLE),
    "a.csv.bz2": bz2.compress(TABLE),
    "a.csv.xz": lzma.compress(TABLE, preset=0),
    "a.csv.zst": zstd.compress(TABLE),
    "long.csv.zst": compress_with_long_window(TABLE),
    "frames.csv.zst": zstd.compress(TABLE[:9]) + zstd.compress(TABLE[9:]),
    "wrong-suffix.csv.gz": bz2.compress(TABLE),
    "a.zip": build_zip({"data/": b"", "data/a.csv": TABLE, "__MACOSX/data/._a.csv": b"\0"}),
    "nested.gz": gzip.compress(build_zip({"a.csv.xz": lzma.compress(TABLE, preset=0)})),
}


@pytest.mark.parametrize("name", COMPRESSED_FILES)
def test_compressed_file_is_read(read_file, name):
    assert read_file(name, COMPRESSED_FILES[name]).texts == ["hello there", "goodbye"]


@pytest.mark.parametrize("name", COMPRESSED_FILES)
def test_truncated_file_is_rejected(read_file, name):
    with pytest.raises(InputError, match=name):
        read_file(name, COMPRESSED_FILES[name][:-6])


def test_zip_with_several_files_is_rejected(read_file):
    with pytest.raises(InputError, match=r"2 files, including a\.csv, README"):
        read_file("a.zip", build_zip({"a.csv": TABLE, "README": b"hello"}))


def test_compression_layers_are_limited(read_file):
    content = TABLE
    for _ in range(4):
        content = gzip.compress(content)
    with pytest.raises(InputError, match="layers of compression"):
        read_file("a.gz", content)


def test_temporary_file_size_is_limited(read_file, monkeypatch):
    monkeypatch.setattr(containers, "MAX_TEMPORARY_FILE_BYTES", 50)
    with pytest.raises(InputError, match="decompress it"):
        read_file("nested.gz", COMPRESSED_FILES["nested.gz"])


def test_workbook_size_is_limited(read_file, monkeypatch):
    monkeypatch.setattr(containers, "MAX_WORKBOOK_BYTES", 1000)
    with pytest.raises(InputError, match="1,001 bytes when decompressed"):
        read_file("a.xlsx", build_zip({"xl/workbook.xml": b" " * 1001}))
