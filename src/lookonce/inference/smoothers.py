"""Temporal smoothing of landmarks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from lookonce.geometry.arrays import FloatArray
from lookonce.models.landmarks.cascade import ROI_TO_INSTANCE_RATIO, LandmarkInstance
from lookonce.tracking.one_euro import OneEuroFilter

#: Takes the next instance of one track and its timestamp in seconds, and returns the smoothed instance.
type Smoother = Callable[[LandmarkInstance, float], LandmarkInstance]


class LandmarkSmoother:
    """The default `Smoother`, with the filter parameters of MediaPipe's pose and face graphs."""

    def __init__(self) -> None:
        self._point_filter = OneEuroFilter(min_cutoff_hz=0.05, beta=80)
        self._world_point_filter = OneEuroFilter(min_cutoff_hz=0.1, beta=40)
        self._visibility_filter = OneEuroFilter(min_cutoff_hz=2.0, beta=0)
        self._right_hand_votes = 0.0
        self._last_vote_time = -math.inf

    def __call__(self, instance: LandmarkInstance, time: float) -> LandmarkInstance:
        changes: dict[str, Any] = {"points": self._smooth_points(instance, time)}
        if instance.world_points is not None:
            changes["world_points"] = self._world_point_filter(instance.world_points, time)
        if instance.visibility is not None:
            changes["visibility"] = self._visibility_filter(instance.visibility, time)
        if instance.right_hand_probability is not None:
            changes["right_hand_probability"] = self._vote_handedness(instance.right_hand_probability, time)
        return replace(instance, **changes)

    def _smooth_points(self, instance: LandmarkInstance, time: float) -> FloatArray:
        points = self._point_filter(instance.points, time, scale=instance.roi.width / ROI_TO_INSTANCE_RATIO)
        indices = instance.unsmoothed_indices
        if indices is None:
            return points
        # These points keep their raw shape, and only their centroid is smoothed.
        points = points.copy()
        raw_points = instance.points[indices]
        points[indices] = raw_points + (points[indices] - raw_points).mean(axis=0)
        return points

    def _vote_handedness(self, right_hand_probability: float, time: float) -> float:
        """Return 1 for a right hand and 0 for a left one, so that one ambiguous frame does not change the side.

        Votes decay with a time constant of one second.
        """
        decay = math.exp(self._last_vote_time - time)
        self._right_hand_votes = self._right_hand_votes * decay + right_hand_probability - 0.5
        self._last_vote_time = time
        return float(self._right_hand_votes > 0)


class InstanceSmoothers:
    """One smoother for each key. A smoother is discarded as soon as a frame lacks its key.

    Args:
        create_smoother: Called for each new key.
    """

    def __init__(self, create_smoother: Callable[[], Smoother] = LandmarkSmoother) -> None:
        self._create_smoother = create_smoother
        self._smoothers: dict[Any, Smoother] = {}

    def __call__[Key](self, instances: Mapping[Key, LandmarkInstance], time: float) -> dict[Key, LandmarkInstance]:
        """Return the smoothed `instances` of the frame at `time` seconds."""
        self._smoothers = {key: self._smoothers.get(key) or self._create_smoother() for key in instances}
        return {key: self._smoothers[key](instance, time) for key, instance in instances.items()}
