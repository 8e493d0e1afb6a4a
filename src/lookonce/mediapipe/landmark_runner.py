"""Runs a landmark cascade on one image or video frame per call, with MediaPipe's temporal smoothing."""

import math
import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from lookonce.backends.session import InferenceSession
from lookonce.geometry.arrays import FloatArray, ImageArray
from lookonce.inference.frame_state import FrameState
from lookonce.inference.roi_tracker import RoiTracker
from lookonce.inference.smoothers import InstanceSmoothers
from lookonce.models.landmarks.cascade import Cascade, LandmarkInstance
from lookonce.models.landmarks.pose import compute_body_roi
from lookonce.structures.frame import Frame
from lookonce.system.concurrency import InlineExecutor, get_threads_per_worker
from lookonce.tracking.one_euro import OneEuroFilter

#: The solutions assume 30 frames a second for every video.
_FRAME_INTERVAL_SECONDS = 1 / 30
#: A body's ROI is this much larger than the square that its two alignment points define.
_BODY_ROI_SCALE = 1.25
#: The weight of the current frame in the moving average of visibility.
_VISIBILITY_ALPHA = 0.1


class LandmarkRunner:
    """A cascade, and in video mode the state of one video.

    Attributes:
        cascade: The cascade, which has a `CascadePolicy`.
    """

    def __init__(self, cascade: Cascade, *, is_video: bool, smooth: bool = False) -> None:
        self.cascade = cascade
        self._is_video = is_video
        self._smooth = smooth
        self._lock = threading.Lock()  # Web apps share one solution between threads.
        prepare_sessions(cascade.get_sessions())
        self.reset()

    def reset(self) -> None:
        """Discard the state of the previous frames."""
        is_tasks_api = bool(self.cascade.policy and self.cascade.policy.is_tasks_api)
        self._tracker = RoiTracker(self.cascade, InlineExecutor(), live=True)
        self._smoothers = InstanceSmoothers(partial(_MediaPipeSmoother, is_tasks_api=is_tasks_api))
        self._last_timestamp = 0.0
        self._tracker_time = 0.0

    def predict_instances(self, image: ImageArray, timestamp: float | None = None) -> list[LandmarkInstance]:
        """Return the instances in an RGB image, or in the next frame.

        Args:
            image: The image or frame.
            timestamp: The time of the frame in seconds. By default it is 1/30 s after the previous frame.
        """
        if not self._is_video:
            return self.cascade.predict_instances(image)
        with self._lock:
            if timestamp is None:
                timestamp = self._last_timestamp + _FRAME_INTERVAL_SECONDS
            # Many programs pass the frame index as milliseconds, which must not make the detector run less often.
            self._tracker_time += max(timestamp - self._last_timestamp, _FRAME_INTERVAL_SECONDS)
            self._last_timestamp = timestamp
            (state,) = self._tracker.process_frames([FrameState(Frame(""), self._tracker_time, image)])
            if self._smooth:
                # The tracker derives its next ROIs from the smoothed instances.
                state.instances = self._smoothers(state.instances, timestamp)
            return list(state.instances.values())


def prepare_sessions(sessions: Iterable[InferenceSession]) -> None:
    """Initialize `sessions` for one frame at a time, so that the first frame does not pay for that."""
    for session in sessions:
        session.prepare(1, get_threads_per_worker(1))


class _MediaPipeSmoother:
    """MediaPipe's filters for one face or body. Programs have tuned their own thresholds to this exact smoothing."""

    def __init__(self, *, is_tasks_api: bool) -> None:
        self._is_tasks_api = is_tasks_api
        self._point_filter = OneEuroFilter(min_cutoff_hz=0.05, beta=80)
        self._world_point_filter = OneEuroFilter(min_cutoff_hz=0.1, beta=40)
        self._roi_filter = OneEuroFilter(min_cutoff_hz=0.01, beta=10)
        self._visibility: FloatArray | None = None

    def __call__(self, instance: LandmarkInstance, timestamp: float) -> LandmarkInstance:
        if instance.visibility is None or instance.world_points is None:  # A face has neither.
            x1, y1, x2, y2 = instance.box.tolist()
            face_size = (x2 - x1 + y2 - y1) / 2
            return replace(instance, points=self._point_filter(instance.points, timestamp, face_size))

        roi = instance.roi
        body_size = roi.width
        if not self._is_tasks_api:  # The solutions also smooth the two points that define the next ROI.
            body_size /= _BODY_ROI_SCALE
            center_to_top = np.array([math.sin(roi.angle), -math.cos(roi.angle)]) * body_size / 2
            alignment_points = np.array([roi[:2], roi[:2] + center_to_top])
            roi = compute_body_roi(*self._roi_filter(alignment_points, timestamp, body_size))
        if self._visibility is None:
            self._visibility = instance.visibility
        else:
            self._visibility = _VISIBILITY_ALPHA * instance.visibility + (1 - _VISIBILITY_ALPHA) * self._visibility
        return replace(
            instance,
            points=self._point_filter(instance.points, timestamp, body_size),
            world_points=self._world_point_filter(instance.world_points, timestamp),
            visibility=self._visibility,
            roi=roi,
        )
