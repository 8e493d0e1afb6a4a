"""MediaPipe's object detectors: EfficientDet-Lite (Tan et al. 2020), and other SSDs that their metadata describes."""

import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from lookonce.backends.litert import LiteRTSession
from lookonce.backends.tflite_edits import select_outputs
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, sigmoid
from lookonce.geometry.boxes import make_boxes
from lookonce.models.base import NetworkInput
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.detector import Candidates, Detector
from lookonce.models.fixed_point_sampling import resize_fixed_point
from lookonce.models.graphs.tflite_metadata import TFLiteFile
from lookonce.models.options import InferenceOptions
from lookonce.models.postprocessing import warn_if_output_is_full
from lookonce.registry.specs import ModelSpec

#: The metadata's names for the outputs, by output count, in the order that applies if the metadata has none.
_OUTPUT_ROLES = {2: ["location", "score"], 4: ["location", "category", "score", "number of detections"]}
_NMS_OPERATOR = "TFLite_Detection_PostProcess"
_MIN_PROBABILITY = 1e-30


def get_detector_incompatibility(file: TFLiteFile) -> str | None:
    """Return the reason why `file` cannot run as an object detector, as a clause, or None if it can."""
    if len(file.inputs) != 1 or len(file.inputs[0].shape) != 4 or file.inputs[0].shape[::3] != (1, 3):
        return "it should take one image of 1 x height x width x 3"
    if len(file.outputs) not in _OUTPUT_ROLES:
        return "it should have two or four outputs"
    if unknown_operators := file.custom_operators - {_NMS_OPERATOR}:
        return f"it needs the operator {min(unknown_operators)}"
    input_dtype = file.inputs[0].dtype
    if input_dtype != "uint8" and (input_dtype != "float32" or file.normalization is None):
        return "it should take uint8 values, or have metadata that says how to normalize them"
    if not any(get_slot_class_names(file)):
        return "it should have metadata with labels"
    if file.is_calibrated:
        return "its scores should need no calibration"
    if len(file.outputs) == 4:  # The shapes of these outputs are unknown until the network runs.
        return None if _NMS_OPERATOR in file.custom_operators else "it should end in non-maximum suppression"
    box_shape, score_shape = (file.outputs[index].shape[1:] for index in _get_output_order(file))
    has_decoding = file.decoding is not None and file.decoding.scales.all()
    anchor_count = len(file.decoding.anchors) if file.decoding and has_decoding else None
    if box_shape != (anchor_count, 4) or score_shape != (anchor_count, len(file.labels)):
        return "its metadata should have an anchor for each box and a label for each score"
    return None


def get_slot_class_names(file: TFLiteFile) -> list[str | None]:
    """Return the class name of each score slot, or None for an unused slot."""
    names = [None if label in ("???", "") else label for label in file.labels]
    if names[:1] == ["background"]:  # MediaPipe Model Maker reserves slot 0.
        names[0] = None
    return names


def _get_output_order(file: TFLiteFile) -> list[int]:
    roles = _OUTPUT_ROLES[len(file.outputs)]
    declared_roles = file.output_roles
    if sorted(declared_roles) != sorted(roles):
        return list(range(len(roles)))
    return [declared_roles.index(role) for role in roles]


class SingleShotDetector(Detector):
    """A `.tflite` detector with MediaPipe's metadata.

    Attributes:
        input_size: The width and height of the network's input.
    """

    session: LiteRTSession

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        file = TFLiteFile(files["network"].read_bytes())
        # Nearly all of what may be millions of scores are discarded, so they are compared before dequantization.
        content = select_outputs(file.content, _get_output_order(file), quantized=len(file.outputs) == 2)
        super().__init__(spec, files, LiteRTSession(content))
        self._file = file
        self.input_size = file.inputs[0].shape[2:0:-1]
        self._normalization = None if file.inputs[0].dtype == "uint8" else file.normalization
        self._slot_classes = np.array([spec.classes.index(name) if name else -1 for name in get_slot_class_names(file)])

    def with_class_mask(self, class_mask: Sequence[bool]) -> Self:
        """Return a predictor for the classes in `class_mask`. Unlike with `only`, the others take no anchors."""
        predictor = copy.copy(self)
        predictor._slot_classes = np.where(np.take(class_mask, self._slot_classes), self._slot_classes, -1)
        return predictor

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        tensor = resize_fixed_point(image, *self.input_size)
        if self._normalization:
            mean, std = self._normalization
            tensor = (tensor - mean) / std
        return NetworkInput((tensor,), image.shape[1], image.shape[0])


class EfficientDet(SingleShotDetector):
    """The network outputs (anchors, 4) box deltas and (anchors, slots) scores, which may be quantized."""

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(accepts_lazy_images=True, exposes_candidates=True)

    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        assert self._file.decoding
        anchors, delta_scales, has_log_sizes, has_logits = self._file.decoding
        (raw_deltas,), (raw_scores,) = outputs
        (delta_step, delta_zero), (score_step, score_zero) = (
            (step or 1.0, zero_point) for step, zero_point in self.session.output_quantization
        )

        threshold = options.threshold
        if has_logits:
            threshold = math.log(max(threshold, _MIN_PROBABILITY) / max(1 - threshold, _MIN_PROBABILITY))
        raw_threshold = threshold / score_step + score_zero
        if raw_scores.dtype.kind != "f":
            limits = np.iinfo(raw_scores.dtype)
            raw_threshold = min(max(math.ceil(raw_threshold), limits.min), limits.max)
        indices = np.flatnonzero(raw_scores.ravel() >= raw_threshold) // raw_scores.shape[1]
        indices = indices[np.diff(indices, prepend=-1) > 0]
        slot_scores = np.where(self._slot_classes >= 0, raw_scores[indices].astype(np.float32), -np.inf)
        scores = (slot_scores.max(axis=1).astype(np.float64) - score_zero) * score_step

        xywh_deltas = raw_deltas[indices][:, [1, 0, 3, 2]].astype(np.float64)
        deltas: FloatArray = (xywh_deltas - delta_zero) * delta_step / delta_scales
        anchor_sizes = anchors[indices, 2:]
        size_factors = np.exp(deltas[:, 2:]) if has_log_sizes else deltas[:, 2:]
        boxes = make_boxes(anchors[indices, :2] + deltas[:, :2] * anchor_sizes, size_factors * anchor_sizes)
        return Candidates(
            boxes * ((network_input.width, network_input.height) * 2),
            sigmoid(scores) if has_logits else scores,
            self._slot_classes[slot_scores.argmax(axis=1)],
        )


class SsdWithNms(SingleShotDetector):
    """The older format, whose network ends in NMS and outputs a short list of final boxes."""

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(nms="in_graph", accepts_lazy_images=True)

    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        boxes, slots, scores, count = (output[0] for output in outputs)
        warn_if_output_is_full(self.name, scores[: int(count)], len(scores), options.threshold)
        classes = np.append(self._slot_classes, -1).take(slots[: int(count)].astype(np.intp), mode="clip")
        indices = np.flatnonzero(classes >= 0)
        boxes = boxes[indices][:, self._file.box_order].astype(np.float64)
        return Candidates(boxes * ((network_input.width, network_input.height) * 2), scores[indices], classes[indices])
