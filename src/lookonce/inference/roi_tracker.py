"""Tracking of a cascade's instances: which ROIs to crop in each frame, and when to run the detector.

Each frame is cropped at the ROIs of the previous frame, which would serialize the frames. In a file, an instance that
barely moves is therefore also predicted speculatively one frame further ahead. That crop is validated when its frame is
reached, and repeated if it was misaligned.

The detector runs on keyframes only. In a file, a new instance is tracked backwards to the previous keyframe, so it is
missing from no frame. The results depend on the frames alone, and never on thread scheduling.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from itertools import islice

from lookonce.geometry.affine import Roi
from lookonce.inference.frame_state import (
    DETECTION_INTERVAL_SECONDS,
    TIME_TOLERANCE_SECONDS,
    FrameState,
    TrackKey,
    get_max_buffered_frames,
)
from lookonce.models.detection.blaze import RawDetections
from lookonce.models.landmarks.cascade import ZOOM_OUT_FACTOR, Cascade, LandmarkInstance
from lookonce.system.concurrency import InlineExecutor

# Misalignments are in crop widths, as returned by `Roi.compute_misalignment`.
#: A speculative crop is accepted up to this misalignment, which is about the networks' own noise between crops.
_MAX_SPECULATIVE_MISALIGNMENT = 0.05
#: An instance is predicted speculatively if its ROI moved by less than this since the previous frame.
_MAX_STATIONARY_MISALIGNMENT = _MAX_SPECULATIVE_MISALIGNMENT * 0.7
#: From this misalignment, two consecutive frames may be unrelated images.
_MIN_SCENE_CUT_MISALIGNMENT = 0.1

# Many empty scenes have weak evidence of an instance that is too large to detect, so following it up is rate-limited.
_ZOOM_OUT_INTERVAL_SECONDS = 1
#: Evidence of this many times `zoom_out_threshold` is exempt from the rate limit.
_STRONG_ZOOM_OUT_EVIDENCE = 10

_MIN_LOOKAHEAD_FRAMES = 2
#: Frames are yielded a few at a time, so that the workers have tasks while the caller is busy.
_MAX_YIELDS_PER_FRAME = 2


class RoiTracker:
    """The tracking state of one video. It schedules tasks in the calling thread, and runs them in `executor`.

    Args:
        cascade: The detector and the landmark network.
        executor: Runs the networks.
        live: Whether frames arrive one at a time, so that there is neither lookahead nor backtracking.
    """

    def __init__(self, cascade: Cascade, executor: Executor, *, live: bool) -> None:
        self._cascade = cascade
        self._executor = executor
        self._is_live = live

        self._pending_states: deque[FrameState] = deque()  # Read, and not yet tracked.
        self._tracked_states: deque[FrameState] = deque()  # Tracked, and not yet yielded.
        self._ready_count = 0  # The number of `_tracked_states` up to and including the last keyframe.
        self._previous_state: FrameState | None = None

        self._last_read_time = -math.inf
        self._interval_start_time = -math.inf
        self._frames_since_keyframe = 0
        self._last_zoom_out_time = -math.inf
        self._last_loss_time = -math.inf
        self._keyframe_rejected_count = 0

    def process_frames(self, states: Iterable[FrameState]) -> Iterator[FrameState]:
        """Yield `states` in order, with their `instances` filled in. A live tracker is called once for each frame."""
        for state in states:
            previous_instances = self._previous_state.instances.values() if self._previous_state else ()
            if self._update_keyframe_schedule(state) and self._cascade.has_capacity(previous_instances):
                state.detection_future = self._submit_detection(state)
            self._pending_states.append(state)
            # This is enough lookahead for two keyframes to be detected concurrently, if memory allows.
            lookahead_count = max(_MIN_LOOKAHEAD_FRAMES, get_max_buffered_frames(state.image) * 3 // 4)
            yield from self._track_pending_frames(lookahead_count)
        yield from self._track_pending_frames(0)
        while self._tracked_states:
            yield self._pop_oldest_state()

    def _update_keyframe_schedule(self, state: FrameState) -> bool:
        """Count one frame, and return whether it is a keyframe.

        It is one if the next frame would be too late for an instance that appeared just after the last keyframe.
        """
        if self._frames_since_keyframe == 0:
            # The time of the next live frame cannot be predicted exactly, so a live interval starts one frame early.
            starts_early = self._is_live or self._last_read_time == -math.inf
            self._interval_start_time = self._last_read_time if starts_early else state.time
        self._frames_since_keyframe += 1
        next_time = 2 * state.time - self._last_read_time
        self._last_read_time = state.time

        is_due = next_time - self._interval_start_time > DETECTION_INTERVAL_SECONDS + TIME_TOLERANCE_SECONDS
        if is_due or self._frames_since_keyframe >= get_max_buffered_frames(state.image):
            self._frames_since_keyframe = 0
            return True
        return False

    def _track_pending_frames(self, remaining_count: int) -> Iterator[FrameState]:
        """Track all but the newest `remaining_count` pending frames, and yield frames that are complete."""
        while len(self._pending_states) > remaining_count:
            self._track_frame(self._pending_states.popleft())
            for _ in range(_MAX_YIELDS_PER_FRAME):
                if self._should_yield_oldest_state():
                    yield self._pop_oldest_state()

    def _should_yield_oldest_state(self) -> bool:
        """Return whether the oldest tracked frame is complete, or the buffer is so full that it must be awaited."""
        if self._ready_count == 0:
            return False
        state = self._tracked_states[0]
        if state.backtracking_future is None or state.backtracking_future.done():
            return True
        return self._ready_count > get_max_buffered_frames(state.image)

    def _pop_oldest_state(self) -> FrameState:
        state = self._tracked_states.popleft()
        self._ready_count = max(0, self._ready_count - 1)
        if state.backtracking_future is not None:
            state.backtracking_future.result()
        return state

    def _track_frame(self, state: FrameState) -> None:
        previous_instances: Mapping[TrackKey, LandmarkInstance] = {}
        if self._previous_state is not None and self._previous_state.image.shape == state.image.shape:
            previous_instances = self._previous_state.instances
        self._propagate_instances(state, previous_instances)

        # A lost instance may only be moving fast. A live source cannot backtrack to it, so it retries for an interval.
        has_lost_instance = len(state.instances) < len(previous_instances)
        if has_lost_instance:
            self._last_loss_time = state.time
        is_retrying = self._is_live and state.time - self._last_loss_time < DETECTION_INTERVAL_SECONDS
        needs_detection = has_lost_instance or is_retrying or self._is_scene_cut(state, previous_instances)

        is_keyframe = state.detection_future is not None
        if is_keyframe:
            new_keys, rejected_count = self._detect_new_instances(state)
            self._submit_backtracking(state, new_keys, rejected_count)
        elif needs_detection and self._cascade.has_capacity(state.instances.values()):
            self._detect_new_instances(state)

        state.landmark_futures.clear()
        self._tracked_states.append(state)
        if is_keyframe:
            self._ready_count = len(self._tracked_states)
        self._previous_state = state

    def _is_scene_cut(self, state: FrameState, previous_instances: Mapping[TrackKey, LandmarkInstance]) -> bool:
        """Programs for MediaPipe pass unrelated images as frames. Only an instance that barely moved rules that out."""
        if self._cascade.policy is None:
            return False
        return not any(
            previous_instances[key].roi.compute_misalignment(instance.roi) < _MIN_SCENE_CUT_MISALIGNMENT
            for key, instance in state.instances.items()
        )

    def _propagate_instances(self, state: FrameState, previous_instances: Mapping[TrackKey, LandmarkInstance]) -> None:
        """Predict each of `previous_instances` in this frame, and submit its crops of the next frames."""
        for key, previous_instance in previous_instances.items():
            self._schedule_crop(state, key, previous_instance.roi)
        for key, previous_instance in previous_instances.items():
            expected_roi = previous_instance.roi
            cropped_roi, future = state.landmark_futures[key]
            instance = future.result()
            if cropped_roi != expected_roi and not _is_speculation_valid(cropped_roi, expected_roi, instance):
                instance = self._submit_landmarks(state, expected_roi).result()
            if instance is None or not state.add_instance(key, instance):
                continue
            is_stationary = expected_roi.compute_misalignment(instance.roi) < _MAX_STATIONARY_MISALIGNMENT
            for later_state in islice(self._pending_states, 2 if is_stationary else 1):
                self._schedule_crop(later_state, key, instance.roi)

    def _detect_new_instances(self, state: FrameState) -> tuple[list[TrackKey], int]:
        """Add the detected instances that are not tracked yet. The return value is as for `_add_new_instances`."""
        detections = (state.detection_future or self._submit_detection(state)).result()
        new_keys, rejected_count = _add_new_instances(state, self._cascade, detections, self._executor)
        if not state.instances and self._should_zoom_out(detections, state.time):
            self._last_zoom_out_time = state.time
            detections = self._submit_detection(state, ZOOM_OUT_FACTOR).result()
            new_keys, _ = _add_new_instances(state, self._cascade, detections, self._executor)
        if self._pending_states:
            for key in new_keys:
                self._schedule_crop(self._pending_states[0], key, state.instances[key].roi)
        return new_keys, rejected_count

    def _should_zoom_out(self, detections: RawDetections, time: float) -> bool:
        if self._cascade.policy is not None:
            return False
        evidence = detections.large_object_score / self._cascade.predictor.zoom_out_threshold
        is_rate_limited = time < self._last_zoom_out_time + _ZOOM_OUT_INTERVAL_SECONDS
        return evidence > (_STRONG_ZOOM_OUT_EVIDENCE if is_rate_limited else 1)

    def _submit_backtracking(self, keyframe: FrameState, new_keys: Sequence[TrackKey], rejected_count: int) -> None:
        """Submit `_backtrack` for the frames since the previous keyframe, if they may lack an instance."""
        baseline_rejected_count = self._keyframe_rejected_count
        self._keyframe_rejected_count = rejected_count
        if not new_keys and rejected_count <= baseline_rejected_count:
            return
        recent_states = islice(self._tracked_states, self._ready_count, None)
        states = [state for state in recent_states if state.image.shape == keyframe.image.shape]
        if not states:
            return
        rois = {key: keyframe.instances[key].roi for key in new_keys}
        # Only this task accesses these frames from now on, so it can run concurrently with later frames.
        future = self._executor.submit(_backtrack, self._cascade, states, rois, rejected_count, baseline_rejected_count)
        for state in states:
            state.backtracking_future = future

    def _schedule_crop(self, state: FrameState, key: TrackKey, roi: Roi) -> None:
        """Submit the landmark network for `roi`, unless the frame already has a task for `key`."""
        if key not in state.landmark_futures:
            state.landmark_futures[key] = (roi, self._submit_landmarks(state, roi))

    def _submit_landmarks(self, state: FrameState, roi: Roi) -> Future[LandmarkInstance | None]:
        return self._executor.submit(self._cascade.predict_landmarks, state.image, roi)

    def _submit_detection(self, state: FrameState, zoom_out: float = 1.0) -> Future[RawDetections]:
        return self._executor.submit(self._cascade.detect, state.image, lenient=True, zoom_out=zoom_out)


def _is_speculation_valid(cropped_roi: Roi, expected_roi: Roi, instance: LandmarkInstance | None) -> bool:
    """Return whether a speculative crop is close to the regular crop, or to the ROI of the instance in it."""
    if instance is None:
        return False
    misalignment = min(cropped_roi.compute_misalignment(expected_roi), cropped_roi.compute_misalignment(instance.roi))
    return misalignment <= _MAX_SPECULATIVE_MISALIGNMENT


def _add_new_instances(
    state: FrameState, cascade: Cascade, detections: RawDetections, executor: Executor
) -> tuple[list[TrackKey], int]:
    """Run the landmark network on the `detections` that match no instance of the frame.

    Returns:
        The keys of the added instances, and the number of detections that the network rejected.
    """
    rois = cascade.select_candidate_rois(detections, state.instances.values())
    futures = [executor.submit(cascade.predict_landmarks, state.image, roi) for roi in rois]
    new_keys: list[TrackKey] = []
    rejected_count = 0
    for future in futures:
        instance = future.result()
        key = object()
        if instance is None:
            rejected_count += 1
        elif state.add_instance(key, instance):
            new_keys.append(key)
    return new_keys, rejected_count


def _backtrack(
    cascade: Cascade,
    states: Sequence[FrameState],
    rois: Mapping[TrackKey, Roi],
    rejected_count: int,
    baseline_rejected_count: int,
) -> None:
    """Add missing instances to the frames before a keyframe, from the newest frame to the oldest.

    Args:
        cascade: The detector and the landmark network.
        states: The frames since the previous keyframe, oldest first.
        rois: The ROIs of the keyframe's new instances.
        rejected_count: The number of the keyframe's detections that the landmark network rejected.
        baseline_rejected_count: The same number for the previous keyframe. An increase suggests an instance that is
            present but blurred, so the detector then runs on the earlier frame.
    """
    for state in reversed(states):
        instances = {key: cascade.predict_landmarks(state.image, roi) for key, roi in rois.items()}
        added_keys = [key for key, instance in instances.items() if state.add_instance(key, instance)]
        if rejected_count > baseline_rejected_count or None in instances.values():
            detections = cascade.detect(state.image, lenient=True)
            new_keys, rejected_count = _add_new_instances(state, cascade, detections, InlineExecutor())
            added_keys += new_keys
        rois = {key: state.instances[key].roi for key in added_keys}
