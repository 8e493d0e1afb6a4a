"""Per-object annotations as format readers produce them, and their conversion to the columns of `Found`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lookonce.datasets.parsers import LabelError
from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.masks import Mask
from lookonce.structures.found import Found, Row
from lookonce.structures.limits import MAX_COORDINATE, check_image_size, check_point_count, exceeds_coordinate_limit
from lookonce.structures.skeletons import Skeleton

#: Attributes that are 0, not NaN, for an annotation that omits them.
BOOLEAN_ATTRIBUTES = ("crowd", "difficult")


@dataclass(slots=True)
class ObjectAnnotation:
    """One annotated object. Coordinates are in pixels.

    Attributes:
        class_name: The name of the class.
        box: x1, y1, x2, y2. If None, the bounding box of the mask, polygons, corners or keypoints is used.
        line: The 1-based line number in the label file.
        score: The confidence of a prediction, or NaN for ground truth.
        track_id: The identity of the object across frames.
        keypoints: (K, 3) x, y and score, in the order of the class's skeleton.
        corners: (4, 2) corners of an oriented box.
        polygons: One (N, 2) array per part of the object.
        mask: The instance mask.
        attributes: Numeric attributes, such as "crowd".
    """

    class_name: str
    box: Sequence[float] | None = None
    line: int | None = None
    score: float = math.nan
    track_id: int | None = None
    keypoints: FloatArray | None = None
    corners: FloatArray | None = None
    polygons: list[FloatArray] | None = None
    mask: Mask | None = None
    attributes: Mapping[str, float] | None = None

    @property
    def has_geometry(self) -> bool:
        """Whether any of the box, mask, polygons, corners and keypoints is set."""
        return bool(self.box or self.mask or self.polygons) or self.corners is not None or self.keypoints is not None


def annotations_to_found(
    annotations: Sequence[ObjectAnnotation], width: int, height: int, skeletons: Mapping[str, Skeleton]
) -> Found:
    """Convert the annotations of one image to columns.

    Args:
        annotations: One entry per row of the result.
        width: The image width in pixels, or 0 if it is unknown.
        height: The image height in pixels, or 0 if it is unknown.
        skeletons: The skeletons of the dataset by class name. If there are any, the result has keypoint columns.

    Raises:
        ValueError: If the size or a coordinate exceeds the limits, or an annotation has no geometry.
    """
    check_image_size(width, height)
    columns: dict[str, Any] = {
        "names": [annotation.class_name for annotation in annotations],
        "scores": [annotation.score for annotation in annotations],
        "boxes": np.array([annotation.box or _compute_bounding_box(annotation) for annotation in annotations], float),
    }
    if any(annotation.track_id is not None for annotation in annotations):
        columns["ids"] = [-1 if annotation.track_id is None else annotation.track_id for annotation in annotations]
    if any(annotation.corners is not None for annotation in annotations):
        columns["corners"] = [
            np.full((4, 2), np.nan) if annotation.corners is None else annotation.corners for annotation in annotations
        ]
    if any(annotation.mask for annotation in annotations):
        columns["masks"] = [annotation.mask for annotation in annotations]
    if skeletons:
        keypoints = _stack_keypoints(annotations, skeletons)
        columns["points"] = keypoints[..., :2]
        columns["point_scores"] = keypoints[..., 2]
        columns["skeletons"] = dict(skeletons)
    result = Found(width=width, height=height, readings=_stack_attributes(annotations), **columns)
    _check_coordinates(result, annotations)
    return result


def _stack_keypoints(annotations: Sequence[ObjectAnnotation], skeletons: Mapping[str, Skeleton]) -> FloatArray:
    """Return (N, K, 3) keypoints, padded with NaN to the length of the longest skeleton."""
    stacked = np.full((len(annotations), max(map(len, skeletons.values())), 3), np.nan)
    for keypoints, annotation in zip(stacked, annotations, strict=True):
        keypoints[: len(skeletons.get(annotation.class_name, ())), 2] = 0
        if annotation.keypoints is not None:
            keypoints[: len(annotation.keypoints)] = annotation.keypoints
    return stacked


def _stack_attributes(annotations: Sequence[ObjectAnnotation]) -> dict[str, Any]:
    columns = {}
    if any(annotation.polygons for annotation in annotations):
        columns["polygons"] = np.fromiter((annotation.polygons for annotation in annotations), object, len(annotations))
    for name in dict.fromkeys(name for annotation in annotations for name in annotation.attributes or ()):
        default = 0.0 if name in BOOLEAN_ATTRIBUTES else math.nan
        values = [(annotation.attributes or {}).get(name, default) for annotation in annotations]
        columns[name] = np.array(values, float)
    return columns


def _check_coordinates(result: Found, annotations: Sequence[ObjectAnnotation]) -> None:
    columns = [column for column in (result.boxes, result.points, result.corners) if column is not None]
    polygons = [polygon for annotation in annotations for polygon in annotation.polygons or ()]
    all_coordinates = [*columns, np.concatenate(polygons)] if polygons else columns
    if not any(map(exceeds_coordinate_limit, all_coordinates)):
        return
    for index, annotation in enumerate(annotations):
        coordinates = [column[index] for column in columns] + (annotation.polygons or [])
        if any(map(exceeds_coordinate_limit, coordinates)):
            raise LabelError(
                f"a coordinate of {annotation.class_name!r} exceeds the limit of {MAX_COORDINATE:,} pixels",
                annotation.line,
            )


def _compute_bounding_box(annotation: ObjectAnnotation) -> list[float]:
    if annotation.mask:
        row_slice, column_slice = annotation.mask.window
        return [column_slice.start, row_slice.start, column_slice.stop, row_slice.stop]
    if annotation.polygons:
        points = np.concatenate(annotation.polygons)
    elif annotation.corners is not None:
        points = annotation.corners
    elif annotation.keypoints is not None:
        points = annotation.keypoints[:, :2]
    else:
        points = np.zeros((0, 2))
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        raise LabelError(f"an annotation of {annotation.class_name!r} has neither a box nor a shape", annotation.line)
    return [*points.min(axis=0), *points.max(axis=0)]


def get_row_attribute(row: Row, name: str, default: float = 0.0) -> float:
    """Return the numeric attribute `name` of `row`, or `default` if it is missing or NaN."""
    if name in row.found.readings and not math.isnan(row[name]):
        return row[name]
    return default


def get_difficult_flag(row: Row) -> float:
    """Return a nonzero value for a difficult object or a crowd. VOC and DOTA have one flag for both."""
    return get_row_attribute(row, "difficult") or get_row_attribute(row, "crowd")


def create_skeleton(class_name: str, keypoints: Sequence[str] | int, edges: Iterable[Sequence[int]] = ()) -> Skeleton:
    """Create a skeleton whose left-right pairs are inferred from the keypoint names.

    Args:
        class_name: The class that the skeleton belongs to.
        keypoints: The keypoint names, or their count. A count generates the names "p0", "p1" and so on.
        edges: Pairs of 0-based keypoint indices. Pairs that are out of range are dropped.

    Raises:
        ValueError: If the keypoint count is 0 or exceeds the limit.
    """
    if isinstance(keypoints, int):
        check_point_count(keypoints)
        names = tuple(f"p{index}" for index in range(keypoints))
    else:
        check_point_count(len(keypoints))
        names = tuple(map(str, keypoints))
    lowercase_names = [name.lower() for name in names]
    flip_pairs = []
    for index, name in enumerate(lowercase_names):
        mirrored_name = name.replace("left", "right")
        if mirrored_name != name and mirrored_name in lowercase_names:
            flip_pairs.append((index, lowercase_names.index(mirrored_name)))
    valid_edges = [(int(start), int(end)) for start, end in edges if 0 <= start < len(names) and 0 <= end < len(names)]
    return Skeleton(f"{class_name}-{len(names)}", names, tuple(valid_edges), tuple(flip_pairs))


def create_unlabeled_keypoints(skeleton: Skeleton) -> FloatArray:
    """Return (K, 3) keypoints with NaN coordinates and the score 0."""
    return np.tile([np.nan, np.nan, 0.0], (len(skeleton), 1))


def decode_keypoint_visibility(coco_keypoints: FloatArray) -> FloatArray:
    """Convert (K, 3) x, y and COCO visibility (0 unlabeled, 1 occluded, 2 visible) to x, y and score."""
    keypoints = np.array(coco_keypoints, float)
    keypoints[:, 2] = np.minimum(keypoints[:, 2] / 2, 1)
    keypoints[keypoints[:, 2] <= 0] = (np.nan, np.nan, 0)
    return keypoints


def encode_keypoint_visibility(row: Row) -> list[int]:
    """Return the COCO visibility (0 unlabeled, 1 occluded, 2 visible) of every keypoint of a row that has keypoints."""
    assert row.points is not None
    scores = np.ones(len(row.points)) if row.point_scores is None else row.point_scores
    is_labeled = np.isfinite(row.points).all(axis=1) & (scores > 0)
    return np.where(is_labeled, 1 + (scores > 0.5), 0).tolist()
