"""The video pipeline for models that predict each frame independently."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from itertools import batched

from lookonce.inference.batch_queue import map_batches
from lookonce.inference.frame_state import FrameState, get_model_input
from lookonce.io.result_iterator import FrameResult
from lookonce.models.model import Model
from lookonce.structures.found import Found
from lookonce.structures.frame import Frame
from lookonce.structures.owners import get_root_indices, get_top_level_mask
from lookonce.system.concurrency import InlineExecutor
from lookonce.tracking.shape_features import compute_shape_features
from lookonce.tracking.tracker import Tracker


class DetectionPipeline:
    """A `VideoPipeline` that predicts frames concurrently, and assigns track ids in the calling thread."""

    def __init__(self, model: Model, executor: Executor, *, live: bool) -> None:
        self._model = model
        self._executor = executor
        self._tracker = Tracker()

    def set_model(self, model: Model) -> bool:
        self._model = model
        return True

    def process_frames(self, states: Iterable[FrameState]) -> Iterator[Future[FrameResult]]:
        # A live frame arrives alone, so it is never delayed to fill a batch.
        batches = batched(states, self._model.batch_size, strict=False)
        for frame, result in map_batches(self._executor, self._predict_batch, batches, self._model.worker_count):
            yield InlineExecutor().submit(self._assign_ids, frame, result)

    def _predict_batch(self, states: Sequence[FrameState]) -> list[FrameResult]:
        results = self._model.predict_raw_batch([state.image for state in states])
        return [(state.frame, result) for state, result in zip(states, results, strict=True)]

    def _assign_ids(self, frame: Frame, result: Found) -> FrameResult:
        """Track the top-level rows of a raw result, give each part its owner's id, and finalize the result."""
        top_level_rows = result if result.owners is None else result[get_top_level_mask(result)]
        # The first stage's class names are more stable between frames than those of a second stage.
        names = top_level_rows.readings.get("proposed", top_level_rows.names)
        ids = self._tracker.update(
            frame.time or 0.0,
            top_level_rows.boxes,
            names,
            top_level_rows.scores,
            shape_features=compute_shape_features(top_level_rows),
            image=get_model_input(self._model, frame),
        )
        if result.owners is not None:
            top_level_indices = get_top_level_mask(result).cumsum() - 1
            ids = ids[top_level_indices[get_root_indices(result)]]
        return frame, self._model.finalize_result(result.replace(ids=ids))
