"""Feeding batches to workers, and writing their events to the journal.

Results wait in the journal until the job writes them in source order, so a long video holds up no other worker and
uses no memory on the driver.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from lookonce.batch.events import (
    ChunkRendered,
    FramePredicted,
    SourceFinished,
    SourceUnavailable,
    WarningLogged,
    WorkerEvent,
)
from lookonce.batch.executor import BatchExecutor, WorkerHandle
from lookonce.batch.journal import Journal
from lookonce.batch.model_transfer import get_code_checksum, serialize_model
from lookonce.batch.sizing import WorkerSizing
from lookonce.batch.tasks import SourceTask, TaskBatch, TaskQueue
from lookonce.batch.worker import FileIdentity, WorkerConfig, WorkerLostError, WorkItem
from lookonce.errors import LookonceError
from lookonce.models.model import Model
from lookonce.system.filesystem import atomic_write_path

#: A source fails after this many workers died with it. A job fails if each of its workers fails to start this often.
_MAX_ATTEMPTS = 3
_POLL_SECONDS = 0.2
#: How often to check for nodes that have joined or left.
_NODE_REFRESH_SECONDS = 2.0
#: How long tasks may be pending with no running worker before a warning.
_NO_WORKER_WARNING_SECONDS = 20.0

logger = logging.getLogger("lookonce")


@dataclass(frozen=True)
class TaskResult:
    """Where the journal has the results of a task, and the error message if it failed."""

    attempt_id: int
    failure: str | None


class Dispatcher:
    """Runs `tasks` on the workers of `executor`, with one thread for each worker, from `start` until `close`."""

    def __init__(
        self, executor: BatchExecutor, tasks: Sequence[SourceTask], model: Model, frame_stride: int, journal: Journal
    ) -> None:
        self._executor = executor
        self._journal = journal
        self._config = WorkerConfig(
            code_checksum=get_code_checksum(),
            model=serialize_model(model, include_files=not executor.is_local),
            frame_stride=frame_stride,
            has_videos=any(task.source.is_video for task in tasks),
        )
        self._max_video_cpus = model.max_workers
        self._node_cpus = self._get_node_cpus()
        self._sizing = WorkerSizing(model, tasks, self._node_cpus, is_local=executor.is_local)
        self._threads: list[threading.Thread] = []
        self._last_refresh_time = time.monotonic()
        self._no_worker_deadline = self._last_refresh_time + _NO_WORKER_WARNING_SECONDS

        # `_condition` guards the attributes below it.
        self._condition = threading.Condition()
        self._queue = TaskQueue(tasks, self._sizing.get_worker_count(self._node_cpus))
        self._workers: list[WorkerHandle] = []
        self._results: dict[int, TaskResult | None] = {}
        self._attempt_ids: dict[int, int] = {}
        self._logged_warnings: set[str] = set()
        self._unreported_frame_count = 0
        self._running_worker_count = 0
        self._start_failure_count = 0
        self._error: BaseException | None = None
        self._is_closed = False

    def start(self) -> None:
        """Start as many workers as the nodes have room for."""
        while len(self._threads) < self._sizing.get_worker_count(self._node_cpus):
            thread = threading.Thread(target=self._run_worker_thread, name="lookonce-dispatcher", daemon=True)
            self._threads.append(thread)
            thread.start()

    def wait_for_first_worker(self) -> None:
        """Block until a worker has loaded the model and taken a batch, or raise the error that prevents that."""
        with self._condition:
            while not self._attempt_ids:
                if self._error:
                    raise self._error
                self._condition.wait(_POLL_SECONDS)

    def wait_for_task(self, task_index: int, on_progress: Callable[[int], object]) -> TaskResult | None:
        """Block until a task has ended.

        Args:
            task_index: The task to wait for.
            on_progress: Called in this thread with the number of new frames, of any source.

        Returns:
            The task's result, or None if the worker could not open the source and the caller has to read it.
        """
        while True:
            with self._condition:
                self._condition.wait_for(lambda: task_index in self._results or self._error, _POLL_SECONDS)
                frame_count = self._unreported_frame_count
                self._unreported_frame_count = 0
            on_progress(frame_count)
            if self._error:
                raise self._error
            if time.monotonic() > self._last_refresh_time + _NODE_REFRESH_SECONDS:
                self._refresh_nodes()
            with self._condition:
                if task_index in self._results:
                    return self._results.pop(task_index)

    def get_attempt_id(self, task_index: int) -> int | None:
        """Return the latest attempt at a task, or None if no worker has begun it."""
        return self._attempt_ids.get(task_index)

    def close(self) -> None:
        """Stop all workers and threads. Idempotent."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        # Stopping a remote worker can take seconds.
        with ThreadPoolExecutor(max(1, len(self._workers))) as pool:
            for future in [pool.submit(worker.stop) for worker in self._workers]:
                future.result()
        for thread in self._threads:
            thread.join()

    def _get_node_cpus(self) -> list[int]:
        """A cluster with no CPUs gets a request for one, which lets its autoscaler add a node."""
        return self._executor.get_node_cpus() or [1]

    def _refresh_nodes(self) -> None:
        self._node_cpus = self._get_node_cpus()
        now = time.monotonic()
        self._last_refresh_time = now
        if self._queue:
            self.start()
        if self._running_worker_count or not self._queue:
            self._no_worker_deadline = now + _NO_WORKER_WARNING_SECONDS
        elif now > self._no_worker_deadline:
            logger.warning("Waiting for a worker. The cluster may have no free CPUs.")
            self._no_worker_deadline = math.inf

    def _run_worker_thread(self) -> None:
        try:
            while worker := self._create_worker():
                try:
                    self._run_worker(worker)
                finally:
                    worker.stop()
        except BaseException as error:  # `wait_for_task` raises it in the job's thread.
            with self._condition:
                self._error = self._error or error
                self._condition.notify_all()

    def _create_worker(self) -> WorkerHandle | None:
        with self._condition:
            if self._is_closed or not self._queue:
                return None
            worker = self._executor.create_worker(self._config, self._sizing.cpus_per_worker)
            self._workers.append(worker)
            return worker

    def _run_worker(self, worker: WorkerHandle) -> None:
        """Process batches, and restart `worker` if it dies, until the queue is empty or `worker` fails to start."""
        while self._queue and not self._is_closed:
            try:
                worker.start()
            except WorkerLostError as error:
                self._handle_start_failure(error)
                return
            with self._condition:
                self._running_worker_count += 1
                self._start_failure_count = 0
            while batch := self._acquire_batch():
                if not self._run_batch(worker, batch):
                    break
            with self._condition:
                self._running_worker_count -= 1

    def _handle_start_failure(self, error: WorkerLostError) -> None:
        with self._condition:
            self._start_failure_count += 1
            if not self._running_worker_count and self._start_failure_count >= _MAX_ATTEMPTS * len(self._threads):
                raise LookonceError(f"No worker could be started. {error}") from error
            self._condition.wait_for(lambda: self._is_closed, _POLL_SECONDS)

    def _acquire_batch(self) -> TaskBatch | None:
        """Wait for free CPUs, and return the next batch. None if there is no more work."""
        with self._condition:
            while self._queue and not self._is_closed:
                max_video_cpus = min(self._max_video_cpus, *self._node_cpus)
                batch = self._queue.acquire_batch(sum(self._node_cpus), self._sizing.cpus_per_worker, max_video_cpus)
                if batch:
                    for task in batch.tasks:
                        self._attempt_ids[task.index] = self._journal.start_attempt()
                    self._condition.notify_all()
                    return batch
                self._condition.wait(_NODE_REFRESH_SECONDS)
        return None

    def _run_batch(self, worker: WorkerHandle, batch: TaskBatch) -> bool:
        """Return whether `worker` survived `batch`."""
        items = [
            WorkItem(task, FileIdentity.from_path(task.source.path) if task.source.path else None)
            for task in batch.tasks
        ]
        unfinished_tasks = {task.index: task for task in batch.tasks}
        is_worker_alive = True
        try:
            with _RenderedFileWriter() as file_writer, closing(worker.process_batch(items, batch.cpu_count)) as stream:
                for events in stream:
                    self._handle_events(events, unfinished_tasks, file_writer)
        except WorkerLostError:
            is_worker_alive = False
        with self._condition:
            if self._is_closed:
                return False
            if not is_worker_alive:
                logger.warning("A worker was lost. Its unfinished sources go to another worker.")
            self._queue.release_batch(batch, self._select_retry_tasks(list(unfinished_tasks.values())))
            self._condition.notify_all()
        return is_worker_alive

    def _select_retry_tasks(self, crashed_tasks: Sequence[SourceTask]) -> list[SourceTask]:
        """Count a crash for each task, fail those that have had too many, and return the others."""
        retry_tasks = []
        for task in crashed_tasks:
            task.crash_count += 1
            if task.crash_count < _MAX_ATTEMPTS:
                retry_tasks.append(task)
                continue
            failure = f"{task.source.path or task.source.name}: {task.crash_count} workers died while processing it."
            # A new attempt has no results: how far the crashed ones got depends on timing.
            self._results[task.index] = TaskResult(self._journal.start_attempt(), failure)
        return retry_tasks

    def _handle_events(
        self, events: Sequence[WorkerEvent], unfinished_tasks: dict[int, SourceTask], file_writer: _RenderedFileWriter
    ) -> None:
        packed_results: dict[int, list[bytes]] = {}
        for event in events:
            if isinstance(event, FramePredicted):
                packed_results.setdefault(event.task_index, []).append(event.data)
        for task_index, frames in packed_results.items():
            self._journal.append_results(self._attempt_ids[task_index], b"".join(frames))

        task_results: dict[int, TaskResult | None] = {}
        for event in events:
            match event:
                case ChunkRendered(task_index, file_index, data):
                    file_writer.write(unfinished_tasks[task_index].rendered_paths[file_index], data)
                case SourceFinished(task_index, fingerprint, failure):
                    file_writer.commit()
                    attempt_id = self._attempt_ids[task_index]
                    outcome = unfinished_tasks.pop(task_index).create_outcome(fingerprint, failure)
                    self._journal.finish_attempt(attempt_id, outcome)
                    task_results[task_index] = TaskResult(attempt_id, failure)
                case SourceUnavailable(task_index):
                    del unfinished_tasks[task_index]
                    task_results[task_index] = None
                case WarningLogged(message):
                    self._log_once(message)

        with self._condition:
            self._unreported_frame_count += sum(map(len, packed_results.values()))
            self._results |= task_results
            self._condition.notify_all()

    def _log_once(self, message: str) -> None:
        """Every worker repeats the warnings that one process logs once, such as a limit of the model."""
        with self._condition:
            if message not in self._logged_warnings:
                self._logged_warnings.add(message)
                logger.warning("%s", message)


class _RenderedFileWriter(ExitStack[bool | None]):
    """Assembles the rendered files of one source at a time. Leaving the block by an error discards unfinished files."""

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[Path, IO[bytes]] = {}

    def write(self, path: Path, data: bytes) -> None:
        if path not in self._files:
            temp_path = self.enter_context(atomic_write_path(path))
            self._files[path] = self.enter_context(temp_path.open("wb"))
        self._files[path].write(data)

    def commit(self) -> None:
        """Move the files to their final paths."""
        self.close()
        self._files.clear()
