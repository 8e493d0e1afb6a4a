"""Results as Parquet: one table row for each detection, and one for each frame without any. All models share a schema.

The `layout` column lists the row keys and skeletons of each result, and `other` holds as JSON the attributes that have
no column. With those, a result is read back exactly.
"""

from collections.abc import Iterator
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import orjson

from lookonce.errors import SourceError, UsageError
from lookonce.geometry.arrays import Array
from lookonce.io.jsonl import decode_result_line
from lookonce.structures.attributes import ATTRIBUTE_DTYPES
from lookonce.structures.columns import REQUIRED_COLUMNS, ROW_KEYS
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.limits import MALFORMED_DATA_ERRORS
from lookonce.structures.serialization import skeleton_to_json
from lookonce.system.filesystem import format_path

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise UsageError("Parquet files need pyarrow: pip install 'lookonce[cluster]'") from error

type _TableRow = dict[str, Any]

FORMAT_VERSION = 1
_VERSION_KEY = b"lookonce.version"
#: A row group ends when it reaches either limit.
_MAX_GROUP_ROWS = 32_768
_MAX_GROUP_BYTES = 32 * 2**20
_READ_BATCH_ROWS = 256

_VECTOR = pa.list_(pa.float64())
_MATRIX = pa.list_(_VECTOR)


def _make_struct_type(attribute_name: str) -> Any:
    return pa.struct([(field_name, pa.float64()) for field_name in ATTRIBUTE_DTYPES[attribute_name].names or ()])


_FRAME_COLUMNS = {
    "source": pa.string(),
    "frame": pa.int64(),
    "time": pa.float64(),
    "width": pa.int64(),
    "height": pa.int64(),
    "model": pa.string(),
}
_BOX_COLUMNS = dict.fromkeys(("x1", "y1", "x2", "y2"), pa.float64())
_DETECTION_COLUMNS = {
    "row": pa.int64(),
    "id": pa.int64(),
    "name": pa.string(),
    "score": pa.float64(),
    **_BOX_COLUMNS,
    "owner": pa.int64(),
    "points": _MATRIX,
    "point_scores": _VECTOR,
    "points_3d": _MATRIX,
    "corners": _MATRIX,
    "mask": pa.struct([("size", pa.list_(pa.int64())), ("counts", pa.string())]),
}
_ATTRIBUTE_COLUMNS = {
    **dict.fromkeys(("side", "facing", "eyes", "left_eye", "right_eye", "gesture", "raised", "proposed"), pa.string()),
    **dict.fromkeys(("hands_up", "blink", "filled"), pa.bool_()),
    **dict.fromkeys(("yaw", "pitch", "roll", "fingers"), pa.float64()),
    **{name: _make_struct_type(name) for name in ("angles", "finger_angles", "blendshapes")},
    "matrix": _MATRIX,
}
_PROVENANCE_COLUMNS = {
    "path": pa.string(),
    "fingerprint": pa.string(),
    "live": pa.bool_(),
    "dropped": pa.int64(),
    "gap": pa.float64(),
}
SCHEMA = pa.schema(
    {
        **_FRAME_COLUMNS,
        **_DETECTION_COLUMNS,
        **_ATTRIBUTE_COLUMNS,
        "other": pa.string(),
        **_PROVENANCE_COLUMNS,
        "layout": pa.string(),
    },
    metadata={_VERSION_KEY: str(FORMAT_VERSION)},
)


