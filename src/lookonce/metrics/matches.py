"""Matches between predictions and ground truth, and the errors that follow at a confidence threshold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.assignment import solve_assignment
from lookonce.geometry.boxes import box_iou
from lookonce.metrics.instances import InstanceTable, iterate_image_slices

#: The recall values at which precision-recall curves are sampled.
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
#: The IoU thresholds that have a precision-recall curve.
CURVE_IOU_THRESHOLDS = (0.5, 0.75, 0.9)
#: The IoU (for keypoints, OKS) threshold of `Matches`.
MATCH_IOU_THRESHOLD = 0.5


class ThresholdSweep(NamedTuple):
    """Precision, recall and F1 over all classes at each distinct confidence score, in descending order of score."""

    thresholds: FloatArray
    precision: FloatArray
    recall: FloatArray
    f1: FloatArray

    @property
    def best_index(self) -> int:
        """The index of the highest F1."""
        return int(self.f1.argmax())


@dataclass(frozen=True, eq=False)
class Matches:
    """The matches behind an average precision at `MATCH_IOU_THRESHOLD`.

    Rows that the protocol ignores are neither true positives nor errors.

    Attributes:
        ground_truth: G instances.
        predictions: P instances.
        is_required: (G,) whether failing to detect the instance is a false negative.
        matched_rows: (G,) the row of the matched prediction, or -1.
        is_false_positive: (P,) whether the prediction is a false positive.
    """

    ground_truth: InstanceTable
    predictions: InstanceTable
    is_required: Array
    matched_rows: IntArray
    is_false_positive: Array

    def sweep_thresholds(self) -> ThresholdSweep:
        """Compute precision, recall and F1 at every score. Without predictions, the sweep is one row of zeros."""
        true_positive_scores = self.predictions.scores[self.matched_rows[self.matched_rows >= 0]]
        scores = np.concatenate([true_positive_scores, self.predictions.scores[self.is_false_positive]])
        if not len(scores):
            return ThresholdSweep(*np.zeros((4, 1)))
        order = np.argsort(-scores)
        sorted_scores = scores[order]
        # A threshold keeps all tied predictions, so each distinct score is read at its last rank.
        last_ranks = np.flatnonzero(np.diff(sorted_scores, append=-np.inf))
        true_positive_counts = np.cumsum(order < len(true_positive_scores))[last_ranks]
        prediction_counts = last_ranks + 1
        required_count = self.is_required.sum()
        return ThresholdSweep(
            thresholds=sorted_scores[last_ranks],
            precision=true_positive_counts / prediction_counts,
            recall=true_positive_counts / max(required_count, 1),
            f1=2 * true_positive_counts / (prediction_counts + required_count),
        )

    def get_matched_scores(self) -> FloatArray:
        """Return the (G,) scores of the matched predictions, with minus infinity for unmatched ground truth."""
        return np.append(self.predictions.scores, -np.inf)[self.matched_rows]

    def find_errors(self, threshold: float) -> tuple[IntArray, IntArray]:
        """Return the rows of the false negatives and of the false positives at the confidence `threshold`."""
        false_negatives = np.flatnonzero(self.is_required & (self.get_matched_scores() < threshold))
        false_positives = np.flatnonzero(self.is_false_positive & (self.predictions.scores >= threshold))
        return false_negatives, false_positives

    def find_misclassifications(self, threshold: float) -> tuple[IntArray, IntArray]:
        """Pair false negatives with false positives of another class whose boxes overlap them.

        Returns:
            The rows of the ground truth and of the predictions, as two arrays of equal length.
        """
        ground_truth = self.ground_truth
        predictions = self.predictions
        false_negatives, false_positives = self.find_errors(threshold)
        image_slices = iterate_image_slices(
            ground_truth.image_indices[false_negatives], predictions.image_indices[false_positives]
        )
        pairs = [np.zeros((2, 0), int)]
        for target_slice, prediction_slice in image_slices:
            target_rows = false_negatives[target_slice]
            prediction_rows = false_positives[prediction_slice]
            is_other_class = ground_truth.class_indices[target_rows, None] != predictions.class_indices[prediction_rows]
            ious = box_iou(ground_truth.boxes[target_rows], predictions.boxes[prediction_rows])
            rows, columns = solve_assignment(ious * is_other_class, MATCH_IOU_THRESHOLD)
            pairs.append(np.stack([target_rows[rows], prediction_rows[columns]]))
        target_rows, prediction_rows = np.hstack(pairs)
        return target_rows, prediction_rows

    def compute_confusion_matrix(self, threshold: float, class_count: int) -> IntArray:
        """Count instances by true class (rows) and predicted class (columns) at the confidence `threshold`.

        Returns:
            A (class_count + 1, class_count + 1) matrix whose last row and column are the background.
        """
        background = class_count
        true_classes = self.ground_truth.class_indices
        target_rows, prediction_rows = self.find_misclassifications(threshold)
        predicted_classes = np.where(self.get_matched_scores() >= threshold, true_classes, background)
        predicted_classes[target_rows] = self.predictions.class_indices[prediction_rows]
        _, false_positives = self.find_errors(threshold)
        background_rows = np.setdiff1d(false_positives, prediction_rows)

        matrix = np.zeros((class_count + 1, class_count + 1), int)
        np.add.at(matrix, (true_classes[self.is_required], predicted_classes[self.is_required]), 1)
        np.add.at(matrix, (background, self.predictions.class_indices[background_rows]), 1)
        return matrix


class AveragePrecisionResult(NamedTuple):
    """The output of an average precision protocol. A metric without ground truth is NaN.

    Attributes:
        metrics: The mean of each metric over the classes.
        per_class: The (class_count,) values of each metric.
        precision_curves: For each IoU threshold, the (class_count, len(RECALL_THRESHOLDS)) precision.
        compute_matches: Returns the `Matches`. They are computed on demand, because plain scoring does not use them.
    """

    metrics: dict[str, float]
    per_class: dict[str, FloatArray]
    precision_curves: dict[float, FloatArray]
    compute_matches: Callable[[], Matches]
