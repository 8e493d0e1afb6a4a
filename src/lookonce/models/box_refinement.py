"""Inference inside the boxes of a first stage, and merging of the two stages' rows."""

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageArray, IntArray
from lookonce.geometry.boxes import (
    box_area,
    box_intersection_area,
    box_iou,
    expand_boxes,
    make_boxes,
    round_boxes_outward,
    xyxy_to_cxcywh,
)
from lookonce.models.window_merge import WindowMerger
from lookonce.models.windows import PredictBatch, predict_in_windows
from lookonce.structures.columns import POINT_COLUMNS
from lookonce.structures.concatenation import concatenate_results
from lookonce.structures.found import Found

#: The `compute_box_similarity` above which two stages show one object. It is low because their boxes differ in style.
MIN_MATCH_SIMILARITY = 0.3
#: The fraction of a part, such as a hand, that must lie in its owner's box.
_MIN_OWNED_FRACTION = 0.5
_CROP_MARGIN = 0.15
#: The columns that a matched row keeps from the first stage.
_IDENTITY_COLUMNS = ("names", "ids", "owners")
_DETECTION_COLUMNS = ("scores", "boxes")
_EPSILON = 1e-12


def select_valid_boxes(detections: Found) -> Found:
    """Return the rows whose boxes are finite and have a positive area."""
    return detections[np.flatnonzero(np.isfinite(detections.boxes).all(axis=1) & (box_area(detections.boxes) > 0))]


def predict_in_crops(
    predict_batch: PredictBatch, image: ImageArray, detections: Found, batch_size: int, iou_threshold: float | None
) -> Found:
    """Run a model on a crop around each of at least one detection, and merge the results as those of tiles."""
    crop_boxes = _compute_crop_boxes(detections)
    merger = WindowMerger(predict_in_windows(predict_batch, image, crop_boxes, batch_size), crop_boxes)
    # Crops do not cover the image as tiles do, so truncated rows are kept separately and not stitched.
    single_row_groups = [group for indices in merger.fragment_groups for group in indices[:, None]]
    return merger.merge(single_row_groups, iou_threshold)


