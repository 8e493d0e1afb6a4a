"""The ONNX Runtime backend on an NVIDIA GPU."""

import contextlib
import io
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import batched
from pathlib import Path

import numpy as np
from onnx import ModelProto

from lookonce.backends.devices import GPU_BATCH_SIZE, get_gpu_index
from lookonce.backends.onnx_batching import (
    ForwardFunction,
    specialize_input_shape,
    uses_batch_statistics,
    verify_batched_outputs,
)
from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.errors import ModelError, UsageError
from lookonce.geometry.arrays import Array

# isort: split
import onnxruntime  # After `onnx_runtime`, which disables its telemetry.

type _Shape = tuple[int, ...]

_PROVIDER = "CUDAExecutionProvider"
#: ONNX Runtime's own log is disabled, because every failure is raised.
_LOG_LEVEL_FATAL = 4
#: An input shape gets its own runtime session at this call. Creating one takes too long for a shape that is rare.
_CALLS_BEFORE_SPECIALIZING = 3
#: Likewise, a batched runtime session is created only for a group of at least this many images of one shape.
_MIN_GROUP_SIZE = GPU_BATCH_SIZE // 2
#: Each runtime session holds GPU memory. A network above `_SMALL_MODEL_BYTES` gets a quarter of these.
_MAX_SINGLE_SESSIONS = 16
_MAX_BATCHED_SESSIONS = 4
_SMALL_MODEL_BYTES = 30_000_000
#: Operators that do most of a network's work. ONNX Runtime assigns those that its CUDA provider lacks to the CPU.
_COMPUTE_OPERATORS = ("Conv", "ConvInteger", "QLinearConv", "MatMulInteger", "QLinearMatMul")
_MAX_ERROR_LENGTH = 400

_library_lock = threading.Lock()


