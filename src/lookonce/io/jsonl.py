"""Result lines: JSON Lines with one object per image or frame, which holds the complete result."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from lookonce.errors import SourceError
from lookonce.io.fingerprint import FrameFingerprinter
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.limits import MALFORMED_DATA_ERRORS, describe_malformed_data, get_optional_field
from lookonce.structures.serialization import decode_result, dump_json, encode_result, parse_json_object
from lookonce.system.filesystem import format_path


class JsonlWriter:
    """Writes result lines to an open text file."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._add_fingerprint = FrameFingerprinter()

    def write(self, frame: Frame, result: Found) -> None:
        self._file.write(encode_result_line(self._add_fingerprint(frame), result) + "\n")

    def finish(self) -> None:
        """The format has no footer."""


def encode_result_line(frame: Frame, result: Found) -> str:
    """Return the result line of `frame`, without a line ending."""
    has_distinct_path = frame.path not in (None, frame.source)
    optional_fields = {
        "path": format_path(str(frame.path)) if has_distinct_path else None,
        "fingerprint": frame.fingerprint,
        "live": frame.live,
        "dropped": frame.dropped,
        "gap": frame.gap,
    }
    present_fields = {key: value for key, value in optional_fields.items() if value}
    line = {"source": frame.source, "frame": frame.index, "time": frame.time}
    return dump_json(line | encode_result(result, map(dict, result), present_fields))


def decode_result_line(text: str) -> tuple[Frame, Found]:
    """Parse one result line. Raises one of `MALFORMED_DATA_ERRORS`."""
    line = parse_json_object(text)
    result = Found(**decode_result(line))
    return _decode_frame(line), result


def _decode_frame(line: dict[str, Any]) -> Frame:
    index = get_optional_field(line, "frame", int) or 0
    if index < 0:
        raise ValueError(f"frame must not be negative, got {index}")
    return Frame(
        source=str(line["source"]),
        index=index,
        time=get_optional_field(line, "time", float),
        path=get_optional_field(line, "path", str),
        fingerprint=get_optional_field(line, "fingerprint", str),
        live=get_optional_field(line, "live", bool) or False,
        dropped=get_optional_field(line, "dropped", int) or 0,
        gap=get_optional_field(line, "gap", float) or 0.0,
    )


def read_jsonl(path: str | PathLike[str]) -> Iterator[tuple[Frame, Found]]:
    """Yield the frames, without images, and the results of a `.jsonl` file.

    Raises:
        SourceError: If the file cannot be read. A malformed line is reported with its number.
    """
    line_number = 0
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            for line_number, text in enumerate(file, start=1):  # noqa: B007
                if text.strip():
                    yield decode_result_line(text)
    except OSError as error:
        raise SourceError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SourceError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except MALFORMED_DATA_ERRORS as error:
        raise SourceError(f"{path}, line {line_number}: {describe_malformed_data(error, 'a result line')}") from error
