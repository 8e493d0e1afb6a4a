"""Evaluation of image classification and semantic segmentation (per-pixel classification)."""

from collections.abc import Mapping
from itertools import compress

import numpy as np

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.polygons import rasterize_polygons
from lookonce.errors import SourceError
from lookonce.evaluation.matching import MatchedDatasets
from lookonce.evaluation.result import EvaluationResult, MisclassifiedImage, build_metric_table
from lookonce.geometry.arrays import Array, IntArray
from lookonce.geometry.boxes import box_area
from lookonce.metrics.confusion import (
    compute_classification_metrics,
    compute_confusion_matrix,
    compute_semantic_metrics,
)


def evaluate_classification(datasets: MatchedDatasets) -> EvaluationResult:
    """Compute the accuracy of each image's top-1 prediction."""
    true_classes = np.full(len(datasets.pairs), -1)
    predicted_classes = np.full(len(datasets.pairs), -1)
    errors = []
    for image_index, (target, prediction) in enumerate(datasets.pairs):
        true_name, _ = _get_top_class(target)
        predicted_name, score = _get_top_class(prediction)
        true_class = datasets.target_class_indices.get(true_name, -1)
        predicted_class = datasets.predicted_class_indices.get(predicted_name, -1)
        true_classes[image_index] = true_class
        predicted_classes[image_index] = predicted_class
        if true_class not in (-1, predicted_class):
            detail = f"predicted as {predicted_name}, {score:.0%}" if predicted_name else "no prediction"
            errors.append((score, MisclassifiedImage(image_index, true_name, detail)))

    matrix = compute_confusion_matrix(true_classes, predicted_classes, len(datasets.classes))
    metrics, per_class = compute_classification_metrics(matrix)
    columns = {"labels": per_class.pop("count"), **per_class}
    return _build_result(datasets, matrix, metrics, columns, errors)


def evaluate_semantic_segmentation(datasets: MatchedDatasets) -> EvaluationResult:
    """Compute mIoU and pixel accuracy over all pixels that are not void."""
    class_count = len(datasets.classes)
    column_names = (*datasets.classes, "no class")
    off_diagonal = 1 - np.eye(class_count, class_count + 1, dtype=int)
    matrix = np.zeros((class_count, class_count + 1), int)
    errors = []
    for image_index in range(len(datasets.pairs)):
        image_matrix = compute_confusion_matrix(*load_class_maps(datasets, image_index), class_count)
        matrix += image_matrix
        error_counts = image_matrix * off_diagonal
        if error_counts.any():
            true_class, predicted_class = divmod(int(error_counts.argmax()), class_count + 1)
            error_rate = error_counts.sum() / image_matrix.sum()
            title = f"{error_rate:.0%} of pixels misclassified"
            detail = f"most often {column_names[true_class]} predicted as {column_names[predicted_class]}"
            errors.append((error_rate, MisclassifiedImage(image_index, title, detail)))

    metrics, per_class = compute_semantic_metrics(matrix)
    columns = {"pixels": matrix.sum(axis=1), **per_class}
    return _build_result(datasets, matrix, metrics, columns, errors)


def load_class_maps(datasets: MatchedDatasets, image_index: int) -> tuple[IntArray, IntArray]:
    """Return the true and the predicted (H, W) class maps of an image, as indices into `datasets.classes` or -1.

    Raises:
        SourceError: If a mask's size differs from that of the image.
    """
    target, prediction = datasets.pairs[image_index]
    shape = (target.annotations.height, target.annotations.width)
    true_map = _load_class_map(target, datasets.ground_truth, datasets.target_class_indices, shape)
    if prediction is None:
        return true_map, np.full(true_map.shape, -1)
    return true_map, _load_class_map(prediction, datasets.predictions, datasets.predicted_class_indices, true_map.shape)


def _load_class_map(
    sample: Sample, dataset: Dataset, class_indices: Mapping[str, int], shape: tuple[int, ...]
) -> IntArray:
    if sample.load_semantic_mask:
        semantic_mask = sample.load_semantic_mask()
        _check_mask_shape(sample, semantic_mask.shape, shape)
        # The last entry maps void, which is -1, to itself.
        lookup_table = np.array([*(class_indices.get(name, -1) for name in dataset.classes), -1], np.int32)
        return lookup_table[semantic_mask]

    class_map = np.full(shape, -1, np.int32)
    instances = rasterize_polygons(sample.annotations)
    for row in instances[np.argsort(instances.scores, kind="stable")]:  # Higher scores overwrite lower ones.
        if row.mask is not None:
            _check_mask_shape(sample, (row.mask.height, row.mask.width), shape)
            class_map[row.mask.window][row.mask.crop] = class_indices.get(row.name, -1)
    return class_map


def _check_mask_shape(sample: Sample, mask_shape: tuple[int, ...], expected_shape: tuple[int, ...]) -> None:
    if all(expected_shape) and mask_shape != expected_shape:
        raise SourceError(
            f"{sample.name} is labeled at {expected_shape[1]}x{expected_shape[0]}, "
            f"but has a mask of {mask_shape[1]}x{mask_shape[0]}."
        )


def _get_top_class(sample: Sample | None) -> tuple[str, float]:
    """Return the name and score of the highest-scoring row, or for landmarks, as in training, of the largest."""
    if sample is None or not len(sample.annotations):
        return "", 0.0
    annotations = sample.annotations
    scores = np.nan_to_num(annotations.scores, nan=1.0)
    priorities = scores if annotations.points is None else box_area(annotations.boxes)
    row = priorities.argmax()
    return str(annotations.names[row]), float(scores[row])


def _build_result(
    datasets: MatchedDatasets,
    matrix: IntArray,
    metrics: dict[str, float],
    columns: Mapping[str, Array],
    errors: list[tuple[float, MisclassifiedImage]],
) -> EvaluationResult:
    """`errors` pairs each image with its severity."""
    if not matrix.any():
        raise SourceError(f"{datasets.ground_truth.root} has no labels to evaluate in the selected images and classes.")
    is_present = matrix.any(axis=1) | matrix[:, :-1].any(axis=0)
    table = build_metric_table(datasets.classes, columns)
    class_table = {name: table[name] for name in compress(datasets.classes, is_present)}
    errors.sort(key=lambda error: -error[0])
    return EvaluationResult(
        metrics,
        {"classes": class_table},
        confusion_matrix=matrix,
        misclassified_images=[image for _, image in errors],
    )
