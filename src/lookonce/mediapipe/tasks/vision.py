"""`mp.tasks.vision`. MediaPipe's module for each task is an alias of this one."""

from typing import Any

from lookonce.mediapipe import drawing_styles, drawing_utils
from lookonce.mediapipe.connections import (
    Blendshapes,
    FaceLandmarksConnections,
    HandLandmark,
    HandLandmarksConnections,
    PoseLandmark,
    PoseLandmarksConnections,
)
from lookonce.mediapipe.tasks.containers import DetectionResult
from lookonce.mediapipe.tasks.detectors import FaceDetector, FaceDetectorOptions, ObjectDetector, ObjectDetectorOptions
from lookonce.mediapipe.tasks.gestures import GestureRecognizer, GestureRecognizerOptions, GestureRecognizerResult
from lookonce.mediapipe.tasks.landmarkers import (
    FaceLandmarker,
    FaceLandmarkerOptions,
    FaceLandmarkerResult,
    HandLandmarker,
    HandLandmarkerOptions,
    HandLandmarkerResult,
    PoseLandmarker,
    PoseLandmarkerOptions,
    PoseLandmarkerResult,
)
from lookonce.mediapipe.tasks.options import ImageProcessingOptions, VisionTaskRunningMode
from lookonce.mediapipe.tasks.segmenter import ImageSegmenter, ImageSegmenterOptions, ImageSegmenterResult
from lookonce.mediapipe.validation import make_missing_attribute_error

__all__ = [
    "Blendshapes",
    "DetectionResult",
    "FaceDetector",
    "FaceDetectorOptions",
    "FaceDetectorResult",
    "FaceLandmarker",
    "FaceLandmarkerOptions",
    "FaceLandmarkerResult",
    "FaceLandmarksConnections",
    "GestureRecognizer",
    "GestureRecognizerOptions",
    "GestureRecognizerResult",
    "HandLandmark",
    "HandLandmarker",
    "HandLandmarkerOptions",
    "HandLandmarkerResult",
    "HandLandmarksConnections",
    "ImageProcessingOptions",
    "ImageSegmenter",
    "ImageSegmenterOptions",
    "ImageSegmenterResult",
    "ObjectDetector",
    "ObjectDetectorOptions",
    "ObjectDetectorResult",
    "PoseLandmark",
    "PoseLandmarker",
    "PoseLandmarkerOptions",
    "PoseLandmarkerResult",
    "PoseLandmarksConnections",
    "RunningMode",
    "VisionTaskRunningMode",
    "drawing_styles",
    "drawing_utils",
]

RunningMode = VisionTaskRunningMode
FaceDetectorResult = DetectionResult
ObjectDetectorResult = DetectionResult

#: What to use instead of each unsupported task.
_ALTERNATIVES = {
    "HolisticLandmarker": "mp.solutions.holistic",
    "ImageClassifier": 'lookonce.load("classify")',
    "InteractiveSegmenter": 'lookonce.load("masks")',
    **dict.fromkeys(("FaceAligner", "FaceStylizer", "ImageEmbedder", "MaskTracker"), "MediaPipe itself for that task"),
}


def __getattr__(name: str) -> Any:
    raise make_missing_attribute_error(__name__, name, _ALTERNATIVES)
