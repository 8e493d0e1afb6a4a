"""The video pipeline for the hand, face and pose cascades."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future

import numpy as np

from lookonce.geometry.arrays import IntArray
from lookonce.inference.frame_state import FrameState
from lookonce.inference.roi_tracker import RoiTracker
from lookonce.inference.smoothers import InstanceSmoothers
from lookonce.io.result_iterator import FrameResult
from lookonce.models.landmarks.cascade import Cascade, LandmarkInstance, LandmarkPredictor
from lookonce.models.model import Model
from lookonce.system.concurrency import InlineExecutor
from lookonce.tracking.tracker import Tracker


class LandmarkPipeline:
    """A `VideoPipeline` that tracks ROIs, assigns ids and smooths the landmarks."""

    def __init__(self, model: Model, executor: Executor, *, live: bool) -> None:
        assert isinstance(model.predictor, LandmarkPredictor)
        self._model = model
        self._executor = executor
        self._cascade = model.predictor.bind(model.options)
        self._roi_tracker = RoiTracker(self._cascade, executor, live=live)
        self._id_assigner = InstanceIdAssigner(self._cascade)

    def set_model(self, model: Model) -> bool:
        self._model = model
        self._cascade.options = model.options
        return True

    def process_frames(self, states: Iterable[FrameState]) -> Iterator[Future[FrameResult]]:
        for state in self._roi_tracker.process_frames(states):
            instances, ids = self._id_assigner.assign_ids(state)
            # Building an empty result costs less than passing the task to a worker.
            executor = self._executor if instances else InlineExecutor()
            yield executor.submit(self._build_result, state, instances, ids)

    def _build_result(self, state: FrameState, instances: list[LandmarkInstance], ids: IntArray) -> FrameResult:
        result = self._cascade.build_result(state.image, instances, ids)
        return state.frame, self._model.finalize_result(result)


class InstanceIdAssigner:
    """Assigns track ids to the instances of successive frames, and smooths each track."""

    def __init__(self, cascade: Cascade) -> None:
        self._class_name = cascade.classes[0]
        self._tracker = Tracker(cascade.predictor.max_speed)
        self._smoothers = InstanceSmoothers()

    def assign_ids(self, state: FrameState) -> tuple[list[LandmarkInstance], IntArray]:
        """Return the smoothed instances of the next frame and their ids, both by ascending id."""
        instances = list(state.instances.values())
        boxes = np.array([instance.box for instance in instances]).reshape(-1, 4)
        scores = np.array([instance.score for instance in instances])
        names = np.array([self._class_name] * len(instances), object)
        ids = self._tracker.update(state.time, boxes, names, scores, list(state.instances))
        order = np.argsort(ids)
        instances_by_id = {int(ids[index]): instances[index] for index in order}
        smoothed_instances = self._smoothers(instances_by_id, state.time)
        return list(smoothed_instances.values()), ids[order]
