"""A result as a flat table with one named column per scalar, as in CSV files and data frames."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray
from lookonce.geometry.masks import Mask
from lookonce.structures.attributes import to_unstructured
from lookonce.structures.columns import ResultColumns
from lookonce.structures.frame import Frame
from lookonce.structures.optional_packages import import_optional_package
from lookonce.structures.skeletons import Skeleton

#: Column names, and an array that reshapes to (rows, names).
type _ColumnGroup = tuple[tuple[str, ...], Array]

_POINT_SUFFIXES = {"points": ("x", "y"), "point_scores": ("score",), "points_3d": ("x3d", "y3d", "z3d")}
_CORNER_NAMES = tuple(f"corner{corner}_{axis}" for corner in range(1, 5) for axis in "xy")
_PANDAS_DTYPES = {
    **dict.fromkeys(("frame", "width", "height"), "int64"),
    **dict.fromkeys(("id", "owner"), "Int64"),
    **dict.fromkeys(("time", "score", "x1", "y1", "x2", "y2"), "float64"),
}


class ResultTable(NamedTuple):
    """A table whose leading columns are Python scalars and whose remaining columns are one float array.

    Attributes:
        names: The unique names of the columns of `cells`, followed by those of `numbers`.
        cells: One tuple per row, with None for unknown.
        numbers: (rows, remaining columns), with NaN for unknown.
    """

    names: tuple[str, ...]
    cells: list[tuple[Any, ...]]
    numbers: FloatArray


def to_table(result: ResultColumns, frame: Frame | None = None) -> ResultTable:
    """Flatten `result`. With a `frame`, the table starts with its source, index and time."""
    row_count = len(result)
    constants: dict[str, Any] = {"source": frame.source, "frame": frame.index, "time": frame.time} if frame else {}
    constants |= {"width": result.width, "height": result.height, "model": result.model}
    cell_columns: list[tuple[str, list[Any]]] = [
        *((name, [value] * row_count) for name, value in constants.items()),
        ("id", _to_optional_ints(result.ids, row_count)),
        ("name", result.names.tolist()),
        ("score", result.scores.tolist()),
        *zip(("x1", "y1", "x2", "y2"), result.boxes.T.tolist(), strict=True),
        *((name, column.tolist()) for name, column in result.readings.items() if _is_categorical(column)),
    ]
    if result.owners is not None:
        cell_columns.append(("owner", _to_optional_ints(result.owners, row_count)))
    cell_names, cell_values = zip(*cell_columns, strict=True)

    groups = [*_iterate_numeric_groups(result), *_iterate_point_groups(result)]
    blocks = [np.zeros((row_count, 0)), *(values.reshape(row_count, len(names)) for names, values in groups)]
    return ResultTable(
        names=_make_unique_names((cell_names, *(names for names, _ in groups))),
        cells=list(zip(*cell_values, strict=True)),
        numbers=np.ascontiguousarray(np.concatenate(blocks, axis=1), np.float64),
    )


def _to_optional_ints(column: Array | None, row_count: int) -> list[int | None]:
    if column is None:
        return [None] * row_count
    return [None if value < 0 else value for value in column.tolist()]


def _is_categorical(column: Array) -> bool:
    return column.dtype.kind in "OUb"


def _iterate_numeric_groups(result: ResultColumns) -> Iterator[_ColumnGroup]:
    for name, column in result.readings.items():
        if column.dtype.names:
            prefix = "" if name == "blendshapes" else f"{name}_"  # "jawOpen" is unambiguous, but "left_knee" is not
            yield tuple(prefix + field for field in column.dtype.names), to_unstructured(column)
        elif not _is_categorical(column):
            yield tuple("_".join([name, *map(str, index)]) for index in np.ndindex(column.shape[1:])), column
    if result.masks is not None:
        yield ("mask_area",), np.array([np.nan if mask is None else mask.area for mask in result.masks], float)
    if result.corners is not None:
        yield _CORNER_NAMES, result.corners


def _iterate_point_groups(result: ResultColumns) -> Iterator[_ColumnGroup]:
    """Yield the keypoint columns. Where classes have different skeletons, each class gets its own, with a prefix."""
    skeletons = list(result.skeletons.values())
    for name, suffixes in _POINT_SUFFIXES.items():
        column = getattr(result, name)
        if column is None or not skeletons:
            continue
        if all(skeleton == skeletons[0] for skeleton in skeletons[1:]):
            yield _make_point_names("", skeletons[0], suffixes), column
            continue
        for class_name, skeleton in result.skeletons.items():
            values = np.where(result.names == class_name, column[:, : len(skeleton)].T, np.nan).T
            yield _make_point_names(f"{class_name}_", skeleton, suffixes), values


@lru_cache(maxsize=64)
def _make_point_names(prefix: str, skeleton: Skeleton, suffixes: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"{prefix}{point}_{suffix}" for point in skeleton.points for suffix in suffixes)


@lru_cache(maxsize=16)
def _make_unique_names(name_groups: tuple[tuple[str, ...], ...]) -> tuple[str, ...]:
    """Flatten `name_groups`, appending underscores to a duplicate, such as that of a point named "corner1"."""
    unique_names: dict[str, None] = {}
    for group in name_groups:
        for name in group:
            while name in unique_names:
                name += "_"
            unique_names[name] = None
    return tuple(unique_names)


def make_data_frame(results: Iterable[tuple[Frame | None, ResultColumns]]) -> Any:
    """Concatenate the tables of `results` into a `pandas.DataFrame`, with any masks in a last column, `mask`."""
    pandas = import_optional_package("pandas")
    tables: list[ResultTable] = []
    masks: list[Mask | None] = []
    for frame, result in results:
        if len(result) or not tables:
            tables.append(to_table(result, frame))
            masks += [None] * len(result) if result.masks is None else result.masks.tolist()
    if not tables:
        empty_result = ResultColumns(width=0, height=0, names=np.empty(0), scores=np.empty(0), boxes=np.empty(0))
        tables.append(to_table(empty_result, Frame("")))

    chunks = [_stack_tables(pandas, list(group)) for _, group in groupby(tables, lambda table: table.names)]
    data_frame = pandas.concat(chunks, ignore_index=True)
    for name in data_frame.columns[data_frame.dtypes == "object"]:
        column = data_frame[name]
        is_boolean = pandas.api.types.infer_dtype(column) == "boolean"
        data_frame[name] = column.astype("boolean") if is_boolean else column.infer_objects()
    if "mask_area" in data_frame:
        return data_frame.assign(mask=np.fromiter(masks, np.object_, len(masks)))
    return data_frame


def _stack_tables(pandas: Any, tables: list[ResultTable]) -> Any:
    """Convert `tables`, which have the same columns, to one data frame."""
    names = tables[0].names
    cell_count = len(names) - tables[0].numbers.shape[1]
    rows = [row for table in tables for row in table.cells]
    cells = pandas.DataFrame(rows, columns=names[:cell_count], dtype=object)
    cells = cells.astype({name: _PANDAS_DTYPES[name] for name in cells if name in _PANDAS_DTYPES})
    numbers = pandas.DataFrame(np.concatenate([table.numbers for table in tables]), columns=names[cell_count:])
    return pandas.concat([cells, numbers], axis=1)
