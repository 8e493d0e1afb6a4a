"""Graph optimizations for `.tflite` models. They change the outputs only by float32 rounding.

Optimizing takes about 0.1 s, much longer than the edits in `tflite_edits`, so callers should cache the result.
"""

import copy
import math
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from lookonce.backends.tflite_graph import TFLiteGraph
from lookonce.geometry.arrays import Array

#: A depthwise convolution reads all its weights for each pixel, and is half as fast once they exceed the L1 cache.
_MAX_DEPTHWISE_WEIGHT_COUNT = 4800
#: The number of channels that the widest SIMD kernels process at once.
_CHANNEL_TILE_SIZE = 32
_ACTIVATION_RANGES = {
    schema.ActivationFunctionType.NONE: (-np.inf, np.inf),
    schema.ActivationFunctionType.RELU: (0, np.inf),
    schema.ActivationFunctionType.RELU6: (0, 6),
}
#: A custom operator of MediaPipe.
_TRANSPOSED_CONV = "Convolution2DTransposeBias"


class _InvertedBottleneck(NamedTuple):
    """A MobileNet block: a 1x1 expansion, an optional padding, a depthwise convolution and a 1x1 projection."""

    expansion: schema.OperatorT
    padding: schema.OperatorT | None
    depthwise: schema.OperatorT
    projection: schema.OperatorT

    @property
    def operators(self) -> list[schema.OperatorT]:
        return [operator for operator in self if operator is not None]


def optimize_tflite_graph(content: bytes) -> bytes:
    """Rewrite a model's inverted bottlenecks and transposed convolutions in faster, equivalent forms.

    Args:
        content: A `.tflite` file.

    Returns:
        The optimized file, without metadata. A model with several subgraphs or with buffers outside the FlatBuffer is
        returned unchanged, because repacking would lose parts of it.
    """
    model = schema.Model.GetRootAs(content)
    if model.SubgraphsLength() > 1 or any(model.Buffers(index).Offset() for index in range(model.BuffersLength())):
        return content

    graph = TFLiteGraph(content)
    for operator in list(graph.operators):
        op_type = graph.get_op_type(operator)
        if op_type == schema.BuiltinOperator.DEPTHWISE_CONV_2D and graph.has_float_weights(operator):
            if block := _match_inverted_bottleneck(graph, operator):
                _split_inverted_bottleneck(graph, block)
        elif op_type == _TRANSPOSED_CONV and graph.has_float_weights(operator):
            _replace_transposed_conv(graph, operator)
    return graph.serialize()


def _match_inverted_bottleneck(graph: TFLiteGraph, depthwise: schema.OperatorT) -> _InvertedBottleneck | None:
    """Return the block around `depthwise`, or None if there is none or other operators read its inner tensors."""
    padding = None
    expansion = graph.find_producer(depthwise.inputs[0])
    if expansion is not None and graph.get_op_type(expansion) == schema.BuiltinOperator.PAD:
        padding = expansion
        expansion = graph.find_producer(padding.inputs[0])
    projection = graph.find_sole_consumer(depthwise.outputs[0])
    if expansion is None or projection is None:
        return None
    if not (_is_pointwise_conv(graph, expansion) and _is_pointwise_conv(graph, projection)):
        return None
    if depthwise.builtinOptions.fusedActivationFunction not in _ACTIVATION_RANGES:
        return None
    if graph.get_shape(expansion.inputs[1])[0] != graph.get_shape(depthwise.inputs[1])[-1]:
        return None  # the depth multiplier is not 1

    block = _InvertedBottleneck(expansion, padding, depthwise, projection)
    is_chain = all(graph.find_sole_consumer(operator.outputs[0]) for operator in block.operators[:-1])
    return block if is_chain else None


def _is_pointwise_conv(graph: TFLiteGraph, operator: schema.OperatorT) -> bool:
    """Return whether `operator` is an ungrouped 1x1 convolution with stride 1 and float32 weights."""
    if graph.get_op_type(operator) != schema.BuiltinOperator.CONV_2D or not graph.has_float_weights(operator):
        return False
    _, kernel_height, kernel_width, in_channels = graph.get_shape(operator.inputs[1])
    is_ungrouped = in_channels == graph.get_shape(operator.inputs[0])[3]
    options = operator.builtinOptions
    return is_ungrouped and kernel_height == kernel_width == options.strideW == options.strideH == 1


