"""Comparing a converted dataset with its source, to report the information that the conversion lost."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.polygons import get_row_mask, get_row_polygons
from lookonce.geometry.arrays import Array
from lookonce.structures.found import Found, Row

#: Dropping an attribute that has its default value loses nothing.
_DEFAULT_ATTRIBUTE_VALUES = {
    "crowd": 0,
    "difficult": 0,
    "truncated": 0,
    "consider": 1,
    "visibility": 1,
    "truncation": 0,
    "occlusion": 0,
}
_BASIC_COLUMNS = {"names", "scores", "boxes"}
_TOLERANCE_PIXELS = 1e-5
_VOID_INDEX = -1
_UNKNOWN_CLASS_INDEX = -2


def count_conversion_losses(
    original: Dataset, written_samples: Sequence[Sample], converted: Dataset, *, match_by_index: bool = False
) -> dict[str, int]:
    """Count the information that differs between a dataset and its conversion.

    Args:
        original: The source dataset.
        written_samples: The samples of `original` with the names under which they were written.
        converted: The dataset that was loaded from the output.
        match_by_index: Whether to match samples by order instead of by split, clip and stem.

    Returns:
        A positive count for every description of a loss.
    """

    def get_sample_key(sample: Sample) -> tuple[str | None, str | None, str]:
        clip = sample.clip if converted.format.startswith("mot") else None
        return sample.split, clip, get_stem(sample.name)

    losses: Counter[str] = Counter()
    converted_by_key = {get_sample_key(sample): sample for sample in converted.samples}
    for index, source in enumerate(written_samples):
        target = converted.samples[index] if match_by_index else converted_by_key.get(get_sample_key(source))
        if target is None:
            losses["images"] += 1
            continue
        has_tracks = source.clip and source.annotations.ids is not None
        if has_tracks and (source.clip, source.frame) != (target.clip, target.frame):
            losses["clip names or frame indices"] += 1
        if source.load_semantic_mask and target.load_semantic_mask:
            target_mask = _remap_class_indices(target.load_semantic_mask(), converted.classes, original.classes)
            losses["masks with changed pixels"] += not np.array_equal(source.load_semantic_mask(), target_mask)
        elif converted.format == "masks":
            losses["instances (only each pixel's class is kept)"] += len(source.annotations)
        else:
            losses.update(_compare_annotations(source.annotations, target.annotations))

    used_classes = {name for sample in original.samples for name in sample.annotations.names.tolist()}
    losses["names of classes that have no label"] = len(set(original.classes) - used_classes - set(converted.classes))
    if original.format == "coco" and converted.format != "coco":
        losses["COCO's ids for classes (their names are kept)"] = sum(
            converted.class_ids.get(name) != class_id for name, class_id in original.class_ids.items()
        )
    return {description: count for description, count in losses.items() if count}


def _remap_class_indices(class_indices: Array, classes: Sequence[str], target_classes: Sequence[str]) -> Array:
    lookup = [target_classes.index(name) if name in target_classes else _UNKNOWN_CLASS_INDEX for name in classes]
    # The void index selects the last entry.
    return np.array([*lookup, _VOID_INDEX])[class_indices]


def _compare_annotations(source: Found, target: Found) -> Iterator[str]:
    """Yield a description for every loss in one image."""
    if len(source) != len(target) and "crowd" in source.readings:
        yield from ["crowd regions (left out)"] * int(np.count_nonzero(source["crowd"]))
        source = source[source["crowd"] == 0]
    if len(source) != len(target):
        yield from ["labels (left out)"] * len(source)
        return
    has_changed_name = source.names != target.names
    has_changed_box = np.abs(source.boxes - target.boxes).max(axis=1, initial=0) > _TOLERANCE_PIXELS
    has_changed_score = np.isfinite(source.scores) & (source.scores != target.scores)
    yield from ["class names (changed)"] * int(has_changed_name.sum())
    yield from ["boxes (they become the box around the shape)"] * int(has_changed_box.sum())
    yield from ["scores"] * int(has_changed_score.sum())
    # Comparing rows is slow, and unnecessary for plain boxes.
    if source.columns.keys() - _BASIC_COLUMNS or source.readings.keys() - {"area"}:
        for source_row, target_row in zip(source, target, strict=True):
            yield from _compare_columns(source_row, target_row)
            yield from _compare_attributes(source_row, target_row)
            yield from _compare_segmentation(source_row, target_row)


def _compare_columns(source: Row, target: Row) -> Iterator[str]:
    if source.id is not None and source.id != target.id:
        yield "track ids"
    if source.owner is not None:
        yield "links to owners"
    for description, source_points, target_points in (
        ("oriented boxes", source.corners, target.corners),
        ("points", source.points, target.points),
        ("3-D points", source.points_3d, target.points_3d),
    ):
        if source_points is None or not np.isfinite(source_points).any():
            continue
        if not _is_preserved(source_points, target_points):
            yield description
    if (
        source.point_scores is not None
        and target.points is not None
        and not _is_preserved(source.point_scores, target.point_scores)
    ):
        yield "scores of points (they become visible or hidden)"
    if source.skeleton and target.skeleton and source.skeleton.points != target.skeleton.points:
        yield "names of points"


def _compare_attributes(source: Row, target: Row) -> Iterator[str]:
    for name in source.found.readings:
        if name in ("polygons", "area") or (value := source[name]) is None:
            continue
        # No format stores non-numeric attributes.
        if isinstance(value, float):
            is_default = math.isnan(value) or value == _DEFAULT_ATTRIBUTE_VALUES.get(name)
            if is_default or (name in target.found.readings and value == target[name]):
                continue
        yield f"`{name}` values"


def _compare_segmentation(source: Row, target: Row) -> Iterator[str]:
    source_polygons = get_row_polygons(source) or []
    target_polygons = get_row_polygons(target) or []
    if not (source_polygons or source.mask):
        return
    has_same_part_count = bool(source_polygons) and len(source_polygons) == len(target_polygons)
    if has_same_part_count and all(map(_is_preserved, source_polygons, target_polygons, strict=True)):
        return
    if not (target_polygons or target.mask):
        yield "masks and polygons (only boxes are kept)"
    elif get_row_mask(source) != get_row_mask(target):
        yield "masks with some changed pixels (they become one polygon)"
    elif source_polygons:
        yield "separate parts of polygons (joined into one that covers the same pixels)"


def _is_preserved(source: Array, target: Array | None) -> bool:
    """Return whether `target` starts with the values of `source`. A format may pad keypoints."""
    if target is None or len(target) < len(source):
        return False
    return np.allclose(source, target[: len(source)], rtol=0, atol=_TOLERANCE_PIXELS, equal_nan=True)
