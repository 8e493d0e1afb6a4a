"""Segment Anything (Kirillov et al. 2023) with a ViT encoder as two ONNX graphs, from weights with transformers' names.

Image features have the shape (patches, channels), with the 64 x 64 patches in row-major order.
"""

import math
from pathlib import Path

import numpy as np

from lookonce.geometry.arrays import Array
from lookonce.models.graphs.builder import GraphBuilder

_INPUT_SIZE = 1024
_PATCH_SIZE = 16
_GRID_SIZE = _INPUT_SIZE // _PATCH_SIZE
_PATCH_COUNT = _GRID_SIZE**2
#: The channel count of the image embedding and of the decoder.
_EMBEDDING_DIM = 256
#: The epsilon of every layer normalization outside the decoder's transformer.
_NORM_EPSILON = 1e-6

_DECODER_HEAD_COUNT = 8
_DECODER_LAYER_COUNT = 2
_MASK_COUNT = 4
_MASK_SIZE = 4 * _GRID_SIZE
#: Labels 0 to 3 are a negative click, a positive click and the two corners of a box. Label -1 is padding.
_POINT_LABEL_COUNT = 4


def build_encoder_graph(weights_path: Path) -> bytes:
    """Build the image encoder.

    Args:
        weights_path: The published safetensors file.

    Returns:
        An ONNX file. Its input is `rgb`, a (1, height, width, 3) uint8 image whose height and width are at most 1024.
        Its output is `encoding`, the (4096, 256) image embedding.
    """
    graph = GraphBuilder(weights_path)
    image = graph.normalize_image(graph.add_input("rgb", np.uint8, [1, "height", "width", 3]))
    position_embeddings = graph["vision_encoder.pos_embed"].reshape(_PATCH_COUNT, -1)
    channel_count = position_embeddings.shape[1]
    features = graph.op("Add", _add_patch_embedding(graph, image, channel_count), position_embeddings)

    for layer_name in graph.iterate_block_names("vision_encoder.layers", "attn.qkv.weight"):
        normalized = graph.layer_norm(features, f"{layer_name}.layer_norm1", _NORM_EPSILON)
        residual = _add_window_attention(graph, f"{layer_name}.attn", normalized, channel_count)
        features = graph.op("Add", features, residual)
        normalized = graph.layer_norm(features, f"{layer_name}.layer_norm2", _NORM_EPSILON)
        features = graph.op("Add", features, _add_mlp(graph, f"{layer_name}.mlp", normalized, "Gelu"))

    # There is never a mask prompt, so its constant embedding is added once here, and not in each decoder run.
    embedding = graph.op("Add", _add_neck(graph, features), graph["prompt_encoder.no_mask_embed.weight"])
    return graph.serialize({"encoding": (embedding, [_PATCH_COUNT, _EMBEDDING_DIM])})


def _add_patch_embedding(graph: GraphBuilder, image: str, channel_count: int) -> str:
    """Pad the NCHW `image` at the right and the bottom, and project each patch to `channel_count` channels."""
    end_padding = graph.op("Sub", [1, 3, _INPUT_SIZE, _INPUT_SIZE], graph.op("Shape", image))
    padded_image = graph.op("Pad", image, graph.op("Concat", [0] * 4, end_padding, axis=0))
    kernel, bias = graph.get_weight_and_bias("vision_encoder.patch_embed.projection")
    feature_map = graph.op("Conv", padded_image, kernel, bias, strides=[_PATCH_SIZE] * 2)
    return graph.reshape(feature_map, [channel_count, _PATCH_COUNT], [1, 0])


