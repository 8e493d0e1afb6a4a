"""Merging of the results of overlapping windows, which detect some objects twice and others only in part."""

from collections.abc import Sequence
from functools import cached_property

import cv2
import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.boxes import (
    box_area,
    clip_boxes,
    enclose_boxes,
    find_overlapping_pairs,
    intersect_boxes,
    paired_box_iou,
    points_to_boxes,
)
from lookonce.geometry.masks import Mask
from lookonce.geometry.rotated_boxes import paired_rotated_box_iou, rotated_box_area
from lookonce.structures.concatenation import concatenate_results
from lookonce.structures.found import Found
from lookonce.structures.owners import get_top_level_mask

#: A box that ends within this fraction of the window size from a window's edge is treated as truncated.
_EDGE_FRACTION = 0.03
_MIN_EDGE_PIXELS = 2
#: The IoU above which two windows show one object, if they assign it the same class and if they assign different ones.
_SAME_CLASS_IOU = 0.5
_DIFFERENT_CLASS_IOU = 0.8
#: The fraction of a fragment that must lie inside the complete object that it belongs to.
_MIN_CONTAINED_FRACTION = 0.8
#: Multiplying box differences by this makes them positive towards the inside on all four sides.
_INWARD_SIGNS = (1, 1, -1, -1)


class WindowMerger:
    """The rows of several windows of one image. A part, such as a hand, is kept or dropped with its owner.

    A fragment is a row whose box is truncated by an edge of its window that is not an edge of the image.

    Args:
        results: The result of each window, in image coordinates.
        windows: The (n, 4) boxes of those windows.

    Attributes:
        boxes: The boxes of all rows, clipped to the image.
    """

    def __init__(self, results: Sequence[Found], windows: IntArray) -> None:
        combined = concatenate_results(results)
        self._combined = combined
        self.boxes = clip_boxes(combined.boxes, combined.width, combined.height)
        self._window_indices = np.repeat(np.arange(len(results)), [len(result) for result in results])
        self._windows = windows[self._window_indices].astype(np.float64)
        self._window_sizes = (self._windows[:, 2:] - self._windows[:, :2]).max(axis=1)
        self._class_indices = np.unique(combined.names, return_inverse=True)[1]
        self._is_top_level = get_top_level_mask(combined)
        self._overlapping_pairs = find_overlapping_pairs(self.boxes)

        margins = (self.boxes - self._windows) * _INWARD_SIGNS
        min_margins = np.maximum(_MIN_EDGE_PIXELS, _EDGE_FRACTION * self._window_sizes)[:, None]
        is_interior_edge = self._windows != (0, 0, combined.width, combined.height)
        self._truncated_sides = is_interior_edge & (margins < min_margins)  # (rows, 4): left, top, right, bottom.
        self._is_fragment = self._truncated_sides.any(axis=1)

    @cached_property
    def fragment_groups(self) -> list[IntArray]:
        """The row indices of each object that no window shows completely. Groups and rows are sorted by score."""
        is_unmatched = self._is_fragment & self._is_top_level
        fragments, complete_rows = self._select_pairs(is_unmatched, ~self._is_fragment)
        visible_boxes = intersect_boxes(self.boxes[complete_rows], self._windows[fragments])
        is_unmatched[fragments[paired_box_iou(self.boxes[fragments], visible_boxes) > _SAME_CLASS_IOU]] = False

        first, second = self._select_pairs(is_unmatched, is_unmatched)
        shared_windows = intersect_boxes(self._windows[first], self._windows[second])
        first_boxes = intersect_boxes(self.boxes[first], shared_windows)
        second_boxes = intersect_boxes(self.boxes[second], shared_windows)
        is_linked = paired_box_iou(first_boxes, second_boxes) > _SAME_CLASS_IOU
        labels = _label_connected_components(len(is_unmatched), first[is_linked], second[is_linked])
        indices_by_label: dict[int, list[int]] = {}
        for index in self._sort_by_score(is_unmatched).tolist():
            indices_by_label.setdefault(labels[index], []).append(index)
        return [np.array(indices) for indices in indices_by_label.values()]

    def merge(self, fragment_groups: Sequence[IntArray], iou_threshold: float | None) -> Found:
        """Return each complete object once and each of `fragment_groups` as one row, sorted by score.

        Args:
            fragment_groups: The groups of row indices to stitch.
            iou_threshold: The model's own suppression threshold, if it has one.
        """
        is_contained = self._find_contained_fragments()
        fragment_groups = [indices for indices in fragment_groups if not is_contained[indices].all()]
        stitched = _stitch_fragments(self._combined, fragment_groups)
        stitched_indices = np.array([indices[0] for indices in fragment_groups], np.intp)
        order = np.concatenate([self._sort_by_score(~self._is_fragment & self._is_top_level), stitched_indices])
        keep_indices = _suppress_duplicates(stitched, order, self._window_indices, iou_threshold)
        return _select_with_parts(stitched, keep_indices[np.argsort(-stitched.scores[keep_indices], kind="stable")])

    def _select_pairs(self, first_mask: Array, second_mask: Array) -> tuple[IntArray, IntArray]:
        """Return the overlapping pairs of one class from different windows whose rows are in the two masks."""
        first, second = self._overlapping_pairs
        is_selected = first_mask[first] & second_mask[second]
        is_selected &= self._class_indices[first] == self._class_indices[second]
        is_selected &= self._window_indices[first] != self._window_indices[second]
        return first[is_selected], second[is_selected]

    def _find_contained_fragments(self) -> Array:
        """Mask the fragments inside a complete row that has a comparable score and extends past their truncation."""
        fragments, complete_rows = self._select_pairs(self._is_fragment, ~self._is_fragment)
        shared_areas = box_area(intersect_boxes(self.boxes[fragments], self.boxes[complete_rows]))
        is_contained = shared_areas > _MIN_CONTAINED_FRACTION * box_area(self.boxes[fragments])
        extends_past_window = (self.boxes[complete_rows] - self._windows[fragments]) * _INWARD_SIGNS < 0
        is_contained &= (extends_past_window & self._truncated_sides[fragments]).any(axis=1)
        is_contained &= self._combined.scores[complete_rows] > self._combined.scores[fragments] / 2
        return np.isin(np.arange(len(self._combined)), fragments[is_contained])

    def _sort_by_score(self, mask: Array) -> IntArray:
        """Return the indices in `mask` by descending score. A tie goes to the smaller window, which has more detail."""
        indices = np.flatnonzero(mask)
        return indices[np.lexsort((self._window_sizes[indices], -self._combined.scores[indices]))]


