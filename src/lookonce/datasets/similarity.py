"""Finding duplicate and near-duplicate images, such as re-encoded or resized copies and frames of a static scene."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from lookonce.datasets.dataset import Sample
from lookonce.datasets.images import iterate_sample_images
from lookonce.errors import SourceError
from lookonce.geometry.arrays import Array
from lookonce.system.progress import create_progress_bar

_THUMBNAIL_SIZE = 32
#: The thumbnails of near-duplicates have a higher correlation than this.
_NEAR_DUPLICATE_CORRELATION = 0.985
#: Thumbnails that are downsampled by this factor select candidates cheaply, and full thumbnails decide among them.
_COARSE_FACTOR = 4
_MAX_CANDIDATES = 5
#: The number of rows of the correlation matrix that are in memory at once.
_BLOCK_SIZE = 256


class DuplicatePair(NamedTuple):
    """The sample indices of an image and of a later copy, and whether their pixels are equal."""

    original_index: int
    duplicate_index: int
    is_exact: bool


@dataclass(frozen=True)
class ImageFingerprints:
    """Summaries of decoded images, with one entry per sample.

    Attributes:
        sizes: The width and height in pixels, the error for an unreadable image, or None for a missing image.
        digests: The SHA-256 digest of the pixels, or None if the image was not decoded.
        thumbnails: (N, 32, 32) uint8 grayscale. A thumbnail is all zeros if its image is unreadable or too small.
    """

    sizes: list[tuple[int, int] | SourceError | None]
    digests: list[bytes | None]
    thumbnails: Array

    def select_samples(self, indices: Sequence[int]) -> ImageFingerprints:
        """Return the fingerprints of the samples at `indices`."""
        return ImageFingerprints(
            sizes=[self.sizes[index] for index in indices],
            digests=[self.digests[index] for index in indices],
            thumbnails=self.thumbnails[indices],
        )

    def compute_correlation(self, first_index: int, second_index: int) -> float:
        """Return the Pearson correlation of two thumbnails, from -1 to 1."""
        first, second = _normalize_thumbnails(self.thumbnails[[first_index, second_index]])
        return float(first @ second)

    def find_duplicates(self, group_keys: Sequence[object]) -> Iterator[DuplicatePair]:
        """Find for every sample its most similar earlier duplicate in another group.

        Args:
            group_keys: The group of every sample, such as its split. Keys are compared as strings.

        Yields:
            The exact duplicates, then the near-duplicates of the remaining samples.
        """
        _, group_ids = np.unique([str(key) for key in group_keys], return_inverse=True)
        exact_pairs = list(self._find_exact_duplicates(group_ids.tolist()))
        yield from exact_pairs
        yield from self._find_near_duplicates(group_ids, {pair.duplicate_index for pair in exact_pairs})

    def _find_exact_duplicates(self, group_ids: list[int]) -> Iterator[DuplicatePair]:
        occurrences_by_digest: dict[bytes, dict[int, int]] = {}
        for index, (digest, group_id) in enumerate(zip(self.digests, group_ids, strict=True)):
            if not digest:
                continue
            first_index_by_group = occurrences_by_digest.setdefault(digest, {})
            for other_group_id, original_index in first_index_by_group.items():
                if other_group_id != group_id:
                    yield DuplicatePair(original_index, index, is_exact=True)
                    break
            first_index_by_group.setdefault(group_id, index)

    def _find_near_duplicates(self, group_ids: Array, excluded_indices: set[int]) -> Iterator[DuplicatePair]:
        sample_indices = np.flatnonzero(self.thumbnails.any(axis=(1, 2)))
        coarse_size = _THUMBNAIL_SIZE // _COARSE_FACTOR
        cells = self.thumbnails[sample_indices].reshape(-1, coarse_size, _COARSE_FACTOR, coarse_size, _COARSE_FACTOR)
        vectors = _normalize_thumbnails(cells.mean(axis=(2, 4), dtype=np.float32))
        for start in range(0, len(vectors), _BLOCK_SIZE):
            end = start + _BLOCK_SIZE
            correlations = vectors[np.arange(start, min(end, len(vectors)))] @ vectors[:end].T
            # Every thumbnail matches itself.
            has_match = (correlations > _NEAR_DUPLICATE_CORRELATION).sum(axis=1) > 1
            for row in np.flatnonzero(has_match):
                index = int(sample_indices[start + row])
                if index in excluded_indices:
                    continue
                columns = np.flatnonzero(correlations[row, : start + row] > _NEAR_DUPLICATE_CORRELATION)
                columns = columns[group_ids[sample_indices[columns]] != group_ids[index]]
                best_columns = columns[np.argsort(-correlations[row, columns])[:_MAX_CANDIDATES]]
                candidates = sample_indices[best_columns].tolist()
                if not candidates:
                    continue
                original_index = max(candidates, key=partial(self.compute_correlation, second_index=index))
                if self.compute_correlation(original_index, index) > _NEAR_DUPLICATE_CORRELATION:
                    yield DuplicatePair(original_index, index, is_exact=False)


def compute_image_fingerprints(samples: Sequence[Sample]) -> ImageFingerprints:
    """Decode the image of every sample and summarize it. A missing or unreadable image does not raise."""
    sizes: list[tuple[int, int] | SourceError | None] = []
    digests: list[bytes | None] = []
    thumbnails = np.zeros((len(samples), _THUMBNAIL_SIZE, _THUMBNAIL_SIZE), np.uint8)
    with create_progress_bar("reading images", len(samples), " images") as progress_bar:
        for index, (sample, image) in enumerate(zip(samples, iterate_sample_images(samples), strict=True)):
            progress_bar.update()
            if isinstance(image, SourceError):
                sizes.append(image if sample.path else None)
                digests.append(None)
                continue
            height, width = image.shape[:2]
            sizes.append((width, height))
            digests.append(hashlib.sha256(np.ascontiguousarray(image).data).digest())
            # Tiny images, such as digits, are often similar by chance.
            if min(width, height) > _THUMBNAIL_SIZE:
                gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
                thumbnails[index] = cv2.resize(gray, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return ImageFingerprints(sizes, digests, thumbnails)


def _normalize_thumbnails(thumbnails: Array) -> Array:
    """Flatten (N, H, W) to (N, H * W) float32 vectors with zero mean and unit length."""
    count, height, width = thumbnails.shape
    vectors = thumbnails.reshape(count, height * width).astype(np.float32)
    vectors -= vectors.mean(axis=1, keepdims=True)
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
