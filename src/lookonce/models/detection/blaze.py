"""Google's Blaze detectors for faces, palms and bodies (Bazarevsky et al. 2019), which share one decoder."""

import copy
import math
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.session import InferenceSession
from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, sigmoid
from lookonce.geometry.boxes import make_boxes
from lookonce.geometry.nms import weighted_nms
from lookonce.models.base import NetworkInput
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.detector import Candidates, Detector
from lookonce.models.fixed_point_sampling import FullImageAffine
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec

#: The (width, height) aspect ratios of common video formats.
_VIDEO_ASPECT_RATIOS = ((16, 12), (16, 9))
#: The padding is trimmed to no less than this fraction of the input size, which limits the number of resized networks.
_MIN_INPUT_FRACTION = 2 / 3
#: An object that is wider than the input size divided by this counts as large.
_LARGE_OBJECT_DIVISOR = 5
_MIN_PROBABILITY = 1e-9


class AnchorLayout(NamedTuple):
    """The input and the anchors of one Blaze network.

    Attributes:
        input_size: The side of the published network's square input.
        black_value: The input value for black. White is 1.
        levels: The stride of each feature map, and its number of anchors for each cell.
        size_multiple: The padding beside an image is trimmed to a multiple of this. It is below `input_size` only for
            networks whose resized copies initialize quickly.
    """

    input_size: int
    black_value: float
    levels: tuple[tuple[int, int], ...]
    size_multiple: int


SHORT_RANGE_FACES = AnchorLayout(128, -1.0, ((8, 2), (16, 6)), size_multiple=128)
FULL_RANGE_FACES = AnchorLayout(192, -1.0, ((4, 1),), size_multiple=192)
PALMS = AnchorLayout(192, 0.0, ((8, 2), (16, 6)), size_multiple=32)
BODIES = AnchorLayout(224, -1.0, ((8, 2), (16, 2), (32, 6)), size_multiple=224)


class RawDetections(NamedTuple):
    """The output of a Blaze detector after weighted NMS, in image pixels and by descending score.

    Attributes:
        boxes: (n, 4).
        scores: (n,).
        points: (n, keypoints, 2).
        large_object_score: The highest score, however low, of any anchor wider than a fifth of the input.
    """

    boxes: FloatArray
    scores: FloatArray
    points: FloatArray
    large_object_score: float


class BlazeSession(InferenceSession):
    """A Blaze network that takes several input sizes, with a resized copy of the network for each."""

    def __init__(self, content: bytes, layout: AnchorLayout) -> None:
        self._content = content
        self.layout = layout
        self._sessions_by_size: dict[tuple[int, int], LiteRTSession] = {}

    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        height, width = inputs[0].shape[:2]
        return self._get_session(width, height)(*inputs, **named_inputs)

    def prepare(self, worker_count: int, thread_count: int) -> None:
        for width, height in _VIDEO_ASPECT_RATIOS:
            input_size = self.compute_input_size(width, height, width / self.layout.input_size)
            self._get_session(*input_size).prepare(worker_count, thread_count)

    def compute_input_size(self, width: int, height: int, scale: float) -> tuple[int, int]:
        """Return the input width and height for an image with `scale` pixels for each input pixel."""
        min_length = self.layout.input_size * _MIN_INPUT_FRACTION
        multiple = self.layout.size_multiple
        input_width, input_height = (
            math.ceil(max(length / scale, min_length) / multiple - 1e-6) * multiple for length in (width, height)
        )
        return input_width, input_height

    def _get_session(self, width: int, height: int) -> LiteRTSession:
        if (width, height) not in self._sessions_by_size:
            from lookonce.backends.tflite_edits import resize_input  # LiteRT's schema is slow to import.

            is_published_size = width == height == self.layout.input_size
            content = self._content if is_published_size else resize_input(self._content, width, height)
            self._sessions_by_size.setdefault((width, height), LiteRTSession(content, self.layout.black_value, 1.0))
        return self._sessions_by_size[width, height]


