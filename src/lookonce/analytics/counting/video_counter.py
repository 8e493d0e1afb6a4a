"""The live tracks of one video, and the events of those that have ended."""

import math
from collections import Counter, OrderedDict
from collections.abc import Sequence

from lookonce.analytics.counting.anchors import Anchor, iterate_anchor_points
from lookonce.analytics.counting.event_rules import AnchorObservation, CrossingDetector, VisitDetector
from lookonce.analytics.counting.events import VISIT_DIRECTION, Event
from lookonce.analytics.counting.regions import Line, Zone
from lookonce.structures.found import Found

#: A track id that returns after a longer absence is treated as a new track.
_TRACK_TIMEOUT_SECONDS = 60.0
_MIN_BOX_SIZE = 1.0


class _CountedTrack:
    """The class votes of one track, and its state for every region."""

    def __init__(self, lines: Sequence[Line], zones: Sequence[Zone]) -> None:
        self.crossing_detectors = [CrossingDetector(line) for line in lines]
        self.visit_detectors = [VisitDetector(zone) for zone in zones]
        self.class_counts: Counter[str] = Counter()
        self.last_time = 0.0

    def update(self, observation: AnchorObservation, class_name: str) -> None:
        self.class_counts[class_name] += 1
        self.last_time = observation.time
        for crossing_detector in self.crossing_detectors:
            crossing_detector.update(observation)
        for visit_detector in self.visit_detectors:
            visit_detector.update(observation)


class VideoCounter:
    """Counts one pass over one video. Its memory use grows with the number of events, and not of frames.

    Attributes:
        lines: The lines, in pixels.
        zones: The zones, in pixels.
        start_time: The timestamp of the first frame.
        last_time: The timestamp of the latest frame.
        events: The events of the tracks that have ended, in no particular order.
        track_counts: The number of tracks that have ended, by class name.
    """

    def __init__(self, source: str, start_time: float, lines: list[Line], zones: list[Zone], anchor: Anchor) -> None:
        self.lines = lines
        self.zones = zones
        self.start_time = start_time
        self.last_time = start_time
        self.events: list[Event] = []
        self.track_counts: Counter[str] = Counter()
        self._source = source
        self._anchor = anchor
        self._last_interval = 0.0
        self._tracks: OrderedDict[int, _CountedTrack] = OrderedDict()  # By id, least recently observed first.

    def add_frame(self, frame_index: int, time: float, result: Found) -> int:
        """Update the tracks with the next frame, and return the number of rows that were used."""
        while self._tracks and self.last_time - next(iter(self._tracks.values())).last_time > _TRACK_TIMEOUT_SECONDS:
            self._end_oldest_track()
        frame_interval = self._advance_time(time)
        if result.ids is None:
            return 0

        track_ids = result.ids.tolist()
        boxes = result.boxes.tolist()
        class_names = result.names.tolist()
        used_row_count = 0
        for row_index, point in iterate_anchor_points(result, self._anchor):
            x1, y1, x2, y2 = boxes[row_index]
            box_size = max(math.sqrt(abs((x2 - x1) * (y2 - y1))), _MIN_BOX_SIZE)
            track_id = track_ids[row_index]
            if track_id not in self._tracks:
                self._tracks[track_id] = _CountedTrack(self.lines, self.zones)
            self._tracks.move_to_end(track_id)
            observation = AnchorObservation(time, frame_index, point, box_size, frame_interval)
            self._tracks[track_id].update(observation, class_names[row_index])
            used_row_count += 1
        return used_row_count

    def finish(self) -> None:
        """End all tracks, which completes `events` and `track_counts`."""
        while self._tracks:
            self._end_oldest_track()

    def _advance_time(self, time: float) -> float:
        """Return the frame interval: the shorter of the last two, since a single long one is a gap in the recording."""
        interval = (time - self.last_time) or self._last_interval
        frame_interval = min(interval, self._last_interval or interval)
        self._last_interval = interval
        self.last_time = time
        return frame_interval

    def _end_oldest_track(self) -> None:
        track_id, track = self._tracks.popitem(last=False)
        class_name = track.class_counts.most_common(1)[0][0]
        self.track_counts[class_name] += 1

        def add_event(start: AnchorObservation, region_name: str, direction: str, seconds: float | None) -> None:
            self.events.append(
                Event(
                    self._source, start.time, start.frame_index, track_id, class_name, region_name, direction, seconds
                )
            )

        for crossing_detector in track.crossing_detectors:
            for crossing in crossing_detector.finish():
                add_event(crossing.observation, crossing_detector.line.name, crossing.direction, None)
        for visit_detector in track.visit_detectors:
            for visit in visit_detector.finish():
                add_event(visit.first, visit_detector.zone.name, VISIT_DIRECTION, round(visit.duration_seconds, 3))
