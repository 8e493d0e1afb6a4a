"""The LiteRT backend, which runs `.tflite` networks on the CPU."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import cv2

from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import Array
from lookonce.system.concurrency import get_intra_op_thread_count

_STDERR_DESCRIPTOR = 2

_banner_lock = threading.Lock()
_banner_suppressed = threading.Event()


class _InterpreterSlot:
    """One interpreter, which serves one call at a time, with accessors for its tensors."""

    def __init__(self, content: bytes, thread_count: int) -> None:
        from ai_edge_litert.interpreter import Interpreter  # Video pipelines import this module for any model.

        self.interpreter = Interpreter(model_content=content, num_threads=thread_count)
        with _suppress_startup_banner():
            self.interpreter.allocate_tensors()
        self.input_accessors = [
            self.interpreter.tensor(details["index"]) for details in self.interpreter.get_input_details()
        ]
        self.output_details = self.interpreter.get_output_details()


class LiteRTSession(InferenceSession):
    """A `.tflite` network. Inputs are positional and have no batch axis; outputs have one.

    An interpreter is not thread-safe, so another is created whenever all are busy.

    Args:
        content: The content of a `.tflite` file.
        low: The network's input value for a pixel value of 0.
        high: The network's input value for a pixel value of 255.

    Attributes:
        output_quantization: The scale and zero point of each output. Empty until the network has run.
    """

    def __init__(self, content: bytes, low: float = 0.0, high: float = 255.0) -> None:
        self._content = content
        self._input_scale = (high - low) / 255
        self._input_offset = low
        self._idle_slots: dict[int, list[_InterpreterSlot]] = defaultdict(list)  # By intra-op thread count.
        self._lock = threading.Lock()
        self.output_quantization: list[tuple[float, int]] = []

    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        if named_inputs:
            raise TypeError(f"LiteRTSession takes positional inputs only, got {', '.join(named_inputs)}.")
        thread_count = get_intra_op_thread_count()
        with self._lock:
            idle_slots = self._idle_slots[thread_count]
            slot = idle_slots.pop() if idle_slots else None
        slot = slot or self._create_slot(thread_count)
        for get_tensor, values in zip(slot.input_accessors, inputs, strict=True):
            self._write_input(get_tensor()[0], values)
        slot.interpreter.invoke()
        outputs = [slot.interpreter.get_tensor(details["index"]) for details in slot.output_details]
        idle_slots.append(slot)
        return outputs

    def prepare(self, worker_count: int, thread_count: int) -> None:
        while len(self._idle_slots[thread_count]) < worker_count:
            slot = self._create_slot(thread_count)
            for get_tensor in slot.input_accessors:
                get_tensor().fill(0)
            slot.interpreter.invoke()  # The first run also maps the working memory.
            self._idle_slots[thread_count].append(slot)

    def _create_slot(self, thread_count: int) -> _InterpreterSlot:
        slot = _InterpreterSlot(self._content, thread_count)
        self.output_quantization = [details["quantization"] for details in slot.output_details]
        return slot

    def _write_input(self, tensor: Array, values: Array) -> None:
        if self._input_scale == 1 and self._input_offset == 0:
            tensor[...] = values
        else:  # The only OpenCV function that converts, scales and shifts in a single pass.
            cv2.addWeighted(values, self._input_scale, values, 0, self._input_offset, tensor, cv2.CV_32F)


@contextmanager
def _suppress_startup_banner() -> Iterator[None]:
    """Hide the line that LiteRT writes to stderr for the first network of a process. No option disables it."""
    with _banner_lock:
        if not _banner_suppressed.is_set():
            _banner_suppressed.set()
            saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
            with open(os.devnull, "wb") as null_file:  # noqa: PTH123
                os.dup2(null_file.fileno(), _STDERR_DESCRIPTOR)
            try:
                yield
            finally:
                os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
                os.close(saved_descriptor)
            return
    yield
