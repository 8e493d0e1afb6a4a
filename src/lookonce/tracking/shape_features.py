"""Features of rotated boxes and keypoints that distinguish instances with similar boxes."""

import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import box_area, xyxy_to_cxcywh
from lookonce.structures.found import Found

#: The keypoint count of a body. Further keypoints add little information.
_MAX_KEYPOINTS = 33
#: The expected change of a feature between frames, in box sizes.
_FEATURE_STD = 0.1
#: High enough to decide between similar matches, and too low to break a track.
_MAX_SHAPE_COST = 3
_EPSILON = 1e-9


def compute_shape_features(detections: Found) -> FloatArray | None:
    """Return (N, F) features that are invariant to translation and scale, or None if there are only boxes.

    Unknown features are NaN.
    """
    features = []
    if detections.corners is not None:
        # The second moment of the corners as complex numbers encodes orientation and elongation, in any corner order.
        offsets = (detections.corners - detections.corners.mean(axis=1, keepdims=True)) @ (1, 1j)
        squared_norms = np.maximum((np.abs(offsets) ** 2).sum(axis=1), _EPSILON)
        moments = (offsets**2).sum(axis=1) * (1 / squared_norms)  # Complex division would warn about NaN.
        features.append(np.column_stack([moments.real, moments.imag]) / 2)
    if detections.points is not None:
        centers = xyxy_to_cxcywh(detections.boxes)[:, None, :2]
        points = detections.points[:, :_MAX_KEYPOINTS] - centers
        sizes = np.sqrt(np.maximum(box_area(detections.boxes), _EPSILON))
        features.append(points.reshape(len(detections), 2 * points.shape[1]) / sizes[:, None])
    return np.concatenate(features, axis=1) if features else None


def compute_shape_cost(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (N,) matching costs of paired (N, F) features: their normalized mean squared difference, capped."""
    squared_errors = np.square((first - second) / _FEATURE_STD)
    valid_counts = np.maximum(np.isfinite(squared_errors).sum(1), 1)
    return np.asarray(np.minimum(np.nansum(squared_errors, 1) / valid_counts, _MAX_SHAPE_COST))