def _suppress_duplicates(
    result: Found, order: IntArray, window_indices: IntArray, iou_threshold: float | None = None
) -> IntArray:
    """Return the indices in `order` that do not duplicate an earlier one.

    The model has already separated the rows of one window, however crowded. A row therefore suppresses only its best
    match in each other window, and any other row there that overlaps it by more than the model's own `iou_threshold`.
    """
    model_iou = iou_threshold or 1
    first, second = find_overlapping_pairs(result.boxes[order])
    is_candidate = (first < second) & (window_indices[order[first]] != window_indices[order[second]])
    first = order[first[is_candidate]]
    second = order[second[is_candidate]]
    is_same_class = result.names[first] == result.names[second]
    min_ious = np.where(is_same_class, min(_SAME_CLASS_IOU, model_iou), _DIFFERENT_CLASS_IOU)
    ious = _compute_pair_ious(result, first, second, min_ious)

    matches_by_index: dict[int, list[tuple[int, bool]]] = {}
    pairs = np.flatnonzero(ious > min_ious)
    for pair in pairs[np.lexsort((-ious[pairs], ~is_same_class[pairs]))].tolist():
        exceeds_model_iou = is_same_class[pair] and ious[pair] > model_iou
        matches_by_index.setdefault(first[pair], []).append((second[pair], exceeds_model_iou))

    keep_indices = []
    visited = set()
    for index in order.tolist():
        if index in visited:
            continue
        keep_indices.append(index)
        visited.add(index)
        matched_windows = set()
        for match, exceeds_model_iou in matches_by_index.get(index, ()):
            if match not in visited and (exceeds_model_iou or window_indices[match] not in matched_windows):
                visited.add(match)
                matched_windows.add(window_indices[match])
    return np.array(keep_indices, np.intp)


def _select_with_parts(result: Found, indices: IntArray) -> Found:
    """Return the rows at `indices` followed by their parts, without any row that duplicates one of those parts."""
    if result.owners is None:
        return result[indices]
    part_indices = np.flatnonzero(np.isin(result.owners, indices))
    is_part = np.isin(np.arange(len(result)), part_indices)
    distinct_indices = _suppress_duplicates(result, np.concatenate([part_indices, indices]), is_part.astype(np.intp))
    return result[np.concatenate([indices[np.isin(indices, distinct_indices)], part_indices])]


def _compute_pair_ious(result: Found, first: IntArray, second: IntArray, min_ious: FloatArray) -> FloatArray:
    """Return the IoU of each pair of rows. Where it does not exceed `min_ious`, the value may be too low."""
    ious = paired_box_iou(result.boxes[first], result.boxes[second])
    corners = result.corners
    if corners is None:
        return ious
    # Polygon clipping is slow, so skip the pairs whose intersection is too small even at its upper bound.
    upright_boxes = points_to_boxes(corners)
    areas = rotated_box_area(corners)
    upright_intersections = box_area(intersect_boxes(upright_boxes[first], upright_boxes[second]))
    smaller_areas = np.minimum(areas[first], areas[second])
    max_intersections = np.minimum(upright_intersections, smaller_areas)
    is_rotated = np.isfinite(max_intersections)
    ious[is_rotated] = 0
    min_unions = areas[first] + areas[second] - max_intersections
    pairs = np.flatnonzero(is_rotated & (max_intersections > min_ious * min_unions))
    ious[pairs] = paired_rotated_box_iou(corners[first[pairs]], corners[second[pairs]])
    return ious


def _label_connected_components(count: int, first: IntArray, second: IntArray) -> IntArray:
    """Return, for each of `count` nodes, the lowest node that the symmetric edges connect it to."""
    labels = np.arange(count)
    while (labels[first] > labels[second]).any():
        np.minimum.at(labels, first, labels[second])
    return labels


def _stitch_fragments(result: Found, fragment_groups: Sequence[IntArray]) -> Found:
    """Give the first row of each group the union of the group's boxes, masks and corners, and its best points."""
    columns = {name: column.copy() for name, column in result.columns.items()}
    for indices in fragment_groups:
        target = indices[0]
        columns["boxes"][target] = enclose_boxes(result.boxes[indices])
        if result.masks is not None and all(result.masks[indices]):
            columns["masks"][target] = Mask.union(result.masks[indices].tolist())
        if result.corners is not None and len(indices) > 1 and np.isfinite(result.corners[indices]).all():
            rectangle = cv2.minAreaRect(result.corners[indices].reshape(-1, 2).astype(np.float32))
            columns["corners"][target] = cv2.boxPoints(rectangle)
        if result.point_scores is not None:
            best_rows = indices[np.nan_to_num(result.point_scores[indices]).argmax(axis=0)]
            for name in columns.keys() & {"points", "point_scores"}:
                columns[name][target] = columns[name][best_rows, np.arange(len(best_rows))]
    return result.replace(**columns)
