"""`mp.solutions.hands`."""

from typing import Any

from lookonce.geometry.arrays import ImageArray
from lookonce.mediapipe.connections import HAND_CONNECTIONS, HandLandmark
from lookonce.mediapipe.conversions import HAND_DEPTH_DIVISOR, classify_handedness, normalize_points
from lookonce.mediapipe.landmark_runner import LandmarkRunner
from lookonce.mediapipe.messages import ClassificationList, LandmarkList, make_landmark_list
from lookonce.mediapipe.solutions.base import SolutionBase, configure_cascade, fetch_model
from lookonce.mediapipe.validation import validate_index, validate_positive_int
from lookonce.models.landmarks.hands import HandPredictor
from lookonce.registry.published_files import HAND_LITE, PALM_LITE

__all__ = ["HAND_CONNECTIONS", "HandLandmark", "Hands"]

#: These labels are correct for a mirrored image.
_HANDEDNESS_LABELS = ("Left", "Right")


class Hands(SolutionBase):
    """Predicts hand landmarks. The handedness labels assume a mirrored image.

    Its outputs are `multi_hand_landmarks`, `multi_hand_world_landmarks` and `multi_handedness`.

    Args:
        static_image_mode: Whether images are independent, and not the frames of one video.
        max_num_hands: The maximum number of hands.
        model_complexity: 0 for the lite networks, or 1 for the full ones.
        min_detection_confidence: The minimum score of the palm detector.
        min_tracking_confidence: The minimum score of the landmark network.
    """

    _runner: LandmarkRunner

    def __init__(
        self,
        static_image_mode: bool = False,
        max_num_hands: int = 2,
        model_complexity: int = 1,
        min_detection_confidence: float = 0.5,
        min_tracking_confidence: float = 0.5,
    ) -> None:
        max_instances = validate_positive_int("max_num_hands", max_num_hands)
        if validate_index("model_complexity", model_complexity, 2) == 0:
            spec, files = fetch_model("hands-full", detector=PALM_LITE, landmarks=HAND_LITE)
        else:
            spec, files = fetch_model("hands-full")
        cascade = HandPredictor(spec, files).bind()
        cascade = configure_cascade(cascade, max_instances, min_detection_confidence, min_tracking_confidence)
        self._runner = LandmarkRunner(cascade, is_video=not static_image_mode)

    def _predict_outputs(self, image: ImageArray) -> dict[str, Any]:
        landmarks = []
        world_landmarks = []
        handedness = []
        for hand in self._runner.predict_instances(image):
            assert hand.world_points is not None
            landmarks.append(make_landmark_list(normalize_points(hand.points, image, HAND_DEPTH_DIVISOR)))
            world_landmarks.append(make_landmark_list(hand.world_points, LandmarkList))
            index, score, label = classify_handedness(hand, _HANDEDNESS_LABELS)
            handedness.append(ClassificationList(classification=[{"index": index, "score": score, "label": label}]))
        return {
            "multi_hand_landmarks": landmarks or None,
            "multi_hand_world_landmarks": world_landmarks or None,
            "multi_handedness": handedness or None,
        }
