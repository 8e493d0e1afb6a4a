"""Tracking of the saved results of one video, with a delay in which new tracks can be confirmed."""

from collections import deque
from typing import NamedTuple

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, FloatArray, ImageSource, IntArray
from lookonce.structures.found import Found
from lookonce.structures.owners import get_root_indices
from lookonce.structures.skeletons import MAX_HAND_SPEED
from lookonce.tracking.shape_features import compute_shape_features
from lookonce.tracking.tracker import Tracker

#: A track has its id from this long before it is confirmed.
_LOOKAHEAD_SECONDS = 2.0
#: Every detection is compared with every track, so memory use is quadratic in this limit.
_MAX_DETECTIONS = 5000
#: The id map is pruned when it has this many entries more than twice its size after the last pruning.
_PRUNING_MARGIN = 100
#: The output id of a confirmed track that has not been output yet.
_UNNUMBERED = 0


class TrackedFrame(NamedTuple):
    """A frame's N detections and the output of `Tracker` for them. A row with an owner has the id 0 and the score 0."""

    time: float
    detections: Found
    ids: IntArray
    calibrated_scores: FloatArray
    is_confirmed: Array
    camera_shift: complex


class SequenceTracker:
    """A queue that takes frames with `add_frame`, and returns them with track ids from `pop_frame`.

    Args:
        first_result: The sequence's first result, whose skeletons select the motion model.

    Attributes:
        has_erratic_motion: Whether the instances are hands, which move too abruptly for motion prediction.
        time: The timestamp of the last added frame.
        pending_frames: The frames that have been added and not popped.
    """

    def __init__(self, first_result: Found) -> None:
        self.has_erratic_motion = set(first_result.skeletons) == {"hand"}
        self.time = -np.inf
        self.pending_frames: deque[TrackedFrame] = deque()
        self._tracker = Tracker(MAX_HAND_SPEED if self.has_erratic_motion else 0.0)
        self._output_ids: dict[int, int] = {}  # For confirmed tracks, by the tracker's id.
        self._last_output_id = 0
        self._pruned_size = 0

    @property
    def is_ready(self) -> bool:
        """Whether the oldest pending frame has its full lookahead."""
        return self.time - self.pending_frames[0].time >= _LOOKAHEAD_SECONDS

    def add_frame(self, time: float, detections: Found, image: ImageSource | None) -> None:
        """Track the `detections` of the frame at `time` seconds. The `image` is used to estimate camera motion.

        Raises:
            UsageError: If there are more than 5,000 detections.
        """
        row_count = len(detections)
        if row_count > _MAX_DETECTIONS:
            raise UsageError(f"A frame has {row_count:,} detections, but at most {_MAX_DETECTIONS:,} can be tracked.")
        top_level = slice(None) if detections.owners is None else detections.owners < 0
        shape_features = compute_shape_features(detections)
        tracker = self._tracker
        ids = np.zeros(row_count, np.int64)
        ids[top_level] = tracker.update(
            time,
            detections.boxes[top_level],
            detections.names[top_level],
            detections.scores[top_level],
            shape_features=None if shape_features is None else shape_features[top_level],
            image=image,
        )
        calibrated_scores = np.zeros(row_count)
        calibrated_scores[top_level] = tracker.calibrated_scores
        is_confirmed = np.zeros(row_count, bool)
        is_confirmed[top_level] = tracker.is_confirmed

        self.time = time
        frame = TrackedFrame(time, detections, ids, calibrated_scores, is_confirmed, tracker.camera_shift)
        self.pending_frames.append(frame)
        for track_id in ids[is_confirmed].tolist():
            self._output_ids.setdefault(track_id, _UNNUMBERED)

    def pop_frame(self) -> Found:
        """Remove the oldest pending frame, and return its detections with ids.

        Confirmed tracks are numbered consecutively from 1, and other rows have the id -1. A part has its owner's id.
        """
        frame = self.pending_frames.popleft()
        output_ids = self._output_ids
        track_ids = frame.ids.tolist()
        for track_id in track_ids:
            if output_ids.get(track_id) == _UNNUMBERED:
                self._last_output_id += 1
                output_ids[track_id] = self._last_output_id
        ids = np.array([output_ids.get(track_id, -1) for track_id in track_ids], np.int64)
        if len(output_ids) > 2 * self._pruned_size + _PRUNING_MARGIN:
            self._prune_output_ids()
        return frame.detections.replace(ids=ids[get_root_indices(frame.detections)])

    def _prune_output_ids(self) -> None:
        live_ids = np.concatenate([self._tracker.active_ids, *(frame.ids for frame in self.pending_frames)]).tolist()
        self._output_ids = {track_id: self._output_ids[track_id] for track_id in self._output_ids.keys() & live_ids}
        self._pruned_size = len(self._output_ids)
