"""The state that `Predictor.trace_decoder` receives."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lookonce.geometry.arrays import Array
from lookonce.models.model_files import read_model_file
from lookonce.models.onnx_files import read_graph
from lookonce.models.options import InferenceOptions
from lookonce.models.tracing.box_ops import TracedDetections
from lookonce.models.tracing.resize_ops import trace_image_size
from lookonce.models.tracing.tracer import GraphTracer, TracedTensor


@dataclass
class ExportContext:
    """The graph of an exported detector, with its inputs.

    Attributes:
        tracer: The graph under construction.
        image: The (height, width, 3 or 4) uint8 RGB input.
        threshold: The scalar float32 input for the minimum score.
        options: The options that are built into the graph.
        is_crowded: Set by a network with a fixed number of rows: a scalar that is true if it may have run out of them.
    """

    tracer: GraphTracer
    image: TracedTensor
    threshold: TracedTensor
    options: InferenceOptions
    is_crowded: TracedTensor | None = None

    def inline_network(self, path: Path, *inputs: TracedTensor) -> dict[str, TracedTensor]:
        """Copy the ONNX file at `path` into the graph, and return its outputs by name."""
        return self.tracer.inline_network(read_graph(path, read_model_file(path))[0], *inputs)

    def filter_detections(self, detections: TracedDetections, class_names: Array) -> TracedDetections:
        """Trace `postprocessing.get_keep_mask`. `class_names` has the name of each class index."""
        keep_mask = detections.scores >= self.threshold
        if self.options.only is not None:
            keep_mask &= self.tracer.add_constant(np.isin(class_names, self.options.only))[detections.classes]
        return detections.filter(keep_mask)

    def postprocess_candidates(self, candidates: TracedDetections, class_names: Array) -> TracedDetections:
        """Trace the filtering, clipping and suppression of `Detector.postprocess`."""
        detections = self.filter_detections(candidates, class_names).clip(trace_image_size(self.image))
        return detections.apply_nms(self.options.iou, len(class_names))
