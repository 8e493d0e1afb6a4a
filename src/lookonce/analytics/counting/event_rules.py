"""State machines that find the line crossings and zone visits of one track, with hysteresis against jitter.

Distances are in box sizes (the square root of the box's area), and times are in seconds.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from lookonce.analytics.counting.regions import Line, Point, Zone

#: A detector's jitter stays within this distance of the true position.
_JITTER_DISTANCE = 0.25
#: A point within this distance of a line, or of its endpoint, is on it.
_ON_LINE_DISTANCE = 0.05
#: A position that lasts no longer than this is a spurious box.
_MAX_OUTLIER_SECONDS = 0.1
#: (distance, frames): a side is confirmed when the track keeps either distance for that many consecutive frames.
_CONFIRMATION_RULES = ((_JITTER_DISTANCE, 2), (_JITTER_DISTANCE / 3, 5))
#: Timestamps are rounded, in some files to milliseconds.
_TIME_TOLERANCE_SECONDS = 0.002
#: A track that is missing for longer is not assumed to have stayed in its zone.
_MAX_GAP_SECONDS = 5.0


class AnchorObservation(NamedTuple):
    """The position of one track in one frame.

    Attributes:
        time: The frame's timestamp.
        frame_index: The frame's number.
        point: The anchor point in pixels.
        box_size: The square root of the box's area, in pixels.
        frame_interval: The seconds between consecutive frames.
    """

    time: float
    frame_index: int
    point: Point
    box_size: float
    frame_interval: float


class Crossing(NamedTuple):
    """A line crossing, with the first observation on the far side."""

    observation: AnchorObservation
    direction: str


@dataclass
class Visit:
    """A zone visit, with the first and last observations inside the zone and the total time inside."""

    first: AnchorObservation
    last: AnchorObservation
    duration_seconds: float = 0.0


class _Debouncer:
    """Confirms that a track has kept its distance from a boundary, by one of `_CONFIRMATION_RULES`."""

    def __init__(self) -> None:
        self._start_times = [math.inf] * len(_CONFIRMATION_RULES)
        self._frame_counts = [0] * len(_CONFIRMATION_RULES)

    def update(self, distance: float, time: float) -> bool:
        """Add the distance in one frame, and return whether it is confirmed."""
        is_confirmed = False
        for index, (min_distance, min_frame_count) in enumerate(_CONFIRMATION_RULES):
            if distance < min_distance:
                self._start_times[index] = math.inf
                self._frame_counts[index] = 0
                continue
            self._start_times[index] = min(self._start_times[index], time)
            self._frame_counts[index] += 1
            outlasts_outlier = time - self._start_times[index] > _MAX_OUTLIER_SECONDS - _TIME_TOLERANCE_SECONDS
            is_confirmed |= outlasts_outlier and self._frame_counts[index] >= min_frame_count
        return is_confirmed


class CrossingDetector:
    """Finds where one track crosses `line`.

    A track crosses when it is confirmed on one side and then on the other, having passed between the endpoints. At its
    start and end there is no time for a confirmation, so weaker evidence is accepted.

    A side is 1 along the line's normal, -1 against it, and 0 if unknown.
    """

    def __init__(self, line: Line) -> None:
        self.line = line
        self._crossings: list[Crossing] = []
        self._previous: AnchorObservation | None = None
        self._signed_distance = 0.0
        self._current_side = 0
        #: The last confirmed side or, before any confirmation, the side where the track started.
        self._origin_side = 0
        self._is_origin_confirmed = False
        #: The number of side changes since the origin.
        self._side_change_count = 0
        #: The observation at the last side change, unless that went around an endpoint.
        self._pending_crossing: AnchorObservation | None = None
        self._debouncer = _Debouncer()

    def update(self, observation: AnchorObservation) -> None:
        """Add the track's next observation."""
        signed_distance = self.line.compute_signed_distance(observation.point) / observation.box_size
        distance = abs(signed_distance)
        side = self._current_side  # A point exactly on the line keeps its side.
        if signed_distance:
            side = 1 if signed_distance > 0 else -1

        if self._previous is None:
            self._origin_side = side if distance >= _ON_LINE_DISTANCE else 0
        elif side * self._current_side < 0:
            tolerance = _ON_LINE_DISTANCE * observation.box_size + 1
            is_on_segment = self.line.is_crossed_by(self._previous.point, observation.point, tolerance)
            self._pending_crossing = observation if is_on_segment else None
            self._side_change_count += 1
            self._debouncer = _Debouncer()
        self._previous = observation
        self._signed_distance = signed_distance
        self._current_side = side

        if self._is_origin_confirmed and not self._side_change_count:  # The common case.
            return
        is_confirmed = self._debouncer.update(distance, observation.time)
        if is_confirmed or (distance >= _JITTER_DISTANCE and not self._side_change_count):
            self._confirm_side()

    def finish(self) -> list[Crossing]:
        """End the track and return its crossings."""
        # A track that ends near the line has crossed only if it went straight over, without oscillating.
        crossed_directly = self._is_origin_confirmed and self._side_change_count == 1
        min_distance = _ON_LINE_DISTANCE if crossed_directly else _JITTER_DISTANCE
        if abs(self._signed_distance) >= min_distance:
            self._confirm_side()
        return self._crossings

    def _confirm_side(self) -> None:
        is_origin_reliable = self._is_origin_confirmed or self._side_change_count == 1
        if self._pending_crossing and is_origin_reliable and self._current_side == -self._origin_side:
            forward, backward = self.line.directions
            direction = backward if self._current_side < 0 else forward
            self._crossings.append(Crossing(self._pending_crossing, direction))
        self._origin_side = self._current_side
        self._is_origin_confirmed = True
        self._side_change_count = 0


class VisitDetector:
    """Finds the visits of one track to `zone`.

    A visit lasts until the track is confirmed outside, so jitter on an edge gives one visit. Its duration includes
    only the time inside.
    """

    def __init__(self, zone: Zone) -> None:
        self.zone = zone
        self._visits: list[Visit] = []
        self._open_visit: Visit | None = None
        self._was_inside = False
        self._debouncer = _Debouncer()

    def update(self, observation: AnchorObservation) -> None:
        """Add the track's next observation."""
        is_inside = self.zone.contains_point(observation.point)
        if self._open_visit:
            self._update_open_visit(self._open_visit, observation, is_inside)
        if is_inside:
            self._open_visit = self._open_visit or Visit(observation, observation)
            self._open_visit.last = observation
        self._was_inside = is_inside

    def finish(self) -> list[Visit]:
        """End the track and return its visits."""
        if self._open_visit and self._was_inside:
            self._open_visit.duration_seconds += self._open_visit.last.frame_interval
        self._close_visit()
        return self._visits

    def _update_open_visit(self, visit: Visit, observation: AnchorObservation, is_inside: bool) -> None:
        gap_seconds = observation.time - visit.last.time
        was_lost = gap_seconds > max(_MAX_GAP_SECONDS, 2 * observation.frame_interval)
        if self._was_inside:
            stayed_inside = is_inside and not was_lost
            visit.duration_seconds += gap_seconds if stayed_inside else min(gap_seconds, observation.frame_interval)
        distance = 0.0 if is_inside else self.zone.compute_boundary_distance(observation.point) / observation.box_size
        if self._debouncer.update(distance, observation.time) or was_lost:
            self._close_visit()

    def _close_visit(self) -> None:
        visit = self._open_visit
        if visit and visit.duration_seconds > _MAX_OUTLIER_SECONDS + _TIME_TOLERANCE_SECONDS:
            self._visits.append(visit)
        self._open_visit = None
        self._debouncer = _Debouncer()
