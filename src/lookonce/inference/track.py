"""`track`, which assigns track ids to existing results. It loads no model."""

import logging
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from os import PathLike

from lookonce.errors import SourceError, UsageError
from lookonce.geometry.arrays import ImageArray
from lookonce.io.frame_loader import FrameLoader
from lookonce.io.result_iterator import FrameResult, ResultIterator, validate_results
from lookonce.io.source_resolver import SourceResolver
from lookonce.media.sources import Source
from lookonce.replay.saved_results import apply_frame_rate, read_saved_results
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.system.filesystem import expand_user_path, format_path
from lookonce.tracking.offline import refine_tracks
from lookonce.tracking.sequence import SequenceTracker

logger = logging.getLogger("lookonce")

#: A video that is absent from this many consecutive results no longer holds back the output for its lookahead.
_MAX_INTERLEAVING_GAP = 64


def track(
    results: str | PathLike[str] | Iterable[FrameResult], *, fps: float | None = None, offline: bool = False
) -> ResultIterator:
    """Assign new track ids to saved or streamed detections.

    Each source is tracked separately, with ids from 1. The output lags the input by two seconds of video, which is the
    time that a track has to be confirmed. Rows outside confirmed tracks have no id.

    Args:
        results: The path of a results file or a MOT text file, or `(frame, found)` pairs as from `watch` or `read`.
        fps: If set, frame n has the time `n / fps` seconds, and still images form one sequence.
        offline: Read all results first, then also link broken tracks, smooth them, and fill their gaps with rows whose
            attribute `filled` is true. The yielded frames have no images.

    Returns:
        An iterator of `(frame, found)` pairs, in the order of the input.

    Raises:
        UsageError: If `fps` is not positive. During iteration, if `results` has anything but such pairs, or has only
            still images and `fps` is None.
        SourceError: If the results cannot be read. Those before the error are yielded first.

    Example:
        ```python
        lo.save(lo.track("found.jsonl", offline=True), "tracks.jsonl")
        ```
    """
    if isinstance(results, str | PathLike):
        path = expand_user_path(results)
        frame_results = read_saved_results(results, fps)
        resolver = SourceResolver(path)
        sources = [Source("video", format_path(path), path)]
    else:
        frame_results = validate_results(
            results, "results must be the path of a results file, or (frame, found) pairs as from watch."
        )
        if fps is not None:
            frame_results = apply_frame_rate(frame_results, fps)
        resolver = SourceResolver()
        sources = list(getattr(results, "sources", ()))
    return ResultIterator(_track_results(frame_results, resolver, offline), sources)


class _MultiSourceTracker:
    """A queue that tracks each source separately, and returns the frames of all sources in the order of the input.

    Attributes:
        image_count: The number of still images that have been added.
    """

    def __init__(self, *, offline: bool) -> None:
        self.image_count = 0
        self._is_offline = offline
        # A video frame is paired with the tracker that holds its result, and a still image with the result itself.
        self._pending: deque[tuple[Frame, SequenceTracker | Found]] = deque()
        self._trackers_by_source: dict[str, SequenceTracker] = {}
        self._input_count = 0
        self._last_input_counts: dict[SequenceTracker, int] = {}  # `_input_count` at each tracker's last frame.

    @property
    def has_videos(self) -> bool:
        return bool(self._trackers_by_source)

    def add_image(self, frame: Frame, result: Found) -> None:
        """Queue the result of a still image, which is returned unchanged."""
        self._input_count += 1
        self.image_count += 1
        self._pending.append((frame, result))

    def add_video_frame(self, frame: Frame, time: float, result: Found, image: ImageArray | None) -> None:
        """Track the result of a frame at `time` seconds. The `image` is used to estimate camera motion."""
        self._input_count += 1
        tracker = self._trackers_by_source.get(frame.source)
        if tracker is None or time < tracker.time:
            if tracker is not None and frame.index:
                logger.warning("%s: the timestamp decreases at frame %d, so ids restart.", frame.source, frame.index)
            tracker = SequenceTracker(result)
            self._trackers_by_source[frame.source] = tracker
        tracker.add_frame(time, _remove_filled_rows(result), image)
        self._last_input_counts[tracker] = self._input_count
        if self._is_offline:
            frame = replace(frame, image=None)
        self._pending.append((frame, tracker))

    def pop_ready_results(self) -> Iterator[FrameResult]:
        """Yield the oldest results, up to the first frame that still needs more lookahead."""
        while self._pending:
            frame, entry = self._pending[0]
            if isinstance(entry, SequenceTracker) and self._needs_lookahead(entry):
                return
            self._pending.popleft()
            yield frame, entry.pop_frame() if isinstance(entry, SequenceTracker) else entry

    def flush_results(self) -> Iterator[FrameResult]:
        """Yield all remaining results, after the end of the input."""
        refined_results = {}
        if self._is_offline:
            for tracker in self._last_input_counts:
                refined_results[tracker] = refine_tracks(list(tracker.pending_frames), tracker.has_erratic_motion)
        for frame, entry in self._pending:
            if isinstance(entry, Found):
                yield frame, entry
            elif self._is_offline:
                yield frame, next(refined_results[entry])
            else:
                yield frame, entry.pop_frame()

    def _needs_lookahead(self, tracker: SequenceTracker) -> bool:
        return not tracker.is_ready and self._input_count - self._last_input_counts[tracker] < _MAX_INTERLEAVING_GAP


def _track_results(results: Iterator[FrameResult], resolver: SourceResolver, offline: bool) -> Generator[FrameResult]:
    tracker = _MultiSourceTracker(offline=offline)
    read_error = None
    with closing(FrameLoader(resolver)) as frame_loader:
        try:
            for frame, result in results:
                if frame.time is None:
                    tracker.add_image(frame, result)
                    continue
                tracker.add_video_frame(frame, frame.time, result, frame_loader.load_image(frame, result))
                if not offline:
                    yield from tracker.pop_ready_results()
        except SourceError as error:
            read_error = error  # The results before the error are still tracked and yielded.

    if tracker.image_count and not tracker.has_videos:
        raise UsageError(
            "Still images have no timestamps. If they are the frames of a video, give its rate with --fps."
        )
    if tracker.image_count:
        logger.warning(
            "Still images without timestamps were not tracked: %d. Use --fps to track them as one sequence.",
            tracker.image_count,
        )
    yield from tracker.flush_results()
    if read_error is not None:
        raise read_error


def _remove_filled_rows(result: Found) -> Found:
    """Remove the rows that an earlier offline run interpolated, and the attribute that marks them."""
    if "filled" not in result.readings:
        return result
    detected_indices = [index for index, is_filled in enumerate(result["filled"].tolist()) if is_filled is not True]
    detections = result[detected_indices]
    attributes = {name: column for name, column in detections.readings.items() if name != "filled"}
    return detections.replace(readings=attributes)
