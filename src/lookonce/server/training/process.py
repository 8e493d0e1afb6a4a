"""Runs training in a subprocess, so that the server stays responsive and never imports torch."""

import json
import logging
import os
import shutil
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any

from lookonce.models.trained.metadata import METADATA_FILENAME
from lookonce.server.schemas.training import RunState, RunStatus
from lookonce.server.training import worker

_MAX_WARNINGS = 30
#: The number of lines of output that are logged after a crash.
_OUTPUT_TAIL_LINES = 60
_MAX_CRASH_REASON_LENGTH = 500

logger = logging.getLogger("lookonce")


class TrainingProcess:
    """One training run. It starts on construction, and a thread collects its events.

    Attributes:
        output_directory: The model's directory. It is deleted if the run saves no model.
    """

    def __init__(self, data_path: Path, output_directory: Path, task: str, minutes: float) -> None:
        self.output_directory = output_directory
        self._task = task
        self._minutes = minutes
        data_directory = data_path if data_path.is_dir() else data_path.parent
        self._data_path_prefix = f"{data_directory}{os.sep}"

        self._completed_fraction = 0.0
        self._epochs = 0.0
        self._loss_curve: list[tuple[float, float]] = []
        self._metric_name: str | None = None
        self._metric_curve: list[tuple[float, float]] = []
        self._warnings: list[str] = []
        self._error: str | None = None
        self._is_stopping = False
        self._start_time = monotonic()
        self._end_time: float | None = None

        # -P prevents imports from the working directory.
        argv = [sys.executable, "-P", "-m", worker.__name__, str(data_path), str(output_directory), task, str(minutes)]
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # Ctrl-C in the terminal reaches only the server, which then stops the run.
        )
        threading.Thread(target=self._monitor_process, daemon=True).start()

    @property
    def is_running(self) -> bool:
        return self._end_time is None

    def request_stop(self) -> None:
        """Ask the subprocess to save its best model and exit, without waiting for it."""
        assert self._process.stdin
        self._is_stopping = True
        with suppress(OSError, ValueError):  # The process has already exited.
            self._process.stdin.write(b".")
            self._process.stdin.flush()

    def get_status(self) -> RunStatus:
        """Return the run's progress. `model` is None, because names are assigned by the model store."""
        return RunStatus(
            task=self._task,
            minutes=self._minutes,
            state=self._get_state(),
            seconds=(self._end_time or monotonic()) - self._start_time,
            done=self._completed_fraction,
            epochs=self._epochs,
            losses=self._loss_curve,
            figure=self._metric_name,
            scores=self._metric_curve,
            notes=self._warnings,
            error=self._error,
            model=None,
        )

    def _get_state(self) -> RunState:
        if self.is_running:
            if self._is_stopping:
                return "stopping"
            return "learning" if self._completed_fraction else "preparing"
        if self._error:
            return "failed"
        return "finished" if self._completed_fraction >= 1 else "stopped"

    def _monitor_process(self) -> None:
        assert self._process.stdout
        output_tail: deque[str] = deque(maxlen=_OUTPUT_TAIL_LINES)
        with suppress(BrokenPipeError), self._process:
            for raw_line in self._process.stdout:
                line = raw_line.decode(errors="replace").rstrip("\r\n")
                if line.startswith(worker.EVENT_PREFIX):
                    self._handle_event(json.loads(line.removeprefix(worker.EVENT_PREFIX)))
                elif line.strip():
                    output_tail.append(line)
        if exit_code := self._process.wait():
            self._handle_crash(exit_code, output_tail)
        if not (self.output_directory / METADATA_FILENAME).exists():
            shutil.rmtree(self.output_directory, ignore_errors=True)
        self._end_time = monotonic()

    def _handle_crash(self, exit_code: int, output_tail: Sequence[str]) -> None:
        logger.error("The training process exited with status %s.\n%s", exit_code, "\n".join(output_tail))
        if exit_code > 0 and output_tail:
            reason = output_tail[-1][:_MAX_CRASH_REASON_LENGTH]
        else:
            reason = "The operating system killed the process, possibly because it ran out of memory."
        self._error = self._error or f"Training crashed. {reason}"

    def _handle_event(self, event: dict[str, Any]) -> None:
        if event["type"] == "progress":
            self._update_progress(event["fraction"], event["epochs"], event["loss"], event["metrics"])
            return
        # The page shows paths relative to the dataset.
        message = event["message"].replace(self._data_path_prefix, "")
        if event["type"] == "error":
            self._error = message
        elif len(self._warnings) < _MAX_WARNINGS:
            self._warnings.append(message)

    def _update_progress(self, fraction: float, epochs: float, loss: float, metrics: dict[str, Any] | None) -> None:
        self._completed_fraction = fraction
        self._epochs = epochs
        # The reported loss changes about 200 times in a run, and is NaN before the first time.
        is_repeated_loss = bool(self._loss_curve) and loss == self._loss_curve[-1][1]
        if loss >= 0 and not is_repeated_loss:
            self._loss_curve.append((fraction, loss))
        if metrics:
            self._metric_name, value = next(iter(metrics.items()))
            self._metric_curve.append((fraction, value or 0.0))
