"""Workers on this machine, as loky processes. Unlike `multiprocessing`, loky needs no `__main__` guard.

Each worker is a pool of one process, because a crash breaks a whole pool: in a shared pool it would discard the videos
of all workers, and nothing would identify the source that caused it.
"""

import ctypes
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

from loky import BrokenProcessPool, Future, ProcessPoolExecutor
from loky.process_executor import ShutdownExecutorError

from lookonce.backends.devices import CPU
from lookonce.batch.events import WorkerEvent
from lookonce.batch.executor import override_environment
from lookonce.batch.worker import BatchWorker, WorkerConfig, WorkerLostError, WorkItem
from lookonce.errors import UsageError
from lookonce.system.filesystem import make_temp_path
from lookonce.system.resources import get_cpu_count, make_cpu_limit_environment

_POLL_SECONDS = 0.2
#: loky restarts a process whose memory has grown by 300 MB, which one large image can cause. That would drop the model.
_LOKY_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e18"}

_spawn_lock = threading.Lock()


class ProcessExecutor:
    """A `BatchExecutor` for this machine.

    Args:
        device: The model's device. With "cuda:0" there is one worker for each visible GPU.
        temp_root: The directory for the workers' temporary files, by default the system's. That one may be small or
            in memory, so a job that renders passes its output directory.
    """

    is_local = True

    def __init__(self, device: str = CPU, temp_root: Path | None = None) -> None:
        self._gpu_ids = [] if device == CPU else _list_gpu_ids(device)
        self._workers_by_gpu_id: dict[str, ProcessWorker] = {}
        self._temp_directory = make_temp_path((temp_root or Path(tempfile.gettempdir())) / "workers")
        self._temp_directory.mkdir(0o700)

    def get_node_cpus(self) -> list[int]:
        group_count = max(1, len(self._gpu_ids))
        return [max(1, get_cpu_count() // group_count)] * group_count

    def create_worker(self, config: WorkerConfig, cpu_count: int) -> ProcessWorker:
        environment = make_cpu_limit_environment(cpu_count) | _LOKY_ENVIRONMENT
        environment["TMPDIR"] = str(self._temp_directory)
        if not self._gpu_ids:
            return ProcessWorker(config, environment)

        # A worker that replaces one that failed to start must take that one's GPU, and not share another.
        busy_gpu_ids = {gpu_id for gpu_id, worker in self._workers_by_gpu_id.items() if not worker.is_stopped}
        gpu_id = min(self._gpu_ids, key=busy_gpu_ids.__contains__)
        worker = ProcessWorker(config, environment | {"CUDA_VISIBLE_DEVICES": gpu_id})
        self._workers_by_gpu_id[gpu_id] = worker
        return worker

    def close(self) -> None:
        shutil.rmtree(self._temp_directory, ignore_errors=True)


class ProcessWorker:
    """A `WorkerHandle` to a loky process.

    Events arrive through a pipe. Its buffer bounds their memory, and, unlike loky's result queue, it reports a process
    that is killed in the middle of a message instead of blocking forever.
    """

    def __init__(self, config: WorkerConfig, environment: dict[str, str]) -> None:
        self._config = config
        self._environment = environment
        self._pool: ProcessPoolExecutor | None = None
        self.is_stopped = False
        self._lock = threading.Lock()

    def start(self) -> None:
        with _detect_lost_process():
            with self._lock:
                if self.is_stopped:
                    raise WorkerLostError("The worker was stopped.")
                self._kill_process()
                future = self._spawn_process()
            future.result()

    def process_batch(self, items: Sequence[WorkItem], cpu_count: int) -> Generator[list[WorkerEvent]]:
        with _detect_lost_process():
            with self._lock:
                if self._pool is None:
                    raise WorkerLostError("The worker was stopped.")
                future = self._pool.submit(_stream_batch, items, cpu_count)
            is_finished = False
            while not is_finished:
                events, is_finished = self._receive_events(future)
                yield events

    def stop(self) -> None:
        with self._lock:
            self.is_stopped = True
            self._kill_process()

    def _spawn_process(self) -> Future:
        try:
            self._connection, child_connection = Pipe()
            with child_connection, _isolate_child_processes():
                self._pool = ProcessPoolExecutor(
                    max_workers=1, initializer=_initialize_process, initargs=(child_connection,), env=self._environment
                )
                return self._pool.submit(_load_model, self._config)
        except OSError as error:
            raise WorkerLostError(str(error)) from error

    def _kill_process(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _receive_events(self, future: Future) -> tuple[list[WorkerEvent], bool]:
        while True:
            try:
                if self._connection.poll(_POLL_SECONDS):
                    return self._connection.recv()
            except (EOFError, OSError) as error:
                raise WorkerLostError("The worker process exited.") from error
            if future.done():
                future.result()  # Raises the worker's error, if it had one.


@contextmanager
def _detect_lost_process() -> Iterator[None]:
    try:
        yield
    except (BrokenProcessPool, ShutdownExecutorError) as error:
        raise WorkerLostError("The worker process exited.") from error


@contextmanager
def _isolate_child_processes() -> Iterator[None]:
    """Configure what is inherited by the processes that this thread starts: a worker and the resource trackers.

    They import what the driver imports, and never a module that merely lies in the working directory. They block the
    terminal's signals from their first instruction, because the driver stops them after it has saved its progress.
    """
    import_environment = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with _spawn_lock, override_environment(import_environment):
        if sys.platform == "win32":
            yield
            return
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _list_gpu_ids(device: str) -> list[str]:
    """Return the value of CUDA_VISIBLE_DEVICES that selects each visible GPU."""
    gpu_count = ctypes.c_int(0)
    with suppress(OSError):
        cuda = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        cuda.cuInit(0)
        cuda.cuDeviceGetCount(ctypes.byref(gpu_count))
    if gpu_count.value == 0:
        raise UsageError(f"device={device!r} needs a GPU, and this machine has none.")
    if visible_ids := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return visible_ids.split(",")[: gpu_count.value]
    return [str(index) for index in range(gpu_count.value)]


# The rest of this module runs in the worker process.

_driver_connection: Connection
_worker: BatchWorker


def _initialize_process(connection: Connection) -> None:
    global _driver_connection
    _driver_connection = connection
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no signal mask.
    os.dup2(2, 1)  # What a library prints must not mix with results on the driver's stdout.
    threading.Thread(target=_exit_with_driver, daemon=True).start()


def _exit_with_driver() -> None:
    """Exit when the driver is killed, which loky does not detect. The driver never writes to the connection."""
    with suppress(OSError):
        _driver_connection.poll(None)
    os._exit(1)


def _load_model(config: WorkerConfig) -> None:
    global _worker
    _worker = BatchWorker()
    _worker.load_model(config)


def _stream_batch(items: Sequence[WorkItem], cpu_count: int) -> None:
    _worker.open_batch(items, cpu_count)
    is_finished = False
    while not is_finished:
        events, is_finished = _worker.read_events()
        _driver_connection.send((events, is_finished))
