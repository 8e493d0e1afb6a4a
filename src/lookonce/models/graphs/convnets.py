"""ResNet (He et al. 2016) and MobileNetV3 (Howard et al. 2019) as ONNX graphs, from weights with timm's names."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from lookonce.models.graphs.builder import GraphBuilder

CLASSIFIER_INPUT_NAME = "planes"
CLASSIFIER_OUTPUT_NAME = "logits"

#: The stride of the first block of each stage, by timm's stage number.
_RESNET_STAGE_STRIDES = {1: 1, 2: 2, 3: 2, 4: 2}
_MOBILENET_STAGE_STRIDES = {1: 2, 2: 2, 3: 2, 4: 1, 5: 2}
#: Earlier stages use ReLU.
_FIRST_HARD_SWISH_STAGE = 3

type _Layer = Callable[[GraphBuilder, str], str]


def build_classifier_graph(architecture: str, weights_path: Path) -> bytes:
    """Build an image classifier.

    Args:
        architecture: One of `SUPPORTED_ARCHITECTURES`.
        weights_path: A safetensors file with timm's tensor names.

    Returns:
        An ONNX file. Its input is a normalized (1, 3, height, width) image, and its output is (1, classes) logits.
    """
    graph = GraphBuilder(weights_path)
    image = graph.add_input(CLASSIFIER_INPUT_NAME, np.float32, [1, 3, "height", "width"])
    logits = _CLASSIFIERS[architecture](graph, image)
    return graph.serialize({CLASSIFIER_OUTPUT_NAME: (logits, [1, None])})


def add_resnet_backbone(graph: GraphBuilder, image: str, prefix: str = "") -> str:
    """Add a ResNet without its head. The weights determine the number and the type of the blocks.

    Args:
        graph: The graph to extend.
        image: A normalized (1, 3, height, width) tensor.
        prefix: The prefix of the backbone's weight names, including its final dot.

    Returns:
        The name of the last stage's NCHW features, which have stride 32.
    """
    features = graph.op("Relu", graph.conv_norm(image, f"{prefix}conv1", f"{prefix}bn1", stride=2))
    features = graph.op("MaxPool", features, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, stage_stride in _RESNET_STAGE_STRIDES.items():
        for index, block_name in enumerate(graph.iterate_block_names(f"{prefix}layer{stage}", "bn1.weight")):
            features = _add_residual_block(graph, features, block_name, stride=stage_stride if index == 0 else 1)
    return features


def _add_residual_block(graph: GraphBuilder, features: str, block_name: str, stride: int) -> str:
    is_bottleneck = f"{block_name}.conv3.weight" in graph
    conv_strides = (1, stride, 1) if is_bottleneck else (stride, 1)
    shortcut = features
    for number, conv_stride in enumerate(conv_strides, start=1):
        features = graph.conv_norm(features, f"{block_name}.conv{number}", f"{block_name}.bn{number}", conv_stride)
        if number < len(conv_strides):
            features = graph.op("Relu", features)
    if f"{block_name}.downsample.0.weight" in graph:
        shortcut = graph.conv_norm(shortcut, f"{block_name}.downsample.0", f"{block_name}.downsample.1", stride)
    return graph.op("Relu", graph.op("Add", features, shortcut))


def _add_resnet_classifier(graph: GraphBuilder, image: str) -> str:
    pooled = graph.op("GlobalAveragePool", add_resnet_backbone(graph, image))
    return graph.linear(graph.op("Flatten", pooled), "fc")


def _add_mobilenet_v3_large(graph: GraphBuilder, image: str) -> str:
    stem = _add_hard_swish(graph, graph.conv_norm(image, "conv_stem", "bn1", stride=2))
    # Stage 0 is one depthwise separable convolution with a shortcut.
    features = _add_relu(graph, graph.conv_norm(stem, "blocks.0.0.conv_dw", "blocks.0.0.bn1", depthwise=True))
    features = graph.op("Add", graph.conv_norm(features, "blocks.0.0.conv_pw", "blocks.0.0.bn2"), stem)

    for stage, stage_stride in _MOBILENET_STAGE_STRIDES.items():
        add_activation = _add_hard_swish if stage >= _FIRST_HARD_SWISH_STAGE else _add_relu
        first_block_name, *other_block_names = graph.iterate_block_names(f"blocks.{stage}", "bn1.weight")
        features = _add_inverted_bottleneck(graph, features, first_block_name, add_activation, stage_stride)
        for block_name in other_block_names:
            residual = _add_inverted_bottleneck(graph, features, block_name, add_activation, stride=1)
            features = graph.op("Add", residual, features)

    features = _add_hard_swish(graph, graph.conv_norm(features, "blocks.6.0.conv", "blocks.6.0.bn1"))
    pooled = graph.op("GlobalAveragePool", features)
    embedding = _add_hard_swish(graph, graph.conv(pooled, *graph.get_weight_and_bias("conv_head")))
    return graph.linear(graph.op("Flatten", embedding), "classifier")


def _add_inverted_bottleneck(
    graph: GraphBuilder, features: str, block_name: str, add_activation: _Layer, stride: int
) -> str:
    """Add the expansion, depthwise convolution and projection of a MobileNet block, without its shortcut."""
    features = graph.conv_norm(features, f"{block_name}.conv_pw", f"{block_name}.bn1")
    features = add_activation(graph, features)
    features = graph.conv_norm(features, f"{block_name}.conv_dw", f"{block_name}.bn2", stride, depthwise=True)
    features = add_activation(graph, features)
    if f"{block_name}.se.conv_reduce.weight" in graph:
        features = _add_squeeze_excitation(graph, features, f"{block_name}.se")
    return graph.conv_norm(features, f"{block_name}.conv_pwl", f"{block_name}.bn3")


def _add_squeeze_excitation(graph: GraphBuilder, features: str, layer_name: str) -> str:
    pooled = graph.op("GlobalAveragePool", features)
    reduced = _add_relu(graph, graph.conv(pooled, *graph.get_weight_and_bias(f"{layer_name}.conv_reduce")))
    expanded = graph.conv(reduced, *graph.get_weight_and_bias(f"{layer_name}.conv_expand"))
    return graph.op("Mul", features, _add_hard_sigmoid(graph, expanded))


def _add_relu(graph: GraphBuilder, features: str) -> str:
    return graph.op("Relu", features)


def _add_hard_sigmoid(graph: GraphBuilder, features: str) -> str:
    return graph.op("HardSigmoid", features, alpha=1 / 6)  # torch's slope; the ONNX default is 0.2


def _add_hard_swish(graph: GraphBuilder, features: str) -> str:
    return graph.op("Mul", features, _add_hard_sigmoid(graph, features))


_CLASSIFIERS: dict[str, _Layer] = {
    "mobilenetv3_large_100": _add_mobilenet_v3_large,
    **{f"resnet{depth}": _add_resnet_classifier for depth in (18, 34, 50, 101, 152)},
}
#: timm's names of the architectures that `build_classifier_graph` implements.
SUPPORTED_ARCHITECTURES = frozenset(_CLASSIFIERS)
