"""The recent positions of each track, for drawing trails."""

import math
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import FloatArray
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame

type Point = tuple[float, float]

#: These do not stand on the ground, so their trails follow the center of the box instead of its bottom.
_CENTERED_CLASSES = ("face", "hand")


def iterate_trail_points(result: Found) -> Iterator[tuple[int, Point]]:
    """Yield the index and the (x, y) trail position of each row that has no owner."""
    for row in result:
        if row.owner is None:
            x1, y1, x2, y2 = row.box.tolist()
            y = (y1 + y2) / 2 if row.name in _CENTERED_CLASSES else y2
            yield row.index, ((x1 + x2) / 2, y)


class TrackHistory:
    """Holds the positions of each track over a sliding time window. It is reset when a new video starts.

    Args:
        duration_seconds: The length of the window. 0 disables trails.

    Raises:
        UsageError: If `duration_seconds` is negative or not finite.
    """

    def __init__(self, duration_seconds: float) -> None:
        if not 0 <= duration_seconds < math.inf:
            raise UsageError(f"trails must be a number of seconds, or 0 for no trails, got {duration_seconds!r}.")
        self._duration_seconds = duration_seconds
        self._histories: dict[int, deque[tuple[float, float, float]]] = {}  # (time, x, y) by track id.
        self._source = ""
        self._time = 0.0

    def __call__(self, frame: Frame, result: Found, points: Iterable[tuple[int, Point]]) -> dict[int, FloatArray]:
        """Record the positions of the next frame.

        Args:
            frame: The frame, whose time and source are used.
            result: Its tracked rows.
            points: (row index, position) pairs, as from `iterate_trail_points`.

        Returns:
            For each of those rows that has a track id, its (N, 2) trail, oldest position first.
        """
        time = frame.time
        if time is None or result.ids is None or not self._duration_seconds:
            return {}
        if frame.source != self._source or time < self._time:
            self._histories = {}
        self._source = frame.source
        self._time = time
        min_time = time - self._duration_seconds
        self._histories = {
            track_id: history for track_id, history in self._histories.items() if history[-1][0] >= min_time
        }

        trails = {}
        for row_index, point in points:
            track_id = int(result.ids[row_index])
            if track_id < 0 or not math.isfinite(sum(point)):
                continue
            history = self._histories.setdefault(track_id, deque())
            if history and history[-1][0] >= time:
                continue  # Another row of this frame has the same id.
            history.append((time, *point))
            while history[0][0] < min_time:
                history.popleft()
            trails[row_index] = np.array(history)[:, 1:]
        return trails
