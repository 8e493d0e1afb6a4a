"""Evaluation of object instances: boxes, masks, keypoints and rotated boxes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from operator import attrgetter

import numpy as np

from lookonce.datasets.dataset import Dataset
from lookonce.datasets.polygons import BOX_CORNER_INDICES, rasterize_polygons
from lookonce.errors import SourceError
from lookonce.evaluation.matching import MatchedDatasets
from lookonce.evaluation.names import are_placeholder_names, join_names, match_names
from lookonce.evaluation.result import EvaluationResult, build_metric_table
from lookonce.geometry.arrays import Array, FloatArray
from lookonce.geometry.masks import Mask
from lookonce.geometry.rotated_boxes import rotated_box_area
from lookonce.metrics.coco import compute_coco_metrics, convert_to_coco_boxes
from lookonce.metrics.instances import InstanceTable
from lookonce.metrics.keypoints import compute_keypoint_metrics, get_oks_sigmas
from lookonce.metrics.voc import compute_voc_metrics
from lookonce.structures.found import Found

_EMPTY_RESULT = Found(width=0, height=0, names=np.zeros(0, str), scores=np.zeros(0), boxes=np.zeros((0, 4)))
#: The IoU thresholds of the kinds that use the PASCAL VOC protocol. The other kinds use COCO's.
_VOC_IOU_THRESHOLDS = {"voc": [0.5], "oriented": [percent / 100 for percent in range(50, 100, 5)]}


def evaluate_instances(datasets: MatchedDatasets, kind: str) -> EvaluationResult:
    """Compute average precision for the `kind` "box", "mask", "points", "voc" or "oriented".

    Raises:
        SourceError: If there is no ground truth to evaluate, the keypoint names do not match, or a mask has the wrong
            size.
    """
    targets = [target.annotations for target, _ in datasets.pairs]
    detections = [prediction.annotations if prediction else _EMPTY_RESULT for _, prediction in datasets.pairs]
    point_map = _match_keypoints(datasets) if kind == "points" else {}
    point_names = tuple(point_map)
    ground_truth = _build_table(targets, datasets.target_class_indices, kind, point_names, is_ground_truth=True)
    predictions = _build_table(
        detections, datasets.predicted_class_indices, kind, tuple(point_map.values()), is_ground_truth=False
    )
    if kind == "mask":
        ground_truth = _ignore_instances_without_masks(datasets, ground_truth)
        _fill_missing_masks(datasets, ground_truth)
        _fill_missing_masks(datasets, predictions)

    class_count = len(datasets.classes)
    if kind in _VOC_IOU_THRESHOLDS:
        average_precision = compute_voc_metrics(ground_truth, predictions, class_count, _VOC_IOU_THRESHOLDS[kind])
    else:
        oks_sigmas = get_oks_sigmas(point_names)
        average_precision = compute_coco_metrics(ground_truth, predictions, len(targets), class_count, oks_sigmas)

    is_counted = ~ground_truth.is_ignored
    if ground_truth.points is not None:
        is_counted &= np.isfinite(ground_truth.points).any(axis=(1, 2))
    if not is_counted.any():
        raise SourceError(f"{datasets.ground_truth.root} has no labels to evaluate in the selected images and classes.")
    label_counts = np.bincount(ground_truth.class_indices[is_counted], minlength=class_count)
    class_table = build_metric_table(datasets.classes, {"labels": label_counts, **average_precision.per_class})

    metrics = dict(average_precision.metrics)
    tables = {"classes": {name: row for name, row in class_table.items() if row["labels"]}}
    if kind == "points":
        keypoint_metrics, per_keypoint = compute_keypoint_metrics(ground_truth, predictions)
        metrics |= keypoint_metrics
        tables["points"] = build_metric_table(point_names, per_keypoint)
    return EvaluationResult(metrics, tables, average_precision)


def _build_table(
    results: Sequence[Found],
    class_indices_by_name: Mapping[str, int],
    kind: str,
    point_names: Sequence[str],
    *,
    is_ground_truth: bool,
) -> InstanceTable:
    """Concatenate the rows of one result per image, dropping classes that are not evaluated."""
    names = chain.from_iterable(result.names.tolist() for result in results)
    class_indices = np.fromiter(map(class_indices_by_name.get, names, repeat(-1)), int)
    keep_mask = class_indices >= 0

    def gather_column(get_column: Callable[[Found], Array]) -> Array:
        return np.concatenate([get_column(result) for result in results])[keep_mask]

    def gather_attribute(name: str, default: float) -> Array:
        if not any(name in result.readings for result in results):
            return np.full(keep_mask.sum(), default)
        return gather_column(lambda result: result.readings.get(name, np.full(len(result), default)))

    boxes = gather_column(attrgetter("boxes"))
    corners = gather_column(_get_corners) if kind == "oriented" else None
    masks = gather_column(_get_masks) if kind == "mask" else None
    points = gather_column(partial(_select_points, point_names=point_names)) if kind == "points" else None

    if is_ground_truth and masks is not None:
        areas = np.array([mask.area if mask else 0 for mask in masks], float)
    elif corners is not None:
        areas = rotated_box_area(corners)
    else:
        areas = convert_to_coco_boxes(boxes)[:, 2:].prod(axis=1)
    declared_areas = gather_attribute("area", np.nan)

    is_ignored = np.zeros(len(boxes), bool)
    if is_ground_truth:
        is_ignored |= gather_attribute("crowd", 0) > 0
        is_ignored |= gather_attribute("consider", 1) == 0
        if kind in _VOC_IOU_THRESHOLDS:
            is_ignored |= gather_attribute("difficult", 0) > 0

    image_indices = np.repeat(np.arange(len(results)), [len(result) for result in results])
    return InstanceTable(
        image_indices=image_indices[keep_mask],
        class_indices=class_indices[keep_mask],
        scores=np.nan_to_num(gather_column(attrgetter("scores")), nan=1.0),
        boxes=boxes,
        areas=np.where(np.isnan(declared_areas), areas, declared_areas),
        is_ignored=is_ignored,
        masks=masks,
        points=points,
        corners=corners,
    )


def _get_corners(result: Found) -> FloatArray:
    """Return (N, 4, 2) corners, using the axis-aligned box for rows without them."""
    box_corners = result.boxes[:, BOX_CORNER_INDICES]
    if result.corners is None:
        return box_corners
    return np.where(np.isnan(result.corners), box_corners, result.corners)


def _get_masks(result: Found) -> Array:
    masks = rasterize_polygons(result).masks if len(result) else None
    return np.full(len(result), None) if masks is None else masks


def _ignore_instances_without_masks(datasets: MatchedDatasets, ground_truth: InstanceTable) -> InstanceTable:
    assert ground_truth.masks is not None
    has_no_mask = np.array([mask is None for mask in ground_truth.masks], bool)
    if has_no_mask.any():
        datasets.warnings.append(f"Ground-truth instances without a mask, excluded: {has_no_mask.sum():,}")
    return replace(ground_truth, is_ignored=ground_truth.is_ignored | has_no_mask)


def _fill_missing_masks(datasets: MatchedDatasets, instances: InstanceTable) -> None:
    """Replace missing masks with empty ones in place, and check that the others have their image's size."""
    assert instances.masks is not None
    for row, (image_index, mask) in enumerate(zip(instances.image_indices.tolist(), instances.masks, strict=True)):
        target, _ = datasets.pairs[image_index]
        size = (target.annotations.width, target.annotations.height)
        if mask is None:
            instances.masks[row] = Mask.from_array(np.zeros((0, 0), bool), size=size)
        elif all(size) and (mask.width, mask.height) != size:
            raise SourceError(f"{target.name} is {size[0]}x{size[1]}, but has a mask of {mask.width}x{mask.height}.")


