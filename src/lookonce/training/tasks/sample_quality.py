"""The evaluation of a GAN or a diffusion model by the nearest neighbors of its samples in pixel space."""

from functools import cached_property
from itertools import batched
from pathlib import Path

import cv2
import numpy as np

from lookonce.generation.base import GenerationSettings, SampleRequest
from lookonce.generation.trained import load_trained_generator
from lookonce.geometry.arrays import Array, FloatArray, ImageArray, IntArray
from lookonce.media.images import to_rgb_array
from lookonce.training.previews import GRID_COLUMNS, Preview, make_preview_grid
from lookonce.training.tasks.generative import GenerativeEvaluation, GenerativeTask

#: Samples are compared with at most this many training images, as thumbnails with sides of at most this many pixels.
_MAX_REFERENCE_IMAGES = 5000
_THUMBNAIL_SIZE = 32
#: With fewer validation images, the metrics would be noise.
_MIN_VALIDATION_IMAGES = 8
#: The sample grid has this many rows, or one if the images are larger than the limit.
_GRID_ROWS = 4
_MAX_MULTI_ROW_SIZE = 64


class SamplingTask(GenerativeTask):
    """A generative task whose validation needs no classifier.

    Attributes:
        max_validation_samples: The number of 32x32 images that one validation can afford to generate.
    """

    primary_metric = "realism"
    max_validation_samples: int

    def evaluate_model_file(self, model_path: Path, max_images: int) -> GenerativeEvaluation:
        classes = self.data.classes
        train_vectors, train_indices = self._reference_set
        train_labels = np.array(self.labels)[train_indices]
        affordable_count = round(self.max_validation_samples * (32 / max(self.input_size, 32)) ** 2)
        max_count = min(max_images, len(train_vectors), max(affordable_count, _MIN_VALIDATION_IMAGES))
        validation_vectors = _flatten_thumbnails(self.load_image_subset(self.validation_images, max_count)[0])
        image_count = len(validation_vectors)

        # The grid has one class per column. The measured samples follow the class distribution of the training set.
        grid_count = GRID_COLUMNS * (_GRID_ROWS if self.input_size <= _MAX_MULTI_ROW_SIZE else 1)
        grid_labels = np.arange(grid_count) % max(len(classes), GRID_COLUMNS) % max(len(classes), 1)
        labels = np.concatenate([grid_labels, train_labels[:image_count]])
        requests = [SampleRequest(seed, label if classes else None) for seed, label in enumerate(labels.tolist())]
        generated_images = _generate_images(model_path, requests)
        generated_vectors = _flatten_thumbnails(generated_images)
        nearest_indices = _compute_distances(generated_vectors, train_vectors).argmin(1)

        metrics = _compute_metrics(generated_vectors[grid_count:], validation_vectors, train_vectors)
        grid_caption = ""
        if len(classes) > 1:
            metrics["class_match"] = float((train_labels[nearest_indices] == labels).mean())
            grid_caption = f"The first row is {', '.join(classes[label] for label in labels[:GRID_COLUMNS])}."
        nearest_images = [
            self.train_images.get_image(index) for index in train_indices[nearest_indices[:GRID_COLUMNS]].tolist()
        ]
        previews = [
            Preview("Samples", grid_caption, make_preview_grid(generated_images[:grid_count])),
            Preview(
                "Nearest training images",
                "Samples above their most similar training images. A near-identical pair indicates memorization.",
                make_preview_grid(generated_images[:GRID_COLUMNS], nearest_images),
            ),
        ]
        return GenerativeEvaluation(metrics, image_count, tolerance=3 / image_count**0.5, previews=previews)

    @cached_property
    def _reference_set(self) -> tuple[Array, IntArray]:
        """The thumbnail vectors of a subset of the training images, and their indices."""
        images, indices = self.load_image_subset(self.train_images, _MAX_REFERENCE_IMAGES)
        return _flatten_thumbnails(images), indices


def compute_realism(generated: Array, real: Array) -> float:
    """Run the nearest-neighbor two-sample test (Lopez-Paz and Oquab 2017) on two (N, D) sets of vectors.

    Blurred or repeated samples are nearest to each other, and noisy ones leave the real images nearest to each other.

    Returns:
        1 if the nearest neighbor of a vector is as often in the other set as in its own, and 0 if for one of the sets
        it never is.
    """
    count = len(generated)
    has_real_neighbor = _compute_self_distances(np.concatenate([generated, real])).argmin(1) >= count
    generated_near_real = float(has_real_neighbor[:count].mean())
    real_near_generated = 1 - float(has_real_neighbor[count:].mean())
    return min(1.0, 2 * min(generated_near_real, real_near_generated))


def _compute_metrics(generated: Array, validation: Array, train: Array) -> dict[str, float | None]:
    if len(validation) < _MIN_VALIDATION_IMAGES:
        return dict.fromkeys(("realism", "variety", "novelty"))
    train_subset = train[: len(validation)]
    return {
        "realism": compute_realism(generated, validation),
        "variety": _compare_nearest_distances(
            _compute_self_distances(generated), _compute_self_distances(train_subset)
        ),
        "novelty": _compare_nearest_distances(
            _compute_distances(generated, train), _compute_distances(validation, train)
        ),
    }


def _compare_nearest_distances(distances: FloatArray, baseline_distances: FloatArray) -> float | None:
    """Return the ratio of the mean row minima of two distance matrices, or None if the baseline's is about 0."""
    baseline = float(baseline_distances.min(1).mean())
    return float(distances.min(1).mean()) / baseline if baseline > 1e-3 else None


def _generate_images(model_path: Path, requests: list[SampleRequest]) -> list[ImageArray]:
    generator = load_trained_generator(model_path)
    settings = generator.prepare(GenerationSettings(), len(requests))
    images = []
    for batch in batched(requests, generator.batch_size, strict=False):
        for result in generator.generate_batch(batch, settings):
            images.append(to_rgb_array(result.image, "rgb" if result.image.ndim == 3 else None))
    return images


def _flatten_thumbnails(images: list[ImageArray]) -> Array:
    """Return one float32 vector in [0, 1] per image."""
    height, width = images[0].shape[:2]
    size = (min(width, _THUMBNAIL_SIZE), min(height, _THUMBNAIL_SIZE))
    vectors = np.stack([cv2.resize(image, size, interpolation=cv2.INTER_AREA).ravel() for image in images])
    return vectors / np.float32(255)


def _compute_distances(first: Array, second: Array) -> FloatArray:
    """Return the (N, M) Euclidean distances between (N, D) and (M, D) vectors."""
    squared_distances = np.square(first).sum(1)[:, None] + np.square(second).sum(1) - 2 * first @ second.T
    return np.sqrt(squared_distances.clip(min=0))


def _compute_self_distances(vectors: Array) -> FloatArray:
    """Return the distances within `vectors`, with infinity on the diagonal."""
    return _compute_distances(vectors, vectors) + np.diag(np.full(len(vectors), np.inf))
