"""YOLOX (Ge et al. 2021)."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.geometry.affine import letterbox_image
from lookonce.geometry.arrays import Array, ImageSource
from lookonce.geometry.boxes import make_boxes
from lookonce.models.base import NetworkInput
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.detector import Candidates, Detector
from lookonce.models.grids import PADDING_GRAY, STRIDES, build_dynamic_size_graph, get_grid_cells
from lookonce.models.options import InferenceOptions
from lookonce.registry.specs import ModelSpec

if TYPE_CHECKING:
    from lookonce.models.tracing.box_ops import TracedDetections
    from lookonce.models.tracing.context import ExportContext


class Yolox(Detector):
    """The network outputs a row for each cell: x, y, log width, log height, objectness and class scores."""

    attribution = "YOLOX, by Megvii Inc."

    def __init__(self, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        self._graph_path = build_dynamic_size_graph(spec.weights["network"], files["network"])
        super().__init__(spec, files, OnnxSession(self._graph_path))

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
        padded, input_to_image = letterbox_image(image, options.size, multiple=STRIDES[-1], fill=PADDING_GRAY)
        return NetworkInput((padded[None],), image.shape[1], image.shape[0], (input_to_image,))

    def decode(self, outputs: list[Array], network_input: NetworkInput, options: InferenceOptions) -> Candidates:
        _, input_height, input_width, _ = network_input.tensors[0].shape
        indices = np.flatnonzero(outputs[0][0, :, 4] >= options.threshold)  # A score is at most its objectness.
        predictions = outputs[0][0, indices]
        cells = get_grid_cells(input_width, input_height)[indices]
        centers = cells[:, :2] + predictions[:, :2] * cells[:, 2:]
        boxes = make_boxes(centers, np.exp(predictions[:, 2:4]) * cells[:, 2:])
        scores = predictions[:, 4] * predictions[:, 5:].max(axis=1)
        return Candidates(network_input.transforms[0].transform_boxes(boxes), scores, predictions[:, 5:].argmax(axis=1))

    def trace_decoder(self, context: ExportContext) -> TracedDetections:
        from lookonce.models.tracing.box_ops import TracedDetections, trace_boxes, trace_grid_cells
        from lookonce.models.tracing.resize_ops import trace_image_size, trace_letterbox

        input_size = context.tracer.add_constant(context.options.size)
        padded, scales = trace_letterbox(context.image, input_size, PADDING_GRAY)
        (output,) = context.inline_network(self._graph_path, padded[None]).values()
        predictions = output[0]
        cells = trace_grid_cells(trace_image_size(padded))
        centers = cells[:, :2] + predictions[:, :2] * cells[:, 2:]
        boxes = trace_boxes(centers, predictions[:, 2:4].apply("Exp") * cells[:, 2:])
        scores = predictions[:, 4] * predictions[:, 5:].reduce("Max", 1)
        candidates = TracedDetections(boxes, scores, predictions[:, 5:].argmax())
        return context.postprocess_candidates(candidates.scale(scales), self.class_names)
