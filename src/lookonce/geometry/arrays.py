"""Array type aliases, and the interface of images that are not yet RGB arrays."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type FloatArray = NDArray[np.floating[Any]]
type IntArray = NDArray[np.integer[Any]]
#: An upright RGB image of shape (height, width, 3) and dtype uint8.
type ImageArray = NDArray[Any]


class LazyImage(ABC):
    """An image in its decoder's pixel format. Crops and thumbnails are sampled without converting all of it to RGB."""

    #: The (height, width, 3) shape of the RGB image.
    shape: tuple[int, int, int]
    nbytes: int

    @abstractmethod
    def to_rgb(self) -> ImageArray:
        """Convert the full image."""

    @abstractmethod
    def warp_affine(self, matrix: FloatArray, width: int, height: int, *, replicate_border: bool) -> ImageArray:
        """Return the equivalent of `Affine(matrix).crop` with these arguments on `self.to_rgb()`."""

    @abstractmethod
    def resize(self, width: int, height: int) -> ImageArray:
        """Return the equivalent of the image from `resize_image(self.to_rgb(), width, height)`."""

    @abstractmethod
    def to_gray(self, step: int) -> Array:
        """Return the luma of every `step`th pixel in both dimensions."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as an RGB array."""
        return np.asarray, (self.to_rgb(),)


#: What `Affine.crop`, `resize_image` and `letterbox_image` sample from.
type ImageSource = ImageArray | LazyImage


def sigmoid(logits: FloatArray) -> FloatArray:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)
