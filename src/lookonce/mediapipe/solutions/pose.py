"""`mp.solutions.pose`."""

from typing import Any

import cv2
import numpy as np

from lookonce.errors import ModelError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.mediapipe.connections import POSE_CONNECTIONS, PoseLandmark
from lookonce.mediapipe.conversions import compute_pose_mask, get_pose_landmarks
from lookonce.mediapipe.landmark_runner import LandmarkRunner
from lookonce.mediapipe.messages import LandmarkList, make_landmark_list
from lookonce.mediapipe.solutions.base import SolutionBase, configure_cascade, fetch_model
from lookonce.mediapipe.validation import validate_bool, validate_index
from lookonce.models.importers.loader import open_model_file
from lookonce.models.landmarks.cascade import LandmarkInstance
from lookonce.models.landmarks.pose import PosePredictor
from lookonce.registry.cache import fetch_weights
from lookonce.registry.published_files import POSE_HEAVY_BUNDLE, POSE_LITE_BUNDLE

__all__ = ["POSE_CONNECTIONS", "Pose", "PoseLandmark"]

#: MediaPipe's polynomial for the certainty of a mask probability `p`, as a function of `(p - 0.5) ** 2`.
_CERTAINTY_COEFFICIENTS = (-624.717, 291.309, -57.8051, -0.748699, 5.68842, 0)
_MAX_PREVIOUS_MASK_WEIGHT = 0.7
_MASK_CERTAINTIES = np.minimum(np.polyval(_CERTAINTY_COEFFICIENTS, np.linspace(-0.5, 0.5, 256) ** 2), 1)
#: The weight of the previous frame's mask, for 256 levels of the current one. It is highest at a probability of 0.5.
_PREVIOUS_MASK_WEIGHTS = (_MAX_PREVIOUS_MASK_WEIGHT * (1 - _MASK_CERTAINTIES)).astype(np.float32)


class Pose(SolutionBase):
    """Predicts the landmarks of one body.

    Its outputs are `pose_landmarks`, `pose_world_landmarks` and `segmentation_mask`.

    Args:
        static_image_mode: Whether images are independent, and not the frames of one video.
        model_complexity: 0, 1 or 2 for the lite, full or heavy network.
        smooth_landmarks: Whether to filter the landmarks across frames.
        enable_segmentation: Whether to output a (height, width) float32 mask.
        smooth_segmentation: Whether to blend each mask with the previous one.
        min_detection_confidence: The minimum score of the person detector.
        min_tracking_confidence: The minimum score of the landmark network.
    """

    _runner: LandmarkRunner

    def __init__(
        self,
        static_image_mode: bool = False,
        model_complexity: int = 1,
        smooth_landmarks: bool = True,
        enable_segmentation: bool = False,
        smooth_segmentation: bool = True,
        min_detection_confidence: float = 0.5,
        min_tracking_confidence: float = 0.5,
    ) -> None:
        enable_segmentation = validate_bool("enable_segmentation", enable_segmentation)
        predictor = _load_pose_predictor(validate_index("model_complexity", model_complexity, 3))
        cascade = predictor.bind().with_options(masks=enable_segmentation)
        cascade = configure_cascade(cascade, 1, min_detection_confidence, min_tracking_confidence)
        self._runner = LandmarkRunner(cascade, is_video=not static_image_mode, smooth=smooth_landmarks)
        self._smooth_segmentation = smooth_segmentation and not static_image_mode
        self._previous_mask: Array | None = None

    def reset(self) -> None:
        super().reset()
        self._previous_mask = None

    def _predict_outputs(self, image: ImageArray) -> dict[str, Any]:
        bodies = self._runner.predict_instances(image)
        return self._build_outputs(image, bodies[0] if bodies else None)

    def _build_outputs(self, image: ImageArray, body: LandmarkInstance | None) -> dict[str, Any]:
        if body is None:
            self._previous_mask = None
            return {"pose_landmarks": None, "pose_world_landmarks": None, "segmentation_mask": None}
        mask = compute_pose_mask(body, image) if body.soft_mask else None
        if mask is not None and self._smooth_segmentation:
            self._smooth_mask(mask)
        landmarks, world_landmarks = get_pose_landmarks(body, image)
        return {  # This API omits the last column, presence.
            "pose_landmarks": make_landmark_list(landmarks[:, :4]),
            "pose_world_landmarks": make_landmark_list(world_landmarks[:, :4], LandmarkList),
            "segmentation_mask": mask,
        }

    def _smooth_mask(self, mask: Array) -> None:
        """Blend the previous mask into `mask` in place. It becomes read-only, because the next frame uses it."""
        previous_mask = self._previous_mask
        if previous_mask is not None and previous_mask.shape == mask.shape:
            weights = cv2.LUT(cv2.convertScaleAbs(mask, alpha=255), _PREVIOUS_MASK_WEIGHTS)
            cv2.accumulateProduct(previous_mask - mask, weights, mask)
        mask.flags.writeable = False
        self._previous_mask = mask


def _load_pose_predictor(model_complexity: int) -> PosePredictor:
    if model_complexity == 1:
        return PosePredictor(*fetch_model("pose-full"))
    bundle = POSE_LITE_BUNDLE if model_complexity == 0 else POSE_HEAVY_BUNDLE
    try:
        return PosePredictor(*open_model_file(fetch_weights(bundle)))
    except ModelError as error:
        message = f"model_complexity={model_complexity}: {error} Or use model_complexity=1."
        raise ModelError(message, error.reason) from error
