"""Data augmentation. One affine transform is sampled per image, and applied to the image and to all its labels."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

import cv2
import numpy as np

from lookonce.geometry.affine import Affine
from lookonce.geometry.arrays import Array, FloatArray, ImageArray
from lookonce.geometry.vectors import make_rotation_matrix
from lookonce.structures.skeletons import Skeleton

#: Names whose meaning a horizontal flip changes: directions, single letters, and "l_" or "_r" affixes.
_CHIRAL_NAME_PATTERN = re.compile(r"left|right|clockwise|^[^\W\d]$|^[lr][\W_]|[\W_][lr]$", re.IGNORECASE)
#: The maximum offset of a crop's center from its focus point, as a fraction of the crop size.
_MAX_FOCUS_OFFSET = 0.3


@dataclass(frozen=True)
class RandomAffineCrop:
    """A distribution of square crops. Every sampled transform maps crop coordinates to image coordinates.

    Attributes:
        crop_size: The side of the output, in pixels.
        max_scale: The maximum factor of enlargement and of reduction.
        max_aspect_ratio: The maximum factor by which the aspect ratio changes.
        max_rotation_degrees: The maximum rotation in either direction.
        flip: Whether half of the crops are flipped horizontally.
    """

    crop_size: int
    max_scale: float = 1.3
    max_aspect_ratio: float = 1.1
    max_rotation_degrees: float = 0.0
    flip: bool = False

    def sample_transform(
        self, rng: np.random.Generator, center: FloatArray, image_size: FloatArray | None = None
    ) -> Affine:
        """Sample a crop around `center`.

        Args:
            rng: The source of randomness.
            center: The x and y of the crop's center in the image.
            image_size: The width and height of the image. If set, the crop is shifted to stay inside the image, so its
                edges often coincide with those of the image.
        """
        scale, aspect_ratio = np.power((self.max_scale, self.max_aspect_ratio), rng.uniform(-1, 1, 2)).tolist()
        x_sign = -1 if self.flip and rng.random() < 0.5 else 1
        axis_scales = np.array([scale * aspect_ratio**0.5, scale / aspect_ratio**0.5])
        angle = math.radians(rng.uniform(-self.max_rotation_degrees, self.max_rotation_degrees))
        linear = make_rotation_matrix(angle) * axis_scales * (x_sign, 1)
        if image_size is not None:
            max_offset = np.abs(image_size - axis_scales * self.crop_size) / 2
            center = np.clip(center, image_size / 2 - max_offset, image_size / 2 + max_offset)
        translation = center - linear @ (self.crop_size / 2, self.crop_size / 2)
        return Affine(np.column_stack([linear, translation]))

    def sample_transform_in_image(
        self, rng: np.random.Generator, image_size: FloatArray, focus_point: FloatArray | None = None
    ) -> Affine:
        """Sample a crop near `focus_point` (x, y), or anywhere in an image of `image_size` (width, height)."""
        if focus_point is None:
            center: FloatArray = rng.uniform(0, image_size)
        else:
            center = focus_point + rng.uniform(-_MAX_FOCUS_OFFSET, _MAX_FOCUS_OFFSET, 2) * self.crop_size
        return self.sample_transform(rng, center, image_size)

    def warp_array(
        self, array: Array, transform: Affine, *, nearest: bool = False, replicate_border: bool = False
    ) -> Array:
        """Extract a crop from an image or a mask.

        Args:
            array: An (H, W) or (H, W, C) array.
            transform: The map from the crop to `array`.
            nearest: Whether to use nearest-neighbor interpolation, which label maps need, instead of bilinear.
            replicate_border: Whether to repeat the edges of `array` outside it, instead of filling with 0.
        """
        matrix = transform.matrix.copy()
        matrix[:, 2] = transform.transform_points(np.array([0.5, 0.5])) - 0.5  # OpenCV's origin is a pixel center
        interpolation = cv2.INTER_NEAREST if nearest else cv2.INTER_LINEAR
        return cv2.warpAffine(
            array,
            matrix,
            (self.crop_size, self.crop_size),
            flags=interpolation | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT,
        )


def is_flipped(transform: Affine) -> bool:
    """Return whether `transform` includes a reflection, which is when its determinant is negative."""
    (xx, xy, _), (yx, yy, _) = transform.matrix.tolist()
    return bool(xx * yy < xy * yx)


def jitter_colors(rng: np.random.Generator, image: ImageArray) -> ImageArray:
    """Randomize the gain, gamma and offset of `image`. Hue changes little, because it may distinguish classes."""
    channel_gains = np.exp(rng.uniform(-0.2, 0.2) + rng.uniform(-0.05, 0.05, 3))
    gamma = math.exp(rng.uniform(-0.25, 0.25))
    offset = rng.uniform(-0.04, 0.04)
    levels = np.linspace(0, 1, 256)[:, None] ** gamma * channel_gains + offset
    lookup_table = (levels.clip(0, 1) * 255 + 0.5).astype(np.uint8)
    return cv2.LUT(image, lookup_table[None])


def is_flip_safe(classes: Collection[str], skeleton: Skeleton | None = None) -> bool:
    """Return whether a horizontal flip preserves the labels.

    It does not for letters, for the ten digits, for classes that are named after a side, and for skeletons that have
    no flip pairs or a sided keypoint without a pair.
    """
    if any(map(_CHIRAL_NAME_PATTERN.search, classes)) or set(classes) == set("0123456789"):
        return False
    if skeleton is None:
        return True
    unpaired_names = [name for index, name in enumerate(skeleton.points) if skeleton.flip_indices[index] == index]
    return bool(skeleton.pairs) and not any(map(_CHIRAL_NAME_PATTERN.search, unpaired_names))
