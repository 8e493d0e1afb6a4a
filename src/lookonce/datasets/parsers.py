"""Parsers for the file types that contain labels: delimited text, CSV, JSON and XML.

They accept the variations that editors and spreadsheets introduce, and raise `LabelError` for anything else.
"""

import csv
import gzip
import math
import re
import reprlib
import zlib
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np
import orjson

from lookonce.geometry.arrays import FloatArray

#: The 1-based line number and the fields of one row.
type TextRow = tuple[int, list[str]]

#: The largest integer up to which a float represents all integers.
MAX_EXACT_INTEGER = 2**53

_NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
#: Text without these characters can be split on whitespace.
_DELIMITER_OR_COMMENT_PATTERN = re.compile(r"[,;\"#|]")
_NUMERIC_TABLE_PATTERN = re.compile(r"[-0-9.,\r\n]+")
#: No valid label has a larger value, and products of such values do not overflow.
_MAX_MAGNITUDE = 1e18
#: A small gzip file can decompress to a line of any length.
_MAX_CSV_LINE_LENGTH = 10_000_000
_CSV_DELIMITERS = ",;\t|"
_CSV_SNIFF_LINE_COUNT = 4
#: The leading space prevents a collision with a real XML attribute.
_LINE_ATTRIBUTE = " line"
_NOT_UTF8_MESSAGE = "the file is not UTF-8 text. Save it again as UTF-8."


class LabelError(ValueError):
    """A label file has invalid content.

    Attributes:
        line: The 1-based line number, if it is known.
    """

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


def is_number(field: str) -> bool:
    """Return whether `field` is a decimal number, with a decimal point or a decimal comma."""
    return _NUMBER_PATTERN.fullmatch(field) is not None


def parse_float(raw_value: Any, field_name: str, line: int | None = None) -> float:
    """Parse a finite number.

    Args:
        raw_value: A string, which may have a decimal comma, or a value from JSON or YAML.
        field_name: The name of the field, for the error message.
        line: The line number, for the error message.

    Raises:
        LabelError: If `raw_value` is missing, is not a number, or has a magnitude of 1e18 or more.
    """
    try:
        value = float(raw_value.replace(",", ".") if isinstance(raw_value, str) else raw_value)
    except TypeError, ValueError:
        value = math.nan
    if abs(value) < _MAX_MAGNITUDE:
        return value
    if raw_value in (None, ""):
        raise LabelError(f"{field_name} is missing", line)
    raise LabelError(f"{field_name} must be a number, got {reprlib.repr(raw_value)}", line)


def parse_floats(fields: list[str], field_name: str, line: int | None = None) -> list[float]:
    """Apply `parse_float` to all `fields`, with a fast path for valid values."""
    try:
        values = list(map(float, fields))
    except ValueError:
        pass
    else:
        if math.hypot(*values) < _MAX_MAGNITUDE:
            return values
    return [parse_float(field, field_name, line) for field in fields]


def parse_int(raw_value: Any, field_name: str, line: int | None = None) -> int:
    """Parse an integer, which may be written as "2.0". The arguments and errors are those of `parse_float`."""
    value = parse_float(raw_value, field_name, line)
    if not value.is_integer() or abs(value) > MAX_EXACT_INTEGER:
        raise LabelError(f"{field_name} must be an integer, got {raw_value}", line)
    return int(value)


def read_text(path: Path | str) -> str:
    """Read a UTF-8 file without its byte-order mark."""
    try:
        # Unbuffered binary reads are faster than `Path.read_text` for many small files.
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read().decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        raise LabelError(_NOT_UTF8_MESSAGE) from None


def read_text_rows(path: Path | str, max_rows: int | None = None) -> list[TextRow]:
    """Read up to `max_rows` delimited rows, skipping blank lines, comments, and titles or headers above the data."""
    text = read_text(path)
    split_line = _split_fields if _DELIMITER_OR_COMMENT_PATTERN.search(text) else str.split
    rows = (
        (line_number, fields)
        for line_number, line in enumerate(text.splitlines(), start=1)
        if (fields := split_line(line))
    )
    return list(islice(dropwhile(lambda row: is_header_row(row[1]), rows), max_rows))


