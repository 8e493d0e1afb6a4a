"""In-memory edits to the inputs of an Ultralytics ONNX graph, and the limits that the graph has built in."""

from collections.abc import Mapping

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from lookonce.models.onnx_files import get_graph_inputs

# The names of the values that the edits add. They are copied into exported detectors.
_IMAGE_INPUT = "lookonce_pixels"
_FLOAT_IMAGE = "lookonce_levels"
_MAX_PIXEL_VALUE = "lookonce_white"
_NORMALIZED_IMAGE = "lookonce_shares"
_THRESHOLD_INPUT = "lookonce_threshold"
_CAST_THRESHOLD = "lookonce_least"

#: How many nodes upstream of a comparison the maximum class score is searched for.
_MAX_SCORE_SEARCH_DEPTH = 4


def convert_input_to_uint8(graph: GraphProto) -> None:
    """Make a graph that takes floats from 0 to 1 take uint8, so that Python copies a quarter of the bytes."""
    (graph_input,) = get_graph_inputs(graph)
    tensor_type = graph_input.type.tensor_type
    graph.initializer.append(numpy_helper.from_array(np.array(255, np.float32), _MAX_PIXEL_VALUE))
    nodes = [
        helper.make_node("Cast", [_IMAGE_INPUT], [_FLOAT_IMAGE], to=TensorProto.FLOAT),
        helper.make_node("Div", [_FLOAT_IMAGE, _MAX_PIXEL_VALUE], [_NORMALIZED_IMAGE]),
        helper.make_node("Cast", [_NORMALIZED_IMAGE], [graph_input.name], to=tensor_type.elem_type),
    ]
    for index, node in enumerate(nodes):
        graph.node.insert(index, node)
    graph_input.name = _IMAGE_INPUT
    tensor_type.elem_type = TensorProto.UINT8


def convert_threshold_to_input(graph: GraphProto) -> float | None:
    """If `graph` drops the rows that score below a constant, replace that constant with a scalar float32 input.

    Returns:
        The value of the constant, or None if the graph has no such constant and is unchanged.
    """
    producers = get_producers(graph)
    constants = _get_constants(graph)
    comparisons = [
        node
        for node in graph.node
        if node.op_type == "Greater"
        and len(node.input) > 1
        and node.input[1] in constants
        and _is_max_score(node.input[0], producers)
    ]
    if not comparisons:
        return None
    constant = constants[comparisons[0].input[1]]
    threshold = numpy_helper.to_array(constant)
    if threshold.size != 1:
        return None

    graph.input.append(helper.make_tensor_value_info(_THRESHOLD_INPUT, TensorProto.FLOAT, []))
    for comparison in comparisons:
        comparison.input[1] = _CAST_THRESHOLD
    graph.node.insert(0, helper.make_node("Cast", [_THRESHOLD_INPUT], [_CAST_THRESHOLD], to=constant.data_type))
    return round(threshold.item(), 3)


def get_max_top_k(graph: GraphProto) -> int:
    """Return the largest constant `k` of a TopK node, or 0. The graph fails on an input with fewer grid cells."""
    constants = _get_constants(graph)
    k_names = [name for node in graph.node if node.op_type == "TopK" for name in node.input[1:]]
    k_arrays = [numpy_helper.to_array(constants[name]) for name in k_names if name in constants]
    return max((int(k.max(initial=0)) for k in k_arrays), default=0)


def get_producers(graph: GraphProto) -> dict[str, NodeProto]:
    """Return the node that outputs each value, by the name of the value."""
    return {name: node for node in graph.node for name in node.output}


def _is_max_score(name: str, producers: Mapping[str, NodeProto]) -> bool:
    """Return whether a ReduceMax is reached by following first inputs upstream from the value `name`."""
    for _ in range(_MAX_SCORE_SEARCH_DEPTH):
        node = producers.get(name)
        if node is None or not node.input:
            return False
        if node.op_type == "ReduceMax":
            return True
        name = node.input[0]
    return False


def _get_constants(graph: GraphProto) -> dict[str, TensorProto]:
    """Return the outputs of Constant nodes and the initializers, by name."""
    constants: dict[str, TensorProto] = {}
    for node in graph.node:
        if node.op_type == "Constant":
            for attribute in node.attribute:
                if attribute.name == "value":
                    constants |= dict.fromkeys(node.output, attribute.t)
    return constants | {tensor.name: tensor for tensor in graph.initializer}
