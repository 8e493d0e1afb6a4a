"""The ONNX Runtime backend on the CPU."""

import os
import pkgutil
import threading
from pathlib import Path

from lookonce.backends.devices import CPU
from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import Array
from lookonce.system.concurrency import get_intra_op_thread_count

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, when ONNX Runtime is imported.

import onnxruntime

onnxruntime.disable_telemetry_events()  # For Windows, and for programs that imported ONNX Runtime first.

#: The session class for GPUs. It is imported on first use, because it needs `onnx`, which is slow to import.
_GPU_SESSION_CLASS = "lookonce.backends.onnx_cuda:CudaSession"
_LOG_LEVEL_ERROR = 3


class OnnxSession(InferenceSession):
    """An ONNX network. Inputs and outputs have their batch axis.

    Args:
        model: The path of an ONNX file, or its content.
        output_names: The outputs to compute, in order. None computes all.
        low_memory: Disable memory-pattern planning, which reserves a second copy of the working memory. On a GPU,
            also create no runtime session for each input shape.
    """

    def __init__(self, model: Path | bytes, output_names: list[str] | None = None, *, low_memory: bool = False) -> None:
        self._model = model
        self._output_names = output_names
        self._is_low_memory = low_memory
        self._runtime_sessions: dict[int, onnxruntime.InferenceSession] = {}  # By intra-op thread count.
        self._sessions_by_device: dict[str, OnnxSession] = {CPU: self}
        self._lock = threading.Lock()

    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        return self._run(self._get_runtime_session(get_intra_op_thread_count()), *inputs, **named_inputs)

    def prepare(self, worker_count: int, thread_count: int) -> None:
        self._get_runtime_session(thread_count)  # One runtime session serves any number of callers.

    def to_device(self, device: str) -> OnnxSession:
        with self._lock:
            if device not in self._sessions_by_device:
                session_class = pkgutil.resolve_name(_GPU_SESSION_CLASS)
                session = session_class(self._model, self._output_names, device, low_memory=self._is_low_memory)
                session._sessions_by_device = self._sessions_by_device
                self._sessions_by_device[device] = session
            return self._sessions_by_device[device]

    def _run(
        self, runtime_session: onnxruntime.InferenceSession, /, *inputs: Array, **named_inputs: Array
    ) -> list[Array]:
        feed = {argument.name: tensor for argument, tensor in zip(runtime_session.get_inputs(), inputs, strict=False)}
        return runtime_session.run(self._output_names, feed | named_inputs)

    def _get_runtime_session(self, thread_count: int) -> onnxruntime.InferenceSession:
        with self._lock:
            if thread_count not in self._runtime_sessions:
                self._runtime_sessions[thread_count] = self._create_runtime_session(self._model, thread_count)
            return self._runtime_sessions[thread_count]

    def _create_runtime_session(self, model: Path | bytes, thread_count: int) -> onnxruntime.InferenceSession:
        return onnxruntime.InferenceSession(model, self._create_options(thread_count), ["CPUExecutionProvider"])

    def _create_options(self, thread_count: int) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        options.enable_mem_pattern = not self._is_low_memory
        options.log_severity_level = _LOG_LEVEL_ERROR
        # Idle intra-op threads would otherwise spin on the CPUs that video decoding needs between frames.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options
