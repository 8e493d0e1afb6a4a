"""Indexes a dataset's images and original labels by key, in the background, while the page shows the first ones."""

import hashlib
import os
import threading
from collections import defaultdict
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property, lru_cache
from http import HTTPStatus
from pathlib import Path

from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.edit_overlay import (
    EditKeyResolver,
    apply_layer_edits,
    find_edit_directories,
    iterate_keyed_samples,
    select_label_layer,
)
from lookonce.datasets.edit_store import LabelLayer, LabelState
from lookonce.datasets.file_index import LABEL_DIRECTORY_NAMES, FileIndex
from lookonce.datasets.formats.base import NoLabelsError
from lookonce.datasets.label_rows import get_label_state
from lookonce.datasets.loader import create_file_index, load_original_dataset
from lookonce.errors import LookonceError
from lookonce.media.sources import natural_sort_key
from lookonce.server.errors import HttpError, quote_value
from lookonce.system.filesystem import format_path

#: A dataset with more images than this is served in chunks until all of it is read.
_CHUNKING_THRESHOLD = 1000
_IMAGES_PER_CHUNK = 12
_MAX_CACHED_CHUNKS = 8
#: The formats in which a subset of the images can be read independently.
_CHUNKABLE_FORMATS = ("yolo", "voc", "coco", "labelme", "dota", "folders")
_ID_BYTES = 6


class LayerIndex:
    """The original labels of one layer.

    Attributes:
        dataset: The dataset, without the edits that the page can change.
        samples: Every image that can be displayed, by key, in display order.
    """

    def __init__(self, dataset: Dataset, file_index: FileIndex, key_resolver: EditKeyResolver) -> None:
        self.dataset = dataset
        samples = {
            key: sample
            for key, sample in iterate_keyed_samples(dataset, file_index, key_resolver)
            if sample.path or sample.embedded_image is not None
        }
        self.samples = {key: samples[key] for key in sorted(samples, key=natural_sort_key)}

    @cached_property
    def states(self) -> dict[str, LabelState]:
        """The original state of each image, by key."""
        return {key: get_label_state(sample) for key, sample in self.samples.items()}

    @cached_property
    def errors_by_label_file(self) -> dict[str, list[str]]:
        """The messages of the fatal issues. They contain only the name of the file, not its path."""
        messages: defaultdict[str, list[str]] = defaultdict(list)
        for issue in self.dataset.issues:
            if issue.is_fatal:
                path = Path(issue.file)
                messages[str(path)].append(str(issue._replace(file=format_path(path.name))))
        return dict(messages)

    def get_sample(self, key: str) -> Sample:
        """Return the sample with that key, or raise an `HttpError` with status 404."""
        if key not in self.samples:
            raise HttpError(HTTPStatus.NOT_FOUND, f"The dataset has no image {quote_value(key)}.")
        return self.samples[key]

    def get_label_errors(self, sample: Sample) -> list[str]:
        """Return the errors in the label file of `sample`."""
        if not sample.label_file:
            return []
        return self.errors_by_label_file.get(str(Path(sample.label_file)), [])

    def is_loaded_as_sample(self, key: str) -> bool:
        """Return whether `load_dataset` includes this image, with object labels, while the dataset has no edits."""
        return (
            self.dataset.format != "pictures"
            and "class" not in self.dataset.annotation_types
            and self.samples[key] in self.dataset.samples
        )


class DatasetIndex:
    """The images of a dataset, or of a chunk of it, with their original labels.

    Attributes:
        file_index: The files that were read.
        is_complete: False for a chunk.
        dataset_id: Differs between datasets.
        load_id: Differs between loads of one dataset.
        original_dataset: The dataset without edits, or None if it has no label files.
        key_resolver: Maps samples to keys.
        edit_directory: The directory whose edit store receives the page's edits.
    """

    def __init__(self, file_index: FileIndex) -> None:
        self.file_index = file_index
        self.is_complete = file_index.selected_stems is None
        self.dataset_id = hashlib.sha256(os.fsencode(file_index.input_path.resolve())).digest()[:_ID_BYTES].hex()
        self.load_id = os.urandom(_ID_BYTES).hex()
        self.original_dataset: Dataset | None = None
        with suppress(NoLabelsError):
            self.original_dataset = load_original_dataset(file_index)

        root = file_index.root.resolve()
        edit_directories = find_edit_directories(self.original_dataset, file_index)
        enclosing_directories = [directory for directory in edit_directories if root.is_relative_to(directory)]
        # The outermost edit store overrides all others, so new edits must go there.
        self.edit_directory = enclosing_directories[-1] if enclosing_directories else root
        self.key_resolver = EditKeyResolver(self.edit_directory)
        self._other_edit_directories = [directory for directory in edit_directories if directory != self.edit_directory]
        self._image_root = _find_image_root(root) if file_index.is_file else root
        self._layers: dict[LabelLayer, LayerIndex] = {}

    def get_layer(self, layer: LabelLayer) -> LayerIndex:
        """Return the index of `layer`, which is built on first use."""
        if layer not in self._layers:
            dataset = select_label_layer(self.original_dataset, layer, self.file_index)
            dataset = apply_layer_edits(dataset, self.file_index, layer, self._other_edit_directories)
            self._layers[layer] = LayerIndex(dataset, self.file_index, self.key_resolver)
        return self._layers[layer]

    def get_readable_sample(self, layer: LabelLayer, key: str) -> Sample:
        """Return a sample whose image may be read. A symlink, or a path in a label file, can point anywhere.

        Raises:
            HttpError: 404 for an unknown key, and 403 if the image is outside the dataset's directory.
        """
        sample = self.get_layer(layer).get_sample(key)
        if sample.path and not Path(os.path.realpath(sample.path)).is_relative_to(self._image_root):
            message = f"{key} is outside the dataset's directory. Copy the image into it to label it."
            raise HttpError(HTTPStatus.FORBIDDEN, message)
        return sample


