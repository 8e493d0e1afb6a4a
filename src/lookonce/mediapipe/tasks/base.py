"""The base classes of the tasks: their construction, and the three running modes."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from lookonce.errors import UsageError
from lookonce.mediapipe.image import Image
from lookonce.mediapipe.tasks.live_stream import LiveStreamWorker
from lookonce.mediapipe.tasks.options import (
    BaseOptions,
    ImageProcessingOptions,
    VisionTaskRunningMode,
    read_model_asset,
)
from lookonce.mediapipe.tasks.rotation import RotatedImage
from lookonce.models.importers.mediapipe_bundle import open_mediapipe_model
from lookonce.registry.specs import ModelSpec


class VisionTask[Result](ABC):
    """A model in one running mode. It is a context manager that calls `close`.

    A subclass publishes the three `_process_*` methods under its own verb, such as `detect` or `segment`.
    """

    _options_class: ClassVar[type[Any]]

    def __init__(self, options: Any) -> None:
        if not isinstance(options, self._options_class):
            raise UsageError(
                f"{type(self).__name__} needs a {self._options_class.__name__}, got {type(options).__name__}."
            )
        self._running_mode = options.running_mode
        self._result_callback = options.result_callback
        if not isinstance(self._running_mode, VisionTaskRunningMode):
            raise UsageError(f"running_mode must be a vision.RunningMode, got {self._running_mode!r}.")
        is_live_stream = self._running_mode is VisionTaskRunningMode.LIVE_STREAM
        if is_live_stream and not callable(self._result_callback):
            raise UsageError("The vision task is in live stream mode, a user-defined result callback must be provided.")
        if not is_live_stream and self._result_callback:
            raise UsageError(
                "The vision task is in image or video mode, a user-defined result callback should not be provided."
            )
        self._worker = LiveStreamWorker()
        self._is_closed = False
        self._last_timestamp_ms: int | None = None
        self._load_asset(options, *read_model_asset(options.base_options))

    @abstractmethod
    def _load_asset(self, options: Any, path: Path, content: bytes) -> None:
        """Validate `options`, and load the model from `content`. `path` is only its name in messages."""

    @abstractmethod
    def _predict(self, image: RotatedImage, timestamp_seconds: float) -> Result:
        """Run the model on `image.rotated`, and return a result in the coordinates of `image.original`."""

    @classmethod
    def create_from_options(cls, options: Any) -> Self:
        """Create the task from an instance of its options class.

        Raises:
            UsageError: If an option is invalid or unsupported, or the model is for another task.
            FileNotFoundError: If `model_asset_path` does not exist.
            ModelError: If the model file is damaged.
        """
        return cls(options)

    @classmethod
    def create_from_model_path(cls, model_path: str | PathLike[str]) -> Self:
        """Create the task in image mode, with the default options."""
        return cls(cls._options_class(BaseOptions(model_path)))

    def close(self) -> None:
        """Wait for the pending callbacks, and raise any exception from one. The task accepts no more images."""
        self._is_closed = True
        self._worker.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _process_image(self, image: Image, image_processing_options: ImageProcessingOptions | None = None) -> Result:
        """Return the result for an independent image. The task must be in image mode."""
        self._check_running_mode(VisionTaskRunningMode.IMAGE)
        return self._predict(RotatedImage(image, image_processing_options), 0.0)

    def _process_video_frame(
        self, image: Image, timestamp_ms: int, image_processing_options: ImageProcessingOptions | None = None
    ) -> Result:
        """Return the result for the next frame. The task must be in video mode, and `timestamp_ms` must increase."""
        self._check_running_mode(VisionTaskRunningMode.VIDEO)
        rotated_image = RotatedImage(image, image_processing_options)
        return self._predict(rotated_image, self._advance_timestamp(timestamp_ms))

    def _process_live_frame(
        self, image: Image, timestamp_ms: int, image_processing_options: ImageProcessingOptions | None = None
    ) -> None:
        """Queue a frame for `result_callback`, and return at once. The frame is dropped if a newer one overtakes it.

        The task must be in live stream mode, and `timestamp_ms` must increase. An exception from an earlier callback is
        raised here.
        """
        self._check_running_mode(VisionTaskRunningMode.LIVE_STREAM)
        rotated_image = RotatedImage(image, image_processing_options)
        timestamp_seconds = self._advance_timestamp(timestamp_ms)

        def deliver_result() -> None:
            self._result_callback(self._predict(rotated_image, timestamp_seconds), image, int(timestamp_ms))

        self._worker.submit(deliver_result)

    def _check_running_mode(self, expected_mode: VisionTaskRunningMode) -> None:
        if self._is_closed:
            raise UsageError("Task runner is currently not running.")
        if expected_mode is not self._running_mode:
            mode_name = expected_mode.name.lower().replace("_", " ")
            raise UsageError(
                f"Task is not initialized with the {mode_name} mode. Current running mode:{self._running_mode.name}"
            )

    def _advance_timestamp(self, timestamp_ms: int) -> float:
        """Check that `timestamp_ms` is an integer after the previous one, and return it in seconds."""
        timestamp_ms = operator.index(timestamp_ms)
        if self._last_timestamp_ms is not None and timestamp_ms <= self._last_timestamp_ms:
            raise UsageError("Input timestamp must be monotonically increasing.")
        self._last_timestamp_ms = timestamp_ms
        return timestamp_ms / 1000


class PredictorTask[Result](VisionTask[Result]):
    """A task whose model file `lookonce.load` can also open, and that runs on the predictor of that family."""

    #: The values of `ModelSpec.family` that the task accepts.
    _families: ClassVar[tuple[str, ...]]
    #: The name of Google's model file for the task, for error messages.
    _example_filename: ClassVar[str]

    def _load_asset(self, options: Any, path: Path, content: bytes) -> None:
        spec, files = open_mediapipe_model(path, content)
        if spec.family not in self._families:
            raise self._make_wrong_model_error(spec)
        self._load_predictor(options, spec, files)

    @abstractmethod
    def _load_predictor(self, options: Any, spec: ModelSpec, files: Mapping[str, Path]) -> None:
        """Validate `options`, and create the predictor for `spec`, which is of one of `_families`."""

    def _make_wrong_model_error(self, spec: ModelSpec) -> UsageError:
        filename = spec.name.rpartition("@")[0]
        return UsageError(
            f"{filename} is a model for {spec.task}. {type(self).__name__} needs one like {self._example_filename}."
        )


class BaseDetectionTask[Result](PredictorTask[Result]):
    """A task whose verb is `detect`: a detector or a landmarker."""

    detect = VisionTask._process_image
    detect_for_video = VisionTask._process_video_frame
    detect_async = VisionTask._process_live_frame
