"""Construction of an ONNX graph from safetensors weights, without torch.

Tensors are numbered in the order in which they are added, so that order determines the serialized bytes. Graphs are
cached under a versioned key: a change to a graph needs a new version in its key.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper
from safetensors import safe_open

from lookonce.geometry.arrays import Array
from lookonce.registry.specs import IMAGENET_MEAN, IMAGENET_STD

#: The name of a tensor in the graph, or a constant.
type Value = str | Array | list[int] | float
#: Each dimension is a size, a symbolic name, or None if it is unknown.
type Shape = Sequence[int | str | None]

_OPSET_VERSION = 20
_IR_VERSION = 9
#: The default of torch's batch and layer normalization.
_DEFAULT_EPSILON = 1e-5


class GraphBuilder:
    """Builds an ONNX graph node by node. A method that adds nodes returns the name of the output tensor.

    `builder[name]` reads a weight as a float32 array, and `name in builder` tests whether it exists.

    Each node and initializer is serialized when it is added, because protobuf merges concatenated messages. The
    weights are therefore held only once.

    Args:
        weights_path: A safetensors file.
    """

    def __init__(self, weights_path: Path) -> None:
        self._weights_file = cast(Any, safe_open(weights_path, "numpy"))
        self._weight_names = set(self._weights_file.keys())
        self._serialized_chunks: list[bytes] = []

    def __contains__(self, weight_name: str) -> bool:
        return weight_name in self._weight_names

    def __getitem__(self, weight_name: str) -> Array:
        return self._weights_file.get_tensor(weight_name).astype(np.float32, copy=False)

    def get_weight_and_bias(self, layer_name: str) -> tuple[Array, Array]:
        """Return the two parameters of the layer `layer_name`."""
        return self[f"{layer_name}.weight"], self[f"{layer_name}.bias"]

    def iterate_block_names(self, prefix: str, weight_suffix: str) -> Iterator[str]:
        """Yield `prefix.0`, `prefix.1` and so on, up to the first block without the weight `weight_suffix`."""
        index = 0
        while f"{prefix}.{index}.{weight_suffix}" in self:
            yield f"{prefix}.{index}"
            index += 1

    def add_input(self, name: str, dtype: type[np.generic], shape: Shape) -> str:
        """Declare a graph input, and return `name`."""
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._append_fields(input=[helper.make_tensor_value_info(name, element_type, shape)])
        return name

    def constant(self, value: Value) -> str:
        """Add `value` as a float32 or int64 initializer. A tensor name is returned unchanged."""
        if isinstance(value, str):
            return value
        name = f"constant{len(self._serialized_chunks)}"
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        self._append_fields(initializer=[numpy_helper.from_array(array, name)])
        return name

    def op(self, op_type: str, *inputs: Value, **attributes: Any) -> str:
        """Add a node of the ONNX operator `op_type` with one output. Constant `inputs` become initializers."""
        output_name = f"value{len(self._serialized_chunks)}"
        input_names = [self.constant(value) for value in inputs]
        self._append_fields(node=[helper.make_node(op_type, input_names, [output_name], **attributes)])
        return output_name

    def reshape(self, tensor: str, shape: list[int], permutation: list[int] | None = None) -> str:
        """Reshape `tensor` to `shape`, then transpose its axes if there is a `permutation`."""
        reshaped = self.op("Reshape", tensor, shape)
        return self.op("Transpose", reshaped, perm=permutation) if permutation else reshaped

    def conv(self, features: str, kernel: Array, bias: Array, stride: int = 1, groups: int = 1) -> str:
        """Add a convolution of NCHW `features` that pads each border by half the kernel size."""
        padding = kernel.shape[-1] // 2
        return self.op("Conv", features, kernel, bias, strides=[stride] * 2, pads=[padding] * 4, group=groups)

    def conv_norm(
        self, features: str, conv_name: str, norm_name: str, stride: int = 1, *, depthwise: bool = False
    ) -> str:
        """Add the convolution `conv_name`, with the batch normalization `norm_name` folded into its weights."""
        norm_weight, norm_bias = self.get_weight_and_bias(norm_name)
        scale = norm_weight / np.sqrt(self[f"{norm_name}.running_var"] + _DEFAULT_EPSILON)
        kernel = self[f"{conv_name}.weight"] * scale[:, None, None, None]
        bias = norm_bias - self[f"{norm_name}.running_mean"] * scale
        return self.conv(features, kernel, bias, stride, groups=len(kernel) if depthwise else 1)

    def linear(self, features: str, layer_name: str, scale: float = 1.0) -> str:
        """Add a linear layer on (rows, channels) `features`, with the output factor `scale` folded into its weights."""
        weight, bias = self.get_weight_and_bias(layer_name)
        return self.op("Gemm", features, weight * scale, bias * scale, transB=1)

    def layer_norm(self, features: str, layer_name: str, epsilon: float = _DEFAULT_EPSILON) -> str:
        """Add a layer normalization over the last axis."""
        return self.op("LayerNormalization", features, *self.get_weight_and_bias(layer_name), epsilon=epsilon)

    def multi_head_attention(self, layer_name: str, queries: str, keys: str, values: str, head_count: int) -> str:
        """Add scaled dot-product attention with its four projections.

        Args:
            layer_name: The prefix of the linear layers `q_proj`, `k_proj`, `v_proj` and `out_proj`.
            queries: (N, channels).
            keys: (M, channels).
            values: (M, channels).
            head_count: The number of attention heads.

        Returns:
            The name of the (N, channels) output.
        """
        embedding_dim = len(self[f"{layer_name}.q_proj.bias"])
        head_dim = embedding_dim // head_count
        queries = self.linear(queries, f"{layer_name}.q_proj", scale=head_dim**-0.5)
        keys = self.linear(keys, f"{layer_name}.k_proj")
        values = self.linear(values, f"{layer_name}.v_proj")

        split_shape = [-1, head_count, head_dim]
        head_queries = self.reshape(queries, split_shape, [1, 0, 2])  # (heads, N, head_dim)
        head_keys = self.reshape(keys, split_shape, [1, 2, 0])  # (heads, head_dim, M)
        attention_weights = self.op("Softmax", self.op("MatMul", head_queries, head_keys))
        head_outputs = self.op("MatMul", attention_weights, self.reshape(values, split_shape, [1, 0, 2]))
        context = self.reshape(self.op("Transpose", head_outputs, perm=[1, 0, 2]), [-1, embedding_dim])
        return self.linear(context, f"{layer_name}.out_proj")

    def normalize_image(self, image: str) -> str:
        """Convert a (1, height, width, 3) uint8 RGB `image` to float32 NCHW, normalized with ImageNet statistics."""
        channels_first = self.op("Transpose", image, perm=[0, 3, 1, 2])
        float_image = self.op("Cast", channels_first, to=TensorProto.FLOAT)
        mean = 255 * np.reshape(IMAGENET_MEAN, (3, 1, 1))
        std = 255 * np.reshape(IMAGENET_STD, (3, 1, 1))
        return self.op("Div", self.op("Sub", float_image, mean), std)

    def serialize(self, outputs: Mapping[str, tuple[str, Shape]]) -> bytes:
        """Declare the graph's outputs, and return the content of the ONNX file.

        Args:
            outputs: Maps each output name to a float32 tensor and its shape.
        """
        for output_name, (tensor, shape) in outputs.items():
            value_info = helper.make_tensor_value_info(output_name, TensorProto.FLOAT, shape)
            self._append_fields(node=[helper.make_node("Identity", [tensor], [output_name])], output=[value_info])
        header = ModelProto(
            ir_version=_IR_VERSION,
            opset_import=[helper.make_opsetid("", _OPSET_VERSION)],
            graph=GraphProto(name="lookonce"),
        )
        return b"".join([header.SerializeToString(), *self._serialized_chunks])

    def _append_fields(self, **graph_fields: Any) -> None:
        self._serialized_chunks.append(ModelProto(graph=GraphProto(**graph_fields)).SerializeToString())
