"""Opens a file and removes its compression, which is detected from the content."""

import bz2
import gzip
import io
import lzma
import re
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from modsieve.reading.errors import InputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

STDIN = Path("-")
MAX_TEMPORARY_FILE_BYTES = 2 << 30
MAX_WORKBOOK_BYTES = 512 << 20
DECOMPRESSION_ERRORS = (
    EOFError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
    zstd.ZstdError,
)

_MAX_LAYERS = 3
_MAX_LISTED_MEMBERS = 5
_HEAD_BYTES = 4096
_COMPRESSION_SUFFIX = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd)$")


def _open_zstd(file: Any) -> Any:
    # The default window limit is 128 MiB, and `zstd --long=31` writes windows of 2 GiB.
    parameter = zstd.DecompressionParameter.window_log_max
    return zstd.open(file, options={parameter: parameter.bounds()[1]})


_DECOMPRESSORS: tuple[tuple[re.Pattern[bytes], Callable[[Any], Any]], ...] = (
    (re.compile(rb"\x1f\x8b"), gzip.open),
    (re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"), bz2.open),
    (re.compile(rb"\xfd7zXZ"), lzma.open),
    (re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), _open_zstd),
)
_ZIP_SIGNATURE = re.compile(rb"PK(\x03\x04|\x05\x06)")
_PARQUET_SIGNATURE = re.compile(rb"PAR1[\x00-\x08\x0e-\x1f]")


@dataclass(frozen=True, slots=True)
class Content:
    """The decompressed content of a file.

    Attributes:
        file: A binary file object at its start. It is seekable unless `kind` is "text".
        kind: The content type.
        suffix: The lowercase suffix of the file name, without compression suffixes.
        head: The first bytes. On a pipe, only those that have arrived.
    """

    file: Any
    kind: Literal["text", "parquet", "xlsx"]
    suffix: str = ""
    head: bytes = b""


def is_pipe(path: Path) -> bool:
    """Return whether a read from `path` can block until another process writes."""
    if path == STDIN:
        return not sys.stdin.seekable()
    return path.is_fifo() or path.is_char_device()


def open_content(path: Path, stack: ExitStack) -> Content:
    """Open `path`, or standard input for `-`. `stack` closes every file that is opened.

    Raises:
        InputError: If an archive is unsupported or exceeds a limit.
        OSError: If the file cannot be read. Corrupt data raises one of `DECOMPRESSION_ERRORS`.
    """
    file: Any
    if path == STDIN:
        # Python cannot exit while a thread is blocked on the buffer of sys.stdin, so use another.
        file = io.BufferedReader(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer))
    else:
        file = stack.enter_context(path.open("rb"))
    name = path.name.lower()
    has_random_access = file.seekable()

    for _ in range(_MAX_LAYERS + 1):
        head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
        decompressor = _find_decompressor(head)
        if decompressor:
            file = stack.enter_context(decompressor(file))
            name = _COMPRESSION_SUFFIX.sub("", name)
        elif _ZIP_SIGNATURE.match(head) or _PARQUET_SIGNATURE.match(head):
            if not has_random_access:
                file = _copy_to_temporary_file(file, stack)
            if _PARQUET_SIGNATURE.match(head):
                return Content(file, "parquet")
            archive = stack.enter_context(_open_archive(file))
            if "xl/workbook.xml" in archive.namelist():
                _check_workbook_size(archive)
                return Content(file, "xlsx")
            file = stack.enter_context(_open_only_member(archive))
            name = file.name.lower()
        else:
            return Content(file, "text", PurePosixPath(name).suffix, head)
        has_random_access = False
    raise InputError(f"the file has more than {_MAX_LAYERS} layers of compression")


def _find_decompressor(head: bytes) -> Callable[[Any], Any] | None:
    for signature, decompressor in _DECOMPRESSORS:
        if signature.match(head):
            return decompressor
    return None


def _copy_to_temporary_file(file: Any, stack: ExitStack) -> Any:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (`stack` closes it)
    while block := file.read(1 << 20):
        copy.write(block)
        if copy.tell() > MAX_TEMPORARY_FILE_BYTES:
            raise InputError(
                f"a piped or compressed zip or Parquet file may have "
                f"{MAX_TEMPORARY_FILE_BYTES:,} bytes: decompress it, and pass its path"
            )
    copy.seek(0)
    return copy


def _open_archive(file: Any) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (NotImplementedError, ValueError) as error:
        raise InputError(f"the zip archive is corrupt or unsupported ({error})") from None


def _check_workbook_size(archive: zipfile.ZipFile) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"the workbook has {size:,} bytes when decompressed; the limit is "
            f"{MAX_WORKBOOK_BYTES:,}: save it as CSV"
        )


def _open_only_member(archive: zipfile.ZipFile) -> Any:
    names = [
        name
        for name in archive.namelist()
        if not name.endswith("/") and not PurePosixPath(name).name.startswith(".")
    ]
    if not names:
        raise InputError("the zip archive contains no file")
    if len(names) > 1:
        listed_names = ", ".join(names[:_MAX_LISTED_MEMBERS])
        raise InputError(
            f"the zip archive contains {len(names):,} files, including {listed_names}: "
            "extract the one with the posts"
        )
    try:
        return archive.open(names[0])
    except (RuntimeError, ValueError):  # NotImplementedError is a RuntimeError
        raise InputError(
            "the zip archive is encrypted, corrupt or uses an unsupported method: extract it"
        ) from None
