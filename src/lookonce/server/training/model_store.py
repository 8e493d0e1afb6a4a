"""The models that were trained on a dataset from the page."""

from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from lookonce.errors import SourceError
from lookonce.models.model_files import MODEL_FILENAME
from lookonce.models.trained.metadata import METADATA_FILENAME, REPORT_FILENAME, ModelMetadata
from lookonce.server.errors import HttpError, quote_value
from lookonce.server.model_pool import ModelPool
from lookonce.server.schemas.training import TrainedModelInfo
from lookonce.server.training.dataset_summary import TASK_DESCRIPTIONS
from lookonce.system.filesystem import format_path

#: The directory is hidden, so dataset readers skip it.
MODELS_DIRECTORY_NAME = ".lookonce-models"


class _Registration(NamedTuple):
    #: The model's name in requests.
    name: str
    #: The modification time of its metadata file when it was registered.
    modified_time: float


class TrainedModelStore:
    """Numbered model directories inside a dataset, which it registers with the server's `ModelPool`."""

    def __init__(self, data_path: Path, model_pool: ModelPool) -> None:
        if data_path.is_dir():
            self._root = data_path / MODELS_DIRECTORY_NAME
        else:
            self._root = data_path.parent / MODELS_DIRECTORY_NAME / data_path.name
        self._name_prefix = data_path.name.partition(".")[0] or "model"
        self._model_pool = model_pool
        self._registrations: dict[Path, _Registration] = {}

    def create_model_directory(self) -> Path:
        """Create the directory with the next number. Creation is atomic, so two servers never share one.

        Raises:
            SourceError: If it cannot be created, or would be behind a symlink.
        """
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            if self._root.resolve() != self._root:
                raise SourceError(None, "it is a symlink")
            suffixes = (path.name.rpartition("-")[2] for path in self._root.iterdir())
            number = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
            while True:
                number += 1
                directory = self._root / f"{self._name_prefix}-{number}"
                with suppress(FileExistsError):
                    directory.mkdir()
                    return directory
        except OSError as error:
            raise SourceError(
                f"Cannot save a model in {format_path(self._root)} ({error.strerror}). "
                "Use `lookonce train DATA -o DIRECTORY` to save it elsewhere."
            ) from error

    def scan_models(self, *, exclude: Path | None = None) -> list[TrainedModelInfo]:
        """Register every model but the one in `exclude`, and return them, newest first."""
        metadata_paths = sorted(self._root.glob(f"*/{METADATA_FILENAME}"), key=lambda path: path.lstat().st_mtime)
        models = []
        for metadata_path in metadata_paths:
            directory = metadata_path.parent
            if directory != exclude and _is_real_file(metadata_path) and _is_real_file(directory / MODEL_FILENAME):
                with suppress(OSError, ValueError, TypeError, AttributeError):  # The metadata is invalid.
                    models.append(self._register_model(directory))
        return models[::-1]

    def get_model_name(self, directory: Path) -> str | None:
        """Return the name of the model in `directory`, or None if it has not been registered."""
        registration = self._registrations.get(directory)
        return registration.name if registration else None

    def get_file_path(self, model_name: str, filename: str) -> Path:
        """Return the path of one of a model's files, or raise an `HttpError` with status 404."""
        for directory, registration in self._registrations.items():
            if registration.name == model_name and _is_real_file(directory / filename):
                return directory / filename
        message = f"Model {quote_value(model_name)} was not trained on this dataset, or has no {filename}."
        raise HttpError(HTTPStatus.NOT_FOUND, message)

    def _register_model(self, directory: Path) -> TrainedModelInfo:
        metadata_path = directory / METADATA_FILENAME
        metadata = ModelMetadata.from_json(metadata_path.read_text("utf-8"))
        modified_time = metadata_path.stat().st_mtime
        metric_name, metric_value = next(iter(metadata.scores.items()), (None, None))
        task_description = TASK_DESCRIPTIONS.get(metadata.task)
        registration = self._registrations.get(directory)
        if registration is None or registration.modified_time != modified_time:
            registration = _Registration(self._model_pool.register_model(directory), modified_time)
            self._registrations[directory] = registration
        return TrainedModelInfo(
            name=registration.name,
            task=metadata.task,
            title=task_description.title if task_description else metadata.task,
            folder=format_path(directory),
            figure=metric_name,
            score=metric_value,
            scored_images=metadata.scored_images,
            time=modified_time,
            report=_is_real_file(directory / REPORT_FILENAME),
        )


def _is_real_file(path: Path) -> bool:
    """Reject symlinks, which in a downloaded dataset could point to any file."""
    return path.is_file() and path.resolve() == path
