"""Preprocessing that model families share, such as resizing with the Pillow filters that they were trained on."""

import math

import cv2
import numpy as np
from PIL import Image

from lookonce.geometry.arrays import ImageArray, ImageSource, LazyImage
from lookonce.registry.specs import PreprocessSpec

#: The support of Pillow's widest filter (Lanczos), in output pixels.
_MAX_FILTER_RADIUS = 3


def materialize_image(image: ImageSource) -> ImageArray:
    """Return `image` as an RGB array, converting it if it is a `LazyImage`."""
    return image.to_rgb() if isinstance(image, LazyImage) else image


def resize_with_pillow(
    image: ImageArray, width: int, height: int, interpolation: str = "bilinear", box: tuple[float, ...] | None = None
) -> ImageArray:
    """Resize an image, or a region of it, with antialiasing.

    Args:
        image: A (height, width, 3) uint8 RGB array.
        width: The output width.
        height: The output height.
        interpolation: The name of a Pillow filter, such as "bilinear" or "bicubic".
        box: The region to resize: left, top, right, bottom. The default is the full image.

    Returns:
        A (height, width, 3) uint8 RGB array.
    """
    left, top, right, bottom = box or (0, 0, image.shape[1], image.shape[0])
    scale = max((right - left) / width, (bottom - top) / height, 1)
    radius = math.ceil(_MAX_FILTER_RADIUS * scale) + 1
    x_offset = max(0, int(left) - radius)
    y_offset = max(0, int(top) - radius)
    # Pillow stores four bytes for each pixel, and shares a buffer in that layout without copying it.
    region = cv2.cvtColor(image[y_offset : int(bottom) + radius, x_offset : int(right) + radius], cv2.COLOR_RGB2RGBA)
    pil_image = Image.frombuffer("RGBX", region.shape[1::-1], region, "raw", "RGBX", 0, 1)
    region_box = (left - x_offset, top - y_offset, right - x_offset, bottom - y_offset)
    pil_image = pil_image.resize((width, height), Image.Resampling[interpolation.upper()], region_box)
    return cv2.cvtColor(np.asarray(pil_image), cv2.COLOR_RGBA2RGB)


def resize_and_center_crop(image: ImageArray, size: int, preprocess: PreprocessSpec) -> ImageArray:
    """Return the (size, size, 3) result of timm's resize followed by its center crop. Only the crop is computed."""
    height, width = image.shape[:2]
    resized_short_side = math.floor(size / preprocess.crop)
    spans = []
    for length in (width, height):
        resized_length = (
            resized_short_side if preprocess.stretch else int(resized_short_side * length / min(width, height))
        )
        offset = round((resized_length - size) / 2)
        spans.append((offset * length / resized_length, (offset + size) * length / resized_length))
    (left, right), (top, bottom) = spans
    return resize_with_pillow(image, size, size, preprocess.interpolation, (left, top, right, bottom))
