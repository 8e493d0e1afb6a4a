"""Thread pools that share the CPUs between workers and the networks that they run.

A single image has the lowest latency when its network uses all CPUs. Many images have the highest throughput when
several workers each use a fraction of them. A backend calls `get_intra_op_thread_count` to learn which case applies to
the calling thread.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from lookonce.system.resources import get_cpu_count

#: Each worker holds its own LiteRT interpreters, so more workers cost memory.
MAX_WORKERS = 4
#: The networks are too small to benefit from more threads than this.
MAX_INTRA_OP_THREADS = 8

_thread_state = threading.local()


def get_worker_count(max_workers: int = MAX_WORKERS) -> int:
    """Return the number of workers for a thread pool: one for each usable CPU, up to `max_workers`."""
    return min(get_cpu_count(), max_workers)


def get_threads_per_worker(worker_count: int) -> int:
    """Return the number of intra-op threads that each of `worker_count` workers may use."""
    return min(max(1, get_cpu_count() // worker_count), MAX_INTRA_OP_THREADS)


def get_intra_op_thread_count() -> int:
    """Return the number of threads that a network may use when it is run from the calling thread."""
    return getattr(_thread_state, "intra_op_thread_count", None) or get_threads_per_worker(1)


def _set_intra_op_thread_count(thread_count: int) -> None:
    _thread_state.intra_op_thread_count = thread_count


@contextmanager
def open_thread_pool(worker_count: int) -> Iterator[Executor]:
    """Open a pool of `worker_count` threads that share the CPUs evenly.

    Leaving the block cancels pending tasks and joins the threads.
    """
    executor = ThreadPoolExecutor(
        worker_count,
        thread_name_prefix="lookonce",
        initializer=_set_intra_op_thread_count,
        initargs=(get_threads_per_worker(worker_count),),
    )
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def map_in_threads[Input, Output](
    function: Callable[[Input], Output], inputs: Sequence[Input], max_workers: int = MAX_WORKERS
) -> list[Output]:
    """Return `function(input)` for each of `inputs`, in order.

    The calls run in a thread pool, unless the calling thread is already one of several workers.
    """
    worker_count = min(get_worker_count(max_workers), len(inputs))
    if worker_count < 2 or get_intra_op_thread_count() < get_threads_per_worker(1):
        return [function(value) for value in inputs]
    with open_thread_pool(worker_count) as executor:
        return list(executor.map(function, inputs))


class InlineExecutor(Executor):
    """An executor that runs each task immediately in the calling thread, where a network has all CPUs."""

    def submit[Output](self, function: Callable[..., Output], /, *args: Any, **kwargs: Any) -> Future[Output]:
        future: Future[Output] = Future()
        future.set_result(function(*args, **kwargs))
        return future
