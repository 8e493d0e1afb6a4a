"""The JSON form of a result, shared by `Found.to_json` and result lines. Every key is part of a stored format."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import orjson

from lookonce.errors import make_unknown_name_error
from lookonce.geometry.masks import Mask
from lookonce.structures import limits
from lookonce.structures.attributes import make_attribute_column
from lookonce.structures.columns import COLUMN_SPECS, REQUIRED_COLUMNS, ROW_KEYS, ResultColumns
from lookonce.structures.skeletons import SKELETONS, IndexPairs, Skeleton, make_numbered_skeleton

RESULT_FORMAT_VERSION = 1
#: Each key allocates a column with one entry per row.
_MAX_ROW_KEYS = 1000


def dump_json(value: Any) -> str:
    """Serialize `value`, which may contain numpy arrays and masks. NaN becomes null."""
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATACLASS
    return orjson.dumps(value, default=_encode_unsupported_type, option=options).decode()


def _encode_unsupported_type(value: Any) -> Any:
    return value.to_coco() if isinstance(value, Mask) else value.tolist()


def parse_json_object(text: str | bytes) -> dict[str, Any]:
    json_object = orjson.loads(text)
    if not isinstance(json_object, dict):
        raise ValueError("it is not a JSON object")
    return json_object


def encode_result(
    result: ResultColumns, rows: Iterable[dict[str, Any]], extra_fields: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the JSON object of `result`, for `dump_json`.

    Args:
        result: The result.
        rows: `dict(row)` for each of its rows.
        extra_fields: Further keys, written after the rows.
    """
    json_object: dict[str, Any] = {"width": result.width, "height": result.height, "model": result.model}
    json_object["found"] = list(rows)
    json_object |= extra_fields or {}
    if result.skeletons:
        json_object["skeletons"] = {name: skeleton_to_json(skeleton) for name, skeleton in result.skeletons.items()}
    if not len(result):
        # No row shows which optional columns the result has, so they are listed.
        keys = [ROW_KEYS[name] for name in result.columns if name not in REQUIRED_COLUMNS] + list(result.readings)
        if keys:
            json_object["keys"] = keys
    json_object["version"] = RESULT_FORMAT_VERSION
    return json_object


def decode_result(json_object: Mapping[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments of `Found` for `json_object`. Raises one of `MALFORMED_DATA_ERRORS`."""
    if int(json_object.get("version", RESULT_FORMAT_VERSION)) > RESULT_FORMAT_VERSION:
        raise ValueError(f"it is in format version {json_object['version']}, which needs a newer lookonce")
    rows = json_object["found"]
    keys = dict.fromkeys([*json_object.get("keys", ()), *(key for row in rows for key in row)])
    if len(keys) > _MAX_ROW_KEYS or not all(isinstance(key, str) for key in keys):
        raise ValueError(f"its rows should have at most {_MAX_ROW_KEYS} keys, each a string")
    width = int(json_object["width"])
    height = int(json_object["height"])
    limits.check_image_size(width, height)
    skeletons = _decode_skeletons(json_object.get("skeletons", {}), rows)

    columns: dict[str, Any] = {
        "names": [row["name"] for row in rows],
        "scores": np.array([row.get("score") for row in rows], np.float64),
        "boxes": np.array([row["box"] for row in rows], np.float64),
    }
    for name, key in ROW_KEYS.items():
        if key in keys and name not in columns:
            columns[name] = _decode_column(name, rows, skeletons, (width, height))
    if any(COLUMN_SPECS[name].dtype is float and limits.exceeds_coordinate_limit(columns[name]) for name in columns):
        raise ValueError(f"it has a position or a score beyond {limits.MAX_COORDINATE:,}")
    if not all(-1 <= int(owner) < len(rows) for owner in columns.get("owners", ())):
        raise ValueError("an owner should be the index of one of its rows")

    attribute_names = [key for key in keys if key not in ROW_KEYS.values()]
    return {
        "width": width,
        "height": height,
        "model": limits.get_optional_field(json_object, "model", str),
        "skeletons": skeletons,
        "readings": {name: make_attribute_column(name, [row.get(name) for row in rows]) for name in attribute_names},
        **columns,
    }


def _decode_skeletons(declared: Mapping[str, Any], rows: list[dict[str, Any]]) -> dict[str, Skeleton]:
    """Return the `declared` skeletons, plus a numbered one for each other class whose rows have points."""
    skeletons = {name: skeleton_from_json(value) for name, value in declared.items()}
    for row in rows:
        if row.get("points") and row["name"] not in skeletons:
            limits.check_point_count(len(row["points"]))
            skeletons[row["name"]] = make_numbered_skeleton(len(row["points"]))
    return skeletons


def _decode_column(
    name: str, rows: list[dict[str, Any]], skeletons: dict[str, Skeleton], image_size: tuple[int, int]
) -> Any:
    dtype, row_shape = COLUMN_SPECS[name]
    values = [row.get(ROW_KEYS[name]) for row in rows]
    if dtype is int:
        return [-1 if value is None else value for value in values]
    if dtype is object:
        return [None if value is None else limits.parse_coco_mask(value, image_size) for value in values]

    max_point_count = max(map(len, skeletons.values()), default=0)
    column = np.full((len(rows), *(size or max_point_count for size in row_shape)), np.nan)
    for row, value, padded_entry in zip(rows, values, column, strict=True):
        if value is None:
            continue
        entry = padded_entry[: row_shape[0] or len(skeletons.get(row["name"], ()))]
        array = np.array(value, np.float64)
        if array.shape != entry.shape:
            raise ValueError(f"{ROW_KEYS[name]} should have the shape {entry.shape}, not {array.shape}")
        entry[:] = array
    return column


def skeleton_to_json(skeleton: Skeleton) -> Any:
    """Return the name of a built-in skeleton, or the full definition of any other."""
    if SKELETONS.get(skeleton.name) is skeleton:
        return skeleton.name
    return {"name": skeleton.name, "points": skeleton.points, "edges": skeleton.edges, "pairs": skeleton.pairs}


def skeleton_from_json(value: Any) -> Skeleton:
    """Invert `skeleton_to_json`."""
    if isinstance(value, dict):
        edges = _decode_index_pairs(value.get("edges", ()))
        pairs = _decode_index_pairs(value.get("pairs", ()))
        return limits.validate_skeleton(Skeleton(value["name"], tuple(value["points"]), edges, pairs))
    if value not in SKELETONS:
        raise make_unknown_name_error("skeleton", value, SKELETONS)
    return SKELETONS[value]


def _decode_index_pairs(pairs: Iterable[Any]) -> IndexPairs:
    return tuple((int(first), int(second)) for first, second in pairs)
