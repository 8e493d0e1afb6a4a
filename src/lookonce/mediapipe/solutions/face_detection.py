"""`mp.solutions.face_detection`."""

from dataclasses import replace
from typing import Any

from lookonce.geometry.arrays import ImageArray
from lookonce.geometry.boxes import xyxy_to_xywh
from lookonce.mediapipe.connections import FaceKeyPoint
from lookonce.mediapipe.landmark_runner import prepare_sessions
from lookonce.mediapipe.messages import Detection
from lookonce.mediapipe.solutions.base import SolutionBase, fetch_model
from lookonce.mediapipe.validation import validate_fraction, validate_index
from lookonce.models.detection.blaze import BlazeFace
from lookonce.models.options import InferenceOptions
from lookonce.registry.published_files import BLAZEFACE_FULL, MESH_V1_DETECTOR

__all__ = ["FaceDetection", "FaceKeyPoint", "get_key_point"]

#: For each `model_selection`: the model's name, its file in MediaPipe's wheel, and the threshold that MediaPipe uses
#: for it regardless of `min_detection_confidence`.
_MODELS = (
    ("blazeface-short", MESH_V1_DETECTOR, 0.5),
    ("blazeface-full", BLAZEFACE_FULL, 0.6),
)
_DEFAULT_MIN_CONFIDENCE = 0.5


class FaceDetection(SolutionBase):
    """Detects faces. Its output is `detections`.

    Args:
        min_detection_confidence: The minimum score of a face.
        model_selection: 0 for the short-range model, or 1 for the full-range model.
    """

    def __init__(self, min_detection_confidence: float = _DEFAULT_MIN_CONFIDENCE, model_selection: int = 0) -> None:
        self._min_score = validate_fraction("min_detection_confidence", min_detection_confidence)
        name, weights, fixed_threshold = _MODELS[validate_index("model_selection", model_selection, len(_MODELS))]
        # A face is the weighted mean of the anchors above this threshold, so a higher one would move its box.
        anchor_threshold = fixed_threshold if self._min_score >= _DEFAULT_MIN_CONFIDENCE else self._min_score
        self._predictor = BlazeFace(*fetch_model(name, network=weights)).with_mediapipe_sampling()
        self._inference_options = replace(InferenceOptions.from_spec(self._predictor.spec), threshold=anchor_threshold)
        prepare_sessions([self._predictor.session])

    def _predict_outputs(self, image: ImageArray) -> dict[str, Any]:
        height, width = image.shape[:2]
        boxes, scores, _, keypoints = self._predictor.predict_candidates(image, self._inference_options)
        assert keypoints is not None
        relative_boxes = xyxy_to_xywh(boxes) / (width, height, width, height)
        relative_keypoints = keypoints / (width, height)
        rows = zip(relative_boxes.tolist(), scores.tolist(), relative_keypoints.tolist(), strict=True)
        detections = [_make_detection(box, score, points) for box, score, points in rows if score >= self._min_score]
        return {"detections": detections or None}


def get_key_point(detection: Any, key_point_enum: int) -> Any:
    """Return the `RelativeKeypoint` of `detection` for a `FaceKeyPoint`, or None if `detection` is None."""
    return detection.location_data.relative_keypoints[key_point_enum] if detection else None


def _make_detection(box: list[float], score: float, keypoints: list[list[float]]) -> Any:
    left, top, width, height = box
    location_data = {
        "format": "RELATIVE_BOUNDING_BOX",
        "relative_bounding_box": {"xmin": left, "ymin": top, "width": width, "height": height},
        "relative_keypoints": [{"x": x, "y": y} for x, y in keypoints],
    }
    return Detection(label_id=[0], score=[score], location_data=location_data)
