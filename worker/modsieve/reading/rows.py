"""Opens a file and passes it to the reader for its format."""

import codecs
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from modsieve.reading.containers import DECOMPRESSION_ERRORS, STDIN, Content, open_content
from modsieve.reading.csv_reader import read_csv
from modsieve.reading.errors import InputError
from modsieve.reading.formats import check_not_ole_file, detect_format, is_json_document
from modsieve.reading.json_reader import parse_json_row, read_json_document, read_json_list
from modsieve.reading.layout import Format, Layout
from modsieve.reading.lines import (
    LINE_ENDINGS,
    NumberedRecord,
    build_blank_line_error,
    join_lines,
    parse_plain_line,
    read_chunks,
)
from modsieve.reading.parquet_reader import read_parquet
from modsieve.reading.xlsx_reader import read_xlsx

_JSON_FORMATS = (Format.JSON, Format.JSONL)


class Row(NamedTuple):
    """One row of a file or topic.

    Attributes:
        source_name: The name of the file or topic.
        unit: The unit of `position`: line, row or record.
        position: The row's position, which is the id of a post that has none.
        record: The decoded record, the text of a plain line, or a `PostError`.
    """

    source_name: str
    unit: str
    position: int | str
    record: Any


def read_rows(
    path: Path, layout: Layout, on_warning: Callable[[str], object], *, every_line: bool = False
) -> Iterator[Row]:
    """Stream the rows of a file. A text file is not read beyond the row that is yielded.

    Args:
        path: The file, or `-` for standard input.
        layout: The file's format and columns.
        on_warning: Called with a message about input that is skipped.
        every_line: For JSON Lines and plain lines, yield exactly one row per line feed. A blank
            line is then a `PostError` with the code blank_line.

    Raises:
        InputError: If the file cannot be read.
    """
    source_name = "standard input" if path == STDIN else str(path)

    def report_warning(message: str) -> None:
        on_warning(f"{source_name}: {message}")

    try:
        with ExitStack() as stack:
            content = open_content(path, stack)
            if layout.records and (
                content.kind != "text" or layout.format not in (Format.AUTO, *_JSON_FORMATS)
            ):
                raise InputError("--records applies only to JSON")
            unit = "row"
            if content.kind == "parquet":
                records = read_parquet(content.file, layout)
            elif content.kind == "xlsx":
                records = read_xlsx(content.file, layout, report_warning)
            else:
                unit = "line"
                records = _read_text(content, layout, report_warning, every_line)
            for position, record in _number_items(records):
                yield Row(source_name, unit, position, record)
    except OSError as error:
        raise InputError(f"{source_name}: {error.strerror or error}") from None
    except (InputError, UnicodeError, *DECOMPRESSION_ERRORS) as error:
        raise InputError(f"{source_name}: {str(error) or 'the file is truncated'}") from None


def _number_items(records: Iterator[NumberedRecord]) -> Iterator[NumberedRecord]:
    """Make the positions of records that start on the same line unique."""
    previous_position = None
    item_number = 0
    for position, record in records:
        if position == previous_position:
            item_number += 1
            yield f"{position}, item {item_number}", record
        else:
            previous_position = position
            item_number = 1
            yield position, record


def _read_text(
    content: Content, layout: Layout, on_warning: Callable[[str], object], every_line: bool
) -> Iterator[NumberedRecord]:
    check_not_ole_file(content.head)
    has_utf16_mark = content.head.startswith((codecs.BOM_LE, codecs.BOM_BE))
    encoding = layout.encoding or ("utf-16" if has_utf16_mark else "utf-8-sig")
    try:
        file = io.TextIOWrapper(content.file, encoding, "surrogateescape", newline="")
    except LookupError:
        raise InputError(f"--encoding: unknown text encoding {encoding}") from None

    with file:
        chunks = read_chunks(file)
        line_endings = ("\n",) if every_line else LINE_ENDINGS
        line_number = 1
        for first_chunk in chunks:
            if first_chunk.strip():
                break
            if first_chunk.endswith(line_endings):
                if every_line:
                    yield line_number, build_blank_line_error()
                line_number += 1
        else:
            return
        chunks = chain([first_chunk], chunks)

        head = codecs.getincrementaldecoder(encoding)("replace").decode(content.head)
        file_format = detect_format(first_chunk, head, content.suffix, layout)
        # A caller that asks for JSON Lines on a pipe needs a reply even if its first line is `[`.
        allows_document = not (every_line and layout.format == Format.JSONL)
        if layout.records:
            yield from read_json_list(chunks, line_number, layout.records)
        elif file_format in _JSON_FORMATS and allows_document and is_json_document(first_chunk):
            yield from read_json_document(chunks, line_number)
        elif file_format in (Format.CSV, Format.TSV):
            yield from read_csv(join_lines(chunks, line_number), layout, on_warning)
        else:
            parse_line = parse_plain_line if file_format == Format.LINES else parse_json_row
            for number, line in join_lines(chunks, line_number, line_endings):
                if line is None or line.strip():
                    yield number, parse_line(line)
                elif every_line:
                    yield number, build_blank_line_error()
