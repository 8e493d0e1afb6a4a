"""Edits that remove unnecessary computation from a `.tflite` model without changing its weights.

Bytes are overwritten in place or appended. That takes milliseconds, whereas unpacking and repacking the model would
take longer than the rest of startup.
"""

import struct
from collections.abc import Sequence
from typing import Any

from ai_edge_litert import schema_py_generated as schema

# The offset of each field's entry in its FlatBuffers vtable: 4 + 2 * its field id in LiteRT's schema.
_TENSOR_SHAPE = 4
_BUFFER_DATA = 4
_OPERATOR_OUTPUTS = 8
_MODEL_SIGNATURES = 18
_SUBGRAPH_INPUTS = 6
_SUBGRAPH_OUTPUTS = 8
_SUBGRAPH_OPERATORS = 10

#: The size in bytes of a reference, and of the length that precedes a vector's elements.
_WORD_SIZE = 4
_DATA_ALIGNMENT = 16
#: XNNPACK reads slightly past the end of a buffer, so this follows any data at the end of a file.
XNNPACK_PADDING = bytes(16)
_MAX_TILED_PRELU_CHANNELS = 32


class _ModelEditor:
    """Reads the original model through LiteRT's schema classes, and writes to a copy of its bytes."""

    def __init__(self, content: bytes) -> None:
        self.edited_content = bytearray(content)
        self.model = schema.Model.GetRootAs(content)
        self.subgraph = self.model.Subgraphs(0)
        self.operators = [self.subgraph.Operators(index) for index in range(self.subgraph.OperatorsLength())]
        self._op_types = [
            self.model.OperatorCodes(index).BuiltinCode() for index in range(self.model.OperatorCodesLength())
        ]

    def get_op_type(self, operator: schema.Operator) -> int:
        return self._op_types[operator.OpcodeIndex()]

    def get_shape(self, tensor_index: int) -> list[int]:
        return self.subgraph.Tensors(tensor_index).ShapeAsNumpy().tolist()

    def get_buffer(self, tensor_index: int) -> schema.Buffer:
        return self.model.Buffers(self.subgraph.Tensors(tensor_index).Buffer())

    def get_vector_position(self, table: Any, field: int) -> int:
        """Return the byte offset of the first element of a vector field."""
        return table._tab.Vector(table._tab.Offset(field))

    def overwrite_vector(self, table: Any, field: int, values: list[int]) -> None:
        """Overwrite a vector of 32-bit integers with `values`, which must not be longer than it."""
        length_position = self.get_vector_position(table, field) - _WORD_SIZE
        struct.pack_into(f"<{len(values) + 1}I", self.edited_content, length_position, len(values), *values)

    def append_vector(self, table: Any, field: int, length: int, data: bytes) -> None:
        """Append a vector of `length` elements to the file, and make the field refer to it."""
        self.edited_content += bytes(-(len(self.edited_content) + _WORD_SIZE) % _DATA_ALIGNMENT)
        field_position = table._tab.Pos + table._tab.Offset(field)
        struct.pack_into("<I", self.edited_content, field_position, len(self.edited_content) - field_position)
        self.edited_content += struct.pack("<I", length) + data + XNNPACK_PADDING

    def append_int_vector(self, table: Any, field: int, values: list[int]) -> None:
        self.append_vector(table, field, len(values), struct.pack(f"<{len(values)}i", *values))

    def serialize(self) -> bytes:
        return bytes(self.edited_content)


def get_input_shape(content: bytes) -> list[int]:
    """Return the shape of the first input of the `.tflite` file `content`."""
    subgraph = schema.Model.GetRootAs(content).Subgraphs(0)
    return subgraph.Tensors(subgraph.Inputs(0)).ShapeAsNumpy().tolist()


def select_outputs(content: bytes, output_indices: Sequence[int], *, quantized: bool = False) -> bytes:
    """Remove all other outputs from a model, with the operators that only they need.

    Args:
        content: A `.tflite` file.
        output_indices: Indices into the model's list of outputs, in the new order.
        quantized: Whether to remove the final dequantization of each output, so that it remains an integer tensor.

    Returns:
        The edited file.
    """
    editor = _ModelEditor(content)
    model_outputs = [editor.subgraph.Outputs(index) for index in output_indices]
    required_tensors = set(model_outputs)
    operator_positions = []
    for operator in reversed(editor.operators):
        outputs = operator.OutputsAsNumpy().tolist()
        if required_tensors.isdisjoint(outputs):
            continue
        inputs = operator.InputsAsNumpy().tolist()
        required_tensors.update(inputs)
        is_model_output = outputs[0] in model_outputs
        if quantized and is_model_output and editor.get_op_type(operator) == schema.BuiltinOperator.DEQUANTIZE:
            model_outputs[model_outputs.index(outputs[0])] = inputs[0]
        else:
            operator_positions.append(operator._tab.Pos)
    operator_positions.reverse()

    editor.overwrite_vector(editor.subgraph, _SUBGRAPH_OUTPUTS, model_outputs)
    # Each reference is the distance from its own position to its operator.
    vector_position = editor.get_vector_position(editor.subgraph, _SUBGRAPH_OPERATORS)
    references = [position - vector_position - _WORD_SIZE * index for index, position in enumerate(operator_positions)]
    editor.overwrite_vector(editor.subgraph, _SUBGRAPH_OPERATORS, references)
    if editor.model.SignatureDefsLength():  # signatures would refer to the removed outputs
        editor.overwrite_vector(editor.model, _MODEL_SIGNATURES, [])
    return editor.serialize()