def _select_points(result: Found, point_names: Sequence[str]) -> FloatArray:
    """Return the (N, len(point_names), 2) named keypoints, with NaN for those that a row's skeleton lacks."""
    points = np.full((len(result), len(point_names), 2), np.nan)
    if result.points is not None:
        for class_name, skeleton in result.skeletons.items():
            rows = np.flatnonzero(result.names == class_name)[:, None]
            output_indices = [index for index, name in enumerate(point_names) if name in skeleton.points]
            skeleton_indices = [skeleton.index(point_names[index]) for index in output_indices]
            points[rows, output_indices] = result.points[rows, skeleton_indices]
    return points


def _collect_point_names(dataset: Dataset) -> tuple[str, ...]:
    skeletons = list(dataset.skeletons.values())
    if not skeletons:
        all_skeletons = chain.from_iterable(sample.annotations.skeletons.values() for sample in dataset.samples)
        skeletons = list(dict.fromkeys(all_skeletons))
    return tuple(dict.fromkeys(name for skeleton in skeletons for name in skeleton.points))


def _match_keypoints(datasets: MatchedDatasets) -> dict[str, str]:
    """Map the name of each ground-truth keypoint that is predicted to its predicted name."""
    target_names = _collect_point_names(datasets.ground_truth)
    predicted_names = _collect_point_names(datasets.predictions) or target_names
    have_equal_counts = len(target_names) == len(predicted_names)
    have_equal_names = target_names == predicted_names
    has_unnamed_side = are_placeholder_names(target_names) or are_placeholder_names(predicted_names)
    if have_equal_counts and has_unnamed_side and not have_equal_names:
        datasets.warnings.append(
            "Keypoints are matched by index, because the ground truth or the predictions have no keypoint names"
        )
        return dict(zip(target_names, predicted_names, strict=True))

    point_map = match_names(predicted_names, target_names)
    # Hand datasets have the same keypoint order but different names.
    indices_agree = all(
        target_names.index(target) == predicted_names.index(predicted) for target, predicted in point_map.items()
    )
    if have_equal_counts and indices_agree and 0 < len(point_map) < len(target_names):
        datasets.warnings.append("Keypoints are matched by index, because only some of their names agree")
        return dict(zip(target_names, predicted_names, strict=True))

    if not point_map or (are_placeholder_names(target_names) and not have_equal_names):
        raise SourceError(
            f"The predicted keypoints do not match the ground truth. Predicted: {join_names(predicted_names)}. "
            f"Ground truth: {join_names(target_names)}. Use the kind 'box' to evaluate their boxes."
        )
    datasets.unmatched["labelled_points"] = [name for name in target_names if name not in point_map]
    return point_map
