"""Starts and stops the training runs of one dataset."""

from http import HTTPStatus
from pathlib import Path

from lookonce.errors import UsageError
from lookonce.server.errors import HttpError, quote_value
from lookonce.server.schemas.training import TrainingStatus
from lookonce.server.state import ServerState
from lookonce.server.training.dataset_summary import TASK_DESCRIPTIONS
from lookonce.server.training.model_store import TrainedModelStore
from lookonce.server.training.process import TrainingProcess
from lookonce.training.config import TrainingConfig


class TrainingService:
    """Runs one training process at a time.

    Attributes:
        data_path: The dataset.
        model_store: The models that were trained on it from the page.
    """

    def __init__(self, state: ServerState, data_path: Path) -> None:
        self.data_path = data_path
        self.model_store = TrainedModelStore(data_path, state.models)
        self.model_store.scan_models()
        self._process: TrainingProcess | None = None
        # A program that called `lo.serve` may outlive the server.
        state.exit_stack.callback(self.stop_training)

    def start_training(self, task: str, minutes: float) -> None:
        """Start a run.

        Raises:
            UsageError: If `task` or `minutes` is invalid.
            HttpError: 409 if a run is in progress.
            SourceError: If the model's directory cannot be created.
        """
        if task not in TASK_DESCRIPTIONS:
            raise UsageError(f"task must be one of {', '.join(TASK_DESCRIPTIONS)}, got {quote_value(task)}.")
        TrainingConfig(task=task, minutes=minutes)  # Validates `minutes` before a process is started.
        if self._process and self._process.is_running:
            raise HttpError(HTTPStatus.CONFLICT, "A training run is in progress. Wait for it to finish, or stop it.")
        self._process = TrainingProcess(self.data_path, self.model_store.create_model_directory(), task, minutes)

    def stop_training(self) -> None:
        """Request that the current run, if any, saves its best model and exits."""
        if self._process:
            self._process.request_stop()

    def get_status(self) -> TrainingStatus:
        """Return the latest run, and the models whose training has ended."""
        process = self._process
        if process is None:
            return TrainingStatus(run=None, models=self.model_store.scan_models())
        # The status is read first, so that a run that is reported as ended always has its model listed.
        run_status = process.get_status()
        models = self.model_store.scan_models(exclude=process.output_directory if process.is_running else None)
        run_status["model"] = self.model_store.get_model_name(process.output_directory)
        return TrainingStatus(run=run_status, models=models)
