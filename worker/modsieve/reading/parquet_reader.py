"""Reads Parquet files with pyarrow."""

from collections.abc import Iterator
from typing import Any

from modsieve.reading.errors import InputError, build_missing_library_error
from modsieve.reading.layout import Layout
from modsieve.reading.lines import NumberedRecord
from modsieve.reading.tables import TableRow, check_text_columns

_BATCH_ROWS = 128
_BUFFER_BYTES = 1 << 20  # without a buffer, pyarrow reads whole column chunks


def read_parquet(file: Any, layout: Layout) -> Iterator[NumberedRecord]:
    """Yield the rows of a seekable Parquet file, numbered from 1.

    Raises:
        InputError: If pyarrow is not installed, or the file is invalid.
    """
    try:
        import pyarrow
        import pyarrow.parquet
    except ImportError:
        raise build_missing_library_error("Parquet", "pyarrow") from None

    try:
        parquet_file = pyarrow.parquet.ParquetFile(
            file, buffer_size=_BUFFER_BYTES, pre_buffer=False
        )
        check_text_columns(parquet_file.schema_arrow.names, layout)
        row_number = 0
        for batch in parquet_file.iter_batches(_BATCH_ROWS, use_threads=False):
            columns = []
            for column in batch.columns:
                if pyarrow.types.is_timestamp(column.type):
                    column = column.cast(pyarrow.string())  # datetime has no nanoseconds
                columns.append(column.to_pylist(maps_as_pydicts="strict"))
            names = batch.schema.names
            for values in zip(*columns, strict=True):
                row_number += 1
                yield row_number, TableRow(zip(names, values, strict=True))
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        # The library's message may quote a value.
        raise InputError(
            f"the Parquet file is corrupt or unsupported ({type(error).__name__})"
        ) from None
