"""Concatenation of several results of the same image."""

from collections.abc import Sequence

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array
from lookonce.structures.columns import COLUMN_SPECS, POINT_COLUMNS
from lookonce.structures.found import Found
from lookonce.structures.skeletons import Skeleton


def concatenate_results(results: Sequence[Found]) -> Found:
    """Concatenate the rows of one or more `results`, under the model name of the first.

    The output has every column and attribute of any input, unknown for the rows of inputs that lack it. `owners` are
    offset so that they refer to the same rows.

    Raises:
        UsageError: If the image sizes differ, or a class has two different skeletons.
    """
    first = results[0]
    if len(results) == 1:
        return first
    if any((result.width, result.height) != (first.width, first.height) for result in results):
        raise UsageError("Only results of the same image size can be concatenated.")
    row_counts = [len(result) for result in results]
    columns = {
        name: concatenate_column(results, name)
        for name in COLUMN_SPECS
        if any(getattr(result, name) is not None for result in results)
    }
    if "owners" in columns:
        offsets = np.repeat(np.cumsum(row_counts) - row_counts, row_counts)
        columns["owners"] = np.where(columns["owners"] < 0, -1, columns["owners"] + offsets)
    attributes = {}
    for name in dict.fromkeys(name for result in results for name in result.readings):
        chunks = _promote_to_nullable([result.readings.get(name) for result in results])
        attributes[name] = _concatenate_chunks(chunks, row_counts)
    return Found(
        width=first.width,
        height=first.height,
        model=first.model,
        skeletons=_merge_skeletons(results),
        readings=attributes,
        **columns,
    )


def concatenate_column(results: Sequence[Found], name: str) -> Array:
    """Return the column `name` of `concatenate_results(results)` as a new array. At least one result must have it."""
    column = _concatenate_chunks([getattr(result, name) for result in results], [len(result) for result in results])
    if name not in POINT_COLUMNS:
        return column
    point_count = max((len(skeleton) for result in results for skeleton in result.skeletons.values()), default=0)
    if column.shape[1] == point_count:
        return column
    # Only the shorter skeletons have this column, such as `points_3d` next to a face mesh.
    padded = _make_unknown_array((len(column), point_count, *column.shape[2:]), column)
    padded[:, : column.shape[1]] = column
    return padded


def _merge_skeletons(results: Sequence[Found]) -> dict[str, Skeleton]:
    skeletons: dict[str, Skeleton] = {}
    for result in results:
        for name, skeleton in result.skeletons.items():
            existing = skeletons.setdefault(name, skeleton)
            if existing is not skeleton and existing != skeleton:
                raise UsageError(f"One result cannot hold both {existing.name} and {skeleton.name} points for {name!r}")
    return skeletons


def _concatenate_chunks(chunks: Sequence[Array | None], row_counts: Sequence[int]) -> Array:
    """Concatenate `chunks` of a column, filling with unknown values where one is None or has fewer points."""
    arrays = [chunk for chunk in chunks if chunk is not None]
    if len(arrays) == len(chunks) and all(array.shape[1:] == arrays[0].shape[1:] for array in arrays):
        return np.concatenate(arrays)
    row_shape = max(array.shape[1:] for array in arrays)
    column = _make_unknown_array((sum(row_counts), *row_shape), arrays[0])
    start = 0
    for chunk, row_count in zip(chunks, row_counts, strict=True):
        if chunk is not None:
            column[slice(start, start + row_count), *map(slice, chunk.shape[1:])] = chunk
        start += row_count
    return column


def _make_unknown_array(shape: tuple[int, ...], like: Array) -> Array:
    fill_value = {"i": -1, "O": None}.get(like.dtype.kind, np.nan)
    return np.full(shape, fill_value, like.dtype)


def _promote_to_nullable(chunks: Sequence[Array | None]) -> list[Array | None]:
    """Convert the `chunks` of an attribute to dtypes that can hold an unknown value.

    Next to numeric chunks, a chunk that holds only None is dropped, so that it does not make the dtype object.
    """
    is_numeric = any(chunk is not None and chunk.dtype.kind in "fiuV" for chunk in chunks)
    promoted: list[Array | None] = []
    for chunk in chunks:
        if chunk is None or chunk.dtype.kind in "fV":
            promoted.append(chunk)
        elif chunk.dtype.kind in "iu":
            promoted.append(chunk.astype(np.float64))
        elif is_numeric and all(value is None for value in chunk):
            promoted.append(None)
        else:
            promoted.append(chunk.astype(object, copy=False))
    return promoted
