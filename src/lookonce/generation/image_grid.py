"""Tiling of equally sized images into one."""

import math
from collections.abc import Sequence

import numpy as np

from lookonce.geometry.arrays import ImageArray

#: The width in pixels of the white border between neighboring images.
_PADDING = 2


def make_image_grid(images: Sequence[ImageArray] | ImageArray, columns: int | None = None) -> ImageArray:
    """Arrange `images` in row-major order on a white background.

    Args:
        images: One or more uint8 images of the same shape, (height, width) or (height, width, channels).
        columns: The maximum number of columns. By default the grid is as square as possible.

    Returns:
        A uint8 image with the same channels.
    """
    column_count = min(columns or math.ceil(math.sqrt(len(images))), len(images))
    row_count = math.ceil(len(images) / column_count)
    height, width, *channels = images[0].shape
    cell_height = height + _PADDING
    cell_width = width + _PADDING
    grid_shape = (row_count * cell_height - _PADDING, column_count * cell_width - _PADDING, *channels)
    grid = np.full(grid_shape, 255, np.uint8)
    for index, image in enumerate(images):
        row, column = divmod(index, column_count)
        top = row * cell_height
        left = column * cell_width
        grid[top : top + height, left : left + width] = image
    return grid
