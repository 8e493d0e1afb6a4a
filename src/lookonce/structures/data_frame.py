"""`lo.to_pandas`."""

from collections.abc import Iterable
from typing import Any

from lookonce.errors import UsageError
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.table import make_data_frame


def to_pandas(results: Found | Iterable[tuple[Frame, Found]]) -> Any:
    """Convert results to one `pandas.DataFrame`.

    Args:
        results: One result, or `(frame, found)` pairs as `watch`, `track` and `read` yield them.

    Returns:
        One row per instance, with the columns of a CSV results file. Any masks are in a last column, `mask`.

    Raises:
        UsageError: If `results` holds anything else.
        ImportError: If pandas is not installed.
    """
    if isinstance(results, Found):
        return results.to_pandas()
    return make_data_frame(map(_validate_pair, results))


def _validate_pair(pair: tuple[Frame, Found]) -> tuple[Frame, Found]:
    if not (isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], Found)):
        raise UsageError("to_pandas takes a result, or (frame, found) pairs as lo.watch and lo.read yield them")
    return pair
