"""DETR (Carion et al. 2020) with a ResNet-50 backbone as an ONNX graph, from weights with transformers' names."""

import math
from pathlib import Path

import numpy as np
from onnx import numpy_helper

from lookonce.models.graphs.builder import GraphBuilder
from lookonce.models.graphs.convnets import add_resnet_backbone

_EMBEDDING_DIM = 256
_HEAD_COUNT = 8
#: The number of layers of the encoder, and of the decoder.
_LAYER_COUNT = 6
_QUERY_COUNT = 100
_POSITION_TEMPERATURE = 10000


def build_detr_graph(weights_path: Path) -> bytes:
    """Build the detector.

    Args:
        weights_path: The published safetensors file.

    Returns:
        An ONNX file. Its input is `rgb`, a (1, height, width, 3) uint8 image. Its outputs are `logits` (1, 100, 92)
        and `pred_boxes` (1, 100, 4), in cxcywh format as fractions of the image size.
    """
    graph = GraphBuilder(weights_path)
    image = graph.normalize_image(graph.add_input("rgb", np.uint8, [1, "height", "width", 3]))
    features = add_resnet_backbone(graph, image, "model.backbone.conv_encoder.model.")
    features = graph.conv(features, *graph.get_weight_and_bias("model.input_projection"))
    position_embeddings = _add_position_embeddings(graph, features)
    memory = _add_encoder(graph, features, position_embeddings)
    hidden_states = _add_decoder(graph, memory, position_embeddings)

    boxes = hidden_states
    for index, activation in enumerate(("Relu", "Relu", "Sigmoid")):
        boxes = graph.op(activation, graph.linear(boxes, f"bbox_predictor.layers.{index}"))
    logits = graph.linear(hidden_states, "class_labels_classifier")

    output_shape = [1, _QUERY_COUNT, None]
    batched_logits = graph.op("Unsqueeze", logits, [0])
    batched_boxes = graph.op("Unsqueeze", boxes, [0])
    return graph.serialize({"logits": (batched_logits, output_shape), "pred_boxes": (batched_boxes, output_shape)})


def _add_position_embeddings(graph: GraphBuilder, features: str) -> str:
    """Add the (height * width, 256) sinusoidal embeddings of the rows and columns of NCHW `features`."""
    axis_dim = _EMBEDDING_DIM // 2
    channels = np.arange(axis_dim)
    frequencies = math.tau / _POSITION_TEMPERATURE ** (channels // 2 * 2 / axis_dim)
    phases = channels % 2 * math.pi / 2  # odd channels are cosines

    spatial_shape = graph.op("Shape", features, start=2)
    ones = graph.op("ConstantOfShape", spatial_shape, value=numpy_helper.from_array(np.ones(1, np.float32)))
    axis_embeddings = []
    for axis in (0, 1):
        coordinates = graph.op("CumSum", ones, np.array(axis))
        normalized_coordinates = graph.op("Div", coordinates, graph.op("ReduceMax", coordinates))
        angles = graph.op("Mul", graph.reshape(normalized_coordinates, [-1, 1]), frequencies)
        axis_embeddings.append(graph.op("Sin", graph.op("Add", angles, phases)))
    return graph.op("Concat", *axis_embeddings, axis=1)


def _add_encoder(graph: GraphBuilder, features: str, position_embeddings: str) -> str:
    """Encode NCHW `features` as the (height * width, 256) memory."""
    memory = graph.reshape(features, [_EMBEDDING_DIM, -1], [1, 0])
    for index in range(_LAYER_COUNT):
        layer_name = f"model.encoder.layers.{index}"
        queries = graph.op("Add", memory, position_embeddings)
        memory = _add_attention_block(graph, f"{layer_name}.self_attn", memory, queries, keys=queries, values=memory)
        memory = _add_feed_forward_block(graph, layer_name, memory)
    return memory


def _add_decoder(graph: GraphBuilder, memory: str, position_embeddings: str) -> str:
    """Decode `memory` to the (100, 256) hidden states of the object queries."""
    query_embeddings = graph["model.query_position_embeddings.weight"]
    memory_keys = graph.op("Add", memory, position_embeddings)
    states = graph.op("Identity", np.zeros_like(query_embeddings))
    for index in range(_LAYER_COUNT):
        layer_name = f"model.decoder.layers.{index}"
        queries = graph.op("Add", states, query_embeddings)
        states = _add_attention_block(graph, f"{layer_name}.self_attn", states, queries, keys=queries, values=states)
        queries = graph.op("Add", states, query_embeddings)
        states = _add_attention_block(graph, f"{layer_name}.encoder_attn", states, queries, memory_keys, memory)
        states = _add_feed_forward_block(graph, layer_name, states)
    return graph.layer_norm(states, "model.decoder.layernorm")


def _add_attention_block(
    graph: GraphBuilder, layer_name: str, shortcut: str, queries: str, keys: str, values: str
) -> str:
    residual = graph.multi_head_attention(layer_name, queries, keys, values, _HEAD_COUNT)
    return graph.layer_norm(graph.op("Add", shortcut, residual), f"{layer_name}_layer_norm")


def _add_feed_forward_block(graph: GraphBuilder, layer_name: str, states: str) -> str:
    hidden = graph.op("Relu", graph.linear(states, f"{layer_name}.fc1"))
    residual = graph.linear(hidden, f"{layer_name}.fc2")
    return graph.layer_norm(graph.op("Add", states, residual), f"{layer_name}.final_layer_norm")