def extract_subgraph(content: bytes, inputs: list[int], outputs: list[int]) -> bytes:
    """Extract the part of a model that computes some of its tensors from others.

    Args:
        content: A `.tflite` file.
        inputs: The tensor indices of the new inputs.
        outputs: The tensor indices of the new outputs.

    Returns:
        The edited file.
    """
    editor = _ModelEditor(content)
    editor.append_int_vector(editor.subgraph, _SUBGRAPH_INPUTS, inputs)
    editor.append_int_vector(editor.subgraph, _SUBGRAPH_OUTPUTS, outputs)
    for operator in editor.operators:
        if operator.Outputs(0) in inputs:
            editor.overwrite_vector(operator, _OPERATOR_OUTPUTS, [])  # `select_outputs` then removes the operator
    return select_outputs(editor.serialize(), range(len(outputs)))


def tile_prelu_slopes(content: bytes) -> bytes:
    """Return the model `content` with the slopes of each narrow PReLU repeated along a row of its input.

    XNNPACK calls its kernel once for each repetition of the slopes. With 8 or 16 channels, the calls cost more than
    the arithmetic.
    """
    editor = _ModelEditor(content)
    dequantize_inputs = {
        operator.Outputs(0): operator.Inputs(0)
        for operator in editor.operators
        if editor.get_op_type(operator) == schema.BuiltinOperator.DEQUANTIZE
    }
    for operator in editor.operators:
        if editor.get_op_type(operator) != schema.BuiltinOperator.PRELU:
            continue
        _, _, width, channel_count = editor.get_shape(operator.Inputs(0))
        if channel_count > _MAX_TILED_PRELU_CHANNELS:
            continue
        slopes_index = operator.Inputs(1)
        stored_slopes_index = dequantize_inputs.get(slopes_index, slopes_index)  # they can be stored as float16
        buffer = editor.get_buffer(stored_slopes_index)
        tiled_data = buffer.DataAsNumpy().tobytes() * width
        editor.append_vector(buffer, _BUFFER_DATA, len(tiled_data), tiled_data)
        for tensor_index in {slopes_index, stored_slopes_index}:
            editor.append_int_vector(editor.subgraph.Tensors(tensor_index), _TENSOR_SHAPE, [1, width, channel_count])
    return editor.serialize()


def resize_input(content: bytes, width: int, height: int) -> bytes:
    """Change the input size of a fully convolutional detector.

    Args:
        content: A `.tflite` file.
        width: The new input width in pixels, a multiple of the network's largest stride.
        height: The new input height in pixels, a multiple of the same stride.

    Returns:
        The edited file.
    """
    editor = _ModelEditor(content)
    input_index = editor.subgraph.Inputs(0)
    _, original_height, original_width, _ = editor.get_shape(input_index)

    def resize_tensor(tensor_index: int) -> list[int]:
        shape = editor.get_shape(tensor_index)
        if len(shape) == 4:  # NHWC
            shape[1] = shape[1] * height // original_height
            shape[2] = shape[2] * width // original_width
        else:  # (1, anchors, values)
            shape[1] = shape[1] * height * width // (original_height * original_width)
        editor.overwrite_vector(editor.subgraph.Tensors(tensor_index), _TENSOR_SHAPE, shape)
        return shape

    resize_tensor(input_index)
    for operator in editor.operators:
        op_type = editor.get_op_type(operator)
        if op_type == schema.BuiltinOperator.DEQUANTIZE:  # its output is a weight
            continue
        output_shape = resize_tensor(operator.Outputs(0))
        if op_type == schema.BuiltinOperator.RESIZE_BILINEAR:
            size_position = editor.get_vector_position(editor.get_buffer(operator.Inputs(1)), _BUFFER_DATA)
            struct.pack_into("<2i", editor.edited_content, size_position, *output_shape[1:3])
    return editor.serialize()
