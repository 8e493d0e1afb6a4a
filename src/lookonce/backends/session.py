"""The interface between a predictor and the runtime that executes its network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from lookonce.backends.devices import CPU
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array


class InferenceSession(ABC):
    """One network on one device. Any number of threads may call it concurrently.

    A backend has to implement only `__call__`.
    """

    @abstractmethod
    def __call__(self, *inputs: Array, **named_inputs: Array) -> list[Array]:
        """Run the network once.

        Args:
            *inputs: Input tensors, in the order of the network's inputs.
            **named_inputs: Input tensors by name, for backends whose inputs have names.

        Returns:
            The output tensors, in the order of the network's outputs.
        """

    def run_batch(self, samples: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """Return `self(*inputs)` for the `inputs` of each sample. A GPU backend stacks samples of equal shape."""
        return [self(*inputs) for inputs in samples]

    def prepare(self, worker_count: int, thread_count: int) -> None:  # noqa: B027  (optional for a backend)
        """Initialize the runtime for `worker_count` concurrent callers with `thread_count` intra-op threads each.

        Otherwise it is initialized by the first call.
        """

    def to_device(self, device: str) -> InferenceSession:
        """Return the session of the same network on `device`.

        Raises:
            UsageError: The backend does not support `device`.
        """
        if device != CPU:
            raise UsageError(f"{type(self).__name__} is CPU-only, got device={device!r}. Use device='cpu'.")
        return self
