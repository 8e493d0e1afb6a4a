"""The background thread of a task in `LIVE_STREAM` mode."""

import threading
from collections.abc import Callable

type _Job = Callable[[], object]


class LiveStreamWorker:
    """Runs one job at a time, with at most one pending. As in MediaPipe, a newer job replaces the pending one.

    The thread exits when there is no job, so a task that is never closed does not keep the process alive.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._pending_job: _Job | None = None
        self._error: BaseException | None = None
        self._thread: threading.Thread | None = None
        self._is_running = False

    def submit(self, job: _Job) -> None:
        """Start or queue `job`. If an earlier job raised an exception, raise that instead."""
        with self._lock:
            self._raise_stored_error()
            if self._is_running:
                self._pending_job = job
            else:
                self._is_running = True
                self._thread = threading.Thread(target=self._run_jobs, args=[job], name="lookonce-live")
                self._thread.start()

    def join(self) -> None:
        """Wait for the running job and the pending one, and raise any exception from a job."""
        if self._thread and self._thread is not threading.current_thread():  # A callback may close its own task.
            self._thread.join()
        self._raise_stored_error()

    def _raise_stored_error(self) -> None:
        if error := self._error:
            self._error = None
            raise error

    def _run_jobs(self, job: _Job | None) -> None:
        while job:
            try:
                job()
            except BaseException as error:
                self._error = self._error or error
            with self._lock:
                job = self._pending_job
                self._pending_job = None
                self._is_running = job is not None

    def __del__(self) -> None:
        self._raise_stored_error()  # If the task was never closed, Python prints the exception.
