"""The contact sheet of a count: the tracked object of each event, shortly before and shortly after it."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lookonce.analytics.counting.anchors import iterate_anchor_points
from lookonce.analytics.counting.events import Event, EventLog, describe_event
from lookonce.analytics.counting.overlay import HIGHLIGHT_COLOR, draw_anchor_points, draw_region
from lookonce.analytics.counting.regions import Point
from lookonce.geometry.affine import resize_image
from lookonce.geometry.arrays import FloatArray, ImageArray, IntArray
from lookonce.geometry.boxes import points_to_boxes
from lookonce.media.images import to_rgb_array
from lookonce.replay.player import Replay
from lookonce.visualization.labels import render_label
from lookonce.visualization.pages import render_page
from lookonce.visualization.primitives import WHITE, draw_polylines, get_palette_color

#: An image with more events is too large to review. An HTML page has no limit.
MAX_EVENTS_PER_IMAGE = 500
#: The two panels of an event are about this long before and after it.
_CONTEXT_SECONDS = 0.5
#: A panel shows a square that is this many times the extent of the track's boxes.
_CROP_SCALE = 1.3

# In pixels.
_PANEL_SIZE = 200
_MIN_CROP_SIZE = _PANEL_SIZE // 4
_TEXT_HEIGHT = 18
_GAP = 3
_CELL_MARGIN = 4 * _GAP
_CELL_WIDTH = 2 * _PANEL_SIZE + 9 * _GAP
_CELL_HEIGHT = _PANEL_SIZE + 2 * _TEXT_HEIGHT + 6 * _GAP


class _TrajectoryPoint(NamedTuple):
    frame_index: int
    box: FloatArray
    anchor_point: Point


class _EventFigure(NamedTuple):
    """The two panels of an event side by side, and two lines of caption."""

    image: ImageArray
    title: str
    details: str


@dataclass
class _EventClip:
    """An event, the trajectory of its track from before until after it, and the panels rendered so far."""

    event: Event
    trajectory: list[_TrajectoryPoint] = field(default_factory=list)
    panels: list[ImageArray] = field(default_factory=list)


def render_sheet_page(event_log: EventLog, replay: Replay) -> str:
    """Return the contact sheet as a self-contained HTML page."""
    return render_page(
        "analytics/counting/templates/contact_sheet.html",
        results_name=replay.path.name,
        summary=event_log.summary,
        figures=_iterate_figures(event_log, replay),
    )


def render_sheet_image(event_log: EventLog, replay: Replay) -> ImageArray:
    """Return the contact sheet as a roughly square (height, width, 3) uint8 RGB image."""
    event_count = len(event_log.events)
    column_count = max(1, math.ceil(math.sqrt(event_count / 2)))
    row_count = max(1, math.ceil(event_count / column_count))
    canvas = _create_white_image(column_count * _CELL_WIDTH, row_count * _CELL_HEIGHT)
    for index, figure in enumerate(_iterate_figures(event_log, replay)):
        row, column = divmod(index, column_count)
        _paste_cell(canvas, row, column, [figure.image, _render_caption(figure.title), _render_caption(figure.details)])
    if not event_count:
        _paste_cell(canvas, 0, 0, [_render_caption("Nothing was counted.")])
    return canvas


def _create_white_image(width: int, height: int) -> ImageArray:
    return np.full((height, width, 3), 255, np.uint8)


def _render_caption(text: str) -> ImageArray:
    return render_label(text, _TEXT_HEIGHT, WHITE)[:, : 2 * _PANEL_SIZE]


def _paste_cell(canvas: ImageArray, row: int, column: int, images: Sequence[ImageArray]) -> None:
    """Stack `images` vertically in one cell of the grid."""
    top = row * _CELL_HEIGHT + _CELL_MARGIN
    left = column * _CELL_WIDTH + _CELL_MARGIN
    for image in images:
        height, width = image.shape[:2]
        canvas[top : top + height, left : left + width] = image
        top += height


def _iterate_figures(event_log: EventLog, replay: Replay) -> Iterator[_EventFigure]:
    """Yield a figure for each event, in order. Only the panels of events near the current frame are in memory."""
    pending_clips = deque(_collect_clips(event_log, replay))
    clips_by_frame: dict[tuple[str, int], list[_EventClip]] = defaultdict(list)
    for clip in pending_clips:
        for point in (clip.trajectory[0], clip.trajectory[-1]):
            clips_by_frame[clip.event.source, point.frame_index].append(clip)

    for frame, _ in replay.iterate_frames(lambda frame: (frame.source, frame.index) in clips_by_frame):
        image = to_rgb_array(frame)
        for clip in clips_by_frame.pop((frame.source, frame.index)):
            point_index = -1 if clip.panels else 0
            clip.panels.append(_render_panel(image, clip, point_index, event_log))
        while pending_clips and len(pending_clips[0].panels) == 2:
            yield _create_figure(pending_clips.popleft(), event_log)


def _create_figure(clip: _EventClip, event_log: EventLog) -> _EventFigure:
    event = clip.event
    before_panel, after_panel = clip.panels
    image = np.hstack([before_panel, _create_white_image(_GAP, _PANEL_SIZE), after_panel])
    details = f"{event.place}, {event.time:.2f} s, frame {event.frame}"
    if len(event_log.regions_by_source) > 1:
        details += f", {event.source}"
    return _EventFigure(image, describe_event(event), details)


def _collect_clips(event_log: EventLog, replay: Replay) -> list[_EventClip]:
    """Read the results again to find the trajectory around each event."""
    clips = [_EventClip(event) for event in event_log.events]
    clips_by_track: dict[tuple[str, int | None], deque[_EventClip]] = defaultdict(deque)
    for clip in clips:
        clips_by_track[clip.event.source, clip.event.id].append(clip)

    previous_points: dict[tuple[str, int | None], _TrajectoryPoint] = {}
    for frame, result in replay.read_results():
        for row_index, anchor_point in iterate_anchor_points(result, event_log.anchor):
            track_key = (frame.source, result[row_index].id)
            if track_clips := clips_by_track.get(track_key):
                point = _TrajectoryPoint(frame.index, result.boxes[row_index].copy(), anchor_point)
                _extend_trajectories(track_clips, frame.time or 0.0, point, previous_points.get(track_key))
                previous_points[track_key] = point
    return clips


def _extend_trajectories(
    track_clips: deque[_EventClip], time: float, point: _TrajectoryPoint, previous_point: _TrajectoryPoint | None
) -> None:
    """Append `point` to the clips of one track whose events are near `time`, and drop the clips that are complete."""
    while track_clips and track_clips[0].event.time < time - _CONTEXT_SECONDS:
        track_clips.popleft()
    for clip in track_clips:
        if clip.event.time > time + _CONTEXT_SECONDS:
            break
        if previous_point and not clip.trajectory:  # At a low frame rate, this is the only point before the event.
            clip.trajectory.append(previous_point)
        clip.trajectory.append(point)


def _render_panel(image: ImageArray, clip: _EventClip, point_index: int, event_log: EventLog) -> ImageArray:
    """Render the track at `clip.trajectory[point_index]`. Both panels of a clip show the same part of the image."""
    boxes = np.array([point.box for point in clip.trajectory])
    crop_origin, crop_size = _compute_crop(boxes, image)
    left, top = crop_origin
    right, bottom = crop_origin + crop_size
    scale = _PANEL_SIZE / crop_size.max()
    width, height = np.maximum(crop_size * scale, 1).round().astype(int).tolist()
    panel = _create_white_image(_PANEL_SIZE, _PANEL_SIZE)
    panel[:height, :width] = resize_image(image[top:bottom, left:right], width, height)[0]

    def to_panel_coordinates(points: Sequence[Point]) -> FloatArray:
        return (np.asarray(points) - crop_origin) * scale

    event = clip.event
    region = next(region for region in event_log.regions_by_source[event.source] if region.name == event.place)
    draw_region(panel, region, to_panel_coordinates(region.points))
    x1, y1, x2, y2 = boxes[point_index].tolist()
    box_corners = to_panel_coordinates([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
    draw_polylines(panel, box_corners[None], get_palette_color(event.id), width=2, closed=True)
    anchor_points = to_panel_coordinates([point.anchor_point for point in clip.trajectory])
    draw_polylines(panel, anchor_points[None], HIGHLIGHT_COLOR, width=1)
    draw_anchor_points(panel, anchor_points[[point_index]])
    return panel


def _compute_crop(boxes: FloatArray, image: ImageArray) -> tuple[IntArray, IntArray]:
    """Return the (x, y) origin and the (width, height) of a square around all `boxes`, clipped to `image`."""
    image_size = np.array([image.shape[1], image.shape[0]])
    enclosing_corners = points_to_boxes(boxes.reshape(-1, 2)).reshape(2, 2)
    top_left, bottom_right = np.clip(enclosing_corners, 0, image_size)
    square_size = max(round(float((bottom_right - top_left).max()) * _CROP_SCALE), _MIN_CROP_SIZE)
    crop_size = np.minimum(square_size, image_size)
    crop_origin = np.clip((top_left + bottom_right - crop_size) / 2, 0, image_size - crop_size).astype(int)
    return crop_origin, crop_size
