"""Traced equivalents of `geometry.boxes` and `geometry.nms`."""

from typing import NamedTuple

import numpy as np

from lookonce.models.grids import STRIDES
from lookonce.models.tracing.tracer import TracedTensor, concatenate_tensors

#: For NonMaxSuppression: the score threshold, and the score below it that a box has in every other class.
_NMS_SCORE_THRESHOLD = -1
_NMS_EXCLUDED_SCORE = -2


class TracedDetections(NamedTuple):
    """The columns of a detector's rows: (n, 4) boxes, (n,) scores, (n,) class indices and (n, k, 2) points."""

    boxes: TracedTensor
    scores: TracedTensor
    classes: TracedTensor
    points: TracedTensor | None = None

    @property
    def row_count(self) -> TracedTensor:
        return self.scores.shape[0]

    def take(self, indices: TracedTensor) -> TracedDetections:
        return TracedDetections(
            self.boxes[indices], self.scores[indices], self.classes[indices], self.points and self.points[indices]
        )

    def filter(self, keep_mask: TracedTensor) -> TracedDetections:
        return self.take(keep_mask.flatnonzero())

    def scale(self, factors: TracedTensor) -> TracedDetections:
        """Multiply the coordinates by the x and y `factors`."""
        return self._replace(boxes=self.boxes * tile_xy(factors), points=self.points and self.points * factors)

    def clip(self, image_size: TracedTensor) -> TracedDetections:
        """Clip the boxes to an image's width and height, and drop those that become empty."""
        boxes = self.boxes.maximum(0).minimum(tile_xy(image_size).astype(np.float32))
        return self._replace(boxes=boxes).filter((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))

    def apply_nms(self, iou_threshold: float | None, class_count: int) -> TracedDetections:
        """Apply per-class NMS with no limit on the number of rows, and sort by score. None only sorts."""
        ranked = self.take(self.scores.top_k_indices(self.row_count))
        if iou_threshold is None:
            return ranked
        is_in_class = ranked.classes[None].equal(np.arange(class_count)[:, None])
        class_scores = is_in_class.where(ranked.scores[None], _NMS_EXCLUDED_SCORE)[None]  # (1, classes, n)
        max_output_count = ranked.row_count[None]
        iou_tensor = class_scores.new_tensor([iou_threshold])
        score_tensor = class_scores.new_tensor([_NMS_SCORE_THRESHOLD])
        selected = ranked.boxes[None].apply(
            "NonMaxSuppression", class_scores, max_output_count, iou_tensor, score_tensor, dtype=np.int64
        )
        keep_indices = selected[:, 2]  # Grouped by class, so they are sorted again.
        return ranked.take(keep_indices[(keep_indices * -1).top_k_indices(keep_indices.shape[0])])


def tile_xy(pair: TracedTensor) -> TracedTensor:
    """Return (x, y, x, y) for the pair (x, y)."""
    return concatenate_tensors([pair, pair])


def trace_boxes(centers: TracedTensor, sizes: TracedTensor) -> TracedTensor:
    """Trace `geometry.boxes.make_boxes`."""
    return concatenate_tensors([centers - sizes / 2, centers + sizes / 2], axis=1)


def trace_box_iou(first: TracedTensor, second: TracedTensor) -> TracedTensor:
    """Trace `geometry.boxes.box_iou`."""
    left1, top1, right1, bottom1 = [first[:, index][:, None] for index in range(4)]
    left2, top2, right2, bottom2 = [second[:, index] for index in range(4)]
    widths = (right1.minimum(right2) - left1.maximum(left2)).maximum(0)
    heights = (bottom1.minimum(bottom2) - top1.maximum(top2)).maximum(0)
    intersections = widths * heights
    unions = (right1 - left1) * (bottom1 - top1) + (right2 - left2) * (bottom2 - top2) - intersections
    return intersections / unions.maximum(1e-12)


def trace_grid_cells(input_size: TracedTensor) -> TracedTensor:
    """Trace `grids.get_grid_cells`."""
    grids = []
    for stride in STRIDES:
        column_count = input_size[0] / stride
        indices = (column_count * (input_size[1] / stride)).arange()[:, None]
        cells = concatenate_tensors([indices % column_count, indices / column_count, indices * 0 + 1], axis=1)
        grids.append(cells * stride)
    return concatenate_tensors(grids).astype(np.float32)
