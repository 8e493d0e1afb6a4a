"""Classification and semantic segmentation metrics from a confusion matrix. An undefined metric is NaN."""

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, FloatArray, IntArray


def compute_confusion_matrix(ground_truth: IntArray, predictions: IntArray, class_count: int) -> IntArray:
    """Count elements by true class (rows) and predicted class (columns). The matrices of several images can be summed.

    Args:
        ground_truth: Class indices of any shape. Elements that are -1 are void and are not counted.
        predictions: Class indices of the same shape. -1 means no class, and is counted in the last column.
        class_count: The number of classes.

    Returns:
        A (class_count, class_count + 1) matrix.

    Raises:
        UsageError: If the shapes differ, or a value is not an integer from -1 to `class_count - 1`.
    """
    ground_truth = np.asarray(ground_truth)
    predictions = np.asarray(predictions)
    if ground_truth.shape != predictions.shape:
        raise UsageError(
            f"ground_truth and predictions must have the same shape, got {ground_truth.shape} and {predictions.shape}."
        )
    _check_class_indices("ground_truth", ground_truth, class_count)
    _check_class_indices("predictions", predictions, class_count)
    column_count = class_count + 1
    is_labeled = ground_truth >= 0
    # One expression, so that numpy reuses the image-sized temporaries. The modulo maps -1 to the last column.
    cell_indices = (
        ground_truth[is_labeled].astype(np.intp) * column_count + predictions[is_labeled].astype(np.intp) % column_count
    )
    return np.bincount(cell_indices, minlength=class_count * column_count).reshape(class_count, column_count)


def compute_semantic_metrics(matrix: IntArray) -> tuple[dict[str, float], dict[str, Array]]:
    """Compute semantic segmentation metrics from the output of `compute_confusion_matrix`.

    Returns:
        The overall "mIoU" and "accuracy", and the per-class "IoU". mIoU is the mean over the classes that occur in the
        ground truth or the predictions.
    """
    true_positives, target_counts, prediction_counts = _sum_classes(matrix)
    ious = _divide_or_nan(true_positives, target_counts + prediction_counts - true_positives)
    overall = {"mIoU": _average_defined(ious), "accuracy": _compute_accuracy(matrix)}
    return overall, {"IoU": ious}


def compute_classification_metrics(matrix: IntArray) -> tuple[dict[str, float], dict[str, Array]]:
    """Compute classification metrics from the output of `compute_confusion_matrix`.

    Returns:
        The overall "accuracy" and "balanced_accuracy", which is the mean recall of the classes in the ground truth;
        and the per-class "precision", "recall", "F1" and ground-truth "count".
    """
    true_positives, target_counts, prediction_counts = _sum_classes(matrix)
    recall = _divide_or_nan(true_positives, target_counts)
    overall = {"accuracy": _compute_accuracy(matrix), "balanced_accuracy": _average_defined(recall)}
    per_class: dict[str, Array] = {
        "precision": _divide_or_nan(true_positives, prediction_counts),
        "recall": recall,
        "F1": _divide_or_nan(2 * true_positives, target_counts + prediction_counts),
        "count": target_counts,
    }
    return overall, per_class


def _check_class_indices(name: str, values: Array, class_count: int) -> None:
    if not values.size:
        return
    if values.dtype.kind not in "iub":
        raise UsageError(f"{name} must contain integers, got dtype {values.dtype}.")
    for value in (int(values.min()), int(values.max())):
        if not -1 <= value < class_count:
            raise UsageError(
                f"{name} must contain class indices from 0 to {class_count - 1}, or -1 for no class, got {value}."
            )


def _sum_classes(matrix: IntArray) -> tuple[Array, Array, Array]:
    """Return the true positive, ground-truth and prediction counts of each class."""
    return matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0)[: len(matrix)]


def _compute_accuracy(matrix: IntArray) -> float:
    return float(_divide_or_nan(matrix.trace(), matrix.sum()))


def _divide_or_nan(numerator: Array | np.integer, denominator: Array | np.integer) -> FloatArray:
    return np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)


def _average_defined(values: FloatArray) -> float:
    defined_values = values[~np.isnan(values)]
    return float(defined_values.mean()) if len(defined_values) else np.nan
