"""`watch`, which runs a model on images, videos and live sources."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import batched, groupby
from os import PathLike
from typing import Unpack

import numpy as np

from lookonce.errors import SourceError, UsageError
from lookonce.inference.batch_queue import map_batches
from lookonce.inference.stream import Stream
from lookonce.io.result_iterator import FrameResult, ResultIterator, report_failures
from lookonce.media.images import read_image, to_rgb_array
from lookonce.media.sources import Source, SourceInput, copy_in_memory_image, list_sources
from lookonce.models.factory import get_model
from lookonce.models.model import Model
from lookonce.models.options import OptionOverrides
from lookonce.structures.frame import Frame
from lookonce.system.concurrency import get_worker_count, open_thread_pool

type _Outcome = FrameResult | SourceError


def watch(
    source: SourceInput | Iterable[Source],
    model: str | PathLike[str] | Model,
    *,
    every: int = 1,
    color: str | None = None,
    on_error: Callable[[SourceError], object] | None = None,
    **options: Unpack[OptionOverrides],
) -> ResultIterator:
    """Run a model on each image and each video frame of one or more sources.

    A video file yields all of its frames. A live source yields its newest frame, and drops those that the caller was
    too slow for. A source that cannot be read, or that ends early, does not stop the others.

    Args:
        source: A file, a directory, a glob pattern, a camera index, a URL, a PIL image, an array or a `Frame`, or an
            iterable of those. An iterator is read lazily, and may be infinite.
        model: A model, or its name or path as for `load`.
        every: The frame stride: only every `every`th frame of a video is processed.
        color: The channel order of color arrays: "rgb" or "bgr".
        on_error: Called with the `SourceError` of each failed source, when it fails. Without it, one `SourceError` that
            names all failed sources is raised after the last result.
        **options: As for `load`.

    Returns:
        An iterator of `(frame, found)` pairs, in order. The rows of a video have track ids. Its threads stop when it is
        exhausted, closed or garbage-collected.

    Raises:
        UsageError: If an argument is invalid, if `every` is above 1 and there is no video, or if `color` is set and
            there is no in-memory image.
        ModelError: If the model cannot be loaded.
        SourceError: During iteration, if a source failed and `on_error` is None.

    Example:
        ```python
        for frame, found in lo.watch("clip.mp4", "hands"):
            print(frame.time, found.ids)
        ```
    """
    check_frame_stride(every)
    sources: Iterable[Source] = list_sources(source)
    known_sources: list[Source] = []
    if not isinstance(source, Iterator):  # An iterator may be infinite.
        known_sources = list(sources)
        check_frame_stride(every, known_sources)
        check_color(color, known_sources)
        sources = known_sources
    outcomes_by_source = predict_sources(sources, get_model(model, **options), int(every), color)
    return ResultIterator(report_failures(_flatten_outcomes(outcomes_by_source), on_error), known_sources)


def check_frame_stride(frame_stride: object, sources: Sequence[Source] | None = None) -> None:
    """Raise a `UsageError` if the argument `every` is not a positive integer, or has no effect on `sources`."""
    if not isinstance(frame_stride, int | np.integer) or frame_stride < 1:
        raise UsageError(f"every must be an integer of at least 1, got {frame_stride!r}.")
    if frame_stride == 1 or sources is None:
        return
    if not any(source.is_video or source.source_type == "unreadable" for source in sources):
        raise UsageError(f"every={frame_stride} applies to videos and cameras, but the sources are only still images.")


def check_color(color: str | None, sources: Sequence[Source]) -> None:
    """Raise a `UsageError` if `color` is set and none of `sources` is an in-memory image."""
    if color is not None and not any(source.source_type == "in_memory" for source in sources):
        raise UsageError(f"color={color!r} is only for arrays. Files and cameras define their own channel order.")


def predict_sources(
    sources: Iterable[Source], model: Model, frame_stride: int, color: str | None = None
) -> Generator[Iterable[FrameResult | SourceError]]:
    """Yield one iterable for each source, with its results and then its error, if it failed.

    Requesting the next iterable closes the previous one.
    """
    worker_count = max(get_worker_count(), model.worker_count)
    if isinstance(sources, list):
        worker_count = max(1, min(worker_count, len(sources)))
    for is_video, group in groupby(sources, lambda source: source.is_video):
        if is_video:
            for source in group:
                with closing(_predict_video(source, Stream(model), frame_stride)) as outcomes:
                    yield outcomes
            continue
        image_sources = (_snapshot_source(source, color) for source in group)
        if model.options.tile is not None:
            # The windows of one tiled image already use all CPUs, and the image may be huge.
            for source in image_sources:
                yield _predict_images(model, [source])
            continue
        with open_thread_pool(worker_count) as executor:
            batches = batched(image_sources, model.batch_size, strict=False)
            for outcome in map_batches(executor, partial(_predict_images, model), batches, worker_count):
                yield [outcome]


def _flatten_outcomes(outcomes_by_source: Generator[Iterable[_Outcome]]) -> Generator[_Outcome]:
    with closing(outcomes_by_source):
        for outcomes in outcomes_by_source:
            yield from outcomes


def _predict_video(source: Source, stream: Stream, frame_stride: int) -> Generator[_Outcome]:
    """Yield the results of all frames that can be read, followed by the error that ended the video, if any."""
    from lookonce.media.video_sources import open_video_source  # PyAV is slow to import, and images do not need it.

    try:
        frames, is_live = open_video_source(source, frame_stride)
    except SourceError as error:
        yield error
        return
    errors: list[SourceError] = []
    with closing(frames):
        readable_frames = _read_until_error(frames, errors)
        if is_live:
            for frame in readable_frames:
                yield frame, stream(frame)
        else:
            yield from stream.process_frames(readable_frames)
    yield from errors


def _read_until_error(frames: Iterator[Frame], errors: list[SourceError]) -> Iterator[Frame]:
    """Yield `frames`, and append a read error to `errors`, so that the frames still in the pipeline get results."""
    try:
        yield from frames
    except SourceError as error:
        errors.append(error)


def _snapshot_source(source: Source, color: str | None) -> Source:
    """Copy the image of an in-memory `source`, since the caller may reuse its buffer while the workers run."""
    if source.source_type != "in_memory":
        return source
    try:
        return replace(source, value=copy_in_memory_image(source, color))
    except SourceError as error:
        return replace(source, source_type="unreadable", value=str(error))


def _predict_images(model: Model, sources: Sequence[Source]) -> list[_Outcome]:
    """Return the outcome of each source. Those that can be read form one batch."""
    frames = [_read_frame(source) for source in sources]
    images = [to_rgb_array(frame) for frame in frames if isinstance(frame, Frame)]
    results = iter(model.predict_batch(images))
    return [(frame, next(results)) if isinstance(frame, Frame) else frame for frame in frames]


def _read_frame(source: Source) -> Frame | SourceError:
    if isinstance(source.value, Frame):
        return source.value
    if source.source_type == "unreadable":
        return SourceError(source.value)
    try:
        if source.path:
            return Frame(source.name, image=read_image(source.path), path=str(source.path))
        from lookonce.media.remote import read_remote_image

        return Frame(source.name, image=read_remote_image(source))
    except SourceError as error:
        return error
