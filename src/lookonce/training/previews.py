"""Images that illustrate a run in its report."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lookonce.generation.image_grid import make_image_grid
from lookonce.geometry.arrays import ImageArray
from lookonce.structures.found import Found
from lookonce.visualization.annotator import annotate_image

GRID_COLUMNS = 10
#: Smaller images are enlarged by an integer factor to about this many pixels.
_GRID_CELL_SIZE = 96


class Preview(NamedTuple):
    """An RGB image with a title and a caption."""

    title: str
    caption: str
    image: ImageArray


def make_preview_grid(*groups: Sequence[ImageArray] | ImageArray) -> ImageArray:
    """Tile groups of RGB images of one size. Groups of equal length, up to `GRID_COLUMNS`, get one row each."""
    images = np.concatenate([np.stack(list(group)) for group in groups])
    return make_image_grid(enlarge_images(images, _GRID_CELL_SIZE), min(GRID_COLUMNS, len(groups[0])))


def enlarge_images(images: ImageArray, max_size: int) -> ImageArray:
    """Repeat the pixels of (..., H, W, 3) `images` as often as fits in `max_size`. Larger images keep their size."""
    factor = max(max_size // max(images.shape[-3:-1]), 1)
    return images.repeat(factor, axis=-3).repeat(factor, axis=-2)


def draw_ground_truth(image: ImageArray, names: Sequence[str], **columns: Any) -> ImageArray:
    """Draw annotations without scores on `image`. `columns` are further arguments of `Found`, such as `boxes`."""
    height, width = image.shape[:2]
    all_columns: dict[str, Any] = {"names": names, "scores": [np.nan] * len(names), **columns}
    return annotate_image(image, Found(width=width, height=height, **all_columns))
