"""Conversions between annotations and label rows, the JSON objects that the app displays and stores.

A row has the keys of a result line's rows, except those with unknown values, and optionally `polygons`. A row from a
model has the model's name in `proposed_by`, and has `proposed` until a user accepts it.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from lookonce.datasets.annotations import BOOLEAN_ATTRIBUTES, ObjectAnnotation, annotations_to_found
from lookonce.datasets.dataset import Sample
from lookonce.datasets.edit_store import LabelRows, LabelState
from lookonce.datasets.polygons import get_row_corners, get_row_mask, polygons_to_mask
from lookonce.geometry.arrays import Array
from lookonce.geometry.masks import Mask
from lookonce.io.jsonl import decode_result_line, encode_result_line
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.serialization import skeleton_to_json
from lookonce.structures.skeletons import Skeleton

_DIGEST_LENGTH = 16


def get_label_state(sample: Sample) -> LabelState:
    """Return the state of the original labels. Annotations with scores, and a model's empty result, are proposals."""
    if sample.label_count:
        return "labelled" if np.isnan(sample.annotations.scores).all() else "proposed"
    if sample.annotations.model:
        return "proposed"
    return "empty" if sample.label_file else "unseen"


def sample_to_rows(sample: Sample, classes: Sequence[str]) -> LabelRows:
    """Return the label rows of `sample`. A semantic mask becomes one row for every entry of `classes` that it has."""
    if sample.load_semantic_mask is None:
        return found_to_rows(sample.annotations)
    class_indices = sample.load_semantic_mask()
    annotations = [
        ObjectAnnotation(classes[class_index], mask=Mask.from_array(class_indices == class_index))
        for class_index in np.unique(class_indices)
        if class_index >= 0
    ]
    return found_to_rows(annotations_to_found(annotations, sample.annotations.width, sample.annotations.height, {}))


def found_to_rows(annotations: Found) -> LabelRows:
    """Return one label row per row of `annotations`."""
    rows = []
    for result_row in orjson.loads(encode_result_line(Frame(""), annotations))["found"]:
        # "owner" is the index of another row, which any edit can invalidate.
        row = {key: value for key, value in result_row.items() if key != "owner" and not _is_unknown(value)}
        if "points" not in row:
            row.pop("point_scores", None)
        if "score" in row:
            row["proposed"] = True
            if annotations.model:
                row["proposed_by"] = annotations.model
        rows.append(row)
    return rows


def rows_to_found(rows: LabelRows, width: int, height: int, skeletons: Mapping[str, Skeleton]) -> Found:
    """Convert label rows to the columns that a format reader would produce.

    Args:
        rows: The label rows of one image.
        width: The image width in pixels.
        height: The image height in pixels.
        skeletons: The skeletons of the dataset by class name.

    Raises:
        ValueError: If a row is invalid. A value of the wrong JSON type raises one of `MALFORMED_DATA_ERRORS`.
    """
    default_attributes = {name: 0 for name in BOOLEAN_ATTRIBUTES if any(name in row for row in rows)}
    result_rows = []
    for row in rows:
        result_row: dict[str, Any] = dict(default_attributes)
        if row["name"] in skeletons:
            result_row["point_scores"] = [0] * len(skeletons[row["name"]])
        result_row |= {key: value for key, value in row.items() if key != "polygons"}
        result_rows.append(result_row)
    model_names = sorted({row["proposed_by"] for row in rows if "proposed_by" in row})
    result_line = {
        "source": "",
        "width": width,
        "height": height,
        "model": ", ".join(model_names) or None,
        "keys": ["points", "point_scores"] if skeletons else [],
        "skeletons": {name: skeleton_to_json(skeleton) for name, skeleton in skeletons.items()},
        "found": result_rows,
    }
    _, result = decode_result_line(orjson.dumps(result_line).decode())
    if not any("polygons" in row for row in rows):
        return result
    polygons = ([np.array(polygon, float).reshape(-1, 2) for polygon in row.get("polygons", ())] for row in rows)
    polygon_column = np.fromiter((parts or None for parts in polygons), object, len(rows))
    return result.replace(readings={**result.readings, "polygons": polygon_column})


def rows_to_semantic_mask(rows: LabelRows, width: int, height: int, classes: Sequence[str]) -> Array:
    """Return (height, width) int32 indices into `classes`. Later rows cover earlier ones; other pixels are -1."""
    class_indices = np.full((height, width), -1, np.int32)
    for row in rows_to_found(rows, width, height, {}):
        mask = get_row_mask(row) or polygons_to_mask([get_row_corners(row)], width, height)
        class_indices[mask.window][mask.crop] = classes.index(row.name)
    return class_indices


def compute_rows_digest(rows: LabelRows) -> str:
    """Return a hexadecimal digest of `rows`. Edit stores contain these digests, so the computation must not change."""
    return hashlib.sha256(orjson.dumps(rows, option=orjson.OPT_SORT_KEYS)).hexdigest()[:_DIGEST_LENGTH]


def _is_unknown(value: Any) -> bool:
    return value is None or (isinstance(value, list) and all(map(_is_unknown, value)))
