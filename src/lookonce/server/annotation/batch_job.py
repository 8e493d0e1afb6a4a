"""Changes the labels of many images in the background."""

import asyncio

from lookonce.datasets.edit_store import LabelLayer, LabelState, begin_read_transaction, begin_write_transaction
from lookonce.errors import LookonceError
from lookonce.server.annotation.classes import ClassEditor
from lookonce.server.annotation.dataset_index import DatasetIndex
from lookonce.server.annotation.images import decode_sample_image
from lookonce.server.annotation.labels import can_overwrite_labels, write_edit
from lookonce.server.annotation.overview import get_label_states
from lookonce.server.annotation.proposals import ProposalOptions, make_proposals
from lookonce.server.errors import format_message
from lookonce.server.schemas.annotation import BatchJobName, BatchJobProgress
from lookonce.server.state import ServerState

#: The state of the images that each job selects, and the state that it sets. An image without detections also becomes
#: "proposed": only a person marks one as empty.
_STATE_TRANSITIONS: dict[BatchJobName, tuple[LabelState, LabelState]] = {
    "propose": ("unseen", "proposed"),
    "empty": ("unseen", "empty"),
    "drop": ("proposed", "unseen"),
}


class AnnotationBatchJob:
    """A job that starts on construction. It skips every image that a person has begun to label.

    Args:
        server_state: Provides the worker threads.
        index: The complete dataset.
        layer: The layer to change.
        name: The operation.
        proposal_options: The model and options for `propose`, and otherwise None.
    """

    def __init__(
        self,
        server_state: ServerState,
        index: DatasetIndex,
        layer: LabelLayer,
        name: BatchJobName,
        proposal_options: ProposalOptions | None = None,
    ) -> None:
        self._server_state = server_state
        self._index = index
        self._layer = layer
        self._source_state, self._target_state = _STATE_TRANSITIONS[name]
        self._proposal_options = proposal_options
        self._total_count = 0
        self._processed_count = 0
        self._decode_errors: list[str] = []
        self._fatal_error: str | None = None
        self._is_stop_requested = False
        self._task = asyncio.create_task(self._process_images())

    @property
    def is_running(self) -> bool:
        return not self._task.done()

    def request_stop(self) -> None:
        """Stop without waiting. The image in progress is not changed."""
        self._is_stop_requested = True

    def get_progress(self) -> BatchJobProgress:
        """Return the image counts, and the first error."""
        return BatchJobProgress(
            running=self.is_running,
            done=self._processed_count,
            total=self._total_count,
            skipped=len(self._decode_errors),
            error=self._fatal_error or next(iter(self._decode_errors), None),
        )

    async def _process_images(self) -> None:
        try:
            keys = await self._server_state.run_in_worker(self._select_keys)
            self._total_count = len(keys)
            for key in keys:
                if self._is_stop_requested:
                    break
                await self._server_state.run_in_worker(self._process_image, key)
                self._processed_count += 1
        except (LookonceError, OSError) as error:
            self._fatal_error = format_message(error)

    def _select_keys(self) -> list[str]:
        with begin_read_transaction(self._index.edit_directory) as store:
            states = get_label_states(self._index, self._layer, store)
        return [key for key, state in states.items() if state == self._source_state]

    def _process_image(self, key: str) -> None:
        index = self._index
        layer = self._layer
        options = self._proposal_options
        try:
            image = decode_sample_image(index.get_readable_sample(layer, key))
        except LookonceError as error:
            self._decode_errors.append(format_message(error))
            return
        height, width = image.shape[:2]
        # Inference runs outside the transaction, which blocks every other writer.
        result = options.model(image, color="rgb") if options else None
        with begin_write_transaction(index.edit_directory) as store:
            if self._is_stop_requested or not can_overwrite_labels(index, layer, key, store, self._source_state):
                return
            rows = []
            if options and result:
                rows = make_proposals(result, options, ClassEditor(index.get_layer(layer).dataset, store))
            write_edit(index, layer, key, store, image_size=(width, height), state=self._target_state, rows=rows)
