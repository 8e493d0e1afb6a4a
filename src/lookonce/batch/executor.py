"""The interface between the dispatcher and the library that runs workers: loky or Ray."""

import os
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

from lookonce.batch.events import WorkerEvent
from lookonce.batch.worker import WorkerConfig, WorkItem


class WorkerHandle(Protocol):
    """The driver's handle to one `BatchWorker`. One thread uses it, but any thread may call `stop`."""

    def start(self) -> None:
        """Block until the worker is running and has loaded its model. A worker that died is restarted.

        Raises:
            WorkerLostError: The worker could not be started, or was stopped.
        """

    def process_batch(self, items: Sequence[WorkItem], cpu_count: int) -> Generator[list[WorkerEvent]]:
        """Yield the events of `process_sources` for `items`, in groups, as they arrive.

        Raises:
            WorkerLostError: The worker died, or was stopped.
        """

    def stop(self) -> None:
        """Kill the worker for good, and release its CPUs and memory. Idempotent."""


class BatchExecutor(Protocol):
    """Creates the workers of one job."""

    #: Whether the workers share this machine's disk and memory.
    is_local: bool

    def get_node_cpus(self) -> list[int]:
        """Return the current CPU count of each node or, for a GPU job, the CPUs that go with each GPU."""

    def create_worker(self, config: WorkerConfig, cpu_count: int) -> WorkerHandle:
        """Return a worker with `cpu_count` CPUs, without waiting for it to start."""

    def close(self) -> None:
        """Release what the workers shared. They must all have been stopped."""


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment `variables` for the duration of the block."""
    previous_values = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
