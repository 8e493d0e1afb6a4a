"""Temporal padding of detections: boxes for the frames in which the detector misses a track, and around its ends."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import box_area, clip_boxes, enclose_boxes
from lookonce.io.result_iterator import FrameResult
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

#: How long a track is redacted before its first detection and after its last.
_HOLD_SECONDS = 0.5
#: The same for a single detection below `_MIN_CONFIDENT_SCORE`, which is usually a false positive.
_WEAK_HOLD_SECONDS = 0.15
_MIN_CONFIDENT_SCORE = 0.5
#: At any frame rate, at least this many frames on each side of a detection are redacted.
_MIN_HOLD_FRAMES = 2
#: The limit on the RGB images in the look-ahead buffer.
_MAX_BUFFER_BYTES = 500_000_000


class _TimedDetection(NamedTuple):
    frame_number: int
    time: float
    box: FloatArray
    class_name: str
    score: float


class _BufferedFrame(NamedTuple):
    number: int
    time: float
    frame: Frame
    result: Found


#: The recent detections of each track in order, by track id. A row without an id has a negative key of its own.
type _Histories = dict[int, list[_TimedDetection]]


def interpolate_detections(results: Iterable[FrameResult]) -> Iterator[FrameResult]:
    """Yield the frames of one video, each with a row for every track that is detected in it or close to it in time.

    A row that was not detected in its frame has a score of NaN. The output lags the input by up to half a second.
    """
    buffer: deque[_BufferedFrame] = deque()
    histories: _Histories = {}
    untracked_keys = count(-1, -1)
    for frame_number, (frame, result) in enumerate(results):
        time = frame.time or 0.0
        for row in result:
            key = row.id or next(untracked_keys)
            histories.setdefault(key, []).append(_TimedDetection(frame_number, time, row.box, row.name, row.score))
        buffer.append(_BufferedFrame(frame_number, time, frame, result))
        while _is_buffer_full(buffer):
            yield _complete_frame(buffer.popleft(), histories)
    while buffer:
        yield _complete_frame(buffer.popleft(), histories)


def _is_buffer_full(buffer: deque[_BufferedFrame]) -> bool:
    if len(buffer) <= _MIN_HOLD_FRAMES:
        return False
    newest = buffer[-1]
    buffer_bytes = len(buffer) * newest.result.width * newest.result.height * 3
    return newest.time - buffer[0].time > _HOLD_SECONDS or buffer_bytes > _MAX_BUFFER_BYTES


def _complete_frame(buffered: _BufferedFrame, histories: _Histories) -> FrameResult:
    """Return the frame with one box for each nearby track, and remove the detections that no later frame needs."""
    _remove_expired_detections(histories, buffered.number, buffered.time)
    names = []
    scores = []
    boxes = []
    track_ids = []
    for key, history in histories.items():
        box = _estimate_box(history, buffered.number, buffered.time)
        if box is None:
            continue
        frame_scores = (detection.score for detection in history if detection.frame_number == buffered.number)
        names.append(history[0].class_name)
        scores.append(next(frame_scores, np.nan))
        boxes.append(box)
        track_ids.append(max(key, -1))
    result = buffered.result.replace(names=names, scores=scores, boxes=boxes, ids=track_ids, readings={})
    result = result.replace(boxes=clip_boxes(result.boxes, result.width, result.height).round(3))
    return buffered.frame, result[box_area(result.boxes) > 0]


def _remove_expired_detections(histories: _Histories, frame_number: int, time: float) -> None:
    for key, history in list(histories.items()):
        history[:] = [
            detection
            for detection in history
            if time - detection.time <= 2 * _HOLD_SECONDS or frame_number - detection.frame_number <= _MIN_HOLD_FRAMES
        ]
        if not history:
            del histories[key]


def _estimate_box(history: Sequence[_TimedDetection], frame_number: int, time: float) -> FloatArray | None:
    """Return a box around every position that the track may have in a frame, or None if it is too distant in time."""
    index = bisect_left(history, frame_number, key=lambda detection: detection.frame_number)
    if index < len(history) and history[index].frame_number == frame_number:
        # The box of a single frame may cover only part of the object, so those of the adjacent frames are included.
        neighbors = history[max(0, index - 1) : index + 2]
        adjacent_boxes = [neighbor.box for neighbor in neighbors if abs(neighbor.frame_number - frame_number) <= 1]
        return enclose_boxes(np.array(adjacent_boxes))
    if 0 < index < len(history):
        return enclose_boxes(np.array([history[index - 1].box, history[index].box]))
    nearest_first = history if index == 0 else history[::-1]
    return _extrapolate_box(nearest_first, frame_number, time)


def _extrapolate_box(nearest_first: Sequence[_TimedDetection], frame_number: int, time: float) -> FloatArray | None:
    """Return the box for a frame that is before or after all detections of a track."""
    nearest = nearest_first[0]
    is_weak = len(nearest_first) == 1 and nearest.score < _MIN_CONFIDENT_SCORE
    hold_seconds = _WEAK_HOLD_SECONDS if is_weak else _HOLD_SECONDS
    if abs(time - nearest.time) > hold_seconds and abs(frame_number - nearest.frame_number) > _MIN_HOLD_FRAMES:
        return None

    # The velocity is measured over half the hold time, or over the whole track if that is shorter.
    distant_detections = (other for other in nearest_first if abs(other.time - nearest.time) >= _HOLD_SECONDS / 2)
    reference = next(distant_detections, nearest_first[-1])
    if reference.time == nearest.time:
        return nearest.box
    center_shift = (nearest.box - reference.box).reshape(2, 2).mean(axis=0)
    displacement = center_shift * (time - nearest.time) / (nearest.time - reference.time)
    # The object may have stopped, or kept its velocity.
    return enclose_boxes(np.array([nearest.box, nearest.box + np.tile(displacement, 2)]))
