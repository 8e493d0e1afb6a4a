"""`count`: the line crossings and zone visits of tracked results."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike

import numpy as np

from lookonce.analytics.counting.anchors import Anchor, check_anchor
from lookonce.analytics.counting.counts import Counts
from lookonce.analytics.counting.events import Event
from lookonce.analytics.counting.regions import Line, RegionsInput, Zone, parse_regions
from lookonce.analytics.counting.video_counter import VideoCounter
from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array
from lookonce.io.result_iterator import FrameResult, validate_results
from lookonce.replay.saved_results import apply_frame_rate, read_saved_results
from lookonce.structures.class_names import COCO_CLASSES, resolve_class_names
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.owners import get_top_level_mask

logger = logging.getLogger("lookonce")


def count(
    results: str | PathLike[str] | Iterable[tuple[Frame, Found]],
    *,
    line: RegionsInput | None = None,
    zone: RegionsInput | None = None,
    only: str | Iterable[str] | None = None,
    anchor: Anchor = "bottom",
    fps: float | None = None,
) -> Counts:
    """Count the tracks that cross lines, and measure their time in zones.

    Coordinates are pixels, or fractions of the image size if all those of a region are from 0 to 1. On a camera or
    stream, Ctrl-C ends the count and returns it.

    Args:
        results: The path of a `.jsonl`, `.parquet` or MOT file, or `(frame, found)` pairs as from `watch`, `track`
            or `read`. The rows need track ids.
        line: A segment as (x1, y1, x2, y2), a list of segments, or a dict of them by name.
        zone: The vertices of a polygon or two opposite corners of a rectangle, a list of those, or a dict by name.
        only: Count only the tracks whose most frequent class is one of these.
        anchor: The point of each box that is counted: "bottom", the middle of its lower edge, or "center". The
            spelling "centre" is also accepted.
        fps: Replaces the timestamps with those of this frame rate, and treats still images as one sequence.

    Returns:
        The events and their totals.

    Raises:
        UsageError: An argument is invalid, there is no line or zone, or the results are empty, out of order, or have
            no track ids or timestamps.
        SourceError: The results cannot be read.
    """
    lines = parse_regions(line, Line)
    zones = parse_regions(zone, Zone)
    _check_regions([*lines, *zones])
    check_anchor(anchor)

    accumulator = _CountAccumulator(lines, zones, anchor)
    frame = None
    try:
        for frame, result in _open_results(results, fps):
            accumulator.add_frame(frame, result)
    except KeyboardInterrupt:
        is_live_source = frame is not None and frame.live and frame.image is not None
        if not is_live_source:  # Ctrl-C is the only way to end a live source.
            raise
    results_path = results if isinstance(results, str | PathLike) else None
    return replace(accumulator.finish(only), results_path=results_path, fps=fps)


def _check_regions(regions: Sequence[Line | Zone]) -> None:
    if not regions:
        raise UsageError("count needs a line (X1,Y1,X2,Y2) or a zone (X,Y,X,Y,...), got neither.")
    for name, region_count in Counter(region.name for region in regions).items():
        if region_count > 1:
            raise UsageError(f"Lines and zones must have unique names, got {name!r} more than once.")


def _open_results(results: str | PathLike[str] | Iterable[FrameResult], fps: float | None) -> Iterable[FrameResult]:
    if isinstance(results, str | PathLike):
        return read_saved_results(results, fps)
    pairs = validate_results(results, "count takes the path of a results file, or (frame, found) pairs as from watch.")
    return pairs if fps is None else apply_frame_rate(pairs, fps)


class _CountAccumulator:
    """Sends each frame to the counter of its video, and validates the results as a whole."""

    def __init__(self, lines: list[Line], zones: list[Zone], anchor: Anchor) -> None:
        self._lines = lines
        self._zones = zones
        self._anchor = anchor
        self._counters: list[VideoCounter] = []
        self._counters_by_source: dict[str, VideoCounter] = {}
        self._top_level_classes: set[str] = set()
        self._part_classes: set[str] = set()
        self._frame_count = 0
        self._still_image_count = 0
        self._untracked_count = 0
        self._has_track_ids = False

    def add_frame(self, frame: Frame, result: Found) -> None:
        top_level_mask = get_top_level_mask(result)
        top_level_names = result.names[top_level_mask].tolist()
        self._top_level_classes.update(top_level_names)
        self._part_classes.update(result.names[~top_level_mask].tolist())
        if result.ids is not None:
            # A tracker gives -1 to unconfirmed rows. MOT detections have only -1, but also no model.
            self._has_track_ids |= result.model is not None or bool((result.ids >= 0).any())
            if result.owners is not None:
                _check_unique_ids(result.ids[top_level_mask & (result.ids >= 0)])

        used_row_count = 0
        if frame.time is None:
            self._still_image_count += 1
        else:
            self._frame_count += 1
            counter = self._get_counter(frame.source, frame.time, result)
            used_row_count = counter.add_frame(frame.index, frame.time, result)
        self._untracked_count += len(top_level_names) - used_row_count

    def finish(self, only: str | Iterable[str] | None) -> Counts:
        self._check_results_are_countable()
        if self._untracked_count:
            logger.warning("Rows with no unique id or no timestamp were ignored: %s.", f"{self._untracked_count:,}")
        selected_classes = None if only is None else self._resolve_class_names(only)
        counted_classes = self._top_level_classes if selected_classes is None else set(selected_classes)

        events: list[Event] = []
        track_count = 0
        for counter in self._counters:
            counter.finish()
            counted_events = (event for event in counter.events if event.name in counted_classes)
            events += sorted(counted_events, key=lambda event: (event.time, event.frame, event.id))
            track_count += sum(counter.track_counts[name] for name in counted_classes)
        return Counts(
            places={source: [*counter.lines, *counter.zones] for source, counter in self._counters_by_source.items()},
            events=events,
            frames=self._frame_count,
            tracks=track_count,
            untracked=self._untracked_count,
            anchor=self._anchor,
            only=selected_classes,
        )

    def _get_counter(self, source: str, time: float, result: Found) -> VideoCounter:
        counter = self._counters_by_source.get(source)
        # A source that returns to its first timestamp was listed twice.
        if counter is None or time == counter.start_time < counter.last_time:
            counter = self._start_counter(source, time, result)
        if not time >= counter.last_time:  # This also rejects NaN.
            raise UsageError(f"The frames of {source} are not in order: {time} s follows {counter.last_time} s.")
        return counter

    def _start_counter(self, source: str, start_time: float, result: Found) -> VideoCounter:
        lines = [line.to_pixels(result.width, result.height) for line in self._lines]
        zones = [zone.to_pixels(result.width, result.height) for zone in self._zones]
        counter = VideoCounter(source, start_time, lines, zones, self._anchor)
        self._counters.append(counter)
        self._counters_by_source[source] = counter
        for line, first_video_line in zip(lines, self._counters[0].lines, strict=True):
            if line.directions != first_video_line.directions:
                raise UsageError(
                    f"{line.name} is in fractions of the image size, which makes it vertical in some of these videos "
                    "and horizontal in others."
                )
        return counter

    def _resolve_class_names(self, only: str | Iterable[str]) -> Sequence[str]:
        if not self._top_level_classes:
            return ()
        # A COCO class may simply be absent from the results. Any other absent name is treated as a typo.
        has_only_coco_classes = self._top_level_classes <= set(COCO_CLASSES)
        known_classes = COCO_CLASSES if has_only_coco_classes else sorted(self._top_level_classes)
        class_names = resolve_class_names(only, [*known_classes, *sorted(self._part_classes)], "counted class")
        for name in class_names:
            if name in self._part_classes and name not in self._top_level_classes:
                raise UsageError(
                    f"Every {name} in these results has an owner, and only the owner is counted. "
                    f"Count the owner's class, or run `find` with --only {name}."
                )
        return class_names

    def _check_results_are_countable(self) -> None:
        if not self._has_track_ids and (self._untracked_count or self._still_image_count):
            if self._frame_count:
                hint = "Track them first: lookonce track RESULTS -o tracks.jsonl"
            else:
                hint = "If these images are a video's frames, run: lookonce track RESULTS --fps F -o tracks.jsonl"
            raise UsageError(f"These results have no ids, so objects cannot be followed across frames. {hint}")
        if self._frame_count:
            return
        if self._still_image_count:
            raise UsageError("These results have no timestamps. Pass their frame rate with --fps.")
        raise UsageError("These results are empty.")


def _check_unique_ids(top_level_ids: Array) -> None:
    if np.unique(top_level_ids).size < top_level_ids.size:
        raise UsageError(
            "These faces or hands share the ids of people who are not in the results. Keep `person` in find's --only, "
            "or assign new ids: lookonce track RESULTS -o tracks.jsonl"
        )
