"""Average precision with the PASCAL VOC protocol, which DOTA also uses for rotated boxes.

A prediction can match only the ground truth of its class that it overlaps most. There is no limit per image.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lookonce.geometry.arrays import FloatArray, IntArray
from lookonce.geometry.boxes import box_iou
from lookonce.geometry.rotated_boxes import rotated_box_iou
from lookonce.metrics.instances import InstanceTable, average_finite, iterate_image_slices
from lookonce.metrics.matches import (
    CURVE_IOU_THRESHOLDS,
    MATCH_IOU_THRESHOLD,
    RECALL_THRESHOLDS,
    AveragePrecisionResult,
    Matches,
)

#: COCO's area ranges in square pixels, by the name of their metric.
_AREA_RANGES = {"AP": (0, np.inf), "APs": (0, 32**2), "APm": (32**2, 96**2), "APl": (96**2, np.inf)}
#: Keeps a recall that equals a sampled threshold from falling just below it.
_RECALL_TOLERANCE = 1e-12


def compute_voc_metrics(
    ground_truth: InstanceTable, predictions: InstanceTable, class_count: int, iou_thresholds: Sequence[float]
) -> AveragePrecisionResult:
    """Evaluate with the PASCAL VOC protocol: on rotated boxes if both tables have corners, else on boxes.

    Args:
        ground_truth: The labeled instances.
        predictions: The predicted instances.
        class_count: The number of classes.
        iou_thresholds: The thresholds that "AP" averages over. They must include 0.5.

    Returns:
        "AP", "AP50", "AP75" (if 0.75 is a threshold), the 11-point "AP11" of VOC 2007, and AP by size.
    """
    matcher = _VocMatcher(ground_truth, predictions)
    order = matcher.score_order
    rows_by_class: list[IntArray] = [
        order[predictions.class_indices[order] == class_index] for class_index in range(class_count)
    ]

    average_precisions = {}
    curves = {}
    for name, area_range in _AREA_RANGES.items():
        for iou in iou_thresholds:
            matches = matcher.match_instances(iou, area_range)
            average_precisions[name, iou], curves[name, iou] = _compute_precision_curves(matches, rows_by_class)

    by_size = {
        name: average_finite(np.array([average_precisions[name, iou] for iou in iou_thresholds]), 0)
        for name in _AREA_RANGES
    }
    per_class = {"AP": by_size.pop("AP"), "AP50": average_precisions["AP", 0.5]}
    if 0.75 in iou_thresholds:
        per_class["AP75"] = average_precisions["AP", 0.75]
    per_class["AP11"] = curves["AP", 0.5][:, ::10].mean(axis=1)
    per_class |= by_size
    return AveragePrecisionResult(
        metrics={name: float(average_finite(values)) for name, values in per_class.items()},
        per_class=per_class,
        precision_curves={iou: curves["AP", iou] for iou in CURVE_IOU_THRESHOLDS if iou in iou_thresholds},
        compute_matches=partial(matcher.match_instances, MATCH_IOU_THRESHOLD, _AREA_RANGES["AP"]),
    )


class _VocMatcher:
    """Holds each prediction's most overlapping ground truth, which is the same for all thresholds and area ranges."""

    def __init__(self, ground_truth: InstanceTable, predictions: InstanceTable) -> None:
        self._ground_truth = ground_truth
        self._predictions = predictions
        self.score_order = np.argsort(-predictions.scores, kind="stable")
        self._best_targets = np.zeros(len(predictions), int)
        self._best_ious = np.zeros(len(predictions))
        for target_rows, prediction_rows in iterate_image_slices(ground_truth.image_indices, predictions.image_indices):
            if ground_truth.corners is None or predictions.corners is None:
                ious = box_iou(predictions.boxes[prediction_rows], ground_truth.boxes[target_rows])
            else:
                ious = rotated_box_iou(predictions.corners[prediction_rows], ground_truth.corners[target_rows])
            ious *= predictions.class_indices[prediction_rows, None] == ground_truth.class_indices[target_rows]
            self._best_targets[prediction_rows] = target_rows.start + ious.argmax(axis=1)
            self._best_ious[prediction_rows] = ious.max(axis=1)

    def match_instances(self, iou_threshold: float, area_range: tuple[float, float]) -> Matches:
        ground_truth = self._ground_truth
        predictions = self._predictions
        min_area, max_area = area_range
        is_required = ~ground_truth.is_ignored & (ground_truth.areas >= min_area) & (ground_truth.areas <= max_area)
        is_false_positive = (predictions.areas >= min_area) & (predictions.areas <= max_area)

        # A prediction that overlaps ground truth counts only if that ground truth does.
        overlapping_rows = self.score_order[self._best_ious[self.score_order] >= iou_threshold]
        is_false_positive[overlapping_rows] = is_required[self._best_targets[overlapping_rows]]
        candidate_rows = overlapping_rows[is_false_positive[overlapping_rows]]

        # The highest-scoring candidate of each target is a true positive. The others are duplicates.
        target_rows, first_indices = np.unique(self._best_targets[candidate_rows], return_index=True)
        true_positive_rows = candidate_rows[first_indices]
        matched_rows = np.full(len(ground_truth), -1)
        matched_rows[target_rows] = true_positive_rows
        is_false_positive[true_positive_rows] = False
        return Matches(ground_truth, predictions, is_required, matched_rows, is_false_positive)


def _compute_precision_curves(matches: Matches, rows_by_class: list[IntArray]) -> tuple[FloatArray, FloatArray]:
    """Return each class's area under the precision envelope, and the envelope at `RECALL_THRESHOLDS`."""
    class_count = len(rows_by_class)
    is_true_positive = np.zeros(len(matches.predictions), bool)
    is_true_positive[matches.matched_rows[matches.matched_rows >= 0]] = True
    required_counts = np.bincount(matches.ground_truth.class_indices[matches.is_required], minlength=class_count)

    average_precisions = np.full(class_count, np.nan)
    curves = np.full((class_count, len(RECALL_THRESHOLDS)), np.nan)
    for class_index in np.flatnonzero(required_counts):
        rows = rows_by_class[class_index]
        is_counted = is_true_positive[rows] | matches.is_false_positive[rows]
        is_correct = is_true_positive[rows][is_counted]
        true_positive_counts = np.cumsum(is_correct)
        precision = true_positive_counts / np.arange(1, len(is_correct) + 1)
        recall = true_positive_counts / required_counts[class_index]
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        average_precisions[class_index] = envelope[is_correct].sum() / required_counts[class_index]
        sample_ranks = np.searchsorted(recall, RECALL_THRESHOLDS - _RECALL_TOLERANCE)
        curves[class_index] = np.append(envelope, 0)[sample_ranks]
    return average_precisions, curves
