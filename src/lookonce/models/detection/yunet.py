"""YuNet (Wu et al. 2023), which detects faces of about 10 to 300 pixels, with five keypoints.

Larger faces are detected on an image pyramid, in which each level is a quarter of the size of the one before.
"""

from collections.abc import Mapping, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.geometry.affine import Affine, letterbox_image
from lookonce.geometry.arrays import Array, FloatArray, ImageSource
from lookonce.geometry.boxes import make_boxes
from lookonce.models.base import NetworkInput
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.detector import Candidates, Detector
from lookonce.models.grids import STRIDES, build_dynamic_size_graph, get_grid_cells
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec

if TYPE_CHECKING:
    from lookonce.models.tracing.box_ops import TracedDetections
    from lookonce.models.tracing.context import ExportContext
    from lookonce.models.tracing.tracer import TracedTensor

#: At this input size even a face that fills the image is within the network's range, so the pyramid ends.
OVERVIEW_SIZE = 320
#: The network mistakes parts of larger faces for faces, so those are left to the next pyramid level.
MAX_FACE_SIZE = 240
_PYRAMID_FACTOR = 4
_KEYPOINT_COUNT = 5
_HEAD_NAMES = ("cls", "obj", "bbox", "kps")
_OUTPUT_NAMES = [f"{head}_{stride}" for head in _HEAD_NAMES for stride in STRIDES]


class Yunet(Detector):
    """A `NetworkInput` has one tensor for each pyramid level, and `forward` concatenates the levels' output lists."""

    attribution = "YuNet, Copyright (c) 2020 Shiqi Yu."

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        self._graph_path = build_dynamic_size_graph(spec.weights["network"], files["network"])
        super().__init__(spec, files, OnnxSession(self._graph_path, _OUTPUT_NAMES))

    @classmethod
    def get_capabilities(cls, spec: ModelSpec) -> Capabilities:
        return Capabilities(
            supports_gpu=True,
            supports_batching=True,
            supports_export=True,
            accepts_lazy_images=True,
            exposes_candidates=True,
        )

    def preprocess(self, image: ImageSource, options: InferenceOptions) -> NetworkInput:
        height, width = image.shape[:2]
        sizes = [min(options.size, max(OVERVIEW_SIZE, height, width))]
        while sizes[-1] > OVERVIEW_SIZE:
            sizes.append(sizes[-1] // _PYRAMID_FACTOR)
        levels = [letterbox_image(image, size, multiple=STRIDES[-1]) for size in sizes]
        tensors = tuple(padded[None] for padded, _ in levels)
        return NetworkInput(tensors, width, height, tuple(input_to_image for _, input_to_image in levels))

    def forward(self, batch: Sequence[NetworkInput]) -> list[list[Array]]:
        samples = [(tensor,) for network_input in batch for tensor in network_input.tensors]
        level_outputs = iter(self.session.run_batch(samples))
        return [list(chain.from_iterable(islice(level_outputs, len(network_input.tensors)))) for network_input in batch]

    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        levels = []
        for level, (tensor, transform) in enumerate(zip(network_input.tensors, network_input.transforms, strict=True)):
            level_outputs = outputs[level * len(_OUTPUT_NAMES) : (level + 1) * len(_OUTPUT_NAMES)]
            cells = get_grid_cells(tensor.shape[2], tensor.shape[1])
            is_last_level = level == len(network_input.tensors) - 1
            levels.append(_decode_level(level_outputs, cells, transform, options.threshold, is_last_level))
        boxes, scores, points = map(np.concatenate, zip(*levels, strict=True))
        return Candidates(boxes, scores, np.zeros(len(scores), np.intp), points)

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections, trace_boxes, trace_grid_cells
        from lookonce.models.tracing.resize_ops import trace_image_size, trace_letterbox
        from lookonce.models.tracing.tracer import concatenate_tensors

        def append_level(size: TracedTensor, *previous_columns: TracedTensor) -> list[TracedTensor]:
            padded, scales = trace_letterbox(context.image, size)
            outputs = context.inline_network(self._graph_path, padded[None])
            cells = trace_grid_cells(trace_image_size(padded))
            class_scores, objectness, box_deltas, point_deltas = (
                concatenate_tensors([outputs[f"{head}_{stride}"][0] for stride in STRIDES]) for head in _HEAD_NAMES
            )
            scores = (class_scores.maximum(0).minimum(1) * objectness.maximum(0).minimum(1))[:, 0].apply("Sqrt")
            corners = cells[:, :2]
            strides = cells[:, 2:]
            box_sizes = box_deltas[:, 2:].apply("Exp") * strides
            is_last_level = size < OVERVIEW_SIZE + 1
            points = corners[:, None] + point_deltas.reshape(-1, _KEYPOINT_COUNT, 2) * strides[:, None]
            boxes = trace_boxes(corners + box_deltas[:, :2] * strides, box_sizes)
            candidates = TracedDetections(boxes, scores, class_scores.argmax(), points)
            keep_mask = (scores >= context.threshold) & (is_last_level | (box_sizes.reduce("Max", 1) < MAX_FACE_SIZE))
            columns = filter(None, candidates.filter(keep_mask).scale(scales))
            next_size = is_last_level.where(size * 0, size / _PYRAMID_FACTOR)
            return [next_size, *map(concatenate_tensors, zip(previous_columns, columns, strict=True))]

        first_size = trace_image_size(context.image).reduce("Max").maximum(OVERVIEW_SIZE).minimum(context.options.size)
        empty_columns = (
            np.zeros((0, 4), np.float32),
            np.zeros(0, np.float32),
            np.zeros(0, int),
            np.zeros((0, _KEYPOINT_COUNT, 2), np.float32),
        )
        _, *columns = context.tracer.add_while_loop(
            lambda size, *_: size > 0, append_level, first_size, *map(context.tracer.add_constant, empty_columns)
        )
        return context.postprocess_candidates(TracedDetections(*columns), self.class_names)


def _decode_level(
    outputs: list[Array], cells: FloatArray, input_to_image: Affine, threshold: float, is_last_level: bool
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the boxes, scores and keypoints of one pyramid level, in image pixels."""
    class_scores, objectness, box_deltas, point_deltas = (
        np.concatenate(outputs[start : start + len(STRIDES)], axis=1)[0]
        for start in range(0, len(outputs), len(STRIDES))
    )
    scores = np.sqrt(np.clip(class_scores[:, 0], 0, 1) * np.clip(objectness[:, 0], 0, 1))
    indices = np.flatnonzero(scores >= threshold)
    if not is_last_level:
        indices = indices[np.exp(box_deltas[indices, 2:].max(axis=1)) * cells[indices, 2] < MAX_FACE_SIZE]
    corners = cells[indices, :2]
    strides = cells[indices, 2:]
    boxes = make_boxes(corners + box_deltas[indices, :2] * strides, np.exp(box_deltas[indices, 2:]) * strides)
    points = corners[:, None] + point_deltas[indices].reshape(-1, _KEYPOINT_COUNT, 2) * strides[:, None]
    return input_to_image.transform_boxes(boxes), scores[indices], input_to_image.transform_points(points)