def _add_window_attention(graph: GraphBuilder, layer_name: str, features: str, channel_count: int) -> str:
    """Add self-attention within windows. In a global attention layer, one window covers the grid.

    The padding of the windows does not pass through the linear layers: one row of zeros represents all of it, and
    `Gather` nodes partition the patches. The heads run sequentially, so only one head's scores are in memory.
    """
    row_embeddings = graph[f"{layer_name}.rel_pos_h"]  # (2 * window_size - 1, head_dim)
    column_embeddings = graph[f"{layer_name}.rel_pos_w"]
    offset_count, head_dim = row_embeddings.shape
    window_size = (offset_count + 1) // 2
    head_count = channel_count // head_dim
    patch_indices = _partition_into_windows(window_size)
    window_count, window_area = patch_indices.shape

    padded_features = graph.op("Pad", features, [0, 0, 1, 0])
    # The rows are ordered by patch, then by query, key and value, then by head.
    qkv = graph.reshape(graph.linear(padded_features, f"{layer_name}.qkv"), [-1, head_dim])
    bias_indices = [graph.constant(indices) for indices in _compute_relative_position_indices(window_size)]
    relative_embeddings = graph.constant(np.concatenate([row_embeddings, column_embeddings]).T)

    head_outputs = []
    for head in range(head_count):
        queries, keys, values = [
            graph.op("Gather", qkv, (patch_indices * 3 + component) * head_count + head) for component in range(3)
        ]
        scaled_queries = graph.op("Mul", queries, head_dim**-0.5)
        scores = graph.op("MatMul", scaled_queries, graph.op("Transpose", keys, perm=[0, 2, 1]))
        scores = graph.reshape(scores, [window_count, window_area, window_size, window_size])
        biases = graph.reshape(graph.op("MatMul", queries, relative_embeddings), [window_count, -1])
        for indices in bias_indices:
            scores = graph.op("Add", scores, graph.op("Gather", biases, indices, axis=1))
        attention_weights = graph.op("Softmax", graph.reshape(scores, [window_count, window_area, -1]))
        head_outputs.append(graph.op("MatMul", attention_weights, values))

    context = graph.reshape(graph.op("Concat", *head_outputs, axis=2), [-1, channel_count])
    row_major_indices = np.argsort(patch_indices, axis=None)[:_PATCH_COUNT]  # the padding sorts last
    return graph.linear(graph.op("Gather", context, row_major_indices), f"{layer_name}.proj")


def _partition_into_windows(window_size: int) -> Array:
    """Return the (windows, window_size ** 2) patch indices of each window. Padding has the index `_PATCH_COUNT`."""
    grid = np.arange(_PATCH_COUNT).reshape(_GRID_SIZE, _GRID_SIZE)
    padded_grid = np.pad(grid, (0, -_GRID_SIZE % window_size), constant_values=_PATCH_COUNT)
    windows_per_row = len(padded_grid) // window_size
    windows = padded_grid.reshape(-1, window_size, windows_per_row, window_size).transpose(0, 2, 1, 3)
    return windows.reshape(-1, window_size**2)


def _compute_relative_position_indices(window_size: int) -> tuple[Array, Array]:
    """Return the indices of the two biases that are added to the score of each query and key in a window.

    The biases are the query's dot products with the embeddings of its row offset and its column offset from the key.
    The indices refer to the flattened (queries, row offsets + column offsets) table of all such products.

    Returns:
        The (queries, key rows, 1) indices of the row biases, and the (queries, 1, key columns) ones of the column
        biases.
    """
    offset_count = 2 * window_size - 1
    query_indices = np.arange(window_size**2)[:, None]
    query_rows, query_columns = np.divmod(query_indices, window_size)
    key_coordinates = np.arange(window_size)
    zero_offset_indices = query_indices * 2 * offset_count + window_size - 1
    row_indices = zero_offset_indices + query_rows - key_coordinates
    column_indices = zero_offset_indices + offset_count + query_columns - key_coordinates
    return row_indices[:, :, None], column_indices[:, None, :]


def _add_neck(graph: GraphBuilder, features: str) -> str:
    """Add the 1x1 and 3x3 convolutions that reduce the ViT's features to 256 channels."""
    prefix = "vision_encoder.neck"
    features = graph.op("MatMul", features, graph[f"{prefix}.conv1.weight"][:, :, 0, 0].T)
    features = graph.layer_norm(features, f"{prefix}.layer_norm1", _NORM_EPSILON)
    feature_map = graph.reshape(features, [1, _GRID_SIZE, _GRID_SIZE, _EMBEDDING_DIM], [0, 3, 1, 2])
    feature_map = graph.conv(feature_map, graph[f"{prefix}.conv2.weight"], np.zeros(_EMBEDDING_DIM))
    features = graph.reshape(feature_map, [_EMBEDDING_DIM, _PATCH_COUNT], [1, 0])
    return graph.layer_norm(features, f"{prefix}.layer_norm2", _NORM_EPSILON)


