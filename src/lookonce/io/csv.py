"""CSV for spreadsheets: one line for each row of a result, and one named column for each number."""

import csv
import io
from collections.abc import Iterable
from typing import Any, TextIO

import numpy as np
import orjson

from lookonce.errors import UsageError
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.table import ResultTable, to_table

#: Without it, Excel misreads text that is not ASCII.
_BYTE_ORDER_MARK = "\ufeff"
_LINE_TERMINATOR = "\r\n"
_COLUMN_MISMATCH_MESSAGE = "These results have different columns, so they do not fit one CSV file. Use .jsonl."


class CsvWriter:
    """Writes results that share their columns. The first result, even an empty one, determines the header.

    Args:
        file: A text file opened with `newline=""`.
        has_mixed_sources: Both images and videos will be written. Images then get an empty `blink` column, the one
            attribute that only video has.
    """

    def __init__(self, file: TextIO, *, has_mixed_sources: bool = False) -> None:
        self._file = file
        self._has_mixed_sources = has_mixed_sources
        self._layout: object = None
        self._column_names: tuple[str, ...] = ()

    def write(self, frame: Frame, result: Found) -> None:
        """Write the rows of one frame.

        Raises:
            UsageError: `result` has other columns than the first result.
        """
        attributes = result.readings
        if self._has_mixed_sources and frame.time is None and "eyes" in attributes and "blink" not in attributes:
            result = result.replace(readings={**attributes, "blink": np.full(len(result), None)})

        layout = (result.skeletons, [name for name in result.columns if name != "ids"], set(result.readings))
        if self._layout is None:
            self._layout = layout
            self._column_names = to_table(result, frame).names
            self._file.write(_BYTE_ORDER_MARK + format_csv_row(self._column_names) + _LINE_TERMINATOR)
        elif layout != self._layout:
            raise UsageError(_COLUMN_MISMATCH_MESSAGE)
        if len(result) == 0:
            return

        table = to_table(result, frame)
        if table.names == self._column_names:
            self._write_in_order(table)
        else:
            self._write_by_name(table)

    def finish(self) -> None:
        """The format has no footer."""

    def _write_in_order(self, table: ResultTable) -> None:
        for cells, numbers in zip(table.cells, table.numbers, strict=True):
            self._file.write(format_csv_row(cells))
            if len(numbers):
                # A face has thousands of numbers, which orjson formats ten times faster than the csv module.
                json_array = orjson.dumps(numbers, option=orjson.OPT_SERIALIZE_NUMPY)
                self._file.write("," + json_array[1:-1].replace(b"null", b"").decode())
            self._file.write(_LINE_TERMINATOR)

    def _write_by_name(self, table: ResultTable) -> None:
        """An attribute that is missing in all rows of a saved result is read without its dtype, so its column moves."""
        for cells, numbers in zip(table.cells, table.numbers.tolist(), strict=True):
            values = dict(zip(table.names, [*cells, *numbers], strict=True))
            line = format_csv_row([values.pop(name, None) for name in self._column_names])
            if any(_sanitize_cell(value) is not None for value in values.values()):
                raise UsageError(_COLUMN_MISMATCH_MESSAGE)
            self._file.write(line + _LINE_TERMINATOR)


def format_csv_row(cells: Iterable[Any]) -> str:
    """Return one CSV line without a terminator. NaN and None are empty, and no text can run as a formula."""
    buffer = io.StringIO(newline="")
    csv.writer(buffer).writerow(map(_sanitize_cell, cells))
    return buffer.getvalue().removesuffix(_LINE_TERMINATOR)


def _sanitize_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        is_formula = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
        return "'" + cell if is_formula else cell
    is_nan = cell != cell
    return None if is_nan else cell
