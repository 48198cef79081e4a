"""Detects the format of a text file, and rejects files that are not lists of posts."""

import re

from modsieve.reading.csv_reader import find_separator
from modsieve.reading.errors import InputError
from modsieve.reading.layout import Format, Layout

_FORMATS_BY_SUFFIX = {
    ".jsonl": Format.JSONL,
    ".ndjson": Format.JSONL,
    ".json": Format.JSONL,
    ".csv": Format.CSV,
    ".tsv": Format.TSV,
}
_UNSUPPORTED_SUFFIXES = frozenset((
    ".7z", ".arrow", ".avro", ".db", ".doc", ".docx", ".eml", ".feather", ".htm", ".html", ".js",
    ".mbox", ".ods", ".orc", ".parquet", ".pdf", ".pickle", ".pkl", ".rar", ".rtf", ".sql",
    ".sqlite", ".tar", ".tgz", ".toml", ".xls", ".xlsx", ".xml", ".yaml", ".yml", ".zip",
))  # fmt: skip
_UNSUPPORTED_SIGNATURE = re.compile(
    r"\s*+(<\?xml\s|<!doctype\s|<html[\s>]|%PDF-\d|\{\\rtf\d|Obj\x01)", re.IGNORECASE
)
_JAVASCRIPT_ASSIGNMENT = re.compile(r"\s*+(window\.|(var|let|const) )[\w.$]++\s*+=\s*+[\[{]")
_JSON_LINES_START = re.compile(r'\s*+\{\s*+["}]')
_JSON_DOCUMENT_START = re.compile(r'\s*+(\[\s*+(\{\s*+("|$)|"|\]?\s*+$)|\{\s*+$)')
# Control characters other than whitespace, the terminal escape and IRC's formatting codes.
_BINARY_CHARACTER = re.compile(r"[\x00\x01\x04-\x08\x0e\x10-\x15\x17-\x1a\x1c]")
_MIN_BINARY_CHARACTERS = 4
_MAX_BINARY_FRACTION = 0.03
_OLE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_CONVERSION_HINT = "convert it to CSV or JSON Lines, or pass --format lines if every line is a post"


def check_not_ole_file(head: bytes) -> None:
    """Reject the container format of `.xls` files and of password-protected workbooks."""
    if head.startswith(_OLE_SIGNATURE):
        raise InputError(
            "the file is an .xls or encrypted workbook, or another Office document: "
            "save it as .xlsx without a password, or as CSV"
        )


def is_json_document(first_line: str) -> bool:
    """Return whether `first_line` starts an array or an indented object, not JSON Lines."""
    return bool(_JSON_DOCUMENT_START.match(first_line))


def detect_format(first_line: str, head: str, suffix: str, layout: Layout) -> Format:
    """Return the format of a text file.

    Args:
        first_line: The first line that is not blank.
        head: The first few thousand characters, with U+FFFD for undecodable bytes.
        suffix: The lowercase suffix of the file name.
        layout: The options. A format other than `AUTO` is returned as it is.

    Raises:
        InputError: If the file is binary, or is a document or source code.
    """
    if first_line.count("\0") > len(first_line) // 3:
        raise InputError(
            "the file is binary or is not UTF-8: convert it to CSV or JSON Lines, "
            "or name its encoding with --encoding"
        )
    if layout.format != Format.AUTO:
        return layout.format
    if _JAVASCRIPT_ASSIGNMENT.match(first_line):
        raise InputError(
            "the file is JavaScript: delete everything up to the first `=` to get JSON. For an X "
            "archive, then pass --text-column tweet.full_text --id-column tweet.id_str"
        )
    if layout.records:
        return Format.JSON
    if suffix in _FORMATS_BY_SUFFIX:
        return _FORMATS_BY_SUFFIX[suffix]
    if is_json_document(first_line) or _JSON_LINES_START.match(first_line):
        return Format.JSON
    if _is_binary(head):
        raise InputError(f"the file is binary, in an unsupported format: {_CONVERSION_HINT}")
    if _UNSUPPORTED_SIGNATURE.match(first_line):
        raise InputError(f"the file is a document in an unsupported format: {_CONVERSION_HINT}")
    if _is_table(first_line, layout):
        return Format.CSV
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"cannot read this {suffix} file: {_CONVERSION_HINT}")
    return Format.LINES


def _is_binary(head: str) -> bool:
    count = len(_BINARY_CHARACTER.findall(head))
    if count < _MIN_BINARY_CHARACTERS:
        return False
    return "\ufffd" in head or count > _MAX_BINARY_FRACTION * len(head)


def _is_table(first_line: str, layout: Layout) -> bool:
    if layout.text or layout.label_columns or first_line.startswith("sep="):
        return True
    separator = find_separator(first_line, layout)
    if separator is None or separator not in first_line:
        return False
    # A post such as "no comment, message me" is not a header.
    return separator == "\t" or " " not in first_line.strip()