class ParquetWriter:
    """Writes results to `file` in row groups. Call `flush` and then `close` to complete the file."""

    def __init__(self, file: BinaryIO) -> None:
        self._writer = pq.ParquetWriter(file, SCHEMA, compression="zstd")
        self._pending_rows: list[_TableRow] = []
        self._pending_bytes = 0

    def write(self, frame: Frame, result: Found) -> None:
        rows = _encode_result(frame, result)
        self._pending_rows += rows
        self._pending_bytes += sum(len(row["mask"]["counts"]) for row in rows if row.get("mask"))
        self._pending_bytes += sum(array.nbytes for array in chain(result.columns.values(), result.readings.values()))
        if len(self._pending_rows) >= _MAX_GROUP_ROWS or self._pending_bytes >= _MAX_GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write the pending rows as one row group."""
        rows = self._pending_rows
        if not rows:
            return
        self._pending_rows = []
        self._pending_bytes = 0
        used_names = set().union(*rows)
        columns = []
        for field in SCHEMA:
            name = field.name
            if name in used_names:
                columns.append(_to_arrow_array([row.get(name) for row in rows], field.type))
            else:
                columns.append(pa.nulls(len(rows), field.type))
        self._writer.write_table(pa.Table.from_arrays(columns, schema=SCHEMA))

    def close(self) -> None:
        """Write the footer. Rows that were not flushed are dropped."""
        try:
            self._writer.close()
        finally:
            self._writer.is_open = False  # After a failure, pyarrow would try again during garbage collection.


def read_parquet(path: str | PathLike[str]) -> Iterator[tuple[Frame, Found]]:
    """Yield the frames and results of a Parquet file. Another program may have removed rows, but not reordered them.

    Raises:
        SourceError: The file cannot be read, has another schema or a newer version, or its rows are out of order.
    """
    try:
        with Path(path).open("rb") as file, pq.ParquetFile(file, pre_buffer=False) as parquet_file:
            _check_schema(parquet_file.schema_arrow)
            is_order_checked = False
            for rows in _group_rows_by_frame(parquet_file):
                if rows[0].get("row") and not is_order_checked:  # Another program has removed or moved rows.
                    _check_row_order(parquet_file)
                    is_order_checked = True
                yield _decode_result(rows)
    except (OSError, pa.ArrowException, *MALFORMED_DATA_ERRORS) as error:
        reason = getattr(error, "strerror", None) or f"not a complete lookonce results file: {error}"
        raise SourceError(f"{path}: {reason}") from error


def _encode_result(frame: Frame, result: Found) -> list[_TableRow]:
    optional_keys = [ROW_KEYS[name] for name in result.columns if name not in REQUIRED_COLUMNS]
    optional_keys += result.readings
    skeletons = {name: skeleton_to_json(skeleton) for name, skeleton in result.skeletons.items()}
    frame_cells = {
        "source": frame.source,
        "frame": frame.index,
        "time": frame.time,
        "width": result.width,
        "height": result.height,
        "model": result.model,
        "path": format_path(frame.path) if frame.path and frame.path != frame.source else None,
        "fingerprint": frame.fingerprint,
        "live": frame.live,
        "dropped": frame.dropped,
        "gap": frame.gap,
        "layout": orjson.dumps({"keys": optional_keys, "skeletons": skeletons}).decode(),
    }
    if len(result) == 0:
        return [frame_cells]

    other_keys = [name for name, column in result.readings.items() if not _has_attribute_column(name, column)]
    column_keys = [key for key in optional_keys if key not in other_keys]
    has_masks = "masks" in result.columns
    table_rows = []
    for row, name, score, box in zip(
        result, result.names.tolist(), result.scores.tolist(), result.boxes.tolist(), strict=True
    ):
        cells = frame_cells | {"row": row.index, "name": name, "score": score}
        cells.update(zip(_BOX_COLUMNS, box, strict=True))
        cells.update({key: row[key] for key in column_keys})
        if has_masks and row.mask is not None:
            cells["mask"] = row.mask.to_coco()
        if other_keys:
            cells["other"] = orjson.dumps({key: row[key] for key in other_keys}, default=np.ndarray.tolist).decode()
        table_rows.append(cells)
    return table_rows


def _has_attribute_column(name: str, column: Array) -> bool:
    """A user's attribute may have the name of a built-in one and another type. It then goes to `other`."""
    if name in ATTRIBUTE_DTYPES:
        dtype = ATTRIBUTE_DTYPES[name]
        return column.dtype == dtype.base and column.shape[1:] == dtype.shape
    if name not in _ATTRIBUTE_COLUMNS:
        return False
    value_type = str if _ATTRIBUTE_COLUMNS[name] == pa.string() else bool
    return all(value is None or type(value) is value_type for value in column.tolist())


