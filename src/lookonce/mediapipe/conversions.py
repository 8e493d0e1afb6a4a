"""Conversion of a `LandmarkInstance` to MediaPipe's units and labels, for both of its APIs."""

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageArray, sigmoid
from lookonce.models.landmarks.cascade import LandmarkInstance

#: MediaPipe divides the depths of a hand by this.
HAND_DEPTH_DIVISOR = 0.4


def normalize_points(points: FloatArray, image: ImageArray, depth_divisor: float = 1.0) -> FloatArray:
    """Convert (k, 3) points from pixels to fractions of the size of `image`. Depth has the scale of x."""
    height, width = image.shape[:2]
    return points / (width, height, width * depth_divisor)


def get_pose_landmarks(body: LandmarkInstance, image: ImageArray) -> tuple[FloatArray, FloatArray]:
    """Return two (33, 5) arrays of x, y, z, visibility and presence: normalized by `image`, and in meters."""
    assert body.world_points is not None and body.visibility is not None and body.presence is not None
    landmarks = np.column_stack([normalize_points(body.points, image), body.visibility, body.presence])
    world_landmarks = np.column_stack([body.world_points, body.visibility, body.presence])
    return landmarks, world_landmarks


def compute_pose_mask(body: LandmarkInstance, image: ImageArray) -> Array:
    """Return the float32 probability that each pixel of `image` belongs to `body`, which must have a soft mask."""
    assert body.soft_mask
    logits, crop_to_image = body.soft_mask
    height, width = image.shape[:2]
    return crop_to_image.inverse().crop(sigmoid(logits), width, height)


def classify_handedness(hand: LandmarkInstance, labels: tuple[str, str]) -> tuple[int, float, str]:
    """Return the index, score and label of the more probable side. The two APIs have `labels` in opposite orders."""
    probability = hand.right_hand_probability or 0.0
    if probability >= 0.5:
        return 0, probability, labels[0]
    return 1, 1 - probability, labels[1]
