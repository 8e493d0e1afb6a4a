"""Axis-aligned boxes, as (N, 4) arrays in xyxy format unless stated otherwise.

Coordinates are continuous: the first pixel spans 0 to 1, and the box of a full image is (0, 0, width, height).
"""

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray

#: Lower bound of the union in an IoU, so that two boxes with no area have an IoU of 0.
MIN_UNION_AREA = 1e-12
_SWEEP_BLOCK_SIZE = 64


def make_boxes(centers: FloatArray, sizes: FloatArray) -> FloatArray:
    """Return (..., 4) boxes from (..., 2) `centers` and (..., 2) widths and heights."""
    half_sizes = sizes / 2
    return np.concatenate([centers - half_sizes, centers + half_sizes], axis=-1)


def xyxy_to_cxcywh(boxes: FloatArray) -> FloatArray:
    """Convert to center x, center y, width, height."""
    return np.concatenate([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]], axis=1)


def cxcywh_to_xyxy(boxes: FloatArray) -> FloatArray:
    """Convert from center x, center y, width, height."""
    return make_boxes(boxes[:, :2], boxes[:, 2:])


def xyxy_to_xywh(boxes: FloatArray) -> FloatArray:
    """Convert to left, top, width, height, as COCO and MOT store boxes."""
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


def xywh_to_xyxy(boxes: FloatArray) -> FloatArray:
    """Convert from left, top, width, height."""
    return np.concatenate([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]], axis=1)


def points_to_boxes(points: FloatArray) -> FloatArray:
    """Return the (..., 4) bounding boxes of (..., K, 2) point sets."""
    coordinates = np.ascontiguousarray(points.swapaxes(-1, -2))  # numpy reduces along the last axis much faster
    return np.concatenate([coordinates.min(axis=-1), coordinates.max(axis=-1)], axis=-1)


def clip_boxes(boxes: FloatArray, width: int, height: int) -> FloatArray:
    """Clip `boxes` to an image of `width` x `height`."""
    non_negative = np.maximum(boxes, 0)
    return np.minimum(non_negative, (width, height, width, height))


def box_area(boxes: FloatArray) -> FloatArray:
    """Return the (N,) areas."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def box_intersection_area(boxes1: FloatArray, boxes2: FloatArray) -> FloatArray:
    """Return the (N, M) intersection areas of N `boxes1` with M `boxes2`."""
    return _compute_overlap_lengths(boxes1, boxes2, axis=0) * _compute_overlap_lengths(boxes1, boxes2, axis=1)


def _compute_overlap_lengths(boxes1: FloatArray, boxes2: FloatArray, axis: int) -> FloatArray:
    starts = np.maximum(boxes1[:, axis, None], boxes2[:, axis])
    lengths = np.minimum(boxes1[:, axis + 2, None], boxes2[:, axis + 2])
    lengths -= starts
    return np.maximum(lengths, 0)


def box_iou(boxes1: FloatArray, boxes2: FloatArray) -> FloatArray:
    """Return the (N, M) IoU of N `boxes1` with M `boxes2`. A box with no area has an IoU of 0."""
    intersection = box_intersection_area(boxes1, boxes2)
    union = box_area(boxes1)[:, None] + box_area(boxes2) - intersection
    return intersection / np.maximum(union, MIN_UNION_AREA)


def intersect_boxes(boxes1: FloatArray, boxes2: FloatArray) -> FloatArray:
    """Return the (N, 4) element-wise intersections. Disjoint boxes give a box with no area."""
    top_left = np.maximum(boxes1[:, :2], boxes2[:, :2])
    bottom_right = np.minimum(boxes1[:, 2:], boxes2[:, 2:])
    bottom_right = np.maximum(bottom_right, top_left)
    return np.hstack([top_left, bottom_right])


def paired_box_iou(boxes1: FloatArray, boxes2: FloatArray) -> FloatArray:
    """Return the (N,) element-wise IoU."""
    intersection = box_area(intersect_boxes(boxes1, boxes2))
    union = box_area(boxes1) + box_area(boxes2) - intersection
    return intersection / np.maximum(union, MIN_UNION_AREA)


def enclose_boxes(boxes: FloatArray) -> FloatArray:
    """Return the smallest (4,) box that contains all of `boxes`."""
    return points_to_boxes(boxes.reshape(-1, 2))


def expand_boxes(boxes: FloatArray, fraction: float | FloatArray) -> FloatArray:
    """Move each edge outward by `fraction` of the box's width or height."""
    margins = (boxes[:, 2:] - boxes[:, :2]) * fraction
    return np.hstack([boxes[:, :2] - margins, boxes[:, 2:] + margins])


def round_boxes_outward(boxes: FloatArray, width: int, height: int) -> IntArray:
    """Return integer boxes that cover every pixel that `boxes` touch in an image of `width` x `height`."""
    rounded = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
    return clip_boxes(rounded, width, height).astype(np.intp)


def find_overlapping_pairs(boxes: FloatArray) -> tuple[IntArray, IntArray]:
    """Return the indices (i, j) of all intersecting boxes, each pair in both orders.

    Sweeps along the x axis, so no (N, N) matrix is allocated.
    """
    order = np.argsort(boxes[:, 0], kind="stable")
    sorted_boxes = boxes[order]
    pair_blocks = [np.zeros((2, 0), np.intp)]
    for start in range(0, len(boxes), _SWEEP_BLOCK_SIZE):
        block = sorted_boxes[start : start + _SWEEP_BLOCK_SIZE]
        stop = np.searchsorted(sorted_boxes[:, 0], block[:, 2].max())
        pairs = np.array(np.nonzero(box_intersection_area(block, sorted_boxes[start:stop]))) + start
        pair_blocks.append(order[pairs[:, pairs[0] < pairs[1]]])
    first, second = np.hstack(pair_blocks)
    return np.concatenate([first, second]), np.concatenate([second, first])


def box_contains(outer: Array, inner: Array) -> Array:
    """Return whether each `outer` box contains its `inner` box. The arguments broadcast."""
    return np.asarray(((outer - inner) * (1, 1, -1, -1) <= 0).all(axis=-1))
