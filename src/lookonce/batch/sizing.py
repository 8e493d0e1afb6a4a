"""The number of workers for a job, the CPUs of each, and whether one machine gains from having workers at all."""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

from lookonce.backends.devices import CPU
from lookonce.batch.tasks import SourceTask
from lookonce.models.model import Model
from lookonce.system.concurrency import MAX_INTRA_OP_THREADS, MAX_WORKERS
from lookonce.system.resources import get_cpu_count, get_memory_limit

#: From this many images, or bytes of video, worker processes save more time than they take to start.
_BREAK_EVEN_IMAGE_COUNT = 256
_BREAK_EVEN_VIDEO_BYTES = 8 * 2**20
#: Fewer images do not justify one more worker.
_MIN_IMAGES_PER_WORKER = 8
#: One copy of a larger model for each CPU would use too much memory.
_LARGE_MODEL_MEGABYTES = 30
#: The estimated memory of a worker with its images, of one that tiles very large images, and per megabyte of weights.
_WORKER_MEMORY_BYTES = 400e6
_TILING_WORKER_MEMORY_BYTES = 2e9
_MEMORY_BYTES_PER_MODEL_MEGABYTE = 10e6


def should_use_process_pool(model: Model, tasks: Sequence[SourceTask]) -> bool:
    """Whether worker processes would be faster than one process, which uses a few threads and one video at a time."""
    if get_cpu_count() <= MAX_WORKERS or model.options.device != CPU or not _can_spawn_python():
        return False
    workload = 0.0
    for task in tasks:
        workload += task.size_bytes / _BREAK_EVEN_VIDEO_BYTES if task.source.is_video else 1 / _BREAK_EVEN_IMAGE_COUNT
    if len(tasks) < 2 or workload < 1:
        return False
    return get_cpu_count() >= 2 * get_min_cpus_per_worker(model, is_local=True)


def get_min_cpus_per_worker(model: Model, *, is_local: bool) -> int:
    """Return the fewest CPUs for a worker. Local workers get enough that together they fit in half of the memory."""
    stage_megabytes = [stage.spec.size_megabytes for stage in (model, model.second_stage) if stage]
    min_cpus = MAX_WORKERS if max(stage_megabytes) > _LARGE_MODEL_MEGABYTES else 1
    if not is_local:
        return min_cpus
    worker_bytes = _WORKER_MEMORY_BYTES if model.options.tile is None else _TILING_WORKER_MEMORY_BYTES
    worker_bytes += _MEMORY_BYTES_PER_MODEL_MEGABYTE * sum(stage_megabytes)
    memory_budget_bytes = get_memory_limit() / 2
    return max(min_cpus, math.ceil(get_cpu_count() * worker_bytes / memory_budget_bytes))


class WorkerSizing:
    """The size of a job's workers, which is fixed, and their number, which follows the nodes of the cluster.

    Args:
        model: The model that every worker loads.
        tasks: The job's tasks.
        node_cpus: The CPU count of each node or, for a model on a GPU, the CPUs that go with each GPU.
        is_local: Whether the workers share this machine's memory.
    """

    def __init__(self, model: Model, tasks: Sequence[SourceTask], node_cpus: Sequence[int], *, is_local: bool) -> None:
        video_count = sum(task.source.is_video for task in tasks)
        image_count = len(tasks) - video_count
        self._max_worker_count = video_count + math.ceil(image_count / _MIN_IMAGES_PER_WORKER)
        self._uses_gpu = model.options.device != CPU
        self.cpus_per_worker = min(node_cpus)
        if not self._uses_gpu:
            even_share = sum(node_cpus) // self._max_worker_count
            preferred_cpus = max(get_min_cpus_per_worker(model, is_local=is_local), even_share)
            self.cpus_per_worker = min(preferred_cpus, min(node_cpus), MAX_WORKERS * MAX_INTRA_OP_THREADS)

    def get_worker_count(self, node_cpus: Sequence[int]) -> int:
        if self._uses_gpu:
            capacity = len(node_cpus)
        else:
            capacity = sum(cpu_count // self.cpus_per_worker for cpu_count in node_cpus)
        return max(1, min(capacity, self._max_worker_count))


def _can_spawn_python() -> bool:
    """In a frozen application, or one that embeds Python, `sys.executable` would start that application again."""
    return not getattr(sys, "frozen", False) and Path(sys.executable or "").name.lower().startswith("python")
