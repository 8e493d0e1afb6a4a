"""Postprocessing that model families share: filtering, mask upsampling, and finalizing a result."""

import logging
from collections.abc import Iterator
from functools import cache

import numpy as np

from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, FloatArray
from lookonce.geometry.boxes import clip_boxes
from lookonce.geometry.masks import Mask
from lookonce.models.options import InferenceOptions
from lookonce.structures.found import Found
from lookonce.structures.transforms import mirror_result

#: The decimals that each column keeps, far below any network's accuracy. A saved result is then short, and reads back
#: equal.
_COLUMN_DECIMALS = {"boxes": 3, "points": 3, "corners": 3, "scores": 6, "point_scores": 4, "points_3d": 5}
#: The number of mask pixels that are held as floats at once.
_MAX_BAND_PIXELS = 1 << 20


def finalize_result(result: Found, *, mirrored: bool) -> Found:
    """Return a raw result with its boxes clipped to the image and its values rounded, and flipped if `mirrored`."""
    if not len(result):
        return result
    if mirrored:
        result = mirror_result(result)
    columns = result.columns
    columns["boxes"] = clip_boxes(columns["boxes"], result.width, result.height)
    rounded = {name: columns[name].round(decimals) for name, decimals in _COLUMN_DECIMALS.items() if name in columns}
    return result.replace(**rounded)


def get_keep_mask(options: InferenceOptions, names: Array | str, scores: Array | float) -> Array:
    """Return a boolean mask of the rows that the `threshold` and `only` options keep."""
    is_confident = np.asarray(scores, np.float64) >= options.threshold
    return is_confident if options.only is None else is_confident & np.isin(names, options.only)


def compute_in_image_scores(points: FloatArray, width: int, height: int) -> FloatArray:
    """Return 1.0 for each of the (..., 2) `points` that lies in the image, and 0.0 for the others."""
    x = points[..., 0]
    y = points[..., 1]
    return ((x >= 0) & (x <= width) & (y >= 0) & (y <= height)).astype(np.float64)


@cache
def warn_once(message: str) -> None:
    """Log `message` as a warning, the first time in this process."""
    logging.getLogger("lookonce").warning("%s", message)


def warn_if_output_is_full(
    model_name: str, scores: FloatArray, capacity: int, threshold: float, hint: str = ""
) -> None:
    """Warn if all `capacity` rows of a fixed-length output reach `threshold`, since more objects might have."""
    if np.count_nonzero((scores >= threshold) & (scores > 0)) >= capacity:
        message = f"{model_name} has a limit of {capacity} objects in an image, and one image reaches it"
        warn_once(f"{message}, so some may be missing. {hint}".strip())


def get_mask_box(mask: Mask) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of `mask`."""
    y_slice, x_slice = mask.window
    return x_slice.start, y_slice.start, x_slice.stop, y_slice.stop


def upsample_mask(logits: Array, scale: FloatArray, width: int, height: int) -> Mask | None:
    """Return the mask where bilinearly upsampled `logits` are positive, or None if it is empty.

    Only the region that can contain the mask is resampled.

    Args:
        logits: A (rows, columns) low-resolution map whose top left corner is that of the image.
        scale: The cells of `logits` for each image pixel, in x and y.
        width: The image width.
        height: The image height.
    """
    column_count, row_count = np.ceil(scale * (width, height)).astype(int) + 1
    low_resolution_mask = Mask.from_array(logits[:row_count, :column_count] > 0)
    if not low_resolution_mask.crop.size:
        return None
    box = np.add(get_mask_box(low_resolution_mask), (-1, -1, 1, 1)) / np.tile(scale, 2) + (0, 0, 1, 1)
    mask = upsample_mask_in_box(clip_boxes(box, width, height).astype(int).tolist(), logits, scale, (width, height))
    return mask if mask.crop.size else None


def upsample_mask_in_box(
    box: list[int], logits: Array, scale: FloatArray, image_size: tuple[int, int], origin: FloatArray | float = 0
) -> Mask:
    """Return the mask where bilinearly upsampled `logits` are positive inside `box`.

    Args:
        box: Left, top, right and bottom in the image.
        logits: A (rows, columns) low-resolution map.
        scale: The cells of `logits` for each image pixel, in x and y.
        image_size: The image width and height.
        origin: The position of the image's top left corner in `logits`.
    """
    left, top, right, bottom = box
    if right <= left or bottom <= top:
        return Mask.from_array(np.zeros((0, 0), bool), size=image_size)
    crop = np.empty((bottom - top, right - left), bool)
    for band, band_to_logits in _iterate_bands(crop, scale, origin + scale * (left, top)):
        np.greater(band_to_logits.crop(logits, band.shape[1], band.shape[0], replicate_border=True), 0, out=band)
    return Mask.from_array(crop, left, top, image_size)


def upsample_argmax(probabilities: Array, scale: FloatArray, width: int, height: int) -> Array:
    """Return the (height, width) argmax of (classes, rows, columns) `probabilities` after bilinear upsampling."""
    label_map = np.zeros((height, width), np.uint16)
    for band, band_to_cells in _iterate_bands(label_map, scale, np.zeros(2)):
        max_probabilities = np.zeros(band.shape, np.float32)
        for label, class_probabilities in enumerate(probabilities):
            upsampled = band_to_cells.crop(class_probabilities, band.shape[1], band.shape[0], replicate_border=True)
            np.putmask(band, upsampled > max_probabilities, label)
            np.maximum(max_probabilities, upsampled, out=max_probabilities)
    return label_map


def _iterate_bands(output: Array, scale: FloatArray, origin: FloatArray) -> Iterator[tuple[Array, Affine]]:
    """Yield horizontal bands of `output`, each with the map from its pixels to the low-resolution cells."""
    band_height = max(1, _MAX_BAND_PIXELS // output.shape[1])
    for top in range(0, len(output), band_height):
        offset = origin + scale * (0.5, top + 0.5) - 0.5
        yield output[top : top + band_height], Affine(np.column_stack([np.diag(scale), offset]))
