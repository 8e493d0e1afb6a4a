"""The rewrite of Split and Concat nodes."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.models.importers.yolo_optimizer import optimize_yolo_graph


def build_yolo_block(rng):
    """Return a model with one Split, a Concat before a 1x1 convolution, and a Concat before a 3x3 convolution."""
    nodes = []
    initializers = {"split_sizes": np.array([4, 4]), "scales": np.float32([1, 1, 2, 2])}

    def add_node(op_type, *inputs, **attributes):
        output = f"value{len(nodes)}"
        nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def add_conv_silu(features, input_channels, output_channels, kernel_size=1, **attributes):
        weights = f"weights{len(nodes)}"
        bias = f"bias{len(nodes)}"
        weights_shape = (output_channels, input_channels, kernel_size, kernel_size)
        initializers[weights] = rng.normal(0, 0.3, weights_shape).astype(np.float32)
        initializers[bias] = rng.normal(0, 0.3, output_channels).astype(np.float32)
        conv = add_node("Conv", features, weights, bias, pads=[kernel_size // 2] * 4, **attributes)
        return add_node("Mul", conv, add_node("Sigmoid", conv))

    stem = add_conv_silu("input", 3, 8)
    nodes.append(helper.make_node("Split", [stem, "split_sizes"], ["first", "second"], axis=1))
    upsampled = add_node("Resize", add_conv_silu("second", 4, 6, 3, strides=[2, 2]), "", "scales", mode="nearest")
    residual = add_node("Add", "second", add_conv_silu("second", 4, 4, 3))
    fused = add_conv_silu(add_node("Concat", "first", upsampled, residual, axis=1), 14, 5)
    output = add_conv_silu(add_node("Concat", fused, "first", axis=1), 9, 2, 3)
    graph = helper.make_graph(
        nodes,
        "block",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in initializers.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_optimize_removes_copies_and_preserves_the_output():
    rng = np.random.default_rng(0)
    model = build_yolo_block(rng)
    images = rng.random((1, 3, 8, 12), np.float32)
    (expected,) = OnnxSession(model.SerializeToString())(images)
    assert expected.std() > 0.1

    optimize_yolo_graph(model.graph)

    assert [node.op_type for node in model.graph.node if node.op_type in ("Split", "Concat")] == ["Concat"]
    (actual,) = OnnxSession(model.SerializeToString())(images)
    assert actual == pytest.approx(expected, abs=1e-5)
