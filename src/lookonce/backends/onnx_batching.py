"""Conversion of an ONNX graph for one image to a fixed batch size, and verification of the result."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from lookonce.geometry.arrays import Array

type ForwardFunction = Callable[[Array], list[Array]]

#: The index of the shape input of these operators, in which exporters often hard-code a batch size of 1.
_SHAPE_INPUT_INDICES = {"Reshape": 1, "Resize": 3}
#: The fraction of values that must match. A graph that sorts its rows may swap rows with nearly equal scores.
_MIN_MATCHING_FRACTION = 0.9


def specialize_input_shape(content: bytes, shape: Sequence[int]) -> bytes:
    """Return the single-input graph `content` with a static input `shape`, whose first axis is the batch.

    For a batch size above 1, check the result with `verify_batched_outputs`.
    """
    model = ModelProto.FromString(content)
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    (graph_input,) = (value for value in graph.input if value.name not in constants)
    for dimension, length in zip(graph_input.type.tensor_type.shape.dim, shape, strict=False):
        dimension.dim_value = length
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    if shape[0] > 1:
        _replace_hard_coded_batch_size(graph, graph_input.name, constants, shape[0])
    return bytes(model.SerializeToString())


def _replace_hard_coded_batch_size(
    graph: GraphProto, input_name: str, constants: dict[str, TensorProto], batch_size: int
) -> None:
    batched_names = {input_name}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            constants[node.output[0]] = node.attribute[0].t
        if batched_names.isdisjoint(node.input) or node.op_type == "Shape":
            continue
        batched_names.update(node.output)
        index = _SHAPE_INPUT_INDICES.get(node.op_type, len(node.input))
        if index < len(node.input) and node.input[index] in constants:
            target_shape = numpy_helper.to_array(constants[node.input[index]])
            if target_shape[:1].tolist() == [1]:
                name = f"{node.output[0]}_batch"
                node.input[index] = name
                graph.initializer.append(numpy_helper.from_array(np.append(batch_size, target_shape[1:]), name))


def uses_batch_statistics(content: bytes) -> bool:
    """Return whether a BatchNormalization node is in training mode, so that the images of a batch affect each other."""
    if b"training_mode" not in content:
        return False
    nodes = ModelProto.FromString(content).graph.node
    return any(attribute.name == "training_mode" and attribute.i for node in nodes for attribute in node.attribute)


def verify_batched_outputs(
    forward_single: ForwardFunction, forward_batch: ForwardFunction, example: Array, batch_size: int
) -> bool:
    """Return whether `forward_batch` matches `forward_single` on shifted and dimmed copies of `example`."""
    samples = []
    for index in range(batch_size):
        shifted = np.roll(example, (7 * index, 11 * index, 13 * index), axis=(1, 2, 3))
        samples.append((shifted * (1 - 0.5 * index / batch_size)).astype(example.dtype))
    expected_outputs = [np.concatenate(outputs) for outputs in zip(*map(forward_single, samples), strict=True)]
    actual_outputs = forward_batch(np.concatenate(samples))

    is_distinguishable = np.zeros(batch_size, bool)
    for expected, actual in zip(expected_outputs, actual_outputs, strict=True):
        if len(expected) != batch_size or expected.shape != actual.shape:
            return False
        # Only the values that differ between neighboring samples can reveal that samples were mixed.
        is_informative = ~_compare_samples(expected, np.roll(expected, 1, axis=0))
        mismatch_counts = (~_compare_samples(expected, actual)).sum(axis=1)
        if (mismatch_counts > (1 - _MIN_MATCHING_FRACTION) * is_informative.sum(axis=1)).any():
            return False
        is_distinguishable |= is_informative.any(axis=1)
    return bool(is_distinguishable.all())


def _compare_samples(first: Array, second: Array) -> Array:
    """Return a (batch, values) mask of the values that are equal within the tolerance of their dtype."""
    tolerance = 2e-2 if first.dtype == np.float16 else 1e-3
    return np.isclose(first, second, rtol=tolerance, atol=tolerance / 100).reshape(len(first), -1)
