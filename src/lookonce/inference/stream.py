"""`Stream`, which runs one model on the successive frames of one video."""

import math
import pkgutil
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing
from time import monotonic
from typing import Protocol, Unpack

from lookonce.attributes.blinks import BlinkDetector
from lookonce.errors import UsageError
from lookonce.inference.frame_state import FrameState, accepts_lazy_images, get_model_input
from lookonce.io.result_iterator import FrameResult
from lookonce.media.images import ImageInput, to_rgb_array
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.models.options import OptionOverrides
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.system.concurrency import InlineExecutor, open_thread_pool
from lookonce.system.prefetch import prefetch_items, read_in_background

#: The class for each `Capabilities.video_pipeline`. Only the one in use is imported.
_PIPELINE_CLASSES = {
    "detection": "lookonce.inference.detection_pipeline:DetectionPipeline",
    "landmarks": "lookonce.inference.landmark_pipeline:LandmarkPipeline",
    "holistic": "lookonce.inference.holistic_pipeline:HolisticPipeline",
}
#: The number of frames of a file that are decoded in advance.
_DECODED_FRAME_COUNT = 2


class VideoPipeline(Protocol):
    """A strategy for running a model on one video. It is constructed as `cls(model, executor, live=live)`."""

    def process_frames(self, states: Iterable[FrameState]) -> Iterator[Future[FrameResult]]:
        """Yield one final result for each frame, in order. A live pipeline is called once for each frame."""

    def set_model(self, model: Model) -> bool:
        """Continue with other options for the same model. Return False if the pipeline must be restarted instead."""


class Stream:
    """Track ids and smoothed landmarks for frames that the caller reads. `watch` uses one for each video.

    A stream holds all the state of one video, so use one for each camera, and call it from one thread at a time. Many
    streams can share a `Model`.

    Args:
        model: A model, or its name as for `load`.
        **options: As for `load`.

    Attributes:
        model: The current model. Use `set_model` to replace it.

    Raises:
        UsageError: If the name is unknown, or an option is invalid.
        ModelError: If the model cannot be loaded.

    Example:
        ```python
        stream = lo.Stream("hands")
        found = stream(array, color="bgr")
        ```
    """

    def __init__(self, model: str | Model, **options: Unpack[OptionOverrides]) -> None:
        self.model = get_model(model, **options)
        self.reset()

    def reset(self) -> None:
        """Discard all tracks and filter state, so that the next frame is the first of a new video."""
        self._pipeline = _create_pipeline(self.model, InlineExecutor(), live=True)
        self._blink_detector = BlinkDetector()
        self._last_time = -math.inf

    def set_model(self, model: Model) -> bool:
        """Use `model` from the next frame on.

        Args:
            model: Any model. Tracks continue if it differs from the current one only in options that filter rows, such
                as `threshold` and `only`.

        Returns:
            True if the tracks continue, and False if the stream was reset.
        """
        is_compatible = _get_fixed_settings(model) == _get_fixed_settings(self.model)
        keeps_tracks = is_compatible and self._pipeline.set_model(model)
        self.model = model
        if not keeps_tracks:
            self.reset()
        return keeps_tracks

    def __call__(self, picture: ImageInput, time: float | None = None, *, color: str | None = None) -> Found:
        """Run the model on the next frame, in the calling thread.

        Args:
            picture: A (height, width, channels) array, a `Frame`, a PIL image or a path.
            time: The timestamp in seconds. Defaults to the time of a `Frame`, or else to the monotonic clock. A time
                earlier than the previous one resets the stream.
            color: The channel order of a color array: "rgb" or "bgr".

        Returns:
            The result, with a track id in each row.

        Raises:
            UsageError: If `time` is not finite, or the array or `color` is invalid.
            SourceError: If the image cannot be read.
        """
        if time is None:
            time = picture.time if isinstance(picture, Frame) and picture.time is not None else monotonic()
        if not math.isfinite(time):
            raise UsageError(f"time must be a finite number of seconds, got {time}.")
        frame = Frame("", time=time, image=to_rgb_array(picture, color))
        if time < self._last_time:
            self.reset()
        self._last_time = time
        (future,) = self._pipeline.process_frames([self._create_state(frame)])
        _, result = future.result()
        return self._blink_detector(result, time)

    def process_frames(self, frames: Iterator[Frame]) -> Iterator[FrameResult]:
        """Run the model on all frames of a file, with lookahead and in a thread pool.

        The frames get tracks of their own, which do not continue those of calls to the stream.

        Args:
            frames: The frames of one video, in order. They are read in a background thread.

        Yields:
            `(frame, found)` for each frame, in order.
        """
        worker_count = self.model.worker_count
        if not accepts_lazy_images(self.model):
            frames = map(_cache_rgb_image, frames)
        with (
            open_thread_pool(worker_count) as executor,
            closing(read_in_background(frames, _DECODED_FRAME_COUNT)) as decoded_frames,
        ):
            pipeline = _create_pipeline(self.model, executor, live=False)
            futures = pipeline.process_frames(map(self._create_state, decoded_frames))
            for future in prefetch_items(futures, worker_count):
                frame, result = future.result()
                yield frame, self._blink_detector(result, frame.time or 0.0)

    def _create_state(self, frame: Frame) -> FrameState:
        return FrameState(frame, frame.time or 0.0, get_model_input(self.model, frame))


def _create_pipeline(model: Model, executor: Executor, *, live: bool) -> VideoPipeline:
    pipeline_class = pkgutil.resolve_name(_PIPELINE_CLASSES[model.capabilities.video_pipeline])
    pipeline: VideoPipeline = pipeline_class(model, executor, live=live)
    return pipeline


def _get_fixed_settings(model: Model) -> tuple[object, ...]:
    """Return the settings that a running pipeline cannot change."""
    return model.name, model.is_single_pass, model.options.mirrored, model.options.masks


def _cache_rgb_image(frame: Frame) -> Frame:
    """Convert `frame` to RGB in the reader thread, so that the thread that schedules the tasks does not have to."""
    to_rgb_array(frame)
    return frame
