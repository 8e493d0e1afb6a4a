"""Sorting by descending score, with ties in MediaPipe's order.

A quantized detector has 256 distinct scores, so ties are common, and their order decides which box suppresses which.
MediaPipe leaves it to `std::sort`. In 0.10.21 for Linux, that partitions around a median of three until the ranges are
short, and then runs an insertion sort, which is stable.
"""

import numpy as np

from lookonce.geometry.arrays import FloatArray, IntArray

#: `std::sort` does not partition a range of up to this many elements.
_INSERTION_SORT_LENGTH = 16
#: With more scores, which takes a threshold near 0, partitioning in Python would be slower than the network.
_MAX_PARTITIONED_LENGTH = 2000


def argsort_descending(scores: FloatArray) -> IntArray:
    """Return the indices that sort `scores` in descending order. Ties among over 2,000 scores are in index order."""
    indices = list(range(len(scores)))
    if len(scores) <= _MAX_PARTITIONED_LENGTH:
        values = scores.tolist()
        pending_ranges = [(0, len(scores))]
        while pending_ranges:
            start, end = pending_ranges.pop()
            if end - start > _INSERTION_SORT_LENGTH:
                boundary = _partition_range(indices, values, start, end)
                pending_ranges += [(start, boundary), (boundary, end)]
    partitioned_indices = np.array(indices, np.intp)
    return partitioned_indices[np.argsort(-scores[partitioned_indices], kind="stable")]


def _partition_range(indices: list[int], values: list[float], start: int, end: int) -> int:
    """Apply Hoare's partition to `indices[start:end]` in place, and return the start of the half with lower values."""
    median = _find_median_position(indices, values, start + 1, (start + end) // 2, end - 1)
    indices[start], indices[median] = indices[median], indices[start]
    pivot = values[indices[start]]
    left = start + 1
    right = end - 1
    while True:
        while values[indices[left]] > pivot:
            left += 1
        while pivot > values[indices[right]]:
            right -= 1
        if left >= right:
            return left
        indices[left], indices[right] = indices[right], indices[left]
        left += 1
        right -= 1


def _find_median_position(indices: list[int], values: list[float], first: int, middle: int, last: int) -> int:
    """Return the one of three positions in `indices` that has the median value. The comparisons decide ties."""
    first_value = values[indices[first]]
    middle_value = values[indices[middle]]
    last_value = values[indices[last]]
    if first_value > middle_value:
        if middle_value > last_value:
            return middle
        return last if first_value > last_value else first
    if first_value > last_value:
        return first
    return last if middle_value > last_value else middle
