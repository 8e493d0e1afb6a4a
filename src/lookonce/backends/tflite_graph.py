"""A `.tflite` model unpacked to mutable objects, for optimizations that add and remove operators."""

from typing import Any

import flatbuffers  # type: ignore[import-untyped]
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from lookonce.backends.tflite_edits import XNNPACK_PADDING, extract_subgraph
from lookonce.geometry.arrays import Array

_DECOMPRESSION_OP_TYPES = (schema.BuiltinOperator.DEQUANTIZE, schema.BuiltinOperator.DENSIFY)
_FILE_IDENTIFIER = b"TFL3"


class TFLiteGraph:
    """The first subgraph of a model, with its float16, quantized and sparse weights expanded to dense float32.

    Tensors are identified by their index.

    Args:
        content: A `.tflite` file.

    Attributes:
        operators: The operators, in execution order.
    """

    def __init__(self, content: bytes) -> None:
        self._model = schema.ModelT.InitFromPackedBuf(content, 0)
        self._subgraph = self._model.subgraphs[0]
        self._tensors = self._subgraph.tensors
        self.operators: list[schema.OperatorT] = self._subgraph.operators
        for operator in self.operators:  # the schema unpacks these as read-only arrays
            operator.inputs = list(operator.inputs)
            operator.outputs = list(operator.outputs)
        self._fold_weight_decompression(content)

    def get_op_type(self, operator: schema.OperatorT) -> int | str:
        """Return the `BuiltinOperator` value of `operator`, or its name if it is a custom operator."""
        code = self._model.operatorCodes[operator.opcodeIndex]
        if code.customCode:
            return code.customCode.decode()
        return max(code.builtinCode, code.deprecatedBuiltinCode)

    def get_shape(self, tensor_index: int) -> list[int]:
        """Return the shape of a tensor."""
        return list(self._tensors[tensor_index].shape)

    def find_producer(self, tensor_index: int) -> schema.OperatorT | None:
        """Return the operator that computes a tensor, or None for an input or a constant."""
        return next((operator for operator in self.operators if tensor_index in operator.outputs), None)

    def find_sole_consumer(self, tensor_index: int) -> schema.OperatorT | None:
        """Return the only operator that reads a tensor. Returns None if there are others, or for a model output."""
        consumers = [operator for operator in self.operators if tensor_index in operator.inputs]
        return consumers[0] if len(consumers) == 1 and tensor_index not in self._subgraph.outputs else None

    def has_float_weights(self, operator: schema.OperatorT) -> bool:
        """Return whether both the kernel and the bias of `operator` are float32 constants."""
        parameter_indices = [index for index in operator.inputs[1:] if index >= 0]  # -1 is an omitted input
        return sum(self._is_float(index) and self._is_constant(index) for index in parameter_indices) == 2

    def get_kernel_and_bias(self, operator: schema.OperatorT) -> tuple[Array, Array]:
        """Return the parameters of a convolution for which `has_float_weights` is true."""
        _, kernel_index, bias_index = operator.inputs
        return self._read_constant(kernel_index), self._read_constant(bias_index)

    def add_constant(self, values: Array) -> int:
        """Add a float32 constant, and return its tensor index."""
        tensor_index = self._add_tensor(list(values.shape))
        self._write_constant(tensor_index, values.astype(np.float32))
        return tensor_index

    def add_tensor_like(self, tensor_index: int, channel_count: int) -> int:
        """Add a float32 tensor that differs from another only in its last dimension, and return its index."""
        return self._add_tensor([*self.get_shape(tensor_index)[:-1], channel_count])

    def create_operator(self, op_type: int, options: Any, inputs: list[int], output: int) -> schema.OperatorT:
        """Return a builtin operator to pass to `replace_operators`. `options` is one of the schema's `*OptionsT`."""
        self._model.operatorCodes.append(schema.OperatorCodeT(deprecatedBuiltinCode=op_type, builtinCode=op_type))
        return schema.OperatorT(
            opcodeIndex=len(self._model.operatorCodes) - 1,
            inputs=inputs,
            outputs=[output],
            builtinOptionsType=getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")),
            builtinOptions=options,
        )

    def replace_operators(self, old_operators: list[schema.OperatorT], new_operators: list[schema.OperatorT]) -> None:
        """Remove `old_operators`, and insert `new_operators` at the index of the last one."""
        index = self.operators.index(old_operators[-1])
        self.operators[index : index + 1] = new_operators
        for operator in old_operators[:-1]:
            self.operators.remove(operator)

    def serialize(self) -> bytes:
        """Return a `.tflite` file without metadata. Unused tensors and buffers are emptied, so no index changes."""
        used_tensors = {index for operator in self.operators for index in operator.inputs + operator.outputs}
        for index in set(range(len(self._tensors))) - used_tensors:
            self._tensors[index] = schema.TensorT(shape=[0])
        used_buffers = {tensor.buffer for tensor in self._tensors}
        for index in set(range(len(self._model.buffers))) - used_buffers:
            self._model.buffers[index] = schema.BufferT()
        self._model.metadata = None
        self._model.metadataBuffer = None

        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), _FILE_IDENTIFIER)
        return bytes(builder.Output()) + XNNPACK_PADDING

    def _fold_weight_decompression(self, content: bytes) -> None:
        """Replace the operators that dequantize or densify constants with their float32 results."""
        constant_indices = {index for index in range(len(self._tensors)) if self._is_constant(index)}
        folded_indices = []
        for operator in list(self.operators):
            if self.get_op_type(operator) in _DECOMPRESSION_OP_TYPES and operator.inputs[0] in constant_indices:
                constant_indices.update(operator.outputs)
                self.operators.remove(operator)
                if self._is_float(operator.outputs[0]):
                    folded_indices += operator.outputs
        if not folded_indices:
            return

        interpreter = Interpreter(
            model_content=extract_subgraph(content, [], folded_indices),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        interpreter.allocate_tensors()
        interpreter.invoke()
        for index in folded_indices:
            self._write_constant(index, interpreter.get_tensor(index))

    def _is_float(self, tensor_index: int) -> bool:
        return self._tensors[tensor_index].type == schema.TensorType.FLOAT32

    def _is_constant(self, tensor_index: int) -> bool:
        return self._model.buffers[self._tensors[tensor_index].buffer].data is not None

    def _add_tensor(self, shape: list[int]) -> int:
        self._tensors.append(schema.TensorT(shape=shape, type=schema.TensorType.FLOAT32))
        return len(self._tensors) - 1

    def _read_constant(self, tensor_index: int) -> Array:
        tensor = self._tensors[tensor_index]
        return np.frombuffer(self._model.buffers[tensor.buffer].data, np.float32).reshape(tensor.shape)

    def _write_constant(self, tensor_index: int, values: Array) -> None:
        self._model.buffers.append(schema.BufferT(data=np.frombuffer(values.tobytes(), np.uint8)))
        self._tensors[tensor_index].buffer = len(self._model.buffers) - 1