def compute_box_similarity(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (n, m) geometric mean of the IoU and of the fraction of each `first` box that is covered.

    Landmarks continue where a body is occluded and a detector's box ends, so the IoU alone would be too strict.
    """
    intersections = box_intersection_area(first, second)
    return np.sqrt(box_iou(first, second) * intersections / np.maximum(box_area(first), _EPSILON)[:, None])


def attach_results(first_stage: Found, second_stage: Found) -> Found:
    """Return `first_stage` with the rows of `second_stage` merged in.

    A second-stage row that matches a first-stage row in class and position gives that row its points, mask and
    attributes. Any other becomes a new row, owned by the row that contains it.
    """
    from lookonce.geometry.assignment import solve_assignment  # Only a second stage needs to import the solver.

    first_count = len(first_stage)
    is_same_class = first_stage.names[:, None] == second_stage.names
    similarity = np.nan_to_num(compute_box_similarity(first_stage.boxes, second_stage.boxes)) * is_same_class
    first_matches, second_matches = solve_assignment(similarity, MIN_MATCH_SIMILARITY)
    combined = concatenate_results([_drop_conflicting_points(first_stage, second_stage), second_stage])

    source_indices = np.arange(len(combined))  # The row that supplies the second stage's columns.
    source_indices[first_matches] = first_count + second_matches
    # A second stage that has only boxes is a closer view of the first stage's, and replaces its boxes and scores.
    has_only_boxes = second_stage.points is None and second_stage.masks is None
    retained_names = _IDENTITY_COLUMNS if has_only_boxes else _IDENTITY_COLUMNS + _DETECTION_COLUMNS
    columns = {name: combined[name][source_indices] for name in second_stage.columns if name not in retained_names}
    attributes = dict(combined.readings)
    for name in second_stage.readings:
        attributes[name] = combined.readings[name][source_indices]

    target_indices = np.arange(first_count, len(combined))  # The index of each second-stage row in `combined`.
    target_indices[second_matches] = first_matches
    second_owners = _find_owners(first_stage, second_stage, is_same_class)
    if second_stage.owners is not None:
        second_owners = np.where(second_stage.owners < 0, second_owners, target_indices[second_stage.owners])
    part_indices = np.flatnonzero((similarity <= MIN_MATCH_SIMILARITY).all(axis=0) & (second_owners >= 0))
    part_owners = second_owners[part_indices]
    part_indices = part_indices[(part_owners < first_count) | np.isin(part_owners - first_count, part_indices)]

    first_owners = np.full(first_count, -1) if first_stage.owners is None else first_stage.owners
    combined = combined.replace(**columns, readings=attributes, owners=np.concatenate([first_owners, second_owners]))
    return combined[np.concatenate([np.arange(first_count), first_count + part_indices])]


def _compute_crop_boxes(detections: Found) -> IntArray:
    """Return each box with a margin and an aspect ratio of at most 2, like the images that networks are trained on."""
    boxes = xyxy_to_cxcywh(expand_boxes(detections.boxes, _CROP_MARGIN))
    sizes = np.maximum(boxes[:, 2:], boxes[:, 2:].max(axis=1, keepdims=True, initial=0) / 2)
    crop_boxes = round_boxes_outward(make_boxes(boxes[:, :2], sizes), detections.width, detections.height)
    is_valid = (crop_boxes[:, 2:] > crop_boxes[:, :2]).all(axis=1, keepdims=True)
    return np.where(is_valid, crop_boxes, (0, 0, 1, 1))


def _find_owners(first_stage: Found, second_stage: Found, is_same_class: Array) -> IntArray:
    """For each second-stage row, return the first-stage row of another class that contains it, or -1.

    A person is preferred. Among boxes that contain it equally, the one whose vertical center line is nearest wins.
    """
    if not len(first_stage):
        return np.full(len(second_stage), -1)
    intersections = box_intersection_area(first_stage.boxes, second_stage.boxes)
    owned_fractions = np.nan_to_num(intersections / np.maximum(box_area(second_stage.boxes), _EPSILON))
    owned_fractions = owned_fractions * ~is_same_class
    owner_boxes = xyxy_to_cxcywh(first_stage.boxes)
    part_boxes = xyxy_to_cxcywh(second_stage.boxes)
    x_distances = np.abs(part_boxes[:, 0] - owner_boxes[:, :1])
    relative_offsets = np.nan_to_num(x_distances / np.maximum(owner_boxes[:, 2:3], _EPSILON))
    is_person = (first_stage.names == "person")[:, None]
    ranks = np.where(owned_fractions > _MIN_OWNED_FRACTION, 2 + is_person + owned_fractions - relative_offsets / 2, 0)
    return np.where(ranks.any(axis=0), ranks.argmax(axis=0), -1)


def _drop_conflicting_points(first_stage: Found, second_stage: Found) -> Found:
    """A class has one skeleton, so remove the first stage's points for classes where the second stage has others."""
    skeletons = {
        name: skeleton
        for name, skeleton in first_stage.skeletons.items()
        if second_stage.skeletons.get(name, skeleton) == skeleton
    }
    if len(skeletons) == len(first_stage.skeletons):
        return first_stage
    column_names = first_stage.columns.keys() & POINT_COLUMNS
    if not skeletons:
        return first_stage.replace(skeletons=skeletons, **dict.fromkeys(column_names))
    point_count = max(map(len, skeletons.values()))
    keeps_points = np.isin(first_stage.names, list(skeletons))
    columns = {}
    for name in column_names:
        columns[name] = first_stage[name][:, :point_count].copy()
        columns[name][~keeps_points] = np.nan
    return first_stage.replace(skeletons=skeletons, **columns)
