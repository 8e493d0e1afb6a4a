"""The legacy API, which MediaPipe had until 0.10.21."""

from typing import Any

from lookonce.mediapipe import drawing_styles, drawing_utils
from lookonce.mediapipe.solutions import face_detection, face_mesh, hands, holistic, pose, selfie_segmentation
from lookonce.mediapipe.validation import make_missing_attribute_error

__all__ = [
    "drawing_styles",
    "drawing_utils",
    "face_detection",
    "face_mesh",
    "hands",
    "holistic",
    "pose",
    "selfie_segmentation",
]


def __getattr__(name: str) -> Any:
    raise make_missing_attribute_error(__name__, name, {"objectron": "mediapipe==0.10.21 for 3D boxes"})
