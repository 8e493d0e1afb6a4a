"""Keypoint metrics: OKS sigmas, the percentage of correct keypoints (PCK) and the mean pixel error."""

from collections.abc import Sequence

import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.metrics.instances import InstanceTable, average_finite, iterate_image_slices
from lookonce.structures.skeletons import COCO_POINTS

#: COCO's standard deviation of annotations for each keypoint, relative to the size of the person: the nose, then the
#: left and right eyes, ears, shoulders, elbows, wrists, hips, knees and ankles.
_COCO_SIGMAS = np.array([0.26, *np.repeat([0.25, 0.35, 0.79, 0.72, 0.62, 1.07, 0.87, 0.89], 2)]) / 10
#: For keypoints without a published sigma.
_DEFAULT_SIGMA = 0.1
#: A keypoint is correct within this fraction of the longer side of its instance's box.
_PCK_THRESHOLDS = {"PCK": 0.1, "PCK05": 0.05, "PCK20": 0.2}


def get_oks_sigmas(point_names: Sequence[str]) -> list[float]:
    """Return COCO's sigmas if all `point_names` are COCO keypoints, and otherwise 0.1 for every keypoint."""
    coco_sigmas = dict(zip(COCO_POINTS, _COCO_SIGMAS.tolist(), strict=True))
    if set(point_names) <= coco_sigmas.keys():
        return [coco_sigmas[name] for name in point_names]
    return [_DEFAULT_SIGMA] * len(point_names)


def compute_keypoint_metrics(
    ground_truth: InstanceTable, predictions: InstanceTable
) -> tuple[dict[str, float], dict[str, FloatArray]]:
    """Compute "PCK", "PCK05", "PCK20" and "pixel_error".

    A labeled keypoint without a prediction is incorrect for PCK, and is excluded from the pixel error.

    Args:
        ground_truth: Instances with K keypoints.
        predictions: Instances with the same K keypoints.

    Returns:
        The overall value of each metric, and its (K,) values per keypoint.
    """
    assert ground_truth.points is not None
    box_sizes = (ground_truth.boxes[:, 2:] - ground_truth.boxes[:, :2]).max(axis=1, keepdims=True)
    errors = _compute_point_errors(ground_truth, predictions, box_sizes)
    is_labeled = np.isfinite(ground_truth.points).all(axis=2) & ~ground_truth.is_ignored[:, None]
    values_by_metric = {
        name: np.where(is_labeled, errors <= fraction * box_sizes, np.nan) for name, fraction in _PCK_THRESHOLDS.items()
    }
    values_by_metric["pixel_error"] = errors
    overall = {name: float(average_finite(values)) for name, values in values_by_metric.items()}
    per_keypoint = {name: average_finite(values, 0) for name, values in values_by_metric.items()}
    return overall, per_keypoint


def _compute_point_errors(ground_truth: InstanceTable, predictions: InstanceTable, box_sizes: FloatArray) -> FloatArray:
    """Return the (G, K) distances from each labeled keypoint to that of the matched prediction, or NaN."""
    assert ground_truth.points is not None and predictions.points is not None
    errors = np.full(ground_truth.points.shape[:2], np.nan)
    for target_rows, prediction_rows in iterate_image_slices(ground_truth.image_indices, predictions.image_indices):
        offsets = ground_truth.points[target_rows, None] - predictions.points[prediction_rows]
        distances = np.linalg.norm(offsets, axis=3)  # (targets, predictions, K)
        mean_distances = average_finite(distances, 2)
        is_candidate = ground_truth.class_indices[target_rows, None] == predictions.class_indices[prediction_rows]
        is_candidate &= mean_distances <= box_sizes[target_rows]
        is_candidate &= ~ground_truth.is_ignored[target_rows, None]
        # Matching is greedy in descending order of score, so that extra predictions cannot lower the error.
        for prediction in np.argsort(-predictions.scores[prediction_rows], kind="stable"):
            if is_candidate[:, prediction].any():
                target = np.where(is_candidate[:, prediction], mean_distances[:, prediction], np.inf).argmin()
                errors[target_rows.start + target] = distances[target, prediction]
                is_candidate[target] = False
    return errors