class BlazeDetector:
    """A Blaze network with its preprocessing and decoding, as the first stage of a cascade or of `BlazeFace`."""

    def __init__(self, path: Path, layout: AnchorLayout) -> None:
        self.session = BlazeSession(path.read_bytes(), layout)
        self._transform_class = Affine

    def with_mediapipe_sampling(self) -> BlazeDetector:
        """Return a detector that samples as MediaPipe does: a full square in fixed point, for any image shape."""
        layout = self.session.layout
        detector = copy.copy(self)
        detector.session = copy.copy(self.session)  # The copies share their networks.
        detector.session.layout = layout._replace(size_multiple=layout.input_size)
        detector._transform_class = FullImageAffine
        return detector

    def __call__(
        self, image: ImageSource, threshold: float, iou_threshold: float, zoom_out: float = 1.0
    ) -> RawDetections:
        """Return the detections in `image`. The arguments are those of `preprocess` and `decode`."""
        network_input = self.preprocess(image, zoom_out)
        return self.decode(self.session(*network_input.tensors), network_input, threshold, iou_threshold)

    def preprocess(self, image: ImageSource, zoom_out: float = 1.0) -> NetworkInput:
        """Center the full image on black, `zoom_out` times smaller than would fit."""
        height, width = image.shape[:2]
        scale = max(height, width) * zoom_out / self.session.layout.input_size
        input_width, input_height = self.session.compute_input_size(width, height, scale)
        left = (width - input_width * scale) / 2
        top = (height - input_height * scale) / 2
        input_to_image = self._transform_class(np.array([[scale, 0, left], [0, scale, top]]))
        return NetworkInput((input_to_image.crop(image, input_width, input_height),), width, height, (input_to_image,))

    def decode(
        self, outputs: list[Array], network_input: NetworkInput, threshold: float, iou_threshold: float
    ) -> RawDetections:
        """Return the detections that reach `threshold`, after weighted NMS at `iou_threshold`."""
        layout = self.session.layout
        (regressions,), (logits,) = outputs
        logits = logits[:, 0].astype(np.float64)
        pair_count = regressions.shape[1] // 2  # The (x, y) pairs are the center, the size, then the keypoints.
        is_large = regressions[:, 2] > layout.input_size / _LARGE_OBJECT_DIVISOR
        large_object_score = float(sigmoid(logits.max(where=is_large, initial=-100.0)))

        probability = min(max(threshold, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
        indices = np.flatnonzero(logits >= math.log(probability / (1 - probability)))
        if not len(indices):
            return RawDetections(np.zeros((0, 4)), np.zeros(0), np.zeros((0, pair_count - 2, 2)), large_object_score)
        indices = indices[(regressions[indices, 2:4] > 0).all(axis=1)]
        pairs = regressions[indices].reshape(-1, pair_count, 2)
        input_height, input_width = network_input.tensors[0].shape[:2]
        anchors = _generate_anchors(input_width, input_height, layout.levels)[indices]
        boxes = make_boxes(anchors + pairs[:, 0], pairs[:, 1])
        points = (anchors[:, None] + pairs[:, 2:]).reshape(-1, 2 * pair_count - 4)
        scores, merged = weighted_nms(boxes, sigmoid(logits[indices]), np.hstack([boxes, points]), iou_threshold)
        merged = network_input.transforms[0].transform_points(merged.reshape(-1, pair_count, 2))
        return RawDetections(merged[:, :2].reshape(-1, 4), scores, merged[:, 2:], large_object_score)


@cache
def _generate_anchors(width: int, height: int, levels: tuple[tuple[int, int], ...]) -> FloatArray:
    """Return the (anchors, 2) centers in input pixels."""
    centers = []
    for stride, anchor_count in levels:
        grid = (np.indices((height // stride, width // stride, anchor_count)) + 0.5) * stride
        centers.append(grid[1::-1].reshape(2, -1).T)
    return np.concatenate(centers)


class BlazeFace(Detector):
    """The short-range and full-range face detectors, with six keypoints."""

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        layout = SHORT_RANGE_FACES if spec.input_size == SHORT_RANGE_FACES.input_size else FULL_RANGE_FACES
        self._detector = BlazeDetector(files["network"], layout)
        super().__init__(spec, files, self._detector.session)

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(accepts_lazy_images=True, exposes_candidates=True)

    def with_mediapipe_sampling(self) -> Self:
        """Return a predictor that samples its input as MediaPipe does."""
        predictor = copy.copy(self)
        predictor._detector = self._detector.with_mediapipe_sampling()
        predictor.session = predictor._detector.session
        return predictor

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        return self._detector.preprocess(image)

    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        boxes, scores, points, _ = self._detector.decode(outputs, network_input, options.threshold, options.iou or 0.0)
        return Candidates(boxes, scores, np.zeros(len(scores), np.intp), points)
