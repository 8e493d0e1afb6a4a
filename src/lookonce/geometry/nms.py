"""Non-maximum suppression (NMS)."""

import cv2
import numpy as np

from lookonce.geometry.arrays import FloatArray, IntArray
from lookonce.geometry.boxes import box_iou, xyxy_to_xywh
from lookonce.geometry.rotated_boxes import compute_probiou

#: Rows of the similarity matrix that are computed at once, which keeps memory linear in the number of boxes.
_BLOCK_SIZE = 64


def batched_nms(boxes: FloatArray, scores: FloatArray, class_ids: IntArray, iou_threshold: float) -> IntArray:
    """Greedy NMS within each class.

    Args:
        boxes: (N, 4) xyxy boxes.
        scores: (N,) non-negative scores.
        class_ids: (N,) class indices.
        iou_threshold: A box is suppressed if its IoU with a higher-scoring kept box is greater than this.

    Returns:
        The indices of the kept boxes, by descending score.
    """
    if len(boxes) < 2:
        return np.arange(len(boxes))
    offset_boxes = xyxy_to_xywh(boxes.astype(np.float64))
    offset_boxes[:, 0] += class_ids * (np.ptp(boxes) + 1.0)  # boxes of different classes can no longer overlap
    positive_scores = np.maximum(scores, 1e-30)  # OpenCV drops scores equal to its score threshold of 0
    keep_indices = cv2.dnn.NMSBoxes(offset_boxes.tolist(), positive_scores.tolist(), 0.0, iou_threshold)
    return np.asarray(keep_indices, np.intp)


def rotated_nms(boxes: FloatArray, scores: FloatArray, class_ids: IntArray, iou_threshold: float) -> IntArray:
    """Fast NMS (Bolya et al. 2019) within each class, by ProbIoU. A suppressed box still suppresses others.

    The arguments and the result are those of `batched_nms`, with (N, 5) cxcywhr `boxes`.
    """
    order = np.argsort(-scores, kind="stable")
    is_suppressed = np.zeros(len(order), bool)
    for class_id in np.unique(class_ids):
        class_indices = order[class_ids[order] == class_id]
        for start in range(0, len(class_indices), _BLOCK_SIZE):
            stop = start + _BLOCK_SIZE
            block_indices = class_indices[start:stop]
            overlaps = compute_probiou(boxes[block_indices], boxes[class_indices[:stop]]) > iou_threshold
            is_suppressed[block_indices] = np.tril(overlaps, start - 1).any(axis=1)
    return order[~is_suppressed[order]]


def weighted_nms(
    boxes: FloatArray, scores: FloatArray, values: FloatArray, iou_threshold: float
) -> tuple[FloatArray, FloatArray]:
    """BlazeFace's NMS, which averages each cluster of overlapping boxes instead of keeping one.

    Args:
        boxes: (N, 4) xyxy boxes.
        scores: (N,) scores.
        values: (N, K) values to average, such as boxes and keypoints.
        iou_threshold: A box joins a cluster if its IoU with the cluster's top box is greater than this.

    Returns:
        The (M,) top score of each cluster, in descending order, and the (M, K) score-weighted means of `values`.
    """
    remaining = np.argsort(-scores, kind="stable")
    top_scores = []
    means = []
    while len(remaining):
        in_cluster = box_iou(boxes[remaining[:1]], boxes[remaining])[0] > iou_threshold
        in_cluster[0] = True
        cluster = remaining[in_cluster]
        remaining = remaining[~in_cluster]
        weights = scores[cluster] + 1e-12
        top_scores.append(scores[cluster[0]])
        means.append(weights @ values[cluster] / weights.sum())
    return np.array(top_scores), np.array(means).reshape(len(top_scores), values.shape[1])