def build_decoder_graph(weights_path: Path) -> bytes:
    """Build the prompt encoder and the mask decoder.

    Args:
        weights_path: The published safetensors file.

    Returns:
        An ONNX file. Its inputs are `encoding` (4096, 256), `points` (N, 2) in pixels of the encoder's input, and their
        `labels` (N,) from -1 to 3. Its outputs describe four candidate masks: `quality` (4,) is the predicted IoU, and
        `logits` has the shape (4, 256, 256).
    """
    graph = GraphBuilder(weights_path)
    features = graph.add_input("encoding", np.float32, [_PATCH_COUNT, _EMBEDDING_DIM])
    patch_coordinates = np.mgrid[:_GRID_SIZE, :_GRID_SIZE][::-1].reshape(2, -1).T  # (patches, 2) x and y
    patch_centers = graph.constant((patch_coordinates + 0.5) * _PATCH_SIZE)
    position_embeddings = _add_position_embeddings(graph, patch_centers)

    # Token 0 predicts the IoUs, the next four predict the masks, and the rest are the prompts.
    output_tokens = np.concatenate([graph["mask_decoder.iou_token.weight"], graph["mask_decoder.mask_tokens.weight"]])
    tokens = graph.op("Concat", output_tokens, _add_prompt_encoder(graph), axis=0)
    tokens, features = _add_two_way_transformer(graph, tokens, features, position_embeddings)

    upscaled_features = _add_upscaler(graph, features)
    mask_weights = [
        _add_token_head(graph, f"mask_decoder.output_hypernetworks_mlps.{index}", tokens, token_index=index + 1)
        for index in range(_MASK_COUNT)
    ]
    logits = graph.op("Gemm", graph.op("Concat", *mask_weights, axis=0), upscaled_features, transB=1)
    # Each upscaling step appended a y and an x axis of size 2. Group the three y axes, and the three x axes.
    logits = graph.reshape(logits, [_MASK_COUNT, _GRID_SIZE, _GRID_SIZE, 2, 2, 2, 2], [0, 1, 3, 5, 2, 4, 6])
    predicted_ious = _add_token_head(graph, "mask_decoder.iou_prediction_head", tokens, token_index=0)

    logits_shape = [_MASK_COUNT, _MASK_SIZE, _MASK_SIZE]
    predicted_ious = graph.reshape(predicted_ious, [_MASK_COUNT])
    logits = graph.reshape(logits, logits_shape)
    return graph.serialize({"quality": (predicted_ious, [_MASK_COUNT]), "logits": (logits, logits_shape)})


def _add_prompt_encoder(graph: GraphBuilder) -> str:
    """Declare the prompt inputs, and embed each point's position and label. A padding point has no position."""
    points = graph.add_input("points", np.float32, ["n", 2])
    labels = graph.add_input("labels", np.int64, ["n"])
    # Label -1 selects the last row of both tables.
    label_embeddings = [graph[f"prompt_encoder.point_embed.{label}.weight"] for label in range(_POINT_LABEL_COUNT)]
    label_embeddings.append(graph["prompt_encoder.not_a_point_embed.weight"])
    has_position_by_label = np.array([[1.0]] * _POINT_LABEL_COUNT + [[0.0]])

    has_position = graph.op("Gather", has_position_by_label, labels)
    pixel_centers = graph.op("Add", points, 0.5)
    position_embeddings = graph.op("Mul", _add_position_embeddings(graph, pixel_centers), has_position)
    return graph.op("Add", position_embeddings, graph.op("Gather", np.concatenate(label_embeddings), labels))


def _add_position_embeddings(graph: GraphBuilder, points: str) -> str:
    """Add the (N, 256) Fourier features of (N, 2) `points`, which are in pixels of the encoder's input."""
    normalized_points = graph.op("Sub", graph.op("Mul", points, 2 / _INPUT_SIZE), 1.0)  # from -1 to 1
    angles = graph.op("MatMul", normalized_points, graph["shared_image_embedding.positional_embedding"] * math.tau)
    return graph.op("Concat", graph.op("Sin", angles), graph.op("Cos", angles), axis=1)


