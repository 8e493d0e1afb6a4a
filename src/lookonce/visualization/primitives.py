"""The color palette, and anti-aliased lines and points at subpixel coordinates."""

import math

import cv2
import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageArray

#: 8-bit RGB.
type Color = tuple[int, int, int]

#: Every color is light enough for dark text, and adjacent colors differ in hue.
PALETTE: tuple[Color, ...] = (
    (64, 224, 170),
    (255, 196, 61),
    (96, 190, 255),
    (255, 128, 160),
    (186, 230, 74),
    (196, 160, 255),
    (255, 150, 84),
    (90, 226, 236),
    (244, 150, 240),
    (238, 232, 120),
    (150, 168, 255),
)
WHITE: Color = (255, 255, 255)
SHADOW: Color = (24, 26, 32)

#: The geometric mean of the width and height of an image whose line scale is 1.
_REFERENCE_IMAGE_SIZE = 620
_MIN_LINE_SCALE = 0.6
#: OpenCV takes subpixel coordinates as fixed-point integers.
_FRACTION_BITS = 4
_FIXED_POINT_SCALE = 2**_FRACTION_BITS
_MAX_FIXED_POINT_VALUE = 2**28


def get_palette_color(number: int) -> Color:
    """Return the color of a one-based track id or class id. The palette repeats."""
    return PALETTE[(number - 1) % len(PALETTE)]


def compute_line_scale(canvas: ImageArray) -> float:
    """Return the scale factor of lines and text on `canvas`, which is 1 at about 720x540."""
    return max(_MIN_LINE_SCALE, math.sqrt(canvas.shape[0] * canvas.shape[1]) / _REFERENCE_IMAGE_SIZE)


def draw_polylines(canvas: ImageArray, paths: FloatArray, color: Color, width: float, *, closed: bool = False) -> None:
    """Draw (paths, points, 2) `paths` on `canvas` in place, with a line `width` of at least 1 pixel."""
    thickness = max(1, round(width))
    cv2.polylines(canvas, list(_to_fixed_point(paths)), closed, color, thickness, cv2.LINE_AA, _FRACTION_BITS)


def draw_points(canvas: ImageArray, points: FloatArray, color: Color, radius: float) -> None:
    """Draw (N, 2) `points` on `canvas` in place, as filled circles with a `radius` in pixels."""
    for center in _to_fixed_point(points).tolist():
        cv2.circle(canvas, center, round(radius * _FIXED_POINT_SCALE), color, cv2.FILLED, cv2.LINE_AA, _FRACTION_BITS)


def _to_fixed_point(points: FloatArray) -> Array:
    """Convert continuous coordinates to OpenCV's, whose origin is the center of the first pixel."""
    scaled = (points - 0.5) * _FIXED_POINT_SCALE
    return np.clip(scaled, -_MAX_FIXED_POINT_VALUE, _MAX_FIXED_POINT_VALUE).round().astype(np.int32)
