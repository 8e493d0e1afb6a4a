"""`GestureRecognizer`: one network embeds the landmarks of a hand, and others classify the embedding."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, FloatArray
from lookonce.mediapipe.conversions import HAND_DEPTH_DIVISOR
from lookonce.mediapipe.tasks.base import PredictorTask, VisionTask
from lookonce.mediapipe.tasks.containers import Category, Landmark, NormalizedLandmark
from lookonce.mediapipe.tasks.landmarkers import HandLandmarkerOptions, build_hand_result, create_hand_runner
from lookonce.mediapipe.tasks.options import (
    BaseOptions,
    ClassifierOptions,
    VisionTaskRunningMode,
    check_locale,
    compute_category_mask,
)
from lookonce.mediapipe.tasks.rotation import RotatedImage
from lookonce.mediapipe.validation import validate_fraction
from lookonce.models.graphs.tflite_metadata import TFLiteFile
from lookonce.models.landmarks.cascade import LandmarkInstance
from lookonce.registry.specs import ModelSpec

#: The label of the classifiers' background class.
_NO_GESTURE_LABEL = "None"
#: MediaPipe gives every gesture this index, because it merges the classes of several classifiers.
_GESTURE_INDEX = -1


@dataclass
class GestureRecognizerOptions:
    """The options of `HandLandmarker`, and those of the built-in ("canned") and custom gesture classifiers."""

    base_options: BaseOptions
    running_mode: VisionTaskRunningMode = VisionTaskRunningMode.IMAGE
    num_hands: int = 1
    min_hand_detection_confidence: float = 0.5
    min_hand_presence_confidence: float = 0.5
    min_tracking_confidence: float = 0.5
    canned_gesture_classifier_options: ClassifierOptions = field(default_factory=ClassifierOptions)
    custom_gesture_classifier_options: ClassifierOptions = field(default_factory=ClassifierOptions)
    result_callback: Callable[..., object] | None = None
    # MediaPipe 1 has these names for the two classifiers' options.
    canned_gestures_classifier_options: ClassifierOptions = field(default_factory=ClassifierOptions)
    custom_gestures_classifier_options: ClassifierOptions = field(default_factory=ClassifierOptions)


@dataclass
class GestureRecognizerResult:
    """Each list has one entry for each hand, except that `gestures` is empty if no gesture passes the options."""

    gestures: list[list[Category]]
    handedness: list[list[Category]]
    hand_landmarks: list[list[NormalizedLandmark]]
    hand_world_landmarks: list[list[Landmark]]


class GestureRecognizer(PredictorTask[GestureRecognizerResult]):
    """Predicts the landmarks and the gesture of each hand."""

    _options_class = GestureRecognizerOptions
    _families = ("hands",)
    _example_filename = "gesture_recognizer.task"

    recognize = VisionTask._process_image
    recognize_for_video = VisionTask._process_video_frame
    recognize_async = VisionTask._process_live_frame

    def _load_predictor(self, options: GestureRecognizerOptions, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        custom_options = _select_classifier_options(
            "custom_gesture_classifier_options",
            options.custom_gesture_classifier_options,
            options.custom_gestures_classifier_options,
        )
        canned_options = _select_classifier_options(
            "canned_gesture_classifier_options",
            options.canned_gesture_classifier_options,
            options.canned_gestures_classifier_options,
        )
        options_by_key = {"custom_gesture_classifier": custom_options, "gesture_classifier": canned_options}
        #: In order of priority.
        self._classifiers = [
            _EmbeddingClassifier(files[key], classifier_options)
            for key, classifier_options in options_by_key.items()
            if key in files
        ]
        if not self._classifiers or "gesture_embedder" not in files:
            raise self._make_wrong_model_error(spec)
        self._embedder = LiteRTSession(files["gesture_embedder"].read_bytes())
        hand_options = HandLandmarkerOptions(
            options.base_options,
            options.running_mode,
            options.num_hands,
            options.min_hand_detection_confidence,
            options.min_hand_presence_confidence,
            options.min_tracking_confidence,
        )
        self._runner = create_hand_runner(hand_options, spec, files)

    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> GestureRecognizerResult:
        hands = self._runner.predict_instances(image.rotated, timestamp_seconds)
        categories = [self._classify_gesture(hand, *image.original_size) for hand in hands]
        gestures = []
        if any(categories):
            # MediaPipe omits a hand without a gesture, which would pair the next gesture with the wrong hand.
            gestures = [[category or Category(_GESTURE_INDEX, 0.0, None, _NO_GESTURE_LABEL)] for category in categories]
        hand_result = build_hand_result(hands, image)
        return GestureRecognizerResult(
            gestures, hand_result.handedness, hand_result.hand_landmarks, hand_result.hand_world_landmarks
        )

    def _classify_gesture(self, hand: LandmarkInstance, width: int, height: int) -> Category | None:
        """Return the first classifier's result that is a real gesture, or else the top background result."""
        assert hand.world_points is not None
        longer_side = max(width, height)
        points = hand.points / (longer_side, longer_side, width * HAND_DEPTH_DIVISOR)
        handedness = np.array([hand.right_hand_probability])
        (embedding,) = self._embedder(_normalize_hand(points), handedness, _normalize_hand(hand.world_points))[0]
        categories = [category for classifier in self._classifiers if (category := classifier.classify(embedding))]
        for category in categories:
            if category.category_name != _NO_GESTURE_LABEL:
                return category
        return max(categories, key=lambda category: category.score or 0, default=None)


class _EmbeddingClassifier:
    def __init__(self, path: Path, options: ClassifierOptions) -> None:
        check_locale(options.display_names_locale)
        network = TFLiteFile(path.read_bytes())
        if len(network.labels) != network.outputs[0].shape[-1]:
            raise UsageError("The metadata of a gesture classifier must have a label for each score.")
        self._session = LiteRTSession(network.content)
        self._labels = network.labels
        category_mask = compute_category_mask(network.labels, options.category_allowlist, options.category_denylist)
        self._allowed_indices = np.flatnonzero(category_mask)
        self._threshold = validate_fraction("score_threshold", options.score_threshold or 0.0)

    def classify(self, embedding: Array) -> Category | None:
        """Return the top allowed gesture at or above the threshold. MediaPipe too ignores `max_results`."""
        scores = self._session(embedding)[0][0].tolist()
        candidates = [
            (scores[index], self._labels[index]) for index in self._allowed_indices if scores[index] >= self._threshold
        ]
        if not candidates:
            return None
        score, label = max(candidates)
        return Category(_GESTURE_INDEX, score, category_name=label)


def _select_classifier_options(name: str, *spellings: ClassifierOptions | None) -> ClassifierOptions:
    """Return the value of whichever spelling of the option `name` differs from the default."""
    default_options = ClassifierOptions()
    custom_values = [value for value in spellings if value is not None and value != default_options]
    if len(custom_values) > 1:
        raise UsageError(f"Pass {name} in one spelling only.")
    return custom_values[0] if custom_values else default_options


def _normalize_hand(points: FloatArray) -> FloatArray:
    """Translate the wrist to the origin, and scale the longer side of the hand's box to 1."""
    longer_side = np.ptp(points[:, :2], axis=0).max()
    return (points - points[0]) / (longer_side + 1e-5)