def _add_two_way_transformer(
    graph: GraphBuilder, tokens: str, features: str, position_embeddings: str
) -> tuple[str, str]:
    """Let `tokens` and the image's `features` attend to each other, and return the new values of both."""
    token_embeddings = tokens  # the initial tokens serve as position embeddings

    def add_attention(layer_name: str, queries: str, keys: str, values: str) -> str:
        return graph.multi_head_attention(layer_name, queries, keys, values, _DECODER_HEAD_COUNT)

    def add_residual(shortcut: str, residual: str, norm_name: str) -> str:
        return graph.layer_norm(graph.op("Add", shortcut, residual), norm_name)

    prefix = "mask_decoder.transformer"
    for index in range(_DECODER_LAYER_COUNT):
        layer_name = f"{prefix}.layers.{index}"
        positioned_features = graph.op("Add", features, position_embeddings)
        if index == 0:  # the first self-attention has no position embeddings and no shortcut
            tokens = add_attention(f"{layer_name}.self_attn", tokens, tokens, tokens)
            tokens = graph.layer_norm(tokens, f"{layer_name}.layer_norm1")
        else:
            queries = graph.op("Add", tokens, token_embeddings)
            residual = add_attention(f"{layer_name}.self_attn", queries, queries, tokens)
            tokens = add_residual(tokens, residual, f"{layer_name}.layer_norm1")

        queries = graph.op("Add", tokens, token_embeddings)
        residual = add_attention(f"{layer_name}.cross_attn_token_to_image", queries, positioned_features, features)
        tokens = add_residual(tokens, residual, f"{layer_name}.layer_norm2")

        residual = _add_mlp(graph, f"{layer_name}.mlp", tokens, "Relu")
        tokens = add_residual(tokens, residual, f"{layer_name}.layer_norm3")

        keys = graph.op("Add", tokens, token_embeddings)
        residual = add_attention(f"{layer_name}.cross_attn_image_to_token", positioned_features, keys, tokens)
        features = add_residual(features, residual, f"{layer_name}.layer_norm4")

    queries = graph.op("Add", tokens, token_embeddings)
    keys = graph.op("Add", features, position_embeddings)
    residual = add_attention(f"{prefix}.final_attn_token_to_image", queries, keys, features)
    return add_residual(tokens, residual, f"{prefix}.layer_norm_final_attn"), features


def _add_upscaler(graph: GraphBuilder, features: str) -> str:
    """Upscale `features` by a factor of 4. The 16 output rows of each patch are consecutive."""
    features = _add_transposed_conv(graph, "mask_decoder.upscale_conv1", features)
    features = graph.op("Gelu", graph.layer_norm(features, "mask_decoder.upscale_layer_norm", _NORM_EPSILON))
    return graph.op("Gelu", _add_transposed_conv(graph, "mask_decoder.upscale_conv2", features))


def _add_transposed_conv(graph: GraphBuilder, layer_name: str, features: str) -> str:
    """Add a 2x2 transposed convolution with stride 2 as a linear layer. Each row becomes four consecutive rows."""
    kernel, bias = graph.get_weight_and_bias(layer_name)  # (in_channels, out_channels, 2, 2)
    weight = kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
    return graph.reshape(graph.op("Gemm", features, weight, np.tile(bias, 4)), [-1, len(bias)])


def _add_token_head(graph: GraphBuilder, head_name: str, tokens: str, token_index: int) -> str:
    """Add a three-layer perceptron on one row of `tokens`."""
    hidden = graph.op("Gather", tokens, [token_index])
    for layer_name in ("proj_in", "layers.0"):
        hidden = graph.op("Relu", graph.linear(hidden, f"{head_name}.{layer_name}"))
    return graph.linear(hidden, f"{head_name}.proj_out")


def _add_mlp(graph: GraphBuilder, layer_name: str, features: str, activation: str) -> str:
    hidden = graph.op(activation, graph.linear(features, f"{layer_name}.lin1"))
    return graph.linear(hidden, f"{layer_name}.lin2")
