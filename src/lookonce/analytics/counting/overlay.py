"""Drawing lines, zones, events and running totals on video frames."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

import numpy as np

from lookonce.analytics.counting.anchors import iterate_anchor_points
from lookonce.analytics.counting.events import VISIT_DIRECTION, Event, EventLog, describe_event
from lookonce.analytics.counting.regions import Line, Point, Region
from lookonce.geometry.arrays import FloatArray, ImageArray
from lookonce.media.images import to_rgb_array
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.visualization.annotator import annotate_image
from lookonce.visualization.labels import LabelPlacer
from lookonce.visualization.primitives import SHADOW, WHITE, compute_line_scale, draw_points, draw_polylines
from lookonce.visualization.trails import TrackHistory

HIGHLIGHT_COLOR = (255, 92, 92)
_TRAIL_SECONDS = 2.0
_EVENT_DISPLAY_SECONDS = 1.0
# In pixels at a line scale of 1.
_LINE_WIDTH = 2
_LINE_SHADOW_WIDTH = 4
_POINT_RADIUS = 4
_POINT_SHADOW_RADIUS = 5.5


def draw_region(canvas: ImageArray, region: Region, points: FloatArray, *, highlight: bool = False) -> None:
    """Draw the outline of `region` in place. `points` are its (N, 2) vertices in the coordinates of `canvas`."""
    scale = compute_line_scale(canvas)
    is_closed = not isinstance(region, Line)
    color = HIGHLIGHT_COLOR if highlight else WHITE
    draw_polylines(canvas, points[None], SHADOW, _LINE_SHADOW_WIDTH * scale, closed=is_closed)
    draw_polylines(canvas, points[None], color, _LINE_WIDTH * scale, closed=is_closed)


def draw_anchor_points(canvas: ImageArray, points: Sequence[Point] | FloatArray) -> None:
    """Draw highlighted (x, y) `points` in place."""
    scale = compute_line_scale(canvas)
    centers = np.reshape(points, (-1, 2))
    draw_points(canvas, centers, SHADOW, _POINT_SHADOW_RADIUS * scale)
    draw_points(canvas, centers, HIGHLIGHT_COLOR, _POINT_RADIUS * scale)


class CountOverlay:
    """A renderer for the consecutive frames of counted videos. Each event is shown for a second from its frame."""

    def __init__(self, event_log: EventLog) -> None:
        self._event_log = event_log
        self._track_history = TrackHistory(_TRAIL_SECONDS)
        self._pending_events: dict[str, deque[Event]] = defaultdict(deque)  # By source.
        for event in event_log.events:
            self._pending_events[event.source].append(event)
        self._source: str | None = None
        self._running_totals: Counter[tuple[str, str]] = Counter()  # By region name and direction.
        self._visible_events: list[tuple[float, Event]] = []  # With the time at which each appeared.

    def __call__(self, frame: Frame, result: Found) -> ImageArray:
        """Return an annotated copy of the frame's image."""
        events = self._update_visible_events(frame)
        regions = self._event_log.regions_by_source[frame.source]
        if self._event_log.class_names is not None:
            result = result[np.isin(result.names, self._event_log.class_names)]
        anchor_points = list(iterate_anchor_points(result, self._event_log.anchor))

        canvas = to_rgb_array(frame).copy()
        active_region_names = {event.place for event in events}
        for region in regions:
            draw_region(canvas, region, np.array(region.points), highlight=region.name in active_region_names)
        canvas = annotate_image(canvas, result, self._track_history(frame, result, anchor_points))
        active_track_ids = {event.id for event in events}
        draw_anchor_points(canvas, [point for index, point in anchor_points if result[index].id in active_track_ids])

        label_placer = LabelPlacer(canvas)
        total_labels = [(self._format_totals(region), WHITE) for region in regions]
        event_labels = [(describe_event(event), HIGHLIGHT_COLOR) for event in events]
        label_placer.draw_list(total_labels + event_labels)
        if len(regions) > 1:
            for region in regions:
                label_placer.draw_label(region.name, WHITE, region.points)
        return canvas

    def _update_visible_events(self, frame: Frame) -> list[Event]:
        """Add the events up to `frame` to the running totals, and return those to display."""
        if frame.source != self._source:
            self._source = frame.source
            self._running_totals.clear()
            self._visible_events.clear()
        time = frame.time or 0.0
        self._visible_events = [
            (start_time, event)
            for start_time, event in self._visible_events
            if time - start_time < _EVENT_DISPLAY_SECONDS
        ]
        pending_events = self._pending_events[frame.source]
        while pending_events and pending_events[0].frame <= frame.index:
            event = pending_events.popleft()
            self._running_totals[event.place, event.direction] += 1
            self._visible_events.append((time, event))
        return [event for _, event in self._visible_events]

    def _format_totals(self, region: Region) -> str:
        directions = region.directions if isinstance(region, Line) else (VISIT_DIRECTION,)
        totals = [
            f"{self._running_totals[region.name, direction]} {direction.replace('_', ' ')}" for direction in directions
        ]
        return f"{region.name}: {', '.join(totals)}"
