"""Box operations on numpy arrays, with the names and argument order of `torchvision.ops`."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from lookonce.errors import UsageError, make_unknown_name_error
from lookonce.geometry import boxes as box_ops
from lookonce.geometry.arrays import FloatArray, IntArray
from lookonce.geometry.nms import batched_nms

__all__ = ["box_area", "box_convert", "box_iou", "nms"]

type BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
type _Converters = dict[str, Callable[[FloatArray], FloatArray]]

_TO_XYXY: _Converters = {"xyxy": np.copy, "xywh": box_ops.xywh_to_xyxy, "cxcywh": box_ops.cxcywh_to_xyxy}
_FROM_XYXY: _Converters = {"xyxy": np.copy, "xywh": box_ops.xyxy_to_xywh, "cxcywh": box_ops.xyxy_to_cxcywh}


def box_area(boxes: ArrayLike) -> FloatArray:
    """Compute the area of each box.

    Args:
        boxes: (N, 4) boxes as x1, y1, x2, y2.

    Returns:
        The (N,) areas.

    Raises:
        UsageError: If `boxes` has another shape, or a box has x2 < x1 or y2 < y1.
    """
    return box_ops.box_area(_to_xyxy_array(boxes, "boxes"))


def box_iou(boxes1: ArrayLike, boxes2: ArrayLike) -> FloatArray:
    """Compute the intersection over union of every pair of boxes from two sets.

    Args:
        boxes1: (N, 4) boxes as x1, y1, x2, y2.
        boxes2: (M, 4) boxes in the same format.

    Returns:
        The (N, M) IoU. A box with no area has an IoU of 0.

    Raises:
        UsageError: If an argument has another shape, or a box has x2 < x1 or y2 < y1.
    """
    return box_ops.box_iou(_to_xyxy_array(boxes1, "boxes1"), _to_xyxy_array(boxes2, "boxes2"))


def nms(boxes: ArrayLike, scores: ArrayLike, iou_threshold: float, *, classes: ArrayLike | None = None) -> IntArray:
    """Apply greedy non-maximum suppression.

    Args:
        boxes: (N, 4) boxes as x1, y1, x2, y2.
        scores: (N,) scores. Only their order matters, so they may be logits.
        iou_threshold: A box is removed if its IoU with a higher-scoring kept box is greater than this, from 0 to 1.
        classes: (N,) class names or ids. If set, a box suppresses only boxes of its own class.

    Returns:
        The indices of the kept boxes, by descending score.

    Raises:
        UsageError: If the shapes disagree, a value is not finite, a box has x2 < x1 or y2 < y1, or `iou_threshold` is
            out of range.
    """
    box_array = _to_xyxy_array(boxes, "boxes")
    score_array = np.asarray(scores, np.float64)
    class_array = np.zeros(len(box_array), np.intp) if classes is None else np.asarray(classes)
    for name, array in (("scores", score_array), ("classes", class_array)):
        if array.shape != (len(box_array),):
            raise UsageError(f"{name} must have shape ({len(box_array)},), one value per box, got {array.shape}.")
    if not np.isfinite(box_array).all() or np.isnan(score_array).any():
        raise UsageError("boxes must be finite and scores must not be NaN.")
    if not 0 <= iou_threshold <= 1:
        raise UsageError(f"iou_threshold must be between 0 and 1, got {iou_threshold}.")

    class_ids = np.unique(class_array, return_inverse=True)[1]
    # `batched_nms` needs positive scores and compares them as float32. Ranks keep the order of any scores.
    score_ranks = np.unique(score_array, return_inverse=True)[1] + 1.0
    # It also takes two boxes with no area for identical, whereas their IoU is 0, so those bypass it.
    has_area = box_ops.box_area(box_array) > 0
    candidates = np.flatnonzero(has_area)
    survivors = batched_nms(box_array[candidates], score_ranks[candidates], class_ids[candidates], iou_threshold)
    keep_indices = np.union1d(candidates[survivors], np.flatnonzero(~has_area))
    return keep_indices[np.argsort(-score_ranks[keep_indices], kind="stable")]


def box_convert(boxes: ArrayLike, in_fmt: BoxFormat, out_fmt: BoxFormat) -> FloatArray:
    """Convert boxes between formats.

    Args:
        boxes: (N, 4) boxes in `in_fmt`.
        in_fmt: "xyxy" (two corners), "xywh" (top-left corner and size, as in COCO) or "cxcywh" (center and size).
        out_fmt: One of the same formats.

    Returns:
        A new (N, 4) array in `out_fmt`.

    Raises:
        UsageError: If `boxes` has another shape, or a format is unknown.
    """
    for box_format in (in_fmt, out_fmt):
        if box_format not in _TO_XYXY:
            raise make_unknown_name_error("box format", box_format, _TO_XYXY)
    return _FROM_XYXY[out_fmt](_TO_XYXY[in_fmt](_to_box_array(boxes, "boxes")))


def _to_box_array(boxes: ArrayLike, name: str) -> FloatArray:
    array = np.asarray(boxes, np.float64)
    if array.shape == (0,):
        return array.reshape(0, 4)
    if array.ndim != 2 or array.shape[1] != 4:
        raise UsageError(f"{name} must have shape (N, 4), got {array.shape}.")
    return array


def _to_xyxy_array(boxes: ArrayLike, name: str) -> FloatArray:
    array = _to_box_array(boxes, name)
    inverted_indices = np.flatnonzero((array[:, 2:] < array[:, :2]).any(axis=1))
    if len(inverted_indices):
        index = inverted_indices[0]
        raise UsageError(
            f"{name}[{index}] must be x1, y1, x2, y2 with x1 <= x2 and y1 <= y2, got {array[index].tolist()}. "
            "Convert other formats with box_convert."
        )
    return array
