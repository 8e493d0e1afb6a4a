"""The base class of the tasks whose models generate images."""

import tempfile
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lookonce.datasets.images import load_sample_image
from lookonce.geometry.arrays import ImageArray, IntArray
from lookonce.models.model_files import MODEL_FILENAME
from lookonce.models.trained.image_tensors import images_to_tensor, resize_to_input_shape
from lookonce.models.trained.metadata import ModelMetadata
from lookonce.system.filesystem import translate_disk_full_error
from lookonce.training.config import MIN_GENERATED_SIZE
from lookonce.training.data import TrainingData
from lookonce.training.image_cache import ImageCache
from lookonce.training.previews import Preview
from lookonce.training.snapshot import NetworkSnapshot
from lookonce.training.tasks.base import TaskOptions, TrainingTask
from lookonce.training.tasks.classification import LabeledBatch, LabeledImage
from lookonce.training.validation import ValidationResult, attach_metrics

#: A dataset is grayscale if no pixel's channels differ by more than the JPEG tolerance in this many of its images.
_MAX_COLOR_PROBE_IMAGES = 200
_GRAY_TOLERANCE = 2
#: A smaller training set would be memorized, so its images are shifted by up to a fraction of their size.
_MIN_UNAUGMENTED_DATASET_SIZE = 2000
_MAX_SHIFT_FRACTION = 0.06
#: The maximum total pixel count of a subset of images that is held in memory.
_MAX_SUBSET_PIXELS = 25_000_000


class GenerativeEvaluation(NamedTuple):
    """The quality of a generative model.

    Attributes:
        metrics: The metrics, the primary one first. One that cannot be measured is None.
        image_count: The number of validation images behind `metrics`.
        tolerance: How far the primary metric may drop by chance.
        previews: Image grids for the report. The first one shows samples.
    """

    metrics: dict[str, float | None]
    image_count: int
    tolerance: float
    previews: list[Preview]


class GenerativeTask(TrainingTask[LabeledImage, LabeledBatch]):
    """A task on small images of one shape, whose batches are (N, *image_shape) floats in [-1, 1].

    Attributes:
        max_default_size: The longer side of the images, unless that of the dataset is shorter or a size is requested.
        center_crop: Whether an image with another aspect ratio is center-cropped, instead of stretched.
        image_shape: Channels, height and width.
        train_images: The training images at that size.
        validation_images: The validation images at that size.
        labels: The class index of every training image. All are 0 if there are no classes.
        max_shift: The fraction of their size by which to shift training images. It is 0 for a large dataset.
    """

    max_default_size: int
    center_crop = True

    def __init__(self, data: TrainingData, options: TaskOptions) -> None:
        super().__init__(data, options)
        longer_side = options.input_size or min(data.median_image_size, self.max_default_size)
        self.image_shape = options.image_shape or _select_image_shape(data, longer_side)
        self.input_size = max(self.image_shape[1:])
        self.train_images = ImageCache(data.train_samples, self._resize_image)
        self.validation_images = ImageCache(data.validation_samples, self._resize_image)
        self.labels = [0] * self.sample_count
        if data.classes:
            self.labels = [data.class_indices[sample.annotations.names[0]] for sample in data.train_samples]
        self.max_shift = _MAX_SHIFT_FRACTION if self.sample_count < _MIN_UNAUGMENTED_DATASET_SIZE else 0.0

    @abstractmethod
    def evaluate_model_file(self, model_path: Path, max_images: int) -> GenerativeEvaluation:
        """Evaluate the ONNX file `model_path` against at most `max_images` validation images."""

    def validate(self, snapshot: NetworkSnapshot, metadata: ModelMetadata, max_images: int) -> ValidationResult:
        """Evaluate through a temporary ONNX file, so that the samples are exactly those that `generate` produces."""
        with tempfile.TemporaryDirectory() as directory:
            model_path = Path(directory, MODEL_FILENAME)
            with translate_disk_full_error(model_path):
                model_path.write_bytes(snapshot.export_onnx(metadata))
            evaluation = self.evaluate_model_file(model_path, max_images)
        metadata = attach_metrics(metadata, evaluation.metrics, evaluation.image_count)
        return ValidationResult(metadata, evaluation.tolerance, previews=evaluation.previews)

    def build_metadata(self, name: str) -> ModelMetadata:
        return replace(super().build_metadata(name), shape=self.image_shape)

    def load_sample(self, index: int, rng: np.random.Generator) -> LabeledImage:
        return LabeledImage(self.train_images.get_image(index), self.labels[index])

    def collate(self, samples: Sequence[LabeledImage]) -> LabeledBatch:
        images = images_to_tensor([sample.image for sample in samples], self.image_shape[0])
        return LabeledBatch(torch.from_numpy(images), torch.tensor([sample.label for sample in samples]))

    def draw_sample(self, sample: LabeledImage) -> ImageArray:
        return sample.image

    def load_image_subset(self, images: ImageCache, max_count: int) -> tuple[list[ImageArray], IntArray]:
        """Return a fixed random subset of at most `max_count` of `images`, and the indices of its members."""
        _, height, width = self.image_shape
        count = min(max_count, _MAX_SUBSET_PIXELS // (height * width))
        indices = np.random.default_rng(0).permutation(len(images))[:count]
        return [images.get_image(index) for index in indices.tolist()], indices

    def _resize_image(self, image: ImageArray) -> ImageArray:
        return resize_to_input_shape(image, self.image_shape, crop=self.center_crop)


def shift_randomly(images: Tensor, max_fraction: float) -> Tensor:
    """Shift (N, C, H, W) `images` by whole pixels, up to `max_fraction` of a side, replicating their edges.

    The operation is differentiable, and draws from torch's global generator.
    """
    for axis, index_shape in ((2, (len(images), 1, -1, 1)), (3, (len(images), 1, 1, -1))):
        size = images.shape[axis]
        shifts = ((torch.rand(len(images), 1, device=images.device) * 2 - 1) * max_fraction * size).round().long()
        indices = (shifts + torch.arange(size, device=images.device)).clamp(0, size - 1)
        images = images.gather(axis, indices.view(index_shape).expand_as(images))
    return images


def _select_image_shape(data: TrainingData, longer_side: int) -> tuple[int, ...]:
    """Return the channel count of the dataset, and a height and a width with its median aspect ratio."""
    samples = data.train_samples
    aspect_ratio = float(np.median([sample.annotations.width / sample.annotations.height for sample in samples]))
    height = max(round(longer_side * min(1 / aspect_ratio, 1)), MIN_GENERATED_SIZE)
    width = max(round(longer_side * min(aspect_ratio, 1)), MIN_GENERATED_SIZE)
    probe_images = map(load_sample_image, samples[:: len(samples) // _MAX_COLOR_PROBE_IMAGES + 1])
    has_color = any(np.ptp(image[::2, ::2], axis=2).max() > _GRAY_TOLERANCE for image in probe_images)
    return (3 if has_color else 1, height, width)
