"""Bodies in video, for a holistic model that has a person detector.

In a file, the detector runs on keyframes 0.2 s apart. If two keyframes show the same people at nearly the same
positions, the boxes between them are interpolated. Otherwise the interval is bisected recursively. The detector
therefore runs on every frame around a new or fast-moving person, and on few frames of a stationary one. The landmark
networks run on every frame.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future

from lookonce.geometry.assignment import solve_assignment
from lookonce.geometry.boxes import box_iou
from lookonce.inference.frame_state import (
    DETECTION_INTERVAL_SECONDS,
    TIME_TOLERANCE_SECONDS,
    FrameState,
    get_max_buffered_frames,
)
from lookonce.models.landmarks.body_fusion import VIDEO_CROP_SCALES, deduplicate_bodies
from lookonce.models.landmarks.cascade import LandmarkInstance
from lookonce.models.landmarks.holistic import HolisticCascade
from lookonce.structures.found import Found
from lookonce.system.prefetch import map_in_order, prefetch_items

#: The IoU from which two boxes show one person who has barely moved.
_MIN_STATIONARY_IOU = 0.75
#: Boxes with a lower score flicker, so they may stay unmatched without causing a bisection.
_MIN_CONFIDENT_SCORE = 0.35

# The read-ahead in a file.
_PREFETCHED_KEYFRAMES = 1
_PREFETCHED_FRAMES = 2


class KeyframeDetector:
    """Predicts the bodies of successive frames. The arguments are as for `RoiTracker`."""

    def __init__(self, cascade: HolisticCascade, executor: Executor, *, live: bool) -> None:
        self._cascade = cascade
        self._executor = executor
        self._prefetched_keyframes = 0 if live else _PREFETCHED_KEYFRAMES
        self._prefetched_frames = 0 if live else _PREFETCHED_FRAMES

    def process_frames(self, states: Iterable[FrameState]) -> Iterator[FrameState]:
        """Yield `states` in order, with their `instances` filled in."""
        tasks = ((state, self._submit_bodies(state, people)) for state, people in self._iterate_detections(states))
        for state, futures in prefetch_items(tasks, self._prefetched_frames):
            bodies = deduplicate_bodies(future.result() for future in futures)
            state.instances = {object(): body for body in bodies}
            yield state

    def _submit_bodies(self, state: FrameState, people: Found) -> list[Future[LandmarkInstance | None]]:
        return [
            self._executor.submit(self._cascade.predict_body, state.image, row.box, row.score, VIDEO_CROP_SCALES)
            for row in people
        ]

    def _iterate_detections(self, states: Iterable[FrameState]) -> Iterator[tuple[FrameState, Found]]:
        """Yield each frame with its detected or interpolated person boxes."""
        segments = _split_at_keyframes(states)
        start_people: Found | None = None
        for segment, end_people in map_in_order(
            self._executor, self._detect_keyframe, segments, self._prefetched_keyframes
        ):
            if start_people is not None:  # The first segment has only a keyframe.
                yield from self._fill_interval(start_people, segment[:-1], end_people)
            yield segment[-1], end_people
            start_people = end_people

    def _detect_keyframe(self, segment: list[FrameState]) -> tuple[list[FrameState], Found]:
        return segment, self._cascade.detect_people(segment[-1].image)

    def _fill_interval(
        self, start_people: Found, states: Sequence[FrameState], end_people: Found
    ) -> Iterator[tuple[FrameState, Found]]:
        """Yield the boxes for `states`, which lie between two frames with the given detections."""
        if not states:
            return
        ious = box_iou(start_people.boxes, end_people.boxes)
        start_indices, end_indices = solve_assignment(ious, _MIN_STATIONARY_IOU)
        matched_start = start_people[start_indices]
        matched_end = end_people[end_indices]
        if _has_all_confident_rows(matched_start, start_people) and _has_all_confident_rows(matched_end, end_people):
            for index, state in enumerate(states, start=1):
                yield state, _interpolate_detections(matched_start, matched_end, index / (len(states) + 1))
            return

        middle_index = len(states) // 2
        middle_people = self._executor.submit(self._cascade.detect_people, states[middle_index].image).result()
        yield from self._fill_interval(start_people, states[:middle_index], middle_people)
        yield states[middle_index], middle_people
        yield from self._fill_interval(middle_people, states[middle_index + 1 :], end_people)


def _has_all_confident_rows(subset: Found, detections: Found) -> bool:
    return bool((subset.scores >= _MIN_CONFIDENT_SCORE).sum() == (detections.scores >= _MIN_CONFIDENT_SCORE).sum())


def _interpolate_detections(start: Found, end: Found, fraction: float) -> Found:
    boxes = start.boxes * (1 - fraction) + end.boxes * fraction
    scores = start.scores * (1 - fraction) + end.scores * fraction
    return start.replace(boxes=boxes, scores=scores)


def _split_at_keyframes(states: Iterable[FrameState]) -> Iterator[list[FrameState]]:
    """Yield consecutive segments that each end in a keyframe. The first frame of a new size is a segment by itself."""
    segment: list[FrameState] = []
    previous_shape = None
    previous_time = 0.0
    keyframe_time = 0.0
    for state in states:
        is_resized = state.image.shape != previous_shape
        if is_resized and segment:
            yield segment
            segment = []
        segment.append(state)

        next_time = 2 * state.time - previous_time
        previous_shape = state.image.shape
        previous_time = state.time
        is_due = next_time - keyframe_time > DETECTION_INTERVAL_SECONDS + TIME_TOLERANCE_SECONDS
        # Two segments are in memory at once.
        if is_resized or is_due or len(segment) >= get_max_buffered_frames(state.image) // 2:
            yield segment
            segment = []
            keyframe_time = state.time
    if segment:
        yield segment
