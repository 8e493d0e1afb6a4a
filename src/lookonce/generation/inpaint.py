"""The geometry of inpainting: the crop that the model sees, its resolution, and pasting the result back."""

import math

import cv2
import numpy as np
from PIL import Image

from lookonce.geometry.arrays import Array, ImageArray

#: The side of the crop as a multiple of the mask's longer side.
_CONTEXT_SCALE = 2

#: The rows and the columns of a crop.
type CropSlices = tuple[slice, slice]


def compute_working_size(width: int, height: int, native_size: tuple[int, int], multiple: int) -> tuple[int, int]:
    """Return a (width, height) with this aspect ratio and about the area of `native_size`, rounded to `multiple`."""
    native_width, native_height = native_size
    scale = math.sqrt(native_width * native_height / (width * height)) / multiple
    return max(1, round(width * scale)) * multiple, max(1, round(height * scale)) * multiple


def compute_mask_crop(mask: Array, min_size: int) -> CropSlices:
    """Return a square crop around the boolean `mask`, shifted and then clipped to fit the image.

    Inpainting a crop preserves the detail of a small object in a large image.
    """
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    crop_size = max(min_size, _CONTEXT_SCALE * max(width, height))
    rows = _center_slice(top + height // 2, crop_size, mask.shape[0])
    columns = _center_slice(left + width // 2, crop_size, mask.shape[1])
    return rows, columns


def resize_mask_to_latent_grid(mask: Array, size: tuple[int, int], cell_size: int) -> Image.Image:
    """Resize the boolean `mask` to `size` (width, height), filling every latent cell that it touches.

    A pipeline samples one pixel in each cell of `cell_size` pixels, and would otherwise miss thin regions.
    """
    width, height = size
    latent_size = (width // cell_size, height // cell_size)
    coverage = Image.fromarray(mask.astype(np.float32)).resize(latent_size, Image.Resampling.BILINEAR)
    latent_mask = np.asarray(coverage) > 0
    return Image.fromarray(latent_mask.repeat(cell_size, axis=0).repeat(cell_size, axis=1)).convert("L")


def resize_lanczos(image: ImageArray, size: tuple[int, int]) -> ImageArray:
    """Resize `image` to `size` (width, height) with Pillow's Lanczos filter."""
    return np.asarray(Image.fromarray(image).resize(size, Image.Resampling.LANCZOS))


def paste_inpainted_crop(image: ImageArray, mask: Array, crop: CropSlices, inpainted_crop: ImageArray) -> ImageArray:
    """Return a copy of `image` whose masked pixels come from `inpainted_crop`, which is resized to fit `crop`."""
    crop_mask = mask[crop]
    height, width = crop_mask.shape
    result = image.copy()
    result[crop][crop_mask] = resize_lanczos(inpainted_crop, (width, height))[crop_mask]
    return result


def _center_slice(center: int, length: int, axis_length: int) -> slice:
    start = max(0, min(center - length // 2, axis_length - length))
    return slice(start, min(start + length, axis_length))