def _split_inverted_bottleneck(graph: TFLiteGraph, block: _InvertedBottleneck) -> None:
    """Replace `block` with a sum of branches, each of which computes a subset of its expanded channels.

    A channel whose depthwise filter is all zeros is constant, so it is folded into the projection's bias. More than
    half of the channels in the widest layers of the hand landmark network are constant.
    """
    depthwise_kernel, depthwise_bias = graph.get_kernel_and_bias(block.depthwise)
    is_active = np.asarray(depthwise_kernel.any(axis=(0, 1, 2)))
    branch_channels = _partition_channels(is_active, kernel_area=depthwise_kernel[..., 0].size)
    if not branch_channels:
        return

    projection_kernel, projection_bias = graph.get_kernel_and_bias(block.projection)
    activation_range = _ACTIVATION_RANGES[block.depthwise.builtinOptions.fusedActivationFunction]
    constant_activations = depthwise_bias[~is_active].clip(*activation_range)
    folded_bias = projection_bias + projection_kernel[:, 0, 0, ~is_active] @ constant_activations
    block_output = block.projection.outputs[0]
    output_activation = block.projection.builtinOptions.fusedActivationFunction

    operators: list[schema.OperatorT] = []
    for index, channels in enumerate(branch_channels):
        is_first = index == 0
        is_last = index == len(branch_channels) - 1
        branch = _create_branch(graph, block, channels, folded_bias * is_first)  # the sum includes the bias once
        if len(branch_channels) > 1:  # the fused activation moves from the projection to the last addition
            branch[-1].builtinOptions = schema.Conv2DOptionsT(strideW=1, strideH=1)
        if not is_first:
            activation = output_activation if is_last else schema.ActivationFunctionType.NONE
            options = schema.AddOptionsT(fusedActivationFunction=activation)
            summands = [operators[-1].outputs[0], branch[-1].outputs[0]]
            partial_sum = graph.add_tensor_like(block_output, len(folded_bias))
            branch.append(graph.create_operator(schema.BuiltinOperator.ADD, options, summands, partial_sum))
        operators += branch
    operators[-1].outputs = [block_output]
    graph.replace_operators(block.operators, operators)


def _partition_channels(is_active: Array, kernel_area: int) -> list[Array]:
    """Return the active channel indices of each branch, or an empty list if the block would not become faster."""
    active_channels = np.flatnonzero(is_active)
    tile_count = math.ceil(len(active_channels) / _CHANNEL_TILE_SIZE)
    branch_count = math.ceil(tile_count * _CHANNEL_TILE_SIZE * kernel_area / _MAX_DEPTHWISE_WEIGHT_COUNT)
    original_tile_count = math.ceil(len(is_active) / _CHANNEL_TILE_SIZE)
    if tile_count == 0 or (branch_count == 1 and tile_count == original_tile_count):
        return []
    return [
        active_channels[tiles[0] * _CHANNEL_TILE_SIZE : (tiles[-1] + 1) * _CHANNEL_TILE_SIZE]
        for tiles in np.array_split(np.arange(tile_count), branch_count)
    ]


def _create_branch(
    graph: TFLiteGraph, block: _InvertedBottleneck, channels: Array, projection_bias: Array
) -> list[schema.OperatorT]:
    """Return copies of the operators of `block` that compute only the expanded `channels`."""
    expansion_kernel, expansion_bias = graph.get_kernel_and_bias(block.expansion)
    depthwise_kernel, depthwise_bias = graph.get_kernel_and_bias(block.depthwise)
    projection_kernel, _ = graph.get_kernel_and_bias(block.projection)
    branch: list[schema.OperatorT] = []

    def append_copy(operator: schema.OperatorT, channel_count: int, *parameters: Array) -> None:
        features = branch[-1].outputs[0] if branch else operator.inputs[0]
        parameter_indices = [graph.add_constant(values) for values in parameters] or operator.inputs[1:]
        operator_copy = copy.copy(operator)
        operator_copy.inputs = [features, *parameter_indices]
        operator_copy.outputs = [graph.add_tensor_like(operator.outputs[0], channel_count)]
        branch.append(operator_copy)

    append_copy(block.expansion, len(channels), expansion_kernel[channels], expansion_bias[channels])
    if block.padding is not None:
        append_copy(block.padding, len(channels))
    append_copy(block.depthwise, len(channels), depthwise_kernel[..., channels], depthwise_bias[channels])
    append_copy(block.projection, len(projection_kernel), projection_kernel[..., channels], projection_bias)
    return branch


def _replace_transposed_conv(graph: TFLiteGraph, operator: schema.OperatorT) -> None:
    """Replace a 2x2 transposed convolution of stride 2 with a 1x1 convolution and a pixel shuffle."""
    input_index = operator.inputs[0]
    output_index = operator.outputs[0]
    kernel, bias = graph.get_kernel_and_bias(operator)  # (out_channels, height, width, in_channels)
    upscaled_size = [2 * size for size in graph.get_shape(input_index)[1:3]]
    if kernel.shape[1:3] != (2, 2) or graph.get_shape(output_index)[1:3] != upscaled_size:
        return

    # The 1x1 convolution computes the channels of all four output pixels of each input pixel.
    pointwise_kernel = kernel.transpose(1, 2, 0, 3).reshape(-1, 1, 1, kernel.shape[3])
    conv_inputs = [input_index, graph.add_constant(pointwise_kernel), graph.add_constant(np.tile(bias, 4))]
    conv_output = graph.add_tensor_like(input_index, len(pointwise_kernel))
    conv = graph.create_operator(
        schema.BuiltinOperator.CONV_2D, schema.Conv2DOptionsT(strideW=1, strideH=1), conv_inputs, conv_output
    )
    pixel_shuffle = graph.create_operator(
        schema.BuiltinOperator.DEPTH_TO_SPACE, schema.DepthToSpaceOptionsT(blockSize=2), [conv_output], output_index
    )
    graph.replace_operators([operator], [conv, pixel_shuffle])