def _to_arrow_array(values: list[Any], arrow_type: Any) -> Any:
    """NaN becomes null. Vectors and matrices are concatenated in numpy, because a face has thousands of numbers."""
    if arrow_type not in (_VECTOR, _MATRIX):
        return pa.array(values, arrow_type, from_pandas=True)
    arrays = [value for value in values if value is not None]
    if not arrays:
        return pa.nulls(len(values), arrow_type)
    concatenated = np.concatenate(arrays)
    elements = pa.array(concatenated.ravel(), pa.float64(), from_pandas=True)
    if arrow_type == _MATRIX:
        row_offsets = np.arange(0, concatenated.size + 1, concatenated.shape[1], dtype=np.int32)
        elements = pa.ListArray.from_arrays(row_offsets, elements)
    lengths = [0 if value is None else len(value) for value in values]
    offsets = np.cumsum([0, *lengths], dtype=np.int32)
    return pa.ListArray.from_arrays(offsets, elements, mask=pa.array([value is None for value in values]))


def _check_schema(schema: Any) -> None:
    version = int((schema.metadata or {}).get(_VERSION_KEY, FORMAT_VERSION))  # pandas drops the metadata.
    if version > FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, which needs a newer lookonce")
    for name in SCHEMA.names:
        if name not in schema.names:
            raise ValueError(f"it has no column {name!r}")


def _check_row_order(parquet_file: Any) -> None:
    """Reject a file in which the rows of one frame are apart, which would be read as two frames."""
    starts_at_first_row: dict[tuple[str, int], bool] = {}
    for rows in _group_rows_by_frame(parquet_file, ["source", "frame", "row"]):
        source = rows[0]["source"]
        frame_index = rows[0]["frame"]
        key = (source, frame_index)
        is_first_row = not rows[0].get("row")
        # A source that was given twice repeats its frames, each time from row 0.
        if key in starts_at_first_row and not (starts_at_first_row[key] and is_first_row):
            raise ValueError(
                f"the rows of {source}, frame {frame_index}, are out of order. Sort by source, frame and row."
            )
        starts_at_first_row[key] = is_first_row


def _group_rows_by_frame(parquet_file: Any, column_names: list[str] | None = None) -> Iterator[list[_TableRow]]:
    """Yield the rows of each frame. A row may lack the keys of null cells."""
    rows: list[_TableRow] = []
    for batch in parquet_file.iter_batches(_READ_BATCH_ROWS, columns=column_names, use_threads=False):
        used_indices = [index for index, column in enumerate(batch) if column.null_count < len(column)]
        for row in batch.select(used_indices).to_pylist():
            if rows and not _continues_frame(rows[-1], row):
                yield rows
                rows = []
            rows.append(row)
    if rows:
        yield rows


def _continues_frame(previous: _TableRow, row: _TableRow) -> bool:
    if row["source"] != previous["source"] or row["frame"] != previous["frame"]:
        return False
    return previous.get("row") is not None and (row.get("row") or 0) > previous["row"]


def _decode_result(rows: list[_TableRow]) -> tuple[Frame, Found]:
    """Convert to a result line, so that both formats share one decoder and its checks."""
    first_row = rows[0]
    line = {key: first_row[key] for key in (*_FRAME_COLUMNS, *_PROVENANCE_COLUMNS) if first_row.get(key) is not None}
    layout = orjson.loads(first_row["layout"])
    detection_rows = [row for row in rows if row.get("row") is not None]
    new_indices = {row["row"]: index for index, row in enumerate(detection_rows)}  # Rows may have been removed.
    detections = []
    for row in detection_rows:
        detection = {key: row.get(key) for key in ("name", "score", *layout["keys"])}
        detection["box"] = [row.get(name) for name in _BOX_COLUMNS]
        if row.get("owner") is not None:
            detection["owner"] = new_indices.get(row["owner"])
        detections.append(detection | orjson.loads(row.get("other") or "{}"))
    return decode_result_line(orjson.dumps(line | layout | {"found": detections}).decode())