def is_header_row(fields: list[str]) -> bool:
    """Return whether `fields` are a title or header. A title may contain a date; a mostly numeric row is data."""
    return not is_number(fields[0]) and sum(map(is_number, fields)) <= min(3, len(fields) // 2)


def _split_fields(line: str) -> list[str]:
    line = line.strip()
    if line.startswith("#"):
        return []
    if ";" in line or "|" in line:
        fields = re.split("[;|]", line)
    elif len(tokens := line.split()) > 3 and not re.search(r",\s|\s,", line):
        fields = tokens
    elif '"' in line:
        fields = re.findall(r'"[^"]*"|[^,"]+', line)
    else:
        fields = line.split(",")
    fields = [field.strip().strip('"') for field in fields]
    while fields and not fields[-1]:
        fields.pop()
    # A comma that was not a delimiter is a decimal comma.
    return [field.replace(",", ".") if "," in field and is_number(field) else field for field in fields]


def read_numeric_table(path: Path | str) -> FloatArray | None:
    """Read a file as one (rows, columns) array. Return None unless all lines are equally many numbers and commas."""
    text = read_text(path).rstrip()
    if not _NUMERIC_TABLE_PATTERN.fullmatch(text):
        return None
    lines = text.splitlines()
    try:
        table = np.loadtxt(lines, delimiter=",", ndmin=2)
    except ValueError:
        return None
    return table if len(table) == len(lines) else None


def open_maybe_gzipped(path: Path, mode: str, **options: Any) -> Any:
    """Open `path`, with decompression if its suffix is ".gz"."""
    if path.suffix.lower() == ".gz":
        return gzip.open(path, mode, **options)
    return path.open(mode, **options)


def iterate_csv_rows(path: Path) -> Iterator[TextRow]:
    """Yield the non-blank rows of a CSV file. The delimiter is the most frequent candidate in the first lines."""
    try:
        with open_maybe_gzipped(path, "rt", encoding="utf-8-sig", newline="") as file:
            first_lines = "".join(islice(_iterate_bounded_lines(file), _CSV_SNIFF_LINE_COUNT))
            file.seek(0)
            reader = csv.reader(_iterate_bounded_lines(file), delimiter=max(_CSV_DELIMITERS, key=first_lines.count))
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield reader.line_num, cells
    except UnicodeDecodeError:
        raise LabelError(_NOT_UTF8_MESSAGE) from None
    except (csv.Error, EOFError, zlib.error) as error:
        raise LabelError(f"the file is damaged or truncated ({error})") from None


def _iterate_bounded_lines(file: IO[str]) -> Iterator[str]:
    while line := file.readline(_MAX_CSV_LINE_LENGTH):
        if len(line) == _MAX_CSV_LINE_LENGTH:
            raise LabelError(f"the file has a line of over {_MAX_CSV_LINE_LENGTH:,} characters")
        yield line


def read_json(path: Path) -> Any:
    """Parse a UTF-8 JSON file, which may have a byte-order mark."""
    try:
        return orjson.loads(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except orjson.JSONDecodeError as error:
        raise LabelError(f"the file is not valid UTF-8 JSON ({error.msg})", error.lineno) from None


def read_xml(path: Path) -> Element:
    """Parse an XML file into elements that have lowercase tags and support `get_line_number`.

    Entity declarations are rejected, so nothing is expanded or fetched.
    """
    tree_builder = TreeBuilder()
    parser = expat.ParserCreate()

    def start_element(tag: str, attributes: dict[str, Any]) -> None:
        attributes[_LINE_ATTRIBUTE] = parser.CurrentLineNumber
        tree_builder.start(tag.lower(), attributes)

    def reject_entity(*_: object) -> None:
        raise LabelError("the file declares an XML entity, which is not allowed in labels", parser.CurrentLineNumber)

    parser.buffer_text = True
    parser.StartElementHandler = start_element
    parser.EndElementHandler = tree_builder.end
    parser.CharacterDataHandler = tree_builder.data
    parser.EntityDeclHandler = reject_entity
    try:
        parser.Parse(path.read_bytes().lstrip(), True)
    except expat.ExpatError as error:
        raise LabelError(f"the file is not valid XML ({expat.ErrorString(error.code)})", error.lineno) from None
    except (LookupError, UnicodeError) as error:
        raise LabelError(str(error), 1) from None
    return tree_builder.close()


def get_line_number(element: Element) -> int:
    """Return the 1-based line on which an element from `read_xml` starts."""
    return int(element.get(_LINE_ATTRIBUTE, 0))
