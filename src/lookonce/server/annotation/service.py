"""The operations of the Label page on one dataset."""

import threading
from functools import lru_cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi.concurrency import run_in_threadpool

from lookonce.datasets.dataset import Sample
from lookonce.datasets.edit_store import LabelLayer, LabelRows, begin_read_transaction, begin_write_transaction
from lookonce.errors import UsageError
from lookonce.geometry.masks import Mask
from lookonce.models.model import Model
from lookonce.models.prompts import Prompts
from lookonce.server.annotation.batch_job import AnnotationBatchJob
from lookonce.server.annotation.classes import ClassEditor, normalize_name
from lookonce.server.annotation.contours import trace_mask_polygons
from lookonce.server.annotation.dataset_index import DatasetIndexLoader
from lookonce.server.annotation.images import decode_sample_image, get_modified_time, get_sample_size
from lookonce.server.annotation.labels import read_labels, save_labels
from lookonce.server.annotation.overview import read_changes, read_overview
from lookonce.server.annotation.proposals import ProposalOptions, check_proposal_options, make_proposal, make_proposals
from lookonce.server.errors import HttpError
from lookonce.server.schemas.annotation import (
    BatchJobProgress,
    BatchJobRequest,
    ClassUpdateRequest,
    ClassUpdateResponse,
    DatasetChanges,
    DatasetOverview,
    ImageLabels,
    OutlineRequest,
    PolygonList,
    ProposalRequest,
    ProposalResponse,
    SaveLabelsRequest,
)
from lookonce.server.state import ServerState

if TYPE_CHECKING:
    from lookonce.models.segmentation.sam import EncodedImage  # It imports ONNX Runtime.

_MAX_CACHED_EMBEDDINGS = 8
#: The letter in an overview's `states` for an image whose labels are not yet read.
_UNKNOWN_STATE = "?"


