"""Workers on a Ray cluster, as actors.

Ray places the actors, restarts those that die, and carries models, sources and events through its object store. It does
not retry the calls of a batch: a video has to start again from its first frame, on whichever worker is free.
"""

import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from lookonce.backends.devices import CPU
from lookonce.batch.events import WorkerEvent
from lookonce.batch.ray_connection import connect_to_ray, import_ray
from lookonce.batch.worker import BatchWorker, WorkerConfig, WorkerLostError, WorkItem, read_chunks
from lookonce.errors import UsageError
from lookonce.media.sources import Source
from lookonce.system.resources import make_cpu_limit_environment

ray = import_ray()

#: Ray retries loading the model while it restarts the actor, up to this many times.
_MAX_LOAD_RETRIES = 3
#: Bounds the object store memory that one worker's uploads use.
_MAX_PENDING_CHUNKS = 4
_CLEANUP_TIMEOUT_SECONDS = 2.0


class RayExecutor:
    """A `BatchExecutor` for the cluster at `address`. With a `device` other than the CPU, each worker has one GPU."""

    is_local = False

    def __init__(self, address: str, device: str) -> None:
        self._uses_gpu = device != CPU
        self._actor_class = ray.remote(BatchWorker)
        self._config_ref: Any = None
        self._owns_connection = connect_to_ray(address)
        if self._uses_gpu and not self.get_node_cpus():
            self.close()
            raise UsageError("--device cuda needs a GPU, and this Ray cluster has none.")

    def get_node_cpus(self) -> list[int]:
        node_cpus = []
        for node in ray.nodes():
            if not node["Alive"]:
                continue
            cpu_count = int(node["Resources"].get("CPU", 0))
            group_count = int(node["Resources"].get("GPU", 0)) if self._uses_gpu else 1
            if 0 < group_count <= cpu_count:
                node_cpus += [cpu_count // group_count] * group_count
        return node_cpus

    def create_worker(self, config: WorkerConfig, cpu_count: int) -> RayWorker:
        if self._config_ref is None:
            self._config_ref = ray.put(config)  # Each node then fetches the model's files once.
        actor_class = self._actor_class.options(
            num_cpus=cpu_count,
            num_gpus=int(self._uses_gpu),
            max_restarts=-1,
            runtime_env={"env_vars": make_cpu_limit_environment(cpu_count)},
        )
        return RayWorker(actor_class.remote(), self._config_ref)

    def close(self) -> None:
        self._config_ref = None
        if self._owns_connection:
            self._owns_connection = False
            ray.shutdown()


class RayWorker:
    """A `WorkerHandle` to a Ray actor."""

    def __init__(self, actor: Any, config_ref: Any) -> None:
        self._actor = actor
        self._config_ref = config_ref
        self._has_open_batch = False
        self._is_stopped = False
        self._lock = threading.Lock()

    def start(self) -> None:
        with _translate_ray_errors():
            ray.get(self._actor.load_model.options(max_task_retries=_MAX_LOAD_RETRIES).remote(self._config_ref))

    def process_batch(self, items: Sequence[WorkItem], cpu_count: int) -> Generator[list[WorkerEvent]]:
        self._has_open_batch = True
        with _translate_ray_errors():
            missing_indices = ray.get(self._actor.open_batch.remote(items, cpu_count))
            self._upload_sources({item.task.index: item.task.source for item in items}, missing_indices)
            is_finished = False
            while not is_finished:
                events, is_finished = ray.get(self._actor.read_events.remote())
                yield events
        self._has_open_batch = False

    def stop(self) -> None:
        with self._lock:
            if self._is_stopped:
                return
            self._is_stopped = True
            if self._has_open_batch:  # The actor may have temporary copies of sources.
                ray.wait([self._actor.close_batch.remote()], timeout=_CLEANUP_TIMEOUT_SECONDS)
            ray.kill(self._actor)

    def _upload_sources(self, sources: dict[int, Source], indices: Sequence[int]) -> None:
        pending_calls: deque[Any] = deque()
        for index in indices:
            for chunk in _read_source_chunks(sources[index]):
                pending_calls.append(self._actor.write_source_chunk.remote(index, chunk))
                if len(pending_calls) >= _MAX_PENDING_CHUNKS:
                    ray.get(pending_calls.popleft())
        for call in pending_calls:
            ray.get(call)


def _read_source_chunks(source: Source) -> Iterator[bytes]:
    """On a read error, end without the final chunk. The driver then reads the source, and fails as it would alone."""
    with suppress(OSError):
        if source.storage_object:
            with source.storage_object.open_file() as file:
                yield from read_chunks(file)
        elif source.path:
            with source.path.open("rb") as file:
                yield from read_chunks(file)


@contextmanager
def _translate_ray_errors() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except ray.exceptions.RayError as error:
        if "failed to import" in str(error):
            raise UsageError("A node cannot import this lookonce. Install the same build on every node.") from error
        raise WorkerLostError(str(error).strip().splitlines()[-1]) from error
