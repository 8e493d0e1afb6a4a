"""Reading saved results from the two lossless formats, JSON Lines and Parquet."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from lookonce.io.jsonl import read_jsonl
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

RESULT_SUFFIXES = (".jsonl", ".parquet")


def read(path: str | PathLike[str]) -> Iterator[tuple[Frame, Found]]:
    """Read saved results.

    Args:
        path: A `.parquet` file, or a JSON Lines file with any other suffix.

    Returns:
        An iterator of `(frame, found)` pairs as `watch` yielded them, except that the frames have no image.

    Raises:
        SourceError: During iteration, if the file cannot be read or does not hold results.
        UsageError: `path` is a Parquet file and pyarrow is not installed.
    """
    if Path(path).suffix.lower() != ".parquet":
        return read_jsonl(path)
    from lookonce.io.parquet import read_parquet  # pyarrow is optional, and slow to import.

    return read_parquet(path)