class AnnotationService:
    """Holds the dataset's index, the background job, and cached image embeddings.

    Methods that read the dataset and are not coroutines block until it is indexed, so they run in a thread.
    """

    def __init__(self, state: ServerState, data_path: Path) -> None:
        self._state = state
        self._loader = DatasetIndexLoader(data_path)
        self._batch_job: AnnotationBatchJob | None = None
        self._get_embedding = lru_cache(maxsize=_MAX_CACHED_EMBEDDINGS)(_compute_embedding)
        # Clicks in quick succession wait for one embedding, instead of each computing it.
        self._embedding_lock = threading.Lock()
        state.exit_stack.callback(self.stop_batch_job)

    def reload_dataset(self) -> None:
        """Index the dataset again, and wait until that is complete."""
        self._loader.start_loading()
        self._loader.get_complete_index()

    def get_overview(self, layer: LabelLayer | None) -> DatasetOverview:
        """Return every image. While a large dataset is still being read, their states are unknown."""
        if chunked_index := self._loader.get_chunked_index():
            overview = read_overview(chunked_index.first_chunk, layer)
            overview["names"] = list(chunked_index.image_positions)
            overview["states"] = _UNKNOWN_STATE * len(chunked_index.image_positions)
        else:
            overview = read_overview(self._loader.get_complete_index(), layer)
        overview["batch"] = self.get_batch_progress()
        return overview

    def get_changes(self, layer: LabelLayer, since_revision: int) -> DatasetChanges:
        """Return the images that were edited after `since_revision`."""
        chunked_index = self._loader.get_chunked_index()
        index = chunked_index.first_chunk if chunked_index else self._loader.get_complete_index()
        changes = read_changes(index, layer, since_revision)
        changes["batch"] = self.get_batch_progress()
        return changes

    def get_sample(self, layer: LabelLayer, key: str) -> Sample:
        """Return the sample `key`, if its image is inside the dataset."""
        return self._loader.get_index_containing(layer, key).get_readable_sample(layer, key)

    def get_labels(self, layer: LabelLayer, key: str) -> ImageLabels:
        """Return the current labels of the image `key`."""
        return read_labels(self._loader.get_index_containing(layer, key), layer, key)

    def save_labels(self, layer: LabelLayer, key: str, request: SaveLabelsRequest) -> ImageLabels:
        """Replace the labels of the image `key`."""
        return save_labels(self._loader.get_complete_index(), layer, key, request)

    def update_class(self, layer: LabelLayer, request: ClassUpdateRequest) -> ClassUpdateResponse:
        """Apply all changes in `request`, or none of them."""
        index = self._loader.get_complete_index()
        with begin_write_transaction(index.edit_directory) as store:
            classes = ClassEditor(index.get_layer(layer).dataset, store)
            key = request.key
            if key is None:
                key = classes.add_class(normalize_name(request.name))
            elif request.name is not None:
                classes.rename_class(key, request.was, normalize_name(request.name))
            if request.skeleton is not None:
                classes.set_skeleton(key, request.skeleton)
            if request.remove:
                classes.remove_class(key)
            return ClassUpdateResponse(key=key, classes=classes.to_json(), revision=store.revision)

    async def propose_labels(self, layer: LabelLayer, key: str, request: ProposalRequest) -> ProposalResponse:
        """Run a model on the image `key`. New classes are saved, and the proposals are not."""
        options = await self._create_proposal_options(layer, request)
        sample = await run_in_threadpool(self.get_sample, layer, key)
        return await self._state.run_in_worker(self._predict_proposals, sample, options)

    async def propose_outline(self, layer: LabelLayer, key: str, request: OutlineRequest) -> LabelRows:
        """Run a promptable segmenter on the image `key`."""
        sample = await run_in_threadpool(self.get_sample, layer, key)
        model = await self._state.models.load_model(request.model)
        if not model.capabilities.requires_prompts:
            raise UsageError(f"Model {model.name!r} does not accept box or click prompts.")
        prompts: dict[str, Any] = {"box": request.box, "click": request.click, "avoid": request.avoid}
        Prompts.parse(**prompts)  # Invalid prompts fail before the slow embedding.

        def segment_image() -> LabelRows:
            with self._embedding_lock:
                embedding = self._get_embedding(model, sample, get_modified_time(sample))
            return [make_proposal(row) for row in embedding.outline(**prompts)]

        return await run_in_threadpool(segment_image)

    async def convert_mask(self, layer: LabelLayer, key: str, counts: str | list[int]) -> PolygonList:
        """Convert the COCO run-length `counts` of a mask of the image `key` to polygons."""
        sample = await run_in_threadpool(self.get_sample, layer, key)
        return await self._state.run_in_worker(_convert_counts_to_polygons, sample, counts)

    async def start_batch_job(self, layer: LabelLayer, request: BatchJobRequest) -> None:
        """Start a background job, or raise an `HttpError` with status 409 if one is running."""
        index = await run_in_threadpool(self._loader.get_complete_index)
        options = await self._create_proposal_options(layer, request) if request.job == "propose" else None
        if self._batch_job and self._batch_job.is_running:
            raise HttpError(HTTPStatus.CONFLICT, "Another background job is running. Stop it, or wait for it.")
        self._batch_job = AnnotationBatchJob(self._state, index, layer, request.job, options)

    def stop_batch_job(self) -> None:
        """Request that the background job, if any, stops."""
        if self._batch_job:
            self._batch_job.request_stop()

    def get_batch_progress(self) -> BatchJobProgress | None:
        """Return the progress of the latest background job, or None if there has been none."""
        return self._batch_job.get_progress() if self._batch_job else None

    async def _create_proposal_options(self, layer: LabelLayer, request: ProposalRequest) -> ProposalOptions:
        if request.model is None:
            raise UsageError("model is required to propose labels.")
        model = await self._state.models.load_model(request.model)
        if request.threshold is not None:
            model = model.using(threshold=request.threshold)
        options = ProposalOptions(
            model, layer, existing_classes_only=request.own_classes, boxes_only=request.only_boxes
        )
        await run_in_threadpool(self._check_proposal_options, options)
        return options

    def _check_proposal_options(self, options: ProposalOptions) -> None:
        index = self._loader.get_complete_index()
        with begin_read_transaction(index.edit_directory) as store:
            check_proposal_options(options, ClassEditor(index.get_layer(options.layer).dataset, store))

    def _predict_proposals(self, sample: Sample, options: ProposalOptions) -> ProposalResponse:
        result = options.model(decode_sample_image(sample), color="rgb")
        index = self._loader.get_complete_index()
        with begin_write_transaction(index.edit_directory) as store:
            classes = ClassEditor(index.get_layer(options.layer).dataset, store)
            rows = make_proposals(result, options, classes)
            return ProposalResponse(rows=rows, found=len(result), classes=classes.to_json(), revision=store.revision)


def _compute_embedding(model: Model[EncodedImage], sample: Sample, modified_time: int) -> EncodedImage:
    """Encode the image of `sample`. `modified_time` is only part of the cache key."""
    return model.encode(decode_sample_image(sample), color="rgb")


def _convert_counts_to_polygons(sample: Sample, counts: str | list[int]) -> PolygonList:
    width, height = get_sample_size(sample)
    try:
        return trace_mask_polygons(Mask.from_coco([height, width], counts))
    except (TypeError, ValueError, OverflowError) as error:
        raise UsageError(f"mask.counts is not a run-length encoding of a {width}x{height} mask.") from error
