"""Google's selfie segmenters, which separate a person within a few meters of the camera from the background."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.session import InferenceSession
from lookonce.backends.tflite_edits import get_input_shape
from lookonce.geometry.arrays import Array, ImageArray, ImageSource
from lookonce.geometry.masks import Mask
from lookonce.models.base import Predictor
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.blaze import FULL_RANGE_FACES, BlazeDetector
from lookonce.models.fixed_point_sampling import resize_fixed_point
from lookonce.models.graphs.tflite_cache import get_optimized_tflite
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import get_mask_box
from lookonce.models.preprocessing import materialize_image
from lookonce.registry.specs import ModelSpec
from lookonce.structures.found import Found

#: OpenCV samples only from images whose sides are shorter than this.
_MAX_IMAGE_SIZE = 32_000
_MASK_THRESHOLD = 0.5
#: Around a person the confidence falls from 1 to 0 within a few pixels, and around other objects it mostly does not.
#: An edge is sharp if this fraction of the pixels above `_LOW_CONFIDENCE` is also above `_HIGH_CONFIDENCE`.
_MIN_SHARPNESS = 0.75
_LOW_CONFIDENCE = 0.05
_HIGH_CONFIDENCE = 0.95
_FACE_THRESHOLD = 0.3
_FACE_IOU = 0.3


class SelfieSegmenter(Predictor):
    """A result has one row for all people in the image. Its score is the mean confidence inside its mask.

    The network mistakes many foreground objects for a person. If the spec has a face detector, a mask with a soft
    edge is therefore kept only if it contains a face.
    """

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        super().__init__(spec, files)
        content = files["network"].read_bytes()
        _, self._input_height, self._input_width, _ = get_input_shape(content)
        self.session = LiteRTSession(get_optimized_tflite(content), 0.0, 1.0)
        self._face_detector = BlazeDetector(files["faces"], FULL_RANGE_FACES) if "faces" in files else None

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(output_type="semantic", nms="none", supports_masks=True)

    def get_sessions(self, options: InferenceOptions) -> list[InferenceSession]:
        return [self.session, self._face_detector.session] if self._face_detector else [self.session]

    def get_crop_predictor(self) -> Self:
        """Skip the face check: a tile may show any part of a person, and a first stage has already detected one."""
        predictor = copy.copy(self)
        predictor._face_detector = None
        return predictor

    def predict_batch(self, images: Sequence[ImageSource], options: InferenceOptions) -> list[Found]:
        return [self._segment(materialize_image(image), options.threshold) for image in images]

    def predict_confidence(self, image: ImageArray) -> Array:
        """Return the (height, width) float32 probability that each pixel belongs to a person, as MediaPipe does."""
        return _upsample(self._run_network(image), image)

    def _segment(self, image: ImageArray, threshold: float) -> Found:
        height, width = image.shape[:2]
        confidence = self._run_network(image)
        foreground = confidence[confidence > _MASK_THRESHOLD]
        if foreground.size and (score := float(foreground.mean())) >= threshold and self._is_person(confidence, image):
            mask = Mask.from_array(_upsample(confidence, image) > _MASK_THRESHOLD)
            if mask.crop.size:
                return self.create_result(
                    width, height, names=self.spec.classes, scores=[score], boxes=[get_mask_box(mask)], masks=[mask]
                )
        return self.create_result(width, height, names=[], scores=[], boxes=[], masks=[])

    def _run_network(self, image: ImageArray) -> Array:
        step = max(image.shape[:2]) // _MAX_IMAGE_SIZE + 1
        resized = resize_fixed_point(image[::step, ::step], self._input_width, self._input_height)
        return self.session(resized)[0][0, :, :, 0]

    def _is_person(self, confidence: Array, image: ImageArray) -> bool:
        if self._face_detector is None:
            return True
        high_count = np.count_nonzero(confidence > _HIGH_CONFIDENCE)
        if high_count >= _MIN_SHARPNESS * np.count_nonzero(confidence > _LOW_CONFIDENCE):
            return True
        boxes = self._face_detector(image, _FACE_THRESHOLD, _FACE_IOU).boxes
        relative_centers = ((boxes[:, :2] + boxes[:, 2:]) / 2 / image.shape[1::-1]).clip(0, 0.999)
        x, y = (relative_centers * confidence.shape[::-1]).astype(int).T
        return bool((confidence[y, x] > _MASK_THRESHOLD).any())


def _upsample(confidence: Array, image: ImageArray) -> Array:
    return cv2.resize(confidence, image.shape[1::-1], interpolation=cv2.INTER_LINEAR)
