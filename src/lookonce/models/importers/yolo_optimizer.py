"""Removes the Split and Concat nodes around the 1x1 convolutions of YOLO's blocks, and with them their copies.

The weights are unchanged. Only the order of additions changes, which moves a score by a few millionths.
"""

import itertools
from collections import Counter
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from lookonce.geometry.arrays import Array
from lookonce.models.importers.yolo_graph import get_producers

#: The axis of the channels in a feature map.
_CHANNEL_AXIS = 1
# The axes of a convolution's weights.
_OUTPUT_CHANNEL_AXIS = 0
_INPUT_CHANNEL_AXIS = 1

#: In YOLO, the output of these has as many channels as the first input.
_CHANNEL_PRESERVING_OP_TYPES = ("Mul", "Add", "Sigmoid", "Resize", "MaxPool")
_MAX_CHANNEL_SEARCH_DEPTH = 32


def optimize_yolo_graph(graph: GraphProto) -> None:
    """Rewrite `graph` in place. Patterns that do not match exactly are left as they are."""
    has_subgraph = any(attribute.HasField("g") for node in graph.node for attribute in node.attribute)
    if has_subgraph:  # A branch or a loop can use any value without listing it as an input.
        return
    rewriter = _ConvolutionRewriter(graph)
    nodes: list[NodeProto] = []
    for node in graph.node:
        nodes += rewriter.rewrite_split(node) or rewriter.rewrite_concat(node) or [deepcopy(node)]

    used_names = _find_used_values(graph, nodes)
    del graph.node[:]
    graph.node.extend(node for node in nodes if not used_names.isdisjoint(node.output))
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name not in used_names:
            del graph.initializer[index]


def _find_used_values(graph: GraphProto, nodes: list[NodeProto]) -> set[str]:
    """Return the names of the inputs and outputs of `graph`, and of every value that they depend on in `nodes`."""
    dependencies = {name: node.input for node in nodes for name in node.output}
    used_names = set()
    pending_names = [value.name for value in (*graph.input, *graph.output)]
    while pending_names:
        name = pending_names.pop()
        if name not in used_names:
            used_names.add(name)
            pending_names += dependencies.get(name, ())
    return used_names


