"""Image sampling with MediaPipe's rounding of coordinates to 1/32 pixel.

The rounding changes a pixel by one or two gray levels, which can move a low-confidence instance by 1% of the frame.
"""

from functools import cache, lru_cache

import cv2
import numpy as np

from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, ImageSource, LazyImage

type _RemapTables = tuple[Array, Array]

#: Fixed-point coordinates are 16-bit integers, so each side of the source image must be shorter than this.
_MAX_IMAGE_SIZE = 2**15 - 1
_SUBPIXEL_STEPS = 32
#: `cv2.warpPerspective` accumulates coordinates in blocks of this many columns.
_WARP_BLOCK_WIDTH = 64


class FixedPointAffine(Affine):
    """An affine map whose `crop` rounds the source coordinates as MediaPipe does."""

    def crop(self, image: ImageSource, width: int, height: int, *, replicate_border: bool = False) -> Array:
        if isinstance(image, LazyImage) or max(image.shape) >= _MAX_IMAGE_SIZE:
            return super().crop(image, width, height, replicate_border=replicate_border)
        border_mode = cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT
        return cv2.remap(image, *self._get_remap_tables(width, height), cv2.INTER_LINEAR, borderMode=border_mode)

    def _get_remap_tables(self, width: int, height: int) -> _RemapTables:
        return _convert_to_fixed_point(cv2.transform(_get_pixel_grid(width, height), self.matrix))


class FullImageAffine(FixedPointAffine):
    """The variant for a full image, where the map recurs and many coordinates are ties between two steps."""

    def _get_remap_tables(self, width: int, height: int) -> _RemapTables:
        crop_corners = np.array([[0, height], [0, 0], [width, 0], [width, height]], np.float32)
        image_corners = self.transform_points(crop_corners).astype(np.float32)
        return _compute_perspective_tables(image_corners.tobytes(), crop_corners.tobytes(), width, height)


def resize_fixed_point(image: ImageSource, width: int, height: int) -> Array:
    """Resize `image` to `width` and `height`. The result differs from `FullImageAffine`'s only in rounding ties."""
    x_scale = image.shape[1] / width
    y_scale = image.shape[0] / height
    if isinstance(image, LazyImage) or max(image.shape) >= _MAX_IMAGE_SIZE:
        return Affine.from_scale(x_scale, y_scale).crop(image, width, height, replicate_border=True)
    tables = _compute_resize_tables(x_scale, y_scale, width, height)
    return cv2.remap(image, *tables, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


@lru_cache(maxsize=8)
def _compute_resize_tables(x_scale: float, y_scale: float, width: int, height: int) -> _RemapTables:
    return _convert_to_fixed_point((_get_pixel_grid(width, height) * (x_scale, y_scale)).astype(np.float32))


@lru_cache(maxsize=8)
def _compute_perspective_tables(image_corners: bytes, crop_corners: bytes, width: int, height: int) -> _RemapTables:
    """Ties round as in MediaPipe only with the arithmetic of `cv2.warpPerspective`. Corners are hashable bytes."""
    source = np.frombuffer(image_corners, np.float32).reshape(4, 2)
    target = np.frombuffer(crop_corners, np.float32).reshape(4, 2)
    matrix = cv2.invert(cv2.getPerspectiveTransform(source, target))[1]
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    x_in_block = x % _WARP_BLOCK_WIDTH
    source_x, source_y, depth = (a * (x - x_in_block) + b * y + c + a * x_in_block for a, b, c in matrix)
    steps = np.rint(np.dstack([source_x, source_y]) * (_SUBPIXEL_STEPS / depth[..., None]))
    return _convert_to_fixed_point((steps / _SUBPIXEL_STEPS).astype(np.float32))


def _convert_to_fixed_point(coordinates: Array) -> _RemapTables:
    return cv2.convertMaps(coordinates, None, cv2.CV_16SC2)  # type: ignore[call-overload]


@cache
def _get_pixel_grid(width: int, height: int) -> Array:
    return np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