def _find_image_root(label_directory: Path) -> Path:
    """Return the directory that contains the images of a label file: the parent of `annotations/` or similar."""
    for directory in (label_directory, label_directory.parent):
        if directory.name.lower() in LABEL_DIRECTORY_NAMES:
            return directory.parent
    return label_directory


class ChunkedDatasetIndex:
    """A large dataset that is read a few images at a time, on demand.

    Attributes:
        first_chunk: The index of the first images.
        image_positions: The position of every image in the file index, by key.
    """

    def __init__(self, file_index: FileIndex) -> None:
        def load_chunk(chunk_number: int) -> DatasetIndex:
            start = chunk_number * _IMAGES_PER_CHUNK
            return DatasetIndex(file_index.select_images(file_index.images[start : start + _IMAGES_PER_CHUNK]))

        self._get_chunk = lru_cache(maxsize=_MAX_CACHED_CHUNKS)(load_chunk)
        self.first_chunk = self._get_chunk(0)
        root = file_index.root.absolute()
        get_file_key = self.first_chunk.key_resolver.get_file_key
        self.image_positions = {
            get_file_key(f"{root}/{name}"): position for position, name in enumerate(file_index.images)
        }

    def find_chunk(self, layer: LabelLayer, key: str) -> DatasetIndex | None:
        """Return the chunk with that image, or None if only the complete index has the right labels for it."""
        chunk = self._get_chunk(self.image_positions.get(key, 0) // _IMAGES_PER_CHUNK)
        if key in chunk.get_layer(layer).samples and _get_format(chunk) == _get_format(self.first_chunk):
            return chunk
        return None


def _get_format(index: DatasetIndex) -> str | None:
    return index.original_dataset.format if index.original_dataset else None


class DatasetIndexLoader:
    """Indexes a dataset in a thread. Each getter blocks until enough is read, and raises the loader's error."""

    def __init__(self, data_path: Path) -> None:
        self._data_path = data_path
        self.start_loading()

    def start_loading(self) -> None:
        """Discard the index, and read the dataset again."""
        chunked_future: Future[ChunkedDatasetIndex | None] = Future()
        complete_future: Future[DatasetIndex] = Future()
        self._chunked_future = chunked_future
        self._complete_future = complete_future
        threading.Thread(target=self._load_index, args=(chunked_future, complete_future), daemon=True).start()

    def get_complete_index(self) -> DatasetIndex:
        """Return the index of every image."""
        return self._complete_future.result()

    def get_chunked_index(self) -> ChunkedDatasetIndex | None:
        """Return the chunked index, or None if the dataset has none or the complete index is ready."""
        chunked_index = self._chunked_future.result()
        return None if self._complete_future.done() else chunked_index

    def get_index_containing(self, layer: LabelLayer, key: str) -> DatasetIndex:
        """Return the first index with that image to become available."""
        chunked_index = self.get_chunked_index()
        chunk = chunked_index.find_chunk(layer, key) if chunked_index else None
        return chunk or self.get_complete_index()

    def _load_index(
        self, chunked_future: Future[ChunkedDatasetIndex | None], complete_future: Future[DatasetIndex]
    ) -> None:
        try:
            file_index = create_file_index(self._data_path)
            if len(file_index.images) > _CHUNKING_THRESHOLD:
                with suppress(LookonceError):  # Reading the complete dataset raises the same error.
                    chunked_index = ChunkedDatasetIndex(file_index)
                    if _get_format(chunked_index.first_chunk) in _CHUNKABLE_FORMATS:
                        chunked_future.set_result(chunked_index)
            complete_future.set_result(DatasetIndex(file_index))
        except Exception as error:
            complete_future.set_exception(error)
        if not chunked_future.done():
            chunked_future.set_result(None)
