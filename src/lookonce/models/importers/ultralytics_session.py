"""The session of an Ultralytics export."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import cv2
import numpy as np

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.backends.session import InferenceSession
from lookonce.errors import LookonceError, ModelError
from lookonce.geometry.arrays import Array, ImageArray
from lookonce.models.importers.ultralytics_export import UltralyticsExport
from lookonce.models.importers.yolo_optimizer import optimize_yolo_graph


class UltralyticsSession(InferenceSession):
    """Takes the output of `create_inputs`. Its outputs are float32 and have no batch axis."""

    def __init__(self, export: UltralyticsExport) -> None:
        self._name = export.weights.name
        self._batch_size = export.batch_size
        self._channel_count = export.channel_count
        self._takes_threshold = export.threshold is not None
        with self._translate_errors():
            optimize_yolo_graph(export.model.graph)
        # The graph is kept in memory, since the next training run may overwrite the file.
        self._session = OnnxSession(export.model.SerializeToString())

    def create_inputs(self, image: ImageArray, threshold: float = 0.0) -> tuple[Array, ...]:
        """Return the inputs for an RGB image of the network's input size, repeated to fill a static batch."""
        tensor = np.empty((self._batch_size, self._channel_count, *image.shape[:2]), np.uint8)
        if self._channel_count == 1:
            cv2.cvtColor(image, cv2.COLOR_RGB2GRAY, tensor[0, 0])
        else:
            cv2.split(image, list(tensor[0]))
        tensor[1:] = tensor[0]
        return (tensor, np.array(threshold, np.float32)) if self._takes_threshold else (tensor,)

    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        with self._translate_errors():
            return _remove_batch_axis(self._session(*inputs, **named_inputs))

    def run_batch(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        with self._translate_errors():
            return [_remove_batch_axis(outputs) for outputs in self._session.run_batch(samples)]

    def prepare(self, worker_count: int, thread_count: int) -> None:
        with self._translate_errors():
            self._session.prepare(worker_count, thread_count)

    def to_device(self, device: str) -> UltralyticsSession:
        moved = copy.copy(self)
        moved._session = self._session.to_device(device)
        return moved

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except LookonceError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise ModelError(f"{self._name} cannot be run: {str(error).strip()[:400]}") from error


def _remove_batch_axis(outputs: list[Array]) -> list[Array]:
    return [output[0].astype(np.float32, copy=False) for output in outputs]
