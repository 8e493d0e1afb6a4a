"""Overlapping windows that cover an image, and concurrent inference on them."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import batched, chain, product

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import FloatArray, ImageArray, IntArray
from lookonce.structures.found import Found
from lookonce.structures.transforms import translate_result
from lookonce.system.concurrency import map_in_threads

type PredictBatch = Callable[[Sequence[ImageArray]], list[Found]]

#: Enough for windows of 128 pixels on the largest image that can be read.
MAX_WINDOW_COUNT = 100_000
#: An axis up to this many times the window size gets one window, since two would show nearly the same pixels.
_MAX_SINGLE_WINDOW_RATIO = 1.125


def generate_windows(
    width: int, height: int, sizes: Iterable[int], overlap: float, *, shrink_to_fit: bool = False
) -> IntArray:
    """Return the full image, followed by square windows of each size from the largest to the smallest.

    Args:
        width: The image width in pixels.
        height: The image height in pixels.
        sizes: The window sizes in pixels.
        overlap: The minimum fraction of their size that adjacent windows share.
        shrink_to_fit: Shrink the windows until they share no more than `overlap`.

    Returns:
        (n, 4) distinct boxes: left, top, right, bottom.

    Raises:
        UsageError: There would be more than `MAX_WINDOW_COUNT` windows.
    """
    windows = [(0, 0, width, height)]
    for size in sorted(sizes, reverse=True):
        x_spans = _compute_spans(width, size, overlap, shrink_to_fit)
        y_spans = _compute_spans(height, size, overlap, shrink_to_fit)
        if len(windows) + len(x_spans) * len(y_spans) > MAX_WINDOW_COUNT:
            raise UsageError(
                f"tile={size} gives over {MAX_WINDOW_COUNT:,} windows on an image of {width}x{height}. Use larger ones."
            )
        windows += [(left, top, right, bottom) for (top, bottom), (left, right) in product(y_spans, x_spans)]
    return np.array(list(dict.fromkeys(windows)))


def _compute_spans(length: int, size: int, overlap: float, shrink_to_fit: bool) -> list[tuple[int, int]]:
    if length <= size * _MAX_SINGLE_WINDOW_RATIO:
        return [(0, length)]
    count = math.ceil((length - size) / (size * (1 - overlap))) + 1
    if shrink_to_fit:
        size = math.ceil((length + (count - 1) * size * overlap) / count)
    starts = np.linspace(0, length - size, count).round().astype(int).tolist()
    return [(start, start + size) for start in starts]


def center_window(box: FloatArray, size: float, width: int, height: int) -> IntArray:
    """Return the square window of `size` around the center of `box`, shifted and clipped to lie in the image."""
    extent = np.minimum(round(size), (width, height))
    corner = np.clip((box[:2] + box[2:] - extent) // 2, 0, np.subtract((width, height), extent)).astype(int)
    return np.concatenate([corner, corner + extent])


def get_pyramid_sizes(min_size: int, image_size: int, factor: int) -> list[int]:
    """Return `min_size` times the powers of `factor`, so that any object suits some window or the full image."""
    sizes = [min_size]
    while sizes[-1] * factor * 1.5 < image_size:
        sizes.append(sizes[-1] * factor)
    return sizes


def predict_in_windows(
    predict_batch: PredictBatch, image: ImageArray, windows: IntArray, batch_size: int
) -> list[Found]:
    """Return the result for each of the (n, 4) `windows`, in the coordinates of `image`."""
    height, width = image.shape[:2]

    def predict(batch: Sequence[list[int]]) -> list[Found]:
        results = predict_batch([image[top:bottom, left:right] for left, top, right, bottom in batch])
        return [
            translate_result(result, left, top, width, height)
            for result, (left, top, _, _) in zip(results, batch, strict=True)
        ]

    batches = list(batched(windows.tolist(), batch_size, strict=False))
    return list(chain.from_iterable(map_in_threads(predict, batches)))
