"""`mp.solutions.holistic`: a pose, and then the face and the hands in ROIs that are derived from its landmarks."""

import math
from collections.abc import Callable
from typing import Any

from lookonce.backends.litert import LiteRTSession
from lookonce.geometry.affine import Roi, box_to_roi
from lookonce.geometry.arrays import FloatArray, ImageArray
from lookonce.geometry.boxes import points_to_boxes
from lookonce.geometry.vectors import compute_direction
from lookonce.mediapipe.connections import (
    FACEMESH_CONTOURS,
    FACEMESH_TESSELATION,
    HAND_CONNECTIONS,
    POSE_CONNECTIONS,
    HandLandmark,
    PoseLandmark,
)
from lookonce.mediapipe.conversions import HAND_DEPTH_DIVISOR, normalize_points
from lookonce.mediapipe.landmark_runner import prepare_sessions
from lookonce.mediapipe.messages import make_landmark_list
from lookonce.mediapipe.solutions.base import configure_cascade, fetch_model
from lookonce.mediapipe.solutions.face_mesh import load_face_cascade
from lookonce.mediapipe.solutions.pose import Pose
from lookonce.mediapipe.validation import validate_bool
from lookonce.models.landmarks.body_parts import PartPrior, predict_part_landmarks
from lookonce.models.landmarks.cascade import Cascade, LandmarkInstance
from lookonce.models.landmarks.hands import HandPredictor
from lookonce.registry.cache import fetch_weights
from lookonce.registry.published_files import HAND_RECROP

__all__ = [
    "FACEMESH_CONTOURS",
    "FACEMESH_TESSELATION",
    "HAND_CONNECTIONS",
    "POSE_CONNECTIONS",
    "HandLandmark",
    "Holistic",
    "PoseLandmark",
]

#: The pose landmarks of each hand: its wrist, and the knuckles of its pinky and its index finger.
_POSE_HAND_LANDMARKS = {
    "left_hand": (PoseLandmark.LEFT_WRIST, PoseLandmark.LEFT_PINKY, PoseLandmark.LEFT_INDEX),
    "right_hand": (PoseLandmark.RIGHT_WRIST, PoseLandmark.RIGHT_PINKY, PoseLandmark.RIGHT_INDEX),
}
_POSE_FACE_LANDMARKS = slice(PoseLandmark.MOUTH_RIGHT + 1)
#: The index of the tip of the nose in the face mesh.
_MESH_NOSE_TIP = 1
#: The depth divisor of each part, in the order of the outputs.
_DEPTH_DIVISORS = {"left_hand": HAND_DEPTH_DIVISOR, "right_hand": HAND_DEPTH_DIVISOR, "face": 1.0}

#: A hand is searched for only if its wrist is more visible than this.
_MIN_WRIST_VISIBILITY = 0.1
_RECROP_INPUT_SIZE = 256
#: The ratio of a tracked part's ROI to its own size.
_TRACKED_ROI_SCALE = 1.5

# MediaPipe's ROI transformations: the scale of a search window or an ROI, and its upward shift as a fraction.
_FACE_WINDOW_SCALE = 3.0
_FACE_ROI_SCALE = 2.0
_HAND_WINDOW_SCALE = 2.7
_HAND_ROI_SCALE = 1.0
_ROI_SHIFT = 0.1


