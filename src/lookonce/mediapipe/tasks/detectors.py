"""`FaceDetector` and `ObjectDetector`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lookonce.geometry.arrays import FloatArray, IntArray
from lookonce.geometry.boxes import clip_boxes, xyxy_to_xywh
from lookonce.geometry.nms import batched_nms
from lookonce.mediapipe.landmark_runner import prepare_sessions
from lookonce.mediapipe.tasks.base import BaseDetectionTask
from lookonce.mediapipe.tasks.containers import BoundingBox, Category, Detection, DetectionResult, NormalizedKeypoint
from lookonce.mediapipe.tasks.options import BaseOptions, VisionTaskRunningMode, check_locale, compute_category_mask
from lookonce.mediapipe.tasks.rotation import RotatedImage
from lookonce.mediapipe.tasks.score_order import argsort_descending
from lookonce.mediapipe.validation import validate_fraction, validate_positive_int
from lookonce.models.detection.blaze import BlazeFace
from lookonce.models.detection.efficientdet import EfficientDet, SsdWithNms
from lookonce.models.fixed_point_sampling import FullImageAffine
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec

#: The IoU threshold of the NMS in MediaPipe's `ObjectDetector`.
_OBJECT_NMS_IOU = 0.3
#: With `max_results`, NMS is first tried on this many of the top candidates for each result.
_CANDIDATES_PER_RESULT = 64


@dataclass
class FaceDetectorOptions:
    """The options of `FaceDetector`. `min_suppression_threshold` is the IoU above which two boxes are merged."""

    base_options: BaseOptions
    running_mode: VisionTaskRunningMode = VisionTaskRunningMode.IMAGE
    min_detection_confidence: float = 0.5
    min_suppression_threshold: float = 0.3
    result_callback: Callable[..., object] | None = None


class FaceDetector(BaseDetectionTask[DetectionResult]):
    """Detects faces, each with six keypoints."""

    _options_class = FaceDetectorOptions
    _families = ("blazeface",)
    _example_filename = "blaze_face_short_range.tflite"

    def _load_predictor(self, options: FaceDetectorOptions, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        self._predictor = BlazeFace(spec, files).with_mediapipe_sampling()
        self._inference_options = replace(
            InferenceOptions.from_spec(spec),
            threshold=validate_fraction("min_detection_confidence", options.min_detection_confidence),
            iou=validate_fraction("min_suppression_threshold", options.min_suppression_threshold),
        )
        prepare_sessions([self._predictor.session])

    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> DetectionResult:
        boxes, scores, _, points = self._predictor.predict_candidates(image.rotated, self._inference_options)
        assert points is not None
        normalized_points = (image.unrotate_points(points) / image.original_size).tolist()
        bounding_boxes = _make_bounding_boxes(boxes, image)
        detections = []
        for box, score, face_points in zip(bounding_boxes, scores.tolist(), normalized_points, strict=True):
            keypoints = [NormalizedKeypoint(x, y, score=0.0) for x, y in face_points]
            detections.append(Detection(box, [Category(index=0, score=score)], keypoints))
        return DetectionResult(detections)


@dataclass
class ObjectDetectorOptions:
    """The options of `ObjectDetector`. A `max_results` that is negative or None sets no limit."""

    base_options: BaseOptions
    running_mode: VisionTaskRunningMode = VisionTaskRunningMode.IMAGE
    display_names_locale: str | None = None
    max_results: int | None = -1
    score_threshold: float | None = 0.0
    category_allowlist: list[str] | None = None
    category_denylist: list[str] | None = None
    result_callback: Callable[..., object] | None = None


class ObjectDetector(BaseDetectionTask[DetectionResult]):
    """Detects objects with a TensorFlow Lite detector that has MediaPipe's metadata."""

    _options_class = ObjectDetectorOptions
    _families = ("efficientdet", "suppressed-ssd")
    _example_filename = "efficientdet_lite0.tflite"

    def _load_predictor(self, options: ObjectDetectorOptions, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        check_locale(options.display_names_locale)
        self._max_results: int | None = None
        if options.max_results is not None and options.max_results >= 0:
            self._max_results = validate_positive_int("max_results", options.max_results)
        threshold = validate_fraction("score_threshold", options.score_threshold or 0.0)
        self._inference_options = replace(InferenceOptions.from_spec(spec), threshold=threshold)
        class_mask = compute_category_mask(spec.classes, options.category_allowlist, options.category_denylist)
        predictor_class = EfficientDet if spec.family == "efficientdet" else SsdWithNms
        self._predictor = predictor_class(spec, files).with_class_mask(class_mask)
        prepare_sessions([self._predictor.session])

    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> DetectionResult:
        height, width = image.rotated.shape[:2]
        input_width, input_height = self._predictor.input_size
        input_to_image = FullImageAffine.from_scale(width / input_width, height / input_height)
        resized_image = input_to_image.crop(image.rotated, input_width, input_height, replicate_border=True)
        boxes, scores, classes, _ = self._predictor.predict_candidates(resized_image, self._inference_options)

        indices: IntArray = np.flatnonzero((scores >= self._inference_options.threshold) & (classes >= 0))
        indices = indices[argsort_descending(scores[indices])]
        if not isinstance(self._predictor, SsdWithNms):
            indices = self._suppress_overlaps(boxes, scores, indices)
        indices = indices[: self._max_results]

        bounding_boxes = _make_bounding_boxes(input_to_image.transform_boxes(boxes[indices]), image)
        class_names = self._predictor.spec.classes
        rows = zip(bounding_boxes, scores[indices].tolist(), classes[indices].tolist(), strict=True)
        detections = [
            Detection(box, [Category(score=score, category_name=class_names[class_index])], keypoints=[])
            for box, score, class_index in rows
        ]
        return DetectionResult(detections)

    def _suppress_overlaps(self, boxes: FloatArray, scores: FloatArray, sorted_indices: IntArray) -> IntArray:
        """Apply NMS. A few results usually need only the first of what may be 20,000 candidates."""
        if self._max_results is not None:
            top_indices = sorted_indices[: _CANDIDATES_PER_RESULT * self._max_results]
            keep_indices = _apply_class_agnostic_nms(boxes, scores, top_indices)
            if len(keep_indices) >= self._max_results or len(top_indices) == len(sorted_indices):
                return keep_indices
        return _apply_class_agnostic_nms(boxes, scores, sorted_indices)


def _apply_class_agnostic_nms(boxes: FloatArray, scores: FloatArray, indices: IntArray) -> IntArray:
    return indices[batched_nms(boxes[indices], scores[indices], np.zeros_like(indices), _OBJECT_NMS_IOU)]


def _make_bounding_boxes(boxes: FloatArray, image: RotatedImage) -> list[BoundingBox]:
    """MediaPipe clips the origin and the size separately, so a box that crosses the left or top edge is shifted."""
    clipped_boxes = clip_boxes(xyxy_to_xywh(image.unrotate_boxes(boxes)), *image.original_size)
    return [BoundingBox(*box) for box in clipped_boxes.astype(int).tolist()]
