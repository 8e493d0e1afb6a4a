"""Conversion between images and the tensors of generative networks: (n, channels, height, width), from -1 to 1."""

from collections.abc import Sequence

import numpy as np

from lookonce.geometry.arrays import Array, ImageArray
from lookonce.models.preprocessing import resize_with_pillow

#: The ITU-R BT.601 weights of red, green and blue.
_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)


def resize_to_input_shape(image: ImageArray, shape: Sequence[int], *, crop: bool = False) -> ImageArray:
    """Resize an RGB image to a network's (channels, height, width) `shape`, by stretching or with a center `crop`."""
    _, input_height, input_width = shape
    height, width = image.shape[:2]
    scale = min(width / input_width, height / input_height)
    left = max(width - input_width * scale, 0) / 2 if crop else 0
    top = max(height - input_height * scale, 0) / 2 if crop else 0
    return resize_with_pillow(image, input_width, input_height, "bicubic", (left, top, width - left, height - top))


def images_to_tensor(images: Sequence[ImageArray], channels: int) -> Array:
    """Stack RGB images of one size into a tensor with 1 or 3 `channels`, in channels-last memory layout."""
    values = np.stack(images).astype(np.float32)
    if channels == 1:
        values = values @ _LUMA_WEIGHTS
    return np.moveaxis(values / 127.5 - 1, -1, 1)


def tensor_to_images(tensor: Array) -> ImageArray:
    """Convert a tensor, with or without its batch axis, to uint8 RGB. A single channel is repeated."""
    values = np.moveaxis((np.clip(tensor, -1, 1) * 127.5 + 127.5).round().astype(np.uint8), -3, -1)
    return np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:-1], 3)))
