"""A detector as one ONNX graph, from an image and a threshold to final rows."""

import numpy as np
import onnx

from lookonce.models.importers.exported_detector import CROWDED_OUTPUT
from lookonce.models.model import Model
from lookonce.models.tracing.context import ExportContext
from lookonce.models.tracing.tracer import GraphTracer, TensorShape, TracedTensor


def get_exported_classes(model: Model) -> tuple[str, ...]:
    """Return the classes that the export of `model` outputs, in the order of their indices."""
    only = model.options.only
    return tuple(name for name in model.spec.classes if only is None or name in only)


def build_detector_graph(model: Model) -> onnx.ModelProto:
    """Return the graph of a model that has `capabilities.supports_export`."""
    tracer = GraphTracer()
    image = tracer.add_input("pixels", np.uint8, ["height", "width", "channels"])
    context = ExportContext(tracer, image, tracer.add_input("threshold", np.float32, []), model.options)
    detections = model.predictor.trace_decoder(context)
    exported_indices = np.cumsum(np.isin(model.spec.classes, get_exported_classes(model)), dtype=np.int32) - 1
    outputs: dict[str, tuple[TracedTensor, TensorShape]] = {
        "boxes": (detections.boxes, ["rows", 4]),
        "scores": (detections.scores, ["rows"]),
        "classes": (tracer.add_constant(exported_indices)[detections.classes], ["rows"]),
    }
    if detections.points:
        outputs["points"] = (detections.points, ["rows", "points", 2])
    if context.is_crowded:
        outputs[CROWDED_OUTPUT] = (context.is_crowded, [])
    return tracer.build_model(outputs)
