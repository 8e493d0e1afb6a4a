"""Filling boxes with the colors around them. No output pixel depends on a redacted pixel."""

import cv2
import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageArray
from lookonce.geometry.boxes import box_area, expand_boxes, round_boxes_outward

#: Colors come from a margin of this fraction of the box's size, plus one pixel.
_CONTEXT_MARGIN = 0.125
#: The context is subsampled until the box's shorter side has about this many pixels.
_SAMPLE_SIZE = 64
#: The context is averaged on a square grid with this many cells on each side.
_GRID_SIZE = 10
_BLUR_SIGMA_CELLS = 2.0
#: The gray level of cells that are far from any visible pixel, and its weight in every cell.
_FALLBACK_GRAY = 128
_FALLBACK_WEIGHT = 1e-5


def redact_boxes(image: ImageArray, boxes: FloatArray) -> ImageArray:
    """Replace the content of each box with a smooth blend of its surroundings.

    Args:
        image: (height, width, 3) uint8. It is not modified.
        boxes: (N, 4): x1, y1, x2, y2 in pixels. They may extend beyond the image.

    Returns:
        A redacted copy, or `image` itself if there are no boxes.
    """
    if not len(boxes):
        return image
    height, width = image.shape[:2]
    pixel_boxes = round_boxes_outward(boxes, width, height)
    expanded_boxes = expand_boxes(boxes, _CONTEXT_MARGIN) + np.array([-1, -1, 1, 1])
    context_boxes = round_boxes_outward(expanded_boxes, width, height)
    visible_mask = np.ones((height, width), bool)
    for left, top, right, bottom in pixel_boxes.tolist():
        visible_mask[top:bottom, left:right] = False

    output = np.array(image, order="C")
    # The largest boxes are filled last, so that no patch is visible inside another.
    for index in np.argsort(box_area(pixel_boxes.astype(np.float64)), kind="stable"):
        left, top, right, bottom = pixel_boxes[index].tolist()
        box_width = right - left
        box_height = bottom - top
        if box_width <= 0 or box_height <= 0:
            continue
        stride = max(1, min(box_width, box_height) // _SAMPLE_SIZE)
        context_left, context_top, context_right, context_bottom = context_boxes[index].tolist()
        context = np.s_[context_top:context_bottom:stride, context_left:context_right:stride]
        inner_cells = _compute_color_grid(image[context], visible_mask[context])[1:-1, 1:-1]
        output[top:bottom, left:right] = cv2.resize(inner_cells, (box_width, box_height), interpolation=cv2.INTER_CUBIC)
    return output


def _compute_color_grid(image: ImageArray, visible_mask: Array) -> ImageArray:
    """Return a coarse grid of the mean visible color near each cell, by normalized convolution."""
    colors_and_weights = np.dstack([image * visible_mask[..., None], visible_mask]).astype(np.float32)
    cells = cv2.resize(colors_and_weights, (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA)
    kernel_size = 2 * _GRID_SIZE - 1
    cells = cv2.GaussianBlur(cells, (kernel_size, kernel_size), _BLUR_SIGMA_CELLS, borderType=cv2.BORDER_CONSTANT)
    color_sums = cells[..., :3] + _FALLBACK_GRAY * _FALLBACK_WEIGHT
    weights = cells[..., 3:] + _FALLBACK_WEIGHT
    return (color_sums / weights).round().astype(np.uint8)
