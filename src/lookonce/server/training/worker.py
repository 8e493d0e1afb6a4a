"""The training subprocess: `python -m lookonce.server.training.worker DATA OUTPUT_DIRECTORY TASK MINUTES`.

It writes each event to stdout as one line of JSON. A byte on stdin stops it. So does the end of stdin, which means
that the server has exited.
"""

import _thread
import json
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

from lookonce.errors import LookonceError
from lookonce.server.errors import format_message
from lookonce.training.progress import TrainingProgress

#: The first character of an event's line (ASCII record separator). Libraries also write to stdout.
EVENT_PREFIX = "\x1e"
_PROGRESS_INTERVAL_SECONDS = 0.25
#: The time allowed for saving the best model after the server has exited.
_SHUTDOWN_TIMEOUT_SECONDS = 8


def _send_event(event_type: str, **fields: Any) -> None:
    line = json.dumps({"type": event_type, **fields})
    with suppress(OSError):  # The server may have exited.
        os.write(sys.stdout.fileno(), f"\n{EVENT_PREFIX}{line}\n".encode())


class _ServerConnection(logging.Handler):
    """Sends warnings and progress to the server, and receives its stop request."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._last_progress_time: float | None = None
        self._is_stopping = False

    def emit(self, record: logging.LogRecord) -> None:
        # The warnings after a stop request are hints for the command line.
        if not self._is_stopping:
            _send_event("warning", message=format_message(record.getMessage()))

    def report_progress(self, progress: TrainingProgress) -> None:
        """Send every validation result, and other progress at most once in `_PROGRESS_INTERVAL_SECONDS`."""
        now = time.monotonic()
        is_due = self._last_progress_time is None or now - self._last_progress_time > _PROGRESS_INTERVAL_SECONDS
        if progress.scores or is_due:
            self._last_progress_time = now
            _send_event(
                "progress", fraction=progress.done, epochs=progress.epochs, loss=progress.loss, metrics=progress.scores
            )

    def wait_for_stop_request(self) -> None:
        """Block until stdin has a byte or ends, then interrupt training."""
        os.read(sys.stdin.fileno(), 1)
        has_model_to_save = self._last_progress_time is not None
        if has_model_to_save:
            self._is_stopping = True
            _thread.interrupt_main()
            # While the server runs, saving has no timeout.
            while os.read(sys.stdin.fileno(), 1):
                pass
            time.sleep(_SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(0)


def main(data_path: str, output_directory: str, task: str, minutes: str) -> None:
    """Train, and exit the process. An expected error is sent as an event, and the exit status is 0."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    connection = _ServerConnection()
    logging.getLogger("lookonce").addHandler(connection)
    threading.Thread(target=connection.wait_for_stop_request, daemon=True).start()
    from lookonce.training.api import train  # Slow to import. A stop request must take effect meanwhile.

    try:
        with suppress(KeyboardInterrupt):
            train(
                data_path, output_directory, task=task, minutes=float(minutes), on_progress=connection.report_progress
            )
    except (LookonceError, OSError) as error:
        _send_event("error", message=format_message(error))
    os._exit(0)  # A normal exit spends a second unloading torch.


if __name__ == "__main__":
    main(*sys.argv[1:])