class _ConvolutionRewriter:
    """Creates replacement nodes, and adds the slices of weights that they need to the graph."""

    def __init__(self, graph: GraphProto) -> None:
        self._graph = graph
        self._name_counter = itertools.count()
        self._producers = get_producers(graph)
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._use_counts = Counter(name for node in graph.node for name in node.input)

    def rewrite_split(self, split: NodeProto) -> list[NodeProto] | None:
        """Replace `Split(SiLU(Conv(x)))` with one `SiLU(Conv(x))` for each output. Return None for any other node."""
        if split.op_type != "Split" or not _is_along_channels(split) or self._use_counts[split.input[0]] != 1:
            return None
        conv = self._find_conv_before_silu(split.input[0])
        channel_counts = [self._infer_channel_count(name) for name in split.output]
        if conv is None or not self._is_pointwise_conv(conv):
            return None
        if not self._is_partition(channel_counts, conv, _OUTPUT_CHANNEL_AXIS):
            return None

        weight_names = self._split_initializer(conv.input[1], channel_counts, _OUTPUT_CHANNEL_AXIS)
        bias_names = self._split_initializer(conv.input[2], channel_counts, _OUTPUT_CHANNEL_AXIS)
        nodes = []
        for output, weights, bias in zip(split.output, weight_names, bias_names, strict=True):
            conv_output = self._create_name()
            sigmoid_output = self._create_name()
            nodes += [
                helper.make_node("Conv", [conv.input[0], weights, bias], [conv_output]),
                helper.make_node("Sigmoid", [conv_output], [sigmoid_output]),
                helper.make_node("Mul", [conv_output, sigmoid_output], [output]),
            ]
        return nodes

    def rewrite_concat(self, conv: NodeProto) -> list[NodeProto] | None:
        """Replace `Conv(Concat(inputs))` with the sum of one `Conv` for each input. Return None for any other node."""
        if not self._is_pointwise_conv(conv):
            return None
        concat = self._get_producer(conv.input[0], "Concat")
        if concat is None or not _is_along_channels(concat) or self._use_counts[conv.input[0]] != 1:
            return None
        channel_counts = [self._infer_channel_count(name) for name in concat.input]
        if not self._is_partition(channel_counts, conv, _INPUT_CHANNEL_AXIS):
            return None

        weight_names = self._split_initializer(conv.input[1], channel_counts, _INPUT_CHANNEL_AXIS)
        nodes = self._make_conv_nodes(concat.input[0], [weight_names[0], conv.input[2]])  # The bias is added once.
        for input_name, weights in zip(concat.input[1:], weight_names[1:], strict=True):
            partial_sum = nodes[-1].output[0]
            nodes += self._make_conv_nodes(input_name, [weights])
            nodes.append(helper.make_node("Add", [nodes[-1].output[0], partial_sum], [self._create_name()]))
        nodes[-1].output[0] = conv.output[0]
        return nodes

    def _make_conv_nodes(self, input_name: str, parameter_names: list[str]) -> list[NodeProto]:
        """Convolve `input_name`. If it is an upsampled value, convolve at the low resolution and then upsample."""
        output = self._create_name()
        resize = self._get_producer(input_name, "Resize")
        if resize is None or not self._is_nearest_2x_upsampling(resize):
            return [helper.make_node("Conv", [input_name, *parameter_names], [output])]
        low_resolution_output = self._create_name()
        return [
            helper.make_node("Conv", [resize.input[0], *parameter_names], [low_resolution_output]),
            helper.make_node("Resize", [low_resolution_output, *resize.input[1:]], [output], **_get_attributes(resize)),
        ]

    def _infer_channel_count(self, name: str) -> int:
        """Return the number of channels of the value `name`, or 0 if it is unknown."""
        for _ in range(_MAX_CHANNEL_SEARCH_DEPTH):
            node = self._producers.get(name)
            if node is None:
                return 0
            if node.op_type not in _CHANNEL_PRESERVING_OP_TYPES:
                break
            name = node.input[0]
        else:
            return 0

        if node.op_type == "Conv" and node.input[1] in self._initializers:
            return self._initializers[node.input[1]].dims[_OUTPUT_CHANNEL_AXIS]
        if node.op_type == "Split" and _is_along_channels(node):
            split_sizes = _get_attributes(node).get("split")  # From opset 13 on, the sizes are an input.
            if split_sizes is None and len(node.input) > 1 and node.input[1] in self._initializers:
                split_sizes = self._read_initializer(node.input[1])
            if split_sizes is not None:
                return int(split_sizes[list(node.output).index(name)])
        return 0

    def _is_partition(self, channel_counts: list[int], conv: NodeProto, axis: int) -> bool:
        """Return whether all `channel_counts` are known, and sum to the length of `axis` in the weights of `conv`."""
        return all(channel_counts) and sum(channel_counts) == self._initializers[conv.input[1]].dims[axis]

    def _is_pointwise_conv(self, node: NodeProto) -> bool:
        """Match a dense 1x1 convolution with a bias. In float16 the order of additions would change the results."""
        if node.op_type != "Conv" or len(node.input) != 3:
            return False
        if any(name not in self._initializers for name in node.input[1:]):
            return False
        attributes = _get_attributes(node)
        weights = self._initializers[node.input[1]]
        return (
            attributes.get("group", 1) == 1
            and all(stride == 1 for stride in attributes.get("strides", ()))
            and not any(attributes.get("pads", ()))
            and weights.dims[2:] == [1, 1]
            and weights.data_type == TensorProto.FLOAT
        )

    def _is_nearest_2x_upsampling(self, resize: NodeProto) -> bool:
        scales = resize.input[-1]
        is_nearest = _get_attributes(resize).get("mode", b"nearest") == b"nearest"
        return is_nearest and scales in self._initializers and self._read_initializer(scales).tolist() == [1, 1, 2, 2]

    def _find_conv_before_silu(self, name: str) -> NodeProto | None:
        """Return the Conv node if the value `name` is `y * Sigmoid(y)` for `y = Conv(x)`."""
        product = self._get_producer(name, "Mul")
        if product is None:
            return None
        sigmoid = self._get_producer(product.input[1], "Sigmoid")
        if sigmoid is None or sigmoid.input[0] != product.input[0]:
            return None
        return self._get_producer(sigmoid.input[0], "Conv")

    def _get_producer(self, name: str, op_type: str) -> NodeProto | None:
        node = self._producers.get(name)
        return node if node and node.op_type == op_type else None

    def _read_initializer(self, name: str) -> Array:
        return numpy_helper.to_array(self._initializers[name])

    def _split_initializer(self, name: str, sizes: list[int], axis: int) -> list[str]:
        """Add slices of the initializer `name` to the graph, and return their names."""
        chunks = np.split(self._read_initializer(name), np.cumsum(sizes)[:-1], axis)
        tensors = [numpy_helper.from_array(chunk, self._create_name()) for chunk in chunks]
        self._graph.initializer.extend(tensors)
        return [tensor.name for tensor in tensors]

    def _create_name(self) -> str:
        return f"lookonce_{next(self._name_counter)}"


def _is_along_channels(node: NodeProto) -> bool:
    return _get_attributes(node).get("axis") == _CHANNEL_AXIS


def _get_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
