"""Construction of ONNX graphs with array syntax: each operation on a `TracedTensor` adds a node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from graphlib import TopologicalSorter
from itertools import count
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike
from onnx import GraphProto, ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper, version_converter

#: The first opset whose Resize operator can antialias as Pillow does.
MIN_OPSET = 18
_SLICE_END = 2**62

type TensorShape = Sequence[int | str]


def _make_binary_operator(op_type: str, dtype: DTypeLike | None = None) -> Callable[[TracedTensor, Any], TracedTensor]:
    return lambda self, other: self.apply(op_type, self.new_tensor(other), dtype=dtype)


class TracedTensor:
    """A symbolic tensor in a graph. Division of integer tensors is integer division."""

    def __init__(self, tracer: GraphTracer, name: str, dtype: DTypeLike) -> None:
        self.tracer = tracer
        self.name = name
        self.dtype = np.dtype(dtype)

    __add__ = _make_binary_operator("Add")
    __sub__ = _make_binary_operator("Sub")
    __mul__ = _make_binary_operator("Mul")
    __truediv__ = _make_binary_operator("Div")
    __mod__ = _make_binary_operator("Mod")
    __matmul__ = _make_binary_operator("MatMul")
    __and__ = _make_binary_operator("And")
    __or__ = _make_binary_operator("Or")
    __gt__ = _make_binary_operator("Greater", bool)
    __ge__ = _make_binary_operator("GreaterOrEqual", bool)
    __lt__ = _make_binary_operator("Less", bool)
    equal = _make_binary_operator("Equal", bool)
    minimum = _make_binary_operator("Min")
    maximum = _make_binary_operator("Max")

    def __getitem__(self, key: Any) -> TracedTensor:
        """Index each axis with None, a slice, an integer, or a list or tensor of indices."""
        tensor = self
        axis = 0
        for index in key if isinstance(key, tuple) else (key,):
            if index is None:
                tensor = tensor.apply("Unsqueeze", [axis])
            elif not isinstance(index, slice):
                tensor = tensor.apply("Gather", index, axis=axis)
            elif index != slice(None):
                tensor = tensor.apply("Slice", [index.start or 0], [index.stop or _SLICE_END], [axis])
            if not isinstance(index, int):
                axis += 1
        return tensor

    @property
    def shape(self) -> TracedTensor:
        return self.apply("Shape", dtype=np.int64)

    def apply(self, op_type: str, *inputs: Any, dtype: DTypeLike | None = None, **attributes: Any) -> TracedTensor:
        """Apply an ONNX operator whose first input is this tensor. The output has this tensor's dtype by default."""
        output_dtype = self.dtype if dtype is None else dtype
        return self.tracer.add_node(op_type, [self, *inputs], [output_dtype], **attributes)[0]

    def new_tensor(self, value: Any) -> TracedTensor:
        """Return `value` as a constant of this tensor's dtype, unless it is already a tensor."""
        return value if isinstance(value, TracedTensor) else self.tracer.add_constant(np.asarray(value, self.dtype))

    def astype(self, dtype: DTypeLike) -> TracedTensor:
        return self.apply("Cast", dtype=dtype, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *lengths: TracedTensor | int) -> TracedTensor:
        return self.apply("Reshape", self.tracer.stack_scalars(*lengths), allowzero=int(-1 not in lengths))

    def reduce(self, reduction: Literal["Max", "Min", "Sum"], axis: int = 0) -> TracedTensor:
        return self.apply(f"Reduce{reduction}", [axis], keepdims=0)

    def argmax(self) -> TracedTensor:
        """Return the index of the maximum along axis 1."""
        return self.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0)

    def top_k_indices(self, k: TracedTensor) -> TracedTensor:
        """Return the indices of the `k` largest values in descending order. Ties keep their order."""
        return self.tracer.add_node("TopK", [self, k[None]], [self.dtype, np.int64])[1]

    def flatnonzero(self) -> TracedTensor:
        """Return the indices at which this one-dimensional tensor is true."""
        return self.apply("NonZero", dtype=np.int64)[0]

    def where(self, if_true: TracedTensor, if_false: Any) -> TracedTensor:
        """Select between two values, with this tensor as the condition."""
        return self.apply("Where", if_true, if_true.new_tensor(if_false), dtype=if_true.dtype)

    def arange(self) -> TracedTensor:
        """Return the integers from 0 up to this scalar."""
        return self.new_tensor(0).apply("Range", self, self.new_tensor(1))

    def get_next_block_indices(self, block_size: int, total: TracedTensor) -> TracedTensor:
        """Return the indices of up to `block_size` rows that follow this tensor's rows, out of `total`."""
        return (total - self.shape[0]).minimum(block_size).arange() + self.shape[0]

    def to_value_info(self, shape: TensorShape | None = None) -> ValueInfoProto:
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), shape)


def concatenate_tensors(tensors: Sequence[TracedTensor], axis: int = 0) -> TracedTensor:
    return tensors[0].apply("Concat", *tensors[1:], axis=axis)


