"""Parsing an ONNX file that the user supplies, and inspecting its inputs and outputs."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto, ValueInfoProto
from onnx.checker import ValidationError
from onnx.external_data_helper import load_external_data_for_tensor

from lookonce.errors import ModelError
from lookonce.models.model_files import (
    MAX_MODEL_BYTES,
    ONNX_MAGIC,
    describe_weights,
    make_corrupt_model_error,
    make_not_a_model_error,
    make_oversized_model_error,
)
from lookonce.registry.specs import WeightsFile
from lookonce.system.filesystem import format_path

#: The maximum number of inputs, and of outputs, that an error message lists.
_MAX_LISTED_VALUES = 20


def read_graph(path: Path, content: bytes) -> tuple[ModelProto, WeightsFile]:
    """Parse an ONNX file, and load any external data that it refers to.

    Args:
        path: The path of the file. External data must be inside its directory.
        content: The content of the file.

    Returns:
        The self-contained model, and a description whose checksum also covers the external data.

    Raises:
        UsageError: If `content` is not an ONNX model.
        ModelError: If the model is truncated or too large, or its external data cannot be read.
    """
    try:
        model = ModelProto.FromString(content)
    except DecodeError as error:
        if content.startswith(ONNX_MAGIC):
            raise make_corrupt_model_error(path, "it is not a complete ONNX graph") from error
        raise make_not_a_model_error(path) from error
    if not model.graph.node:
        raise make_not_a_model_error(path)

    external_tensors = [tensor for tensor in _iterate_tensors(model) if tensor.data_location == TensorProto.EXTERNAL]
    byte_count = len(content)
    for tensor in external_tensors:
        _load_external_data(tensor, path)
        byte_count += tensor.ByteSize()
        if byte_count > MAX_MODEL_BYTES:
            raise make_oversized_model_error(path)
    return model, describe_weights(path.name, model.SerializeToString() if external_tensors else content)


def get_graph_inputs(graph: GraphProto) -> list[ValueInfoProto]:
    """Return the inputs of `graph` without its initializers, which old exporters also list as inputs."""
    initializer_names = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in initializer_names]


def get_value_shape(value: ValueInfoProto) -> list[int]:
    """Return the shape of a graph input or output, with 0 for each dynamic dimension."""
    return [max(dimension.dim_value, 0) for dimension in value.type.tensor_type.shape.dim]


def format_graph_signature(graph: GraphProto) -> str:
    """Return the names, dtypes and shapes of the inputs and outputs of `graph`, for an error message."""
    return f"Inputs: {_format_values(get_graph_inputs(graph))}. Outputs: {_format_values(graph.output)}."


def _format_values(values: Sequence[ValueInfoProto]) -> str:
    descriptions = []
    for value in values[:_MAX_LISTED_VALUES]:
        tensor_type = value.type.tensor_type
        is_known_dtype = tensor_type.elem_type in TensorProto.DataType.values()
        dtype = TensorProto.DataType.Name(tensor_type.elem_type).lower() if is_known_dtype else "?"
        shape = ", ".join(str(dimension.dim_value or dimension.dim_param or "?") for dimension in tensor_type.shape.dim)
        descriptions.append(f"{value.name} {dtype} [{shape}]")
    return ", ".join(descriptions)


def _iterate_tensors(message: Message) -> Iterator[TensorProto]:
    """Yield every tensor in `message`, including those in attributes, subgraphs and functions."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            children = [value] if isinstance(value, Message) else value
            for child in children:
                yield from _iterate_tensors(child)


def _load_external_data(tensor: TensorProto, model_path: Path) -> None:
    directory = model_path.parent.resolve()
    location = {entry.key: entry.value for entry in tensor.external_data}.get("location", "")
    try:
        if not (directory / location).resolve().is_relative_to(directory):
            raise ValueError("it is outside the model's directory")
        load_external_data_for_tensor(tensor, str(directory))
    except (OSError, ValueError, RuntimeError, ValidationError) as error:
        raise ModelError(
            f"{format_path(model_path)} stores weights in {location!r}, which was not read: {error}"
        ) from error
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]
