"""A complete model family in one module: a detector of bright 32x32 cells, whose network is one pooling layer."""

import hashlib

import numpy as np
from onnx import TensorProto, helper

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.geometry.affine import letterbox_image
from lookonce.models.base import NetworkInput
from lookonce.models.capabilities import Capabilities
from lookonce.models.detection.detector import Candidates, Detector
from lookonce.models.grids import get_grid_cells
from lookonce.models.tracing.box_ops import TracedDetections, trace_grid_cells
from lookonce.models.tracing.resize_ops import trace_image_size, trace_letterbox
from lookonce.models.tracing.tracer import concatenate_tensors
from lookonce.registry.specs import ModelSpec, UrlFile

CELL_SIZE = 32
INPUT_SIZE = 256


class BrightCellDetector(Detector):
    """The network outputs the mean brightness of each cell, from 0 to 1."""

    attribution = "A toy."

    def __init__(self, spec, files):
        super().__init__(spec, files, OnnxSession(files["network"]))

    @classmethod
    def get_capabilities(cls, spec):
        return Capabilities(supports_gpu=True, supports_batching=True, supports_export=True, exposes_candidates=True)

    def preprocess(self, image, options):
        padded, input_to_image = letterbox_image(image, options.size, multiple=CELL_SIZE)
        return NetworkInput((padded[None],), image.shape[1], image.shape[0], (input_to_image,))

    def decode(self, outputs, network_input, options):
        _, input_height, input_width, _ = network_input.tensors[0].shape
        cells = get_grid_cells(input_width, input_height)
        corners = cells[cells[:, 2] == CELL_SIZE, :2]
        boxes = network_input.transforms[0].transform_boxes(np.hstack([corners, corners + CELL_SIZE]))
        return Candidates(boxes, outputs[0][0], np.zeros(len(boxes), np.intp))

    def trace_decoder(self, context):
        padded, scales = trace_letterbox(context.image, context.tracer.add_constant(context.options.size))
        scores = context.inline_network(self.files["network"], padded[None])["brightness"][0]
        cells = trace_grid_cells(trace_image_size(padded))
        corners = cells[cells[:, 2].equal(CELL_SIZE).flatnonzero()][:, :2]
        boxes = concatenate_tensors([corners, corners + CELL_SIZE], axis=1)
        candidates = TracedDetections(boxes, scores, scores.astype(np.int64) * 0)
        return context.postprocess_candidates(candidates.scale(scales), self.class_names)


def write_toy_weights(directory):
    """Write the network into `directory`, and return the spec of the model "toy-cells"."""
    nodes = [
        helper.make_node("Cast", ["rgb"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["channels_first"], perm=[0, 3, 1, 2]),
        helper.make_node(
            "AveragePool", ["channels_first"], ["pooled"], kernel_shape=[CELL_SIZE] * 2, strides=[CELL_SIZE] * 2
        ),
        helper.make_node("ReduceMean", ["pooled"], ["gray"], axes=[1]),
        helper.make_node("Flatten", ["gray"], ["flat"]),
        helper.make_node("Div", ["flat", "white"], ["brightness"]),
    ]
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("rgb", TensorProto.UINT8, [1, "height", "width", 3])],
        [helper.make_tensor_value_info("brightness", TensorProto.FLOAT, [1, "cells"])],
        [helper.make_tensor("white", TensorProto.FLOAT, [], [255])],
    )
    content = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9).SerializeToString()
    (directory / "toy.onnx").write_bytes(content)
    weights = UrlFile("toy.onnx", len(content), hashlib.sha256(content).hexdigest(), "http://127.0.0.1")
    return ModelSpec(
        "toy-cells",
        {"network": weights},
        task="objects",
        family="toy",
        license="CC0-1.0",
        classes=("cell",),
        threshold=0.9,
        iou=0.5,
        input_size=INPUT_SIZE,
        measured_accuracy="exact",
    )


def draw_white_boxes(boxes, size=INPUT_SIZE):
    image = np.zeros((size, size, 3), np.uint8)
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right] = 255
    return image