class Holistic(Pose):
    """Predicts the landmarks of one body, its face and its hands.

    It has the outputs and arguments of `Pose`, and the outputs `left_hand_landmarks`, `right_hand_landmarks` and
    `face_landmarks`. `refine_face_landmarks` is `refine_landmarks` of `FaceMesh`.
    """

    def __init__(
        self,
        static_image_mode: bool = False,
        model_complexity: int = 1,
        smooth_landmarks: bool = True,
        enable_segmentation: bool = False,
        smooth_segmentation: bool = True,
        refine_face_landmarks: bool = False,
        min_detection_confidence: float = 0.5,
        min_tracking_confidence: float = 0.5,
    ) -> None:
        super().__init__(
            static_image_mode,
            model_complexity,
            smooth_landmarks,
            enable_segmentation,
            smooth_segmentation,
            min_detection_confidence,
            min_tracking_confidence,
        )
        refine_face_landmarks = validate_bool("refine_face_landmarks", refine_face_landmarks)
        self._face_cascade = configure_cascade(load_face_cascade(refine_face_landmarks))
        self._hand_cascade = configure_cascade(HandPredictor(*fetch_model("hands-full")).bind())
        self._recrop_session = LiteRTSession(fetch_weights(HAND_RECROP).read_bytes(), 0.0, 1.0)
        self._is_video = not static_image_mode
        self._tracked_rois: dict[str, Roi] = {}
        prepare_sessions(self._face_cascade.get_sessions())

    def reset(self) -> None:
        super().reset()
        self._tracked_rois = {}

    def _build_outputs(self, image: ImageArray, body: LandmarkInstance | None) -> dict[str, Any]:
        parts = self._predict_parts(image, body) if body else {}
        # If both hands' ROIs are on one hand, only a new search from the pose can separate them.
        has_both_hands = "left_hand" in parts and "right_hand" in parts
        has_duplicate_hand = has_both_hands and not parts["left_hand"].is_distinct_from([parts["right_hand"]])
        if self._is_video and not has_duplicate_hand:
            self._tracked_rois = {name: part.roi for name, part in parts.items()}
        else:
            self._tracked_rois = {}

        outputs = super()._build_outputs(image, body)
        mask = outputs.pop("segmentation_mask")  # It is the last output.
        for name, depth_divisor in _DEPTH_DIVISORS.items():
            part = parts.get(name)
            landmarks = make_landmark_list(normalize_points(part.points, image, depth_divisor)) if part else None
            outputs[f"{name}_landmarks"] = landmarks
        return outputs | {"segmentation_mask": mask}

    def _predict_parts(self, image: ImageArray, body: LandmarkInstance) -> dict[str, LandmarkInstance]:
        """Return those of "face", "left_hand" and "right_hand" that are detected."""
        assert body.visibility is not None
        points = body.points[:, :2]
        face_angle = compute_direction(points[PoseLandmark.RIGHT_EYE], points[PoseLandmark.LEFT_EYE])
        window = box_to_roi(points_to_boxes(points[_POSE_FACE_LANDMARKS]), face_angle).to_square(_FACE_WINDOW_SCALE)
        nose = points[PoseLandmark.NOSE]
        face = self._predict_part("face", self._face_cascade, image, nose, _MESH_NOSE_TIP, window, self._find_face_roi)
        parts = {"face": face}
        for name, (wrist, pinky, index_finger) in _POSE_HAND_LANDMARKS.items():
            if body.visibility[wrist] > _MIN_WRIST_VISIBILITY:
                middle_knuckle = (points[pinky] + 2 * points[index_finger]) / 3
                window = _make_hand_roi(middle_knuckle, points[wrist]).to_square(
                    _HAND_WINDOW_SCALE, upward_shift=_ROI_SHIFT
                )
                parts[name] = self._predict_part(
                    name, self._hand_cascade, image, points[wrist], HandLandmark.WRIST, window, self._find_hand_roi
                )
        return {name: part for name, part in parts.items() if part}

    def _predict_part(
        self,
        name: str,
        cascade: Cascade,
        image: ImageArray,
        anchor: FloatArray,
        point_index: int,
        window: Roi,
        find_roi: Callable[[ImageArray, Roi], Roi | None],
    ) -> LandmarkInstance | None:
        """Track a part while its landmark `point_index` is near the pose's `anchor`, and otherwise search `window`."""
        if tracked_roi := self._tracked_rois.get(name):
            prior = PartPrior(anchor, point_index, tracked_roi.width / _TRACKED_ROI_SCALE, window)
            if part := predict_part_landmarks(cascade, image, prior, tracked_roi):
                return part
        roi = find_roi(image, window)
        return cascade.predict_landmarks(image, roi) if roi else None

    def _find_face_roi(self, image: ImageArray, window: Roi) -> Roi | None:
        faces = self._face_cascade.detect_in_window(image, window).points
        if len(faces) == 0:
            return None
        keypoints = faces[0]
        right_eye, left_eye = keypoints[:2]
        roi = box_to_roi(points_to_boxes(keypoints), compute_direction(right_eye, left_eye))
        return roi.to_square(_FACE_ROI_SCALE, upward_shift=_ROI_SHIFT)

    def _find_hand_roi(self, image: ImageArray, window: Roi) -> Roi:
        outputs, crop_to_image = self._hand_cascade.run_on_crop(self._recrop_session, image, window, _RECROP_INPUT_SIZE)
        center, wrist = crop_to_image.transform_points(outputs[0].reshape(2, 2))
        return _make_hand_roi(center, wrist).to_square(_HAND_ROI_SCALE, upward_shift=_ROI_SHIFT)


def _make_hand_roi(center: FloatArray, wrist: FloatArray) -> Roi:
    """Return the square around `center` that has `wrist` in the middle of its bottom edge."""
    size = max(2 * math.dist(center, wrist), 1e-3)
    return Roi(float(center[0]), float(center[1]), size, size, compute_direction(wrist, center) + math.pi / 2)
