"""The video pipeline for people with their faces and hands.

A face or hand is cropped at its ROI from the previous frame for as long as it stays close to its body. The workers
predict the parts of one frame concurrently with the bodies of the next.
"""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future
from dataclasses import dataclass

from lookonce.geometry.affine import Roi
from lookonce.geometry.arrays import ImageSource, IntArray
from lookonce.inference.frame_state import DETECTION_INTERVAL_SECONDS, TIME_TOLERANCE_SECONDS, FrameState
from lookonce.inference.keyframe_detector import KeyframeDetector
from lookonce.inference.landmark_pipeline import InstanceIdAssigner
from lookonce.inference.roi_tracker import RoiTracker
from lookonce.inference.smoothers import InstanceSmoothers
from lookonce.io.result_iterator import FrameResult
from lookonce.models.landmarks.body_parts import PartPrior, assign_parts, detect_part, predict_part_landmarks
from lookonce.models.landmarks.cascade import Cascade, LandmarkInstance
from lookonce.models.landmarks.holistic import HolisticPredictor, PersonInstance
from lookonce.models.model import Model

#: The interval between detection attempts for a hand whose wrist is not visible in the body's landmarks.
_HIDDEN_WRIST_INTERVAL_SECONDS = 0.5

#: One person's tasks, by part name.
type _PartFutures = dict[str, Future[LandmarkInstance | None]]


@dataclass
class _PartTrack:
    """The tracking state of one part of one person."""

    last_seen_time: float = -math.inf
    last_attempt_time: float = -math.inf
    #: The next crop, if the part was present in the previous frame.
    roi: Roi | None = None

    def is_detection_due(self, time: float, prior: PartPrior) -> bool:
        """A part that was just lost is detected in every frame, and one that stays absent only periodically."""
        if time - self.last_seen_time < DETECTION_INTERVAL_SECONDS:
            return True
        interval_seconds = _HIDDEN_WRIST_INTERVAL_SECONDS if prior.side else DETECTION_INTERVAL_SECONDS
        return time - self.last_attempt_time >= interval_seconds - TIME_TOLERANCE_SECONDS


@dataclass
class _PendingParts:
    """The submitted part tasks of one frame. All fields but `state` have one element for each person."""

    state: FrameState
    bodies: list[LandmarkInstance]
    ids: IntArray
    priors: list[dict[str, PartPrior]]
    part_futures: list[_PartFutures]


class HolisticPipeline:
    """A `VideoPipeline` that tracks bodies, and the face and hands of each body."""

    def __init__(self, model: Model, executor: Executor, *, live: bool) -> None:
        assert isinstance(model.predictor, HolisticPredictor)
        self._model = model
        self._executor = executor
        self._cascade = model.predictor.bind(model.options)
        self._body_tracker: KeyframeDetector | RoiTracker
        if self._cascade.has_detector:
            self._body_tracker = KeyframeDetector(self._cascade, executor, live=live)
        else:
            self._body_tracker = RoiTracker(self._cascade.pose, executor, live=live)
        self._id_assigner = InstanceIdAssigner(self._cascade.pose)
        self._part_smoothers = InstanceSmoothers()
        self._part_tracks: dict[tuple[int, str], _PartTrack] = {}  # By track id and part name.

    def set_model(self, model: Model) -> bool:
        """Without a person detector, bodies are tracked with `threshold` and `iou`, so a change to those restarts."""
        old_options = self._model.options
        new_options = model.options
        self._model = model
        self._cascade.set_options(new_options)
        if self._cascade.has_detector:
            return True
        return old_options.threshold == new_options.threshold and old_options.iou == new_options.iou

    def process_frames(self, states: Iterable[FrameState]) -> Iterator[Future[FrameResult]]:
        pending_parts: _PendingParts | None = None
        for state in self._body_tracker.process_frames(states):
            bodies, ids = self._id_assigner.assign_ids(state)
            priors = [self._cascade.get_part_priors(body) for body in bodies]
            # The previous frame's parts give this frame's ROIs. Its result is built after the more urgent crops.
            previous_people = self._collect_people(pending_parts) if pending_parts else []
            part_futures = self._submit_parts(state, ids.tolist(), priors)
            if pending_parts:
                yield self._executor.submit(self._build_result, pending_parts, previous_people)
            pending_parts = _PendingParts(state, bodies, ids, priors, part_futures)
        if pending_parts:
            yield self._executor.submit(self._build_result, pending_parts, self._collect_people(pending_parts))

    def _submit_parts(
        self, state: FrameState, track_ids: list[int], priors: list[dict[str, PartPrior]]
    ) -> list[_PartFutures]:
        """Submit a task for each part that is tracked or due for detection, and drop the tracks of absent people."""
        part_cascades = self._cascade.part_cascades
        previous_tracks = self._part_tracks
        self._part_tracks = {}
        all_futures = []
        for track_id, person_priors in zip(track_ids, priors, strict=True):
            futures: _PartFutures = {}
            for part_name, cascade in part_cascades.items():
                track = previous_tracks.get((track_id, part_name)) or _PartTrack()
                self._part_tracks[track_id, part_name] = track
                roi = track.roi
                track.roi = None
                prior = person_priors.get(part_name)
                if prior is not None and (roi is not None or track.is_detection_due(state.time, prior)):
                    futures[part_name] = self._executor.submit(_track_part, cascade, state.image, prior, roi)
                    track.last_attempt_time = state.time
            all_futures.append(futures)
        return all_futures

    def _collect_people(self, pending: _PendingParts) -> list[PersonInstance]:
        """Wait for the `pending` parts, assign them to people, update their tracks and smooth them."""
        candidates = [
            {part_name: future.result() for part_name, future in futures.items()} for futures in pending.part_futures
        ]
        assigned_parts = assign_parts(pending.priors, candidates)
        track_ids = pending.ids.tolist()

        raw_parts = {}
        for track_id, parts in zip(track_ids, assigned_parts, strict=True):
            for part_name, part in parts.items():
                track = self._part_tracks[track_id, part_name]
                track.last_seen_time = pending.state.time
                track.roi = part.roi
                raw_parts[track_id, part_name] = part
        smoothed_parts = self._part_smoothers(raw_parts, pending.state.time)
        return [
            PersonInstance(body, {part_name: smoothed_parts[track_id, part_name] for part_name in parts})
            for body, track_id, parts in zip(pending.bodies, track_ids, assigned_parts, strict=True)
        ]

    def _build_result(self, pending: _PendingParts, people: list[PersonInstance]) -> FrameResult:
        result = self._cascade.build_result(pending.state.image, people, pending.ids)
        return pending.state.frame, self._model.finalize_result(result)


def _track_part(cascade: Cascade, image: ImageSource, prior: PartPrior, roi: Roi | None) -> LandmarkInstance | None:
    """Predict a part in its tracked `roi`, and fall back to detection if that fails or there is none."""
    if roi is not None and (part := predict_part_landmarks(cascade, image, prior, roi)):
        return part
    return detect_part(cascade, image, prior)
