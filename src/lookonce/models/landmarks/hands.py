"""MediaPipe Hands (Zhang et al. 2020): a palm detector, then 21 points for each hand."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.session import InferenceSession
from lookonce.geometry.affine import Roi, box_to_roi
from lookonce.geometry.arrays import FloatArray, ImageSource
from lookonce.geometry.vectors import compute_direction
from lookonce.models.detection.blaze import PALMS, BlazeDetector
from lookonce.models.graphs.tflite_cache import get_optimized_tflite
from lookonce.models.landmarks.cascade import (
    Cascade,
    CascadePolicy,
    LandmarkInstance,
    LandmarkPredictor,
    fit_rotated_roi,
    map_points_to_image,
    rotate_to_image_axes,
)
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec
from lookonce.structures.skeletons import MAX_HAND_SPEED

_CROP_SIZE = 224

# Indices in the hand skeleton.
_WRIST = 0
_THUMB_CMC = 1
_INDEX_MCP = 5
_MIDDLE_MCP = 9
_RING_MCP = 13
_PINKY_MCP = 17
#: The palm and the first joints of the fingers, which move least.
_STABLE_POINT_INDICES = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]

# Indices of the palm detector's keypoints.
_DETECTOR_WRIST = 0
_DETECTOR_MIDDLE_MCP = 2

#: MediaPipe's Tasks API passes its target angle of 90 degrees as radians.
_TASKS_API_TARGET_ANGLE = 90.0


class HandPredictor(LandmarkPredictor):
    """Predicts the landmarks, the metric 3D points and the side of each hand."""

    anchor_point_indices: ClassVar[list[int]] = [_WRIST, _THUMB_CMC, _INDEX_MCP, _MIDDLE_MCP, _PINKY_MCP]
    #: The detector was not trained on hands that fill the image, but it scores them higher than most empty scenes.
    zoom_out_threshold = 0.004
    #: Detections below the threshold are mostly false positives.
    video_threshold_factor = 1.0
    max_roi_overlap = 0.5
    max_speed = MAX_HAND_SPEED
    predicts_without_detection = True

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        self.detector = BlazeDetector(files["detector"], PALMS)
        self._landmark_session = LiteRTSession(get_optimized_tflite(files["landmarks"].read_bytes()), 0.0, 1.0)

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [self.detector.session, self._landmark_session]

    def compute_roi(self, box: FloatArray, points: FloatArray, policy: CascadePolicy | None) -> Roi:
        target_angle = _TASKS_API_TARGET_ANGLE if policy and policy.is_tasks_api else math.pi / 2
        angle = compute_direction(points[_DETECTOR_WRIST], points[_DETECTOR_MIDDLE_MCP]) + target_angle
        return box_to_roi(box, angle).to_square(scale=2.6, upward_shift=0.5)

    def predict_landmarks(self, image: ImageSource, roi: Roi, cascade: Cascade) -> LandmarkInstance | None:
        outputs, crop_to_image = cascade.run_on_crop(self._landmark_session, image, roi, _CROP_SIZE)
        crop_points, presence, handedness, world_points = outputs
        points = map_points_to_image(crop_points.reshape(-1, 3), crop_to_image)
        score = presence.item()
        if not cascade.is_present(score, image, points):
            return None
        return LandmarkInstance(
            score=score,
            points=points,
            roi=_compute_landmark_roi(points[:, :2]),
            world_points=rotate_to_image_axes(world_points, roi),
            right_hand_probability=handedness.item(),
        )

    def build_extra_columns(
        self, image: ImageSource, instances: Sequence[LandmarkInstance], points: FloatArray, options: InferenceOptions
    ) -> dict[str, Any]:
        sides = ["right" if (instance.right_hand_probability or 0) > 0.5 else "left" for instance in instances]
        return {
            "points_3d": [instance.world_points for instance in instances],
            "readings": {"side": np.array(sides, object)},
        }


def _compute_landmark_roi(points: FloatArray) -> Roi:
    """Return the ROI for the next frame, given a hand's (21, 2) points."""
    knuckle_center = (points[_INDEX_MCP] + 2 * points[_MIDDLE_MCP] + points[_RING_MCP]) / 4
    angle = compute_direction(points[_WRIST], knuckle_center) + math.pi / 2
    return fit_rotated_roi(points[_STABLE_POINT_INDICES], angle).to_square(scale=2.0, upward_shift=0.1)
