"""`HandLandmarker`, `PoseLandmarker` and `FaceLandmarker`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path

from lookonce.errors import UsageError
from lookonce.geometry.arrays import FloatArray
from lookonce.mediapipe.conversions import (
    HAND_DEPTH_DIVISOR,
    classify_handedness,
    compute_pose_mask,
    get_pose_landmarks,
    normalize_points,
)
from lookonce.mediapipe.image import Image, ImageFormat
from lookonce.mediapipe.landmark_runner import LandmarkRunner
from lookonce.mediapipe.tasks.base import BaseDetectionTask
from lookonce.mediapipe.tasks.containers import Category, Landmark, NormalizedLandmark
from lookonce.mediapipe.tasks.options import BaseOptions, VisionTaskRunningMode
from lookonce.mediapipe.tasks.rotation import RotatedImage
from lookonce.mediapipe.validation import validate_fraction, validate_positive_int
from lookonce.models.importers.plain_mesh import PlainMesh
from lookonce.models.landmarks.cascade import Cascade, CascadePolicy, LandmarkInstance
from lookonce.models.landmarks.face_mesh import MeshV2
from lookonce.models.landmarks.hands import HandPredictor
from lookonce.models.landmarks.head_pose import estimate_face_geometry
from lookonce.models.landmarks.pose import PosePredictor
from lookonce.registry.specs import ModelSpec
from lookonce.structures.attributes import BLENDSHAPES

#: These labels are correct for an image that is not mirrored.
_HANDEDNESS_LABELS = ("Right", "Left")
#: The IoU threshold of the face and pose detectors' NMS in this API.
_DETECTOR_NMS_IOU = 0.5


@dataclass
class HandLandmarkerOptions:
    """The options of `HandLandmarker`. `min_tracking_confidence` is the IoU at which two ROIs are the same hand."""

    base_options: BaseOptions
    running_mode: VisionTaskRunningMode = VisionTaskRunningMode.IMAGE
    num_hands: int = 1
    min_hand_detection_confidence: float = 0.5
    min_hand_presence_confidence: float = 0.5
    min_tracking_confidence: float = 0.5
    result_callback: Callable[..., object] | None = None


@dataclass
class HandLandmarkerResult:
    """Each list has one entry for each hand."""

    handedness: list[list[Category]]
    hand_landmarks: list[list[NormalizedLandmark]]
    hand_world_landmarks: list[list[Landmark]]


class HandLandmarker(BaseDetectionTask[HandLandmarkerResult]):
    """Predicts 21 landmarks for each hand. The handedness labels assume an image that is not mirrored."""

    _options_class = HandLandmarkerOptions
    _families = ("hands",)
    _example_filename = "hand_landmarker.task"

    def _load_predictor(self, options: HandLandmarkerOptions, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        self._runner = create_hand_runner(options, spec, files)

    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> HandLandmarkerResult:
        return build_hand_result(self._runner.predict_instances(image.rotated, timestamp_seconds), image)


def create_hand_runner(options: HandLandmarkerOptions, spec: ModelSpec, files: Mapping[str, Path]) -> LandmarkRunner:
    """Validate `options`, and return the runner for a hand bundle. MediaPipe does not smooth hands."""
    return _create_runner(
        HandPredictor(spec, files).bind(),
        options,
        max_instances=validate_positive_int("num_hands", options.num_hands),
        detection_threshold=validate_fraction("min_hand_detection_confidence", options.min_hand_detection_confidence),
        presence_threshold=validate_fraction("min_hand_presence_confidence", options.min_hand_presence_confidence),
        supports_smoothing=False,
    )


def build_hand_result(hands: list[LandmarkInstance], image: RotatedImage) -> HandLandmarkerResult:
    """Convert `hands`, which are in the coordinates of `image.rotated`."""
    result = HandLandmarkerResult([], [], [])
    for hand in map(image.unrotate_instance, hands):
        assert hand.world_points is not None
        index, score, label = classify_handedness(hand, _HANDEDNESS_LABELS)
        points = normalize_points(hand.points, image.original, HAND_DEPTH_DIVISOR)
        result.handedness.append([Category(index, score, display_name=label, category_name=label)])
        result.hand_landmarks.append(_make_landmarks(NormalizedLandmark, points))
        result.hand_world_landmarks.append(_make_landmarks(Landmark, hand.world_points))
    return result


@dataclass
class PoseLandmarkerOptions:
    """The options of `PoseLandmarker`. `min_tracking_confidence` is the IoU at which two ROIs are the same body."""

    base_options: BaseOptions
    running_mode: VisionTaskRunningMode = VisionTaskRunningMode.IMAGE
    num_poses: int = 1
    min_pose_detection_confidence: float = 0.5
    min_pose_presence_confidence: float = 0.5
    min_tracking_confidence: float = 0.5
    output_segmentation_masks: bool = False
    result_callback: Callable[..., object] | None = None


@dataclass
class PoseLandmarkerResult:
    """Each list has one entry for each body. `segmentation_masks` is None if there are no masks."""

    pose_landmarks: list[list[NormalizedLandmark]]
    pose_world_landmarks: list[list[Landmark]]
    segmentation_masks: list[Image] | None = None


class PoseLandmarker(BaseDetectionTask[PoseLandmarkerResult]):
    """Predicts 33 landmarks, and optionally a mask, for each body."""

    _options_class = PoseLandmarkerOptions
    _families = ("pose",)
    _example_filename = "pose_landmarker_full.task"

    def _load_predictor(self, options: PoseLandmarkerOptions, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        cascade = PosePredictor(spec, files).bind()
        self._runner = _create_runner(
            cascade.with_options(iou=_DETECTOR_NMS_IOU, masks=bool(options.output_segmentation_masks)),
            options,
            max_instances=validate_positive_int("num_poses", options.num_poses),
            detection_threshold=validate_fraction(
                "min_pose_detection_confidence", options.min_pose_detection_confidence
            ),
            presence_threshold=validate_fraction("min_pose_presence_confidence", options.min_pose_presence_confidence),
        )

    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> PoseLandmarkerResult:
        result = PoseLandmarkerResult([], [])
        masks = []
        for body in self._runner.predict_instances(image.rotated, timestamp_seconds):
            landmarks, world_landmarks = get_pose_landmarks(image.unrotate_instance(body), image.original)
            result.pose_landmarks.append(_make_landmarks(NormalizedLandmark, landmarks))
            result.pose_world_landmarks.append(_make_landmarks(Landmark, world_landmarks))
            if body.soft_mask:
                mask = image.unrotate_mask(compute_pose_mask(body, image.rotated))
                masks.append(Image.from_owned_array(ImageFormat.VEC32F1, mask))
        result.segmentation_masks = masks or None
        return result


@dataclass
class FaceLandmarkerOptions:
    """The options of `FaceLandmarker`. `min_tracking_confidence` is the IoU at which two ROIs are the same face."""

    base_options: BaseOptions
    running_mode: VisionTaskRunningMode = VisionTaskRunningMode.IMAGE
    num_faces: int = 1
    min_face_detection_confidence: float = 0.5
    min_face_presence_confidence: float = 0.5
    min_tracking_confidence: float = 0.5
    output_face_blendshapes: bool = False
    output_facial_transformation_matrixes: bool = False
    result_callback: Callable[..., object] | None = None


@dataclass
class FaceLandmarkerResult:
    """Each list has one entry for each face, or is empty if that output was not requested."""

    face_landmarks: list[list[NormalizedLandmark]]
    face_blendshapes: list[list[Category]]
    facial_transformation_matrixes: list[FloatArray]


class FaceLandmarker(BaseDetectionTask[FaceLandmarkerResult]):
    """Predicts 478 landmarks for each face, and optionally 52 blendshapes and a (4, 4) head pose matrix."""

    _options_class = FaceLandmarkerOptions
    _families = ("mesh-v2", "mesh-v2-alone")
    _example_filename = "face_landmarker.task"

    def _load_predictor(self, options: FaceLandmarkerOptions, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        if options.output_face_blendshapes and "blendshapes" not in files:
            raise UsageError(
                f"output_face_blendshapes needs a bundle with a blendshape network, such as {self._example_filename}."
            )
        predictor_class = MeshV2 if options.output_face_blendshapes else PlainMesh
        self._runner = _create_runner(
            predictor_class(spec, files).bind().with_options(iou=_DETECTOR_NMS_IOU),
            options,
            max_instances=validate_positive_int("num_faces", options.num_faces),
            detection_threshold=validate_fraction(
                "min_face_detection_confidence", options.min_face_detection_confidence
            ),
            presence_threshold=validate_fraction("min_face_presence_confidence", options.min_face_presence_confidence),
        )
        self._outputs_matrices = options.output_facial_transformation_matrixes

    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> FaceLandmarkerResult:
        predictor = self._runner.cascade.predictor
        result = FaceLandmarkerResult([], [], [])
        for face in self._runner.predict_instances(image.rotated, timestamp_seconds):
            points = _rescale_face_depth(image.unrotate_instance(face), *image.original_size)
            result.face_landmarks.append(_make_landmarks(NormalizedLandmark, normalize_points(points, image.original)))
            if isinstance(predictor, MeshV2):
                scores = predictor.predict_blendshapes(points).tolist()
                blendshapes = [Category(index, score, None, BLENDSHAPES[index]) for index, score in enumerate(scores)]
                result.face_blendshapes.append(blendshapes)
            if self._outputs_matrices:
                matrix, _ = estimate_face_geometry(points, *image.original_size)
                result.facial_transformation_matrixes.append(matrix)
        return result


def _rescale_face_depth(face: LandmarkInstance, width: int, height: int) -> FloatArray:
    """This API scales depth like the crop's x axis, which for a tilted face is partly along the image's y axis."""
    aspect_ratio = width / height
    depth_scale = math.hypot(math.cos(face.crop_angle), math.sin(face.crop_angle) * aspect_ratio)
    return face.points * (1, 1, depth_scale)


def _create_runner(
    cascade: Cascade,
    options: HandLandmarkerOptions | PoseLandmarkerOptions | FaceLandmarkerOptions,
    *,
    max_instances: int,
    detection_threshold: float,
    presence_threshold: float,
    supports_smoothing: bool = True,
) -> LandmarkRunner:
    """As in MediaPipe, overlapping ROIs are merged only in video, and only a single instance is smoothed."""
    is_video = options.running_mode is not VisionTaskRunningMode.IMAGE
    max_roi_overlap = validate_fraction("min_tracking_confidence", options.min_tracking_confidence)
    policy = CascadePolicy(
        is_tasks_api=True,
        detection_threshold=detection_threshold,
        max_instances=max_instances,
        max_roi_overlap=max_roi_overlap if is_video else math.inf,
    )
    cascade = cascade.with_options(threshold=presence_threshold).with_policy(policy)
    return LandmarkRunner(cascade, is_video=is_video, smooth=supports_smoothing and max_instances == 1)


def _make_landmarks[T](landmark_class: Callable[..., T], values: FloatArray) -> list[T]:
    return list(starmap(landmark_class, values.tolist()))