class GraphTracer:
    """An ONNX graph under construction."""

    def __init__(self) -> None:
        self._graph = GraphProto(name="lookonce")
        self._name_counter = count()
        self._opset = MIN_OPSET

    def add_input(self, name: str, dtype: DTypeLike, shape: TensorShape | None = None) -> TracedTensor:
        tensor = TracedTensor(self, name, dtype)
        self._graph.input.append(tensor.to_value_info(shape))
        return tensor

    def add_constant(self, value: Any) -> TracedTensor:
        array = np.asarray(value)
        tensor = self._create_tensor(array.dtype)
        self._graph.initializer.append(numpy_helper.from_array(array, tensor.name))
        return tensor

    def stack_scalars(self, *scalars: TracedTensor | int) -> TracedTensor:
        return concatenate_tensors(
            [scalar[None] if isinstance(scalar, TracedTensor) else self.add_constant([scalar]) for scalar in scalars]
        )

    def add_node(
        self, op_type: str, inputs: Sequence[Any], output_dtypes: Sequence[DTypeLike], **attributes: Any
    ) -> list[TracedTensor]:
        """Add a node and return its outputs. An input that is None is omitted, and an array becomes a constant."""
        tensors = [value if isinstance(value, TracedTensor | None) else self.add_constant(value) for value in inputs]
        outputs = [self._create_tensor(dtype) for dtype in output_dtypes]
        input_names = [tensor.name if tensor else "" for tensor in tensors]
        output_names = [tensor.name for tensor in outputs]
        self._graph.node.append(helper.make_node(op_type, input_names, output_names, **attributes))
        return outputs

    def add_while_loop(
        self, condition: Callable[..., TracedTensor], body: Callable[..., Sequence[TracedTensor]], *state: TracedTensor
    ) -> list[TracedTensor]:
        """Add `while condition(*state): state = body(*state)`, and return the final state."""
        initial_condition = condition(*state)
        outer_graph = self._graph
        body_graph = GraphProto(name=f"loop{next(self._name_counter)}")
        self._graph = body_graph
        # These names are part of an exported file, which must stay equal to one that was exported earlier.
        self.add_input(f"{body_graph.name}_turn", np.int64, [])
        self.add_input(f"{body_graph.name}_goes_on", bool, [])
        inputs = [self.add_input(f"{body_graph.name}_{index}", tensor.dtype) for index, tensor in enumerate(state)]
        next_state = body(*inputs)
        outputs = [condition(*next_state), *next_state]
        body_graph.output.extend([tensor.apply("Identity").to_value_info() for tensor in outputs])
        self._graph = outer_graph
        state_dtypes = [tensor.dtype for tensor in state]
        return self.add_node("Loop", [None, initial_condition, *state], state_dtypes, body=body_graph)

    def inline_network(self, network: ModelProto, *inputs: TracedTensor) -> dict[str, TracedTensor]:
        """Copy `network` into the graph, modifying it, and return its outputs by name, as float32."""
        opset = next(entry.version for entry in network.opset_import if not entry.domain)
        self._opset = max(MIN_OPSET, opset)
        _sort_topologically(network.graph)
        if opset < MIN_OPSET:
            network = version_converter.convert_version(network, MIN_OPSET)
        prefix = f"network{next(self._name_counter)}/"
        graph = network.graph
        _prefix_names(graph, prefix)
        initializer_names = {initializer.name for initializer in graph.initializer}
        network_inputs = [value for value in graph.input if value.name not in initializer_names]
        for tensor, network_input in zip(inputs, network_inputs, strict=True):
            self._graph.node.append(helper.make_node("Identity", [tensor.name], [network_input.name]))
        self._graph.node.extend(graph.node)
        self._graph.initializer.extend(graph.initializer)
        return {
            output.name.removeprefix(prefix): TracedTensor(self, output.name, np.float32).astype(np.float32)
            for output in graph.output
        }

    def build_model(self, outputs: Mapping[str, tuple[TracedTensor, TensorShape]]) -> ModelProto:
        """Return the finished model. `outputs` has the tensor and the shape of each output, by name."""
        for name, (tensor, shape) in outputs.items():
            self._graph.node.append(helper.make_node("Identity", [tensor.name], [name]))
            self._graph.output.append(TracedTensor(self, name, tensor.dtype).to_value_info(shape))
        opsets = [helper.make_opsetid("", self._opset)]
        return helper.make_model_gen_version(self._graph, opset_imports=opsets, producer_name="lookonce")

    def _create_tensor(self, dtype: DTypeLike) -> TracedTensor:
        return TracedTensor(self, f"value{next(self._name_counter)}", dtype)


def _sort_topologically(graph: GraphProto) -> None:
    """Sort the nodes in place. Some half-precision exports list a node before the producers of its inputs."""
    nodes = list(graph.node)
    producer_indices = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    dependencies = {
        index: [producer_indices[name] for name in _iterate_input_names(node) if name in producer_indices]
        for index, node in enumerate(nodes)
    }
    del graph.node[:]
    graph.node.extend(nodes[index] for index in TopologicalSorter(dependencies).static_order())


def _iterate_input_names(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for subgraph_node in attribute.g.node:
            yield from _iterate_input_names(subgraph_node)


def _prefix_names(graph: GraphProto, prefix: str) -> None:
    """Prefix every tensor name in place, and remove the exporter's annotations, which contain local paths."""
    for node in graph.node:
        node.name = ""
        node.doc_string = ""
        del node.metadata_props[:]
        for names in (node.input, node.output):
            names[:] = [name and prefix + name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _prefix_names(attribute.g, prefix)
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = prefix + value.name
    del graph.value_info[:]
