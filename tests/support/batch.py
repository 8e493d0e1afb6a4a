"""Helpers for tests of batch jobs. They run in a directory whose sources are in `in/`, and write to `out/`.

The reference for every job is `lo.save(lo.watch(...))`, which uses neither a journal nor workers.
"""

import shutil
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import lookonce as lo
from lookonce.batch.job import BatchJob
from lookonce.batch.worker import BatchWorker, WorkerLostError
from lookonce.media.sources import list_sources
from tests.support.media import read_frame_times

TEXT_OUTPUTS = ("r.jsonl", "r.csv", "r.json")
ALL_OUTPUTS = (*TEXT_OUTPUTS, "drawn/")
PROGRESS_PATH = Path("out/.r.jsonl.progress")
_TIMEOUT_SECONDS = 180


def get_output_paths(names=TEXT_OUTPUTS, directory="out"):
    return [f"{directory}/{name}" for name in names]


def read_outputs(directory="out"):
    """Return the bytes of each file, including hidden ones, or for a video its frame times, by relative path."""
    contents = {}
    for path in Path(directory).rglob("*"):
        if path.is_file():
            content = read_frame_times(path) if path.suffix == ".mp4" else path.read_bytes()
            contents[str(path.relative_to(directory))] = content
    return contents


def compute_reference(model, names=TEXT_OUTPUTS, source="in", failures=None):
    """Return `read_outputs` of a plain run, and append its error messages to `failures`."""
    shutil.rmtree("reference", ignore_errors=True)
    errors = []
    lo.save(lo.watch(source, model, on_error=errors.append), *get_output_paths(names, "reference"))
    if failures is not None:
        failures += map(str, errors)
    return read_outputs("reference")


def interrupt_job(model, source_name, names=TEXT_OUTPUTS, error=None):
    """Run a job, and raise `error` (by default Ctrl-C) at the image `source_name`, or in the middle of that video."""
    error = error or KeyboardInterrupt()
    job = BatchJob(list(list_sources("in")), get_output_paths(names))
    with pytest.raises(type(error)), job.run(model) as results:
        for frame, _ in results:
            if frame.source == source_name and (frame.time is None or frame.index == 3):
                raise error


def run_job(executor, model, names=TEXT_OUTPUTS, source="in", on_progress=None):
    """Run a job on `executor`, and return its error messages."""
    job = BatchJob(list(list_sources(source)), get_output_paths(names), executor_factory=lambda *_: executor)
    with job.run(model, on_progress=on_progress) as results:
        list(results)
    PROGRESS_PATH.unlink(missing_ok=True)  # A slow run with failures keeps it.
    return [str(failure) for failure in job.failures]


def wait_until(condition, process):
    """Return the first true value of `condition()`. Fails if `process` exits first."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not (value := condition()):
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def is_journaled(text):
    return PROGRESS_PATH.exists() and text in PROGRESS_PATH.read_bytes()


def find_process_reading_video(ancestor_pid):
    for process in psutil.Process(ancestor_pid).children(recursive=True):
        with suppress(psutil.Error):
            if any(file.path.endswith(".mp4") for file in process.open_files()):
                return process
    return None


def get_surviving_processes(processes):
    """Return those of `processes` that are still running after a grace period. Nothing may reap an orphan here."""

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + 10
    while any(map(is_running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return list(filter(is_running, processes))


class InProcessExecutor:
    """A `BatchExecutor` with one remote CPU, whose worker runs in the calling thread.

    Args:
        should_crash: Called with the source names of the batch after each group of events. If it returns true, those
            events and the worker are lost.
    """

    is_local = False

    def __init__(self, should_crash=lambda source_names: False):
        self.should_crash = should_crash
        self.start_count = 0

    def get_node_cpus(self):
        return [1]

    def create_worker(self, config, cpu_count):
        self._config = config
        return self

    def start(self):
        self.start_count += 1
        self._worker = BatchWorker()
        self._worker.load_model(self._config)

    def process_batch(self, items, cpu_count):
        self._worker.open_batch(items, cpu_count)
        is_finished = False
        while not is_finished:
            events, is_finished = self._worker.read_events()
            if self.should_crash([item.task.source.name for item in items]):
                self._worker.close_batch()
                raise WorkerLostError
            yield events

    def stop(self):
        pass

    def close(self):
        pass
