"""The unit of work of a job, and the queue that groups tasks into batches for workers."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lookonce.batch.journal import SourceOutcome
from lookonce.batch.signatures import FileSignature, get_file_signature
from lookonce.media.sources import Source

#: Batches shrink toward the end of a job, so that the workers finish together. A batch costs a few milliseconds.
_MAX_BATCH_IMAGES_PER_CPU = 64
_MIN_BATCH_IMAGES = 3


@dataclass(eq=False)
class SourceTask:
    """A source that gives the same frames on every read, so it can be journaled or sent to a worker."""

    #: The position of `source` among the job's sources.
    index: int
    source: Source
    #: Taken before the source is read.
    signature: FileSignature
    #: Where the rendered copies of the source are written.
    rendered_paths: list[Path]
    #: The number of workers that died while they had this task.
    crash_count: int = 0

    @property
    def source_path(self) -> str | None:
        return str(self.source.path) if self.source.path else None

    @property
    def size_bytes(self) -> int:
        return int(self.signature[0])

    def create_outcome(self, fingerprint: str | None, failure: str | None) -> SourceOutcome:
        """Describe a finished attempt. The rendered copies must be in place."""
        rendered_files = {str(path): get_file_signature(path) for path in self.rendered_paths}
        return SourceOutcome(self.source.name, self.source_path, self.signature, fingerprint, rendered_files, failure)


@dataclass(eq=False)
class TaskBatch:
    """One video or several images, and the number of CPUs that the worker may use for them."""

    tasks: list[SourceTask]
    cpu_count: int
    start_time: float = field(default_factory=time.monotonic)

    @property
    def video_bytes(self) -> int:
        return _sum_video_bytes(self.tasks)


class TaskQueue:
    """The tasks that no worker has yet. Not thread-safe.

    Videos that would otherwise finish long after the other sources go first. File size approximates duration.
    """

    def __init__(self, tasks: Sequence[SourceTask], worker_count: int) -> None:
        self._pending_video_bytes = _sum_video_bytes(tasks)
        long_video_bytes = self._pending_video_bytes / worker_count / 2

        def get_priority(task: SourceTask) -> int:
            is_long_video = task.source.is_video and task.size_bytes > long_video_bytes
            return task.size_bytes if is_long_video else 0

        self._pending = deque(sorted(tasks, key=get_priority, reverse=True))
        self._running: set[TaskBatch] = set()
        self._bytes_per_cpu_second = 0.0

    def __len__(self) -> int:
        return len(self._pending)

    def acquire_batch(self, total_cpus: int, cpus_per_worker: int, max_video_cpus: int) -> TaskBatch | None:
        """Remove the next batch from the queue.

        Args:
            total_cpus: The CPUs of all nodes.
            cpus_per_worker: The CPUs that a batch normally uses.
            max_video_cpus: The most CPUs for a video that is a large part of the remaining work. Other workers stay
                idle to make up for them.

        Returns:
            The batch, or None if the queue is empty or the running batches use all CPUs.
        """
        busy_cpus = sum(batch.cpu_count for batch in self._running)
        if not self._pending or (self._running and busy_cpus + cpus_per_worker > total_cpus):
            return None
        task = self._pending.popleft()
        batch = TaskBatch([task], cpus_per_worker)
        if task.source.is_video:
            proportional_cpus = round(total_cpus * task.size_bytes / max(self._estimate_remaining_bytes(), 1))
            batch.cpu_count = max(cpus_per_worker, min(max_video_cpus, proportional_cpus))
            self._pending_video_bytes -= task.size_bytes
        elif _is_batchable(task):
            half_share = len(self._pending) * cpus_per_worker // total_cpus // 2
            batch_size = min(_MAX_BATCH_IMAGES_PER_CPU * cpus_per_worker, max(_MIN_BATCH_IMAGES, half_share))
            while len(batch.tasks) < batch_size and self._pending and _is_batchable(self._pending[0]):
                batch.tasks.append(self._pending.popleft())
        self._running.add(batch)
        return batch

    def release_batch(self, batch: TaskBatch, retry_tasks: Sequence[SourceTask]) -> None:
        """Free the CPUs of `batch`, and put `retry_tasks` at the front of the queue."""
        self._running.remove(batch)
        self._pending.extendleft(reversed(retry_tasks))
        self._pending_video_bytes += _sum_video_bytes(retry_tasks)
        if batch.video_bytes and not retry_tasks:
            elapsed_seconds = max(time.monotonic() - batch.start_time, 1e-3)
            self._bytes_per_cpu_second = batch.video_bytes / batch.cpu_count / elapsed_seconds

    def _estimate_remaining_bytes(self) -> float:
        """Estimate the bytes of video that are pending, or running and not yet processed."""
        remaining_bytes = float(self._pending_video_bytes)
        for batch in self._running:
            cpu_seconds = (time.monotonic() - batch.start_time) * batch.cpu_count
            remaining_bytes += max(0.0, batch.video_bytes - cpu_seconds * self._bytes_per_cpu_second)
        return remaining_bytes


def _is_batchable(task: SourceTask) -> bool:
    """An image that may have crashed a worker is retried alone, so that it cannot fail other images."""
    return not task.source.is_video and task.crash_count == 0


def _sum_video_bytes(tasks: Sequence[SourceTask]) -> int:
    return sum(task.size_bytes for task in tasks if task.source.is_video)
