"""The ground truth or the predictions of a dataset, as one table of instances."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class InstanceTable:
    """N instances, sorted by image.

    Attributes:
        image_indices: (N,) zero-based image indices, in ascending order.
        class_indices: (N,) zero-based class indices.
        scores: (N,) confidence scores.
        boxes: (N, 4) xyxy boxes in pixels.
        areas: (N,) areas in square pixels, which select the small, medium and large size ranges.
        is_ignored: (N,) True for ground truth that need not be detected and whose detections are not false positives:
            COCO's crowds and PASCAL VOC's "difficult" objects.
        masks: (N,) `Mask` objects.
        points: (N, K, 2) keypoints, NaN where absent. Ground truth and predictions list the same keypoints.
        corners: (N, 4, 2) corners of rotated boxes.
    """

    image_indices: IntArray
    class_indices: IntArray
    scores: FloatArray
    boxes: FloatArray
    areas: FloatArray
    is_ignored: Array
    masks: Array | None = None
    points: FloatArray | None = None
    corners: FloatArray | None = None

    def __len__(self) -> int:
        return len(self.image_indices)


def iterate_image_slices(first: IntArray, second: IntArray) -> Iterator[tuple[slice, slice]]:
    """Yield the rows of `first` and of `second`, two sorted arrays of image indices, for each image that is in both."""
    common_images = np.intersect1d(first, second)
    yield from zip(_find_slices(first, common_images), _find_slices(second, common_images), strict=True)


def _find_slices(sorted_values: IntArray, keys: IntArray) -> Iterator[slice]:
    starts = np.searchsorted(sorted_values, keys, side="left")
    stops = np.searchsorted(sorted_values, keys, side="right")
    return map(slice, starts.tolist(), stops.tolist(), strict=True)


def average_finite(values: FloatArray, axis: int | tuple[int, ...] | None = None) -> FloatArray:
    """Return the mean of the finite `values` along `axis`, or NaN, without a warning, where there are none."""
    is_finite = np.isfinite(values)
    with np.errstate(invalid="ignore"):
        means: Any = np.where(is_finite, values, 0).sum(axis) / is_finite.sum(axis)
    return means