class CudaSession(OnnxSession):
    """An ONNX network on a GPU.

    ONNX Runtime plans every convolution again when the input shape changes, so each recurring shape gets its own
    runtime session. Most ONNX files have a batch size of 1: `run_batch` converts the graph to `GPU_BATCH_SIZE`, and
    uses it only if its outputs match those of single images.

    Raises:
        UsageError: The graph has an operator that gives wrong results on CUDA.
    """

    def __init__(self, model: Path | bytes, output_names: list[str] | None, device: str, *, low_memory: bool) -> None:
        super().__init__(model, output_names, low_memory=low_memory)
        self.device = device
        self._content = model if isinstance(model, bytes) else model.read_bytes()
        if _has_antialiased_resize(self._content):
            raise UsageError(
                "This file resizes images with an antialiased Resize operator, which gives wrong results in ONNX "
                "Runtime on a GPU. Use the model that it was exported from."
            )
        self._memory_factor = 1 if len(self._content) < _SMALL_MODEL_BYTES else 4
        self._call_counts = Counter[_Shape]()
        self._single_functions: dict[_Shape, ForwardFunction] = {}
        #: None marks a shape for which the graph cannot be batched.
        self._batched_functions: dict[_Shape, ForwardFunction | None] = {}
        self._batching_lock = threading.Lock()

    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        self.prepare(1, 1)
        with self._translate_errors():
            if not named_inputs and self._is_single_image(inputs):
                forward = self._get_single_function(inputs[0].shape)
                if forward:
                    return forward(inputs[0])
            return super().__call__(*inputs, **named_inputs)

    def run_batch(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        indices_by_shape: dict[_Shape, list[int]] = defaultdict(list)
        for index, inputs in enumerate(samples):
            if self._is_single_image(inputs):
                indices_by_shape[inputs[0].shape].append(index)

        outputs_by_index: dict[int, list[Array]] = {}
        for indices in indices_by_shape.values():
            for group in batched(indices, GPU_BATCH_SIZE, strict=False):
                images = [samples[index][0] for index in group]
                forward = self._get_batched_function(images)
                if forward:
                    outputs_by_index.update(zip(group, self._run_padded(forward, images), strict=True))
        return [outputs_by_index.get(index) or self(*inputs) for index, inputs in enumerate(samples)]

    def _is_single_image(self, inputs: Sequence[Array]) -> bool:
        return not self._is_low_memory and len(inputs) == 1 and inputs[0].ndim == 4 and len(inputs[0]) == 1

    def _run_padded(self, forward: ForwardFunction, images: list[Array]) -> list[list[Array]]:
        padding = [images[-1]] * (GPU_BATCH_SIZE - len(images))
        with self._translate_errors():
            outputs = forward(np.concatenate(images + padding))
        return [[output[index : index + 1] for output in outputs] for index in range(len(images))]

    def _get_single_function(self, shape: _Shape) -> ForwardFunction | None:
        """Return the function for `shape`, if it has one. Other threads do not wait while one is created."""
        with self._lock:
            self._call_counts[shape] += 1
            call_count = self._call_counts[shape]
        has_capacity = len(self._single_functions) < _MAX_SINGLE_SESSIONS // self._memory_factor
        if call_count == _CALLS_BEFORE_SPECIALIZING and has_capacity:
            self._single_functions[shape] = self._specialize(shape)
        return self._single_functions.get(shape)

    def _get_batched_function(self, images: list[Array]) -> ForwardFunction | None:
        if len(images) == 1:
            return None
        shape = images[0].shape
        with self._batching_lock:
            has_capacity = len(self._batched_functions) < _MAX_BATCHED_SESSIONS // self._memory_factor
            if shape not in self._batched_functions and has_capacity and len(images) >= _MIN_GROUP_SIZE:
                self._batched_functions[shape] = self._create_batched_function(images[0])
            return self._batched_functions.get(shape)

    def _create_batched_function(self, example: Array) -> ForwardFunction | None:
        """Return None if the graph cannot be batched, or the GPU has no memory for a batch."""
        if uses_batch_statistics(self._content):
            return None
        self.prepare(1, 1)  # A missing GPU is an error, and not a reason to run single images.
        try:
            forward = self._specialize((GPU_BATCH_SIZE, *example.shape[1:]))
            return forward if verify_batched_outputs(self, forward, example, GPU_BATCH_SIZE) else None
        except Exception:  # ONNX Runtime's errors have no common base class.
            return None

    def _specialize(self, shape: _Shape) -> ForwardFunction:
        return partial(self._run, self._create_runtime_session(specialize_input_shape(self._content, shape), 1))

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise ModelError(f"The network failed on {self.device}: {_format_error(error)}") from error

    def _get_runtime_session(self, thread_count: int) -> onnxruntime.InferenceSession:
        return super()._get_runtime_session(1)

    def _create_runtime_session(self, model: Path | bytes, thread_count: int) -> onnxruntime.InferenceSession:
        return _create_cuda_runtime_session(model, self._create_options(thread_count), self.device)


def _format_error(error: Exception) -> str:
    return str(error).strip()[-_MAX_ERROR_LENGTH:]


def _has_antialiased_resize(content: bytes) -> bool:
    """CUDA's antialiased Resize launches threads for its output only, so it skips part of a larger input."""
    if b"antialias" not in content:
        return False
    nodes = ModelProto.FromString(content).graph.node
    return any(attribute.name == "antialias" and attribute.i for node in nodes for attribute in node.attribute)


def _create_cuda_runtime_session(
    model: Path | bytes, options: onnxruntime.SessionOptions, device: str
) -> onnxruntime.InferenceSession:
    with _library_lock:  # Concurrent redirections of stdout could leave it redirected.
        _load_cuda_libraries(device)
    options.log_severity_level = _LOG_LEVEL_FATAL
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    provider_options = {
        "device_id": get_gpu_index(device),
        "use_tf32": 0,  # TF32 would round every product to three significant digits.
        "cudnn_conv_algo_search": "HEURISTIC",
        "arena_extend_strategy": "kSameAsRequested",
    }
    try:
        session = onnxruntime.InferenceSession(model, options, [(_PROVIDER, provider_options)], enable_fallback=0)
        subgraphs = session.get_provider_graph_assignment_info()
    except Exception as error:
        raise UsageError(f"The device {device} cannot be used: {_format_error(error)}") from error
    if _PROVIDER not in session.get_providers():
        raise UsageError(f"The device {device} cannot be used: NVIDIA's driver, CUDA 13 or cuDNN 9 is missing.")
    cpu_operators = {
        node.op_type for subgraph in subgraphs if subgraph.ep_name != _PROVIDER for node in subgraph.get_nodes()
    }
    if compute_operators := sorted(cpu_operators.intersection(_COMPUTE_OPERATORS)):
        raise UsageError(
            f"This network cannot run on {device}: ONNX Runtime would assign its {compute_operators[0]} operators to "
            "the CPU. Export it without quantization, and with an opset of 20 or less."
        )
    return session


@cache
def _load_cuda_libraries(device: str) -> None:
    if _PROVIDER not in onnxruntime.get_available_providers():
        raise UsageError(
            f"There is no device {device}: this build of ONNX Runtime has no CUDA support. With an NVIDIA GPU, run: "
            'pip install "lookonce[gpu]" && pip install --force-reinstall --no-deps onnxruntime-gpu'
        )
    onnxruntime.set_default_logger_severity(_LOG_LEVEL_FATAL)
    with contextlib.redirect_stdout(io.StringIO()):  # stdout is reserved for results.
        onnxruntime.preload_dlls()
