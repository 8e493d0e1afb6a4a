"""Pairing saved results with the images of their sources, and verifying that the two still match."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

from lookonce.errors import SourceError, UsageError
from lookonce.io.result_iterator import ErrorHandler, FrameResult
from lookonce.io.source_resolver import SourceChangedError, SourceResolver, is_from_mot
from lookonce.media.images import read_image
from lookonce.media.sources import Source
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

type FrameFilter = Callable[[Frame], bool]

#: Saved timestamps are rounded.
_TIME_TOLERANCE_SECONDS = 0.002
#: Video containers cannot show one frame for much longer.
_MAX_FRAME_DURATION_SECONDS = 600


class _StridedResult(NamedTuple):
    """A saved frame with its duration set. `stride` is the number of source frames until the next saved one."""

    frame: Frame
    result: Found
    stride: int


def attach_images(
    results: Iterable[FrameResult],
    resolver: SourceResolver,
    frame_filter: FrameFilter | None = None,
    on_error: ErrorHandler | None = None,
) -> Generator[FrameResult]:
    """Yield `results` with an image in every frame. Frames that already have one are yielded unchanged.

    Args:
        results: The results. The frames of each video must be contiguous and in order.
        resolver: Locates the source files.
        frame_filter: Selects the frames of videos and image sequences to load and yield. The default is all.
        on_error: Called for a still image that cannot be loaded, which is then skipped.

    Raises:
        SourceError: A source is missing, unreadable or has changed.
        UsageError: The frames of a video are out of order.
    """
    is_selected = frame_filter or _select_all
    for source_name, group in groupby(validate_frame_order(results), _get_source_to_load):
        if source_name is None:
            yield from group
            continue
        first_frame, first_result = next(group)
        source_results = chain([(first_frame, first_result)], group)  # noqa: B031  (resumed, not reused)
        if first_frame.time is None:
            yield from _attach_still_images(source_results, resolver, on_error)
            continue
        source = resolver.resolve_source(first_frame, first_result)
        if source.is_video:
            yield from _attach_video_frames(_add_strides(source_results), source, is_selected)
        else:
            yield from _attach_sequence_images(_add_strides(source_results), resolver, is_selected)


def validate_frame_order(results: Iterable[FrameResult]) -> Iterator[FrameResult]:
    """Yield `results`, and raise a `UsageError` unless each video can be decoded in a single forward pass."""
    started_sources: set[str] = set()
    previous_frame = Frame("")
    for frame, result in results:
        if frame.image is None and frame.time is not None:
            follows_previous = frame.source == previous_frame.source and frame.index > previous_frame.index
            if frame.source in started_sources and not follows_previous:
                raise UsageError(f"To be drawn, the frames of {frame.source} must be contiguous, once and in order.")
            started_sources.add(frame.source)
        previous_frame = frame
        yield frame, result


def _select_all(frame: Frame) -> bool:
    return True


def _get_source_to_load(frame_result: FrameResult) -> str | None:
    frame, _ = frame_result
    return frame.source if frame.image is None else None


def _add_strides(results: Iterator[FrameResult]) -> Iterator[_StridedResult]:
    """Add the duration and stride to at least one result. The last result repeats those of its predecessor."""
    stride = 1
    duration = None
    frame, result = next(results)
    for next_frame, next_result in results:
        stride = next_frame.index - frame.index
        duration = max(round((next_frame.time or 0) - (frame.time or 0), 6), 0)
        yield _StridedResult(replace(frame, duration=duration), result, stride)
        frame = next_frame
        result = next_result
    yield _StridedResult(replace(frame, duration=duration), result, stride)


def _attach_still_images(
    results: Iterable[FrameResult], resolver: SourceResolver, on_error: ErrorHandler | None
) -> Iterator[FrameResult]:
    for frame, result in results:
        try:
            yield _load_image(frame, result, resolver)
        except SourceError as error:
            if on_error is None:
                raise
            on_error(error)


def _attach_sequence_images(
    results: Iterable[_StridedResult], resolver: SourceResolver, is_selected: FrameFilter
) -> Iterator[FrameResult]:
    for saved_frame, saved_result, _ in results:
        if (saved_frame.duration or 0) > _MAX_FRAME_DURATION_SECONDS:
            raise UsageError(
                f"The frames of {saved_frame.source} are over {_MAX_FRAME_DURATION_SECONDS} s apart. Pass --fps."
            )
        if is_selected(saved_frame):
            frame, result = _load_image(saved_frame, saved_result, resolver)
            yield replace(frame, path=None), result  # The sequence is one video, which has no file.


def _attach_video_frames(
    results: Iterable[_StridedResult], source: Source, is_selected: FrameFilter
) -> Iterator[FrameResult]:
    from lookonce.media.video_reader import read_video  # PyAV is slow to import, and still images do not need it.

    assert source.path
    min_index = 0  # The reader skips the frames before this one. It advances while the reader runs.
    max_stride = 0
    with closing(read_video(source.path, source.name, frame_filter=lambda index: index >= min_index)) as frames:
        for saved_frame, result, stride in results:
            min_index = saved_frame.index
            max_stride = max(max_stride, stride)
            is_mot = is_from_mot(saved_frame, result)
            if not is_selected(saved_frame):
                continue
            try:
                frame = next(frames)
            except (StopIteration, SourceError) as error:
                raise SourceChangedError(source.path, f"it ends before frame {saved_frame.index:,}") from error
            # A fingerprint has already verified the file, and the saved times may come from --fps.
            if not is_mot and not saved_frame.fingerprint:
                _check_timestamp(frame, saved_frame, source)
            duration = frame.duration and frame.duration * stride
            frame = replace(frame, duration=duration, fingerprint=saved_frame.fingerprint)
            yield _match_image_size(frame, result, source)

        if is_mot:  # MOT text omits the frames after its last row.
            min_index += 1
            yield from (_match_image_size(frame, result[[]], source) for frame in frames if is_selected(frame))
        elif not saved_frame.fingerprint:
            min_index += max_stride
            _check_video_ended(frames, saved_frame, source)


def _check_timestamp(frame: Frame, saved_frame: Frame, source: Source) -> None:
    if abs((frame.time or 0) - (saved_frame.time or 0)) > _TIME_TOLERANCE_SECONDS:
        raise SourceChangedError(source.path, f"frame {frame.index:,} is at {frame.time} s, not {saved_frame.time} s")


def _check_video_ended(remaining_frames: Iterator[Frame], last_frame: Frame, source: Source) -> None:
    extra_frame = None
    with suppress(SourceError):  # A corrupt ending also stopped the run that saved the results.
        extra_frame = next(remaining_frames, None)
    if extra_frame:
        raise SourceChangedError(source.path, f"it continues after frame {last_frame.index:,}, where the results end")


def _load_image(frame: Frame, result: Found, resolver: SourceResolver) -> FrameResult:
    source = resolver.resolve_source(frame, result)
    assert source.path
    return _match_image_size(replace(frame, image=read_image(source.path), path=str(source.path)), result, source)


def _match_image_size(frame: Frame, result: Found, source: Source) -> FrameResult:
    """Verify the size of `result` against the image, or fill it in if it is unknown."""
    assert frame.image is not None
    height, width = frame.image.shape[:2]
    if not result.width:
        return frame, result.replace(width=width, height=height)
    if (result.width, result.height) != (width, height):
        raise SourceChangedError(source.path, f"it is {width}x{height}, not {result.width}x{result.height}")
    return frame, result
