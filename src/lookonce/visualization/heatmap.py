"""Heat map overlays."""

import cv2
import numpy as np

from lookonce.geometry.arrays import FloatArray, ImageArray

_MAX_OPACITY = 0.75


def draw_heatmap(canvas: ImageArray, heatmap: FloatArray) -> None:
    """Blend a heat map over `canvas` in place: transparent at 0, red at 0.5 and yellow at 1.

    Args:
        canvas: An (H, W, 3) uint8 RGB image.
        heatmap: A 2-D array of any size, which is stretched over the image. An array of another shape is ignored,
            because a saved result can hold anything in its `heat` attribute.
    """
    if heatmap.ndim != 2 or not heatmap.size:
        return
    values = np.nan_to_num(heatmap).clip(0, 1).astype(np.float32)
    colors = np.dstack([np.ones_like(values), (2 * values - 1).clip(0, 1), np.zeros_like(values)])
    opacity = np.dstack([(2 * values).clip(0, 1) * _MAX_OPACITY] * 3)
    transparency = _resize_to_canvas(1 - opacity, canvas)
    premultiplied_colors = _resize_to_canvas(colors * opacity, canvas)
    canvas[:] = cv2.add(cv2.multiply(canvas, transparency, scale=1 / 255), premultiplied_colors)


def _resize_to_canvas(values: FloatArray, canvas: ImageArray) -> ImageArray:
    """Convert values from 0 to 1 to uint8, at the size of `canvas`."""
    height, width = canvas.shape[:2]
    return cv2.resize((255 * values).round().astype(np.uint8), (width, height))
