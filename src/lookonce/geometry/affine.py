"""Affine transforms between a network's input and the image that it was sampled from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, ImageArray, ImageSource, LazyImage


@dataclass(frozen=True, eq=False)
class Affine:
    """Maps continuous coordinates in a crop to coordinates in its source image.

    Attributes:
        matrix: The (2, 3) transform.
    """

    matrix: FloatArray

    @classmethod
    def from_scale(cls, scale_x: float, scale_y: float) -> Affine:
        return cls(np.array([[scale_x, 0.0, 0.0], [0.0, scale_y, 0.0]]))

    def inverse(self) -> Affine:
        return Affine(np.asarray(cv2.invertAffineTransform(self.matrix), np.float64))

    def transform_points(self, points: FloatArray) -> FloatArray:
        """Transform points of shape (..., 2)."""
        return points @ self.matrix[:, :2].T + self.matrix[:, 2]

    def transform_boxes(self, boxes: FloatArray) -> FloatArray:
        """Transform xyxy boxes of shape (N, 4). The transform must neither rotate nor mirror."""
        return self.transform_points(boxes.reshape(-1, 2, 2)).reshape(-1, 4)

    def crop(self, image: ImageSource, width: int, height: int, *, replicate_border: bool = False) -> Array:
        """Sample a crop of `width` x `height` pixels from `image` with bilinear interpolation.

        Pixel (x, y) of the crop is the image's pixel at index `transform_points((x, y))`, with no half-pixel offset
        and no anti-aliasing. MediaPipe feeds its networks this way, and other sampling moves their landmarks.

        Args:
            image: The source image, or any (H, W) or (H, W, C) map.
            width: Width of the crop in pixels.
            height: Height of the crop in pixels.
            replicate_border: Replicate the border outside the image instead of filling with zeros.
        """
        if isinstance(image, LazyImage):
            return image.warp_affine(self.matrix, width, height, replicate_border=replicate_border)
        border_mode = cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image, self.matrix, (width, height), flags=flags, borderMode=border_mode)


class Roi(NamedTuple):
    """A region of interest centered at (`x`, `y`) and rotated clockwise by `angle` radians, in image pixels."""

    x: float
    y: float
    width: float
    height: float
    angle: float = 0.0

    def to_affine(self, crop_size: int) -> Affine:
        """Return the transform from a square crop of this region, `crop_size` pixels wide, to the image."""
        cos = math.cos(self.angle)
        sin = math.sin(self.angle)
        # The top edge and the left edge of the region, as vectors in the image.
        top_x = cos * self.width
        top_y = sin * self.width
        left_x = -sin * self.height
        left_y = cos * self.height
        origin_x = self.x - (top_x + left_x) / 2
        origin_y = self.y - (top_y + left_y) / 2
        matrix = [[top_x / crop_size, left_x / crop_size, origin_x], [top_y / crop_size, left_y / crop_size, origin_y]]
        return Affine(np.array(matrix))

    def to_square(self, scale: float, upward_shift: float = 0.0) -> Roi:
        """Return a square region with the same rotation.

        Args:
            scale: The side of the square, as a multiple of the region's longer side.
            upward_shift: How far the center shifts towards the region's own top edge, as a fraction of its height.
        """
        size = max(self.width, self.height) * scale
        offset = upward_shift * self.height
        center_x = self.x + math.sin(self.angle) * offset
        center_y = self.y - math.cos(self.angle) * offset
        return Roi(center_x, center_y, size, size, self.angle)

    def compute_iou(self, other: Roi) -> float:
        """Return the IoU with `other`, ignoring both rotations."""
        overlap_x = min(self.width, other.width, (self.width + other.width) / 2 - abs(self.x - other.x))
        overlap_y = min(self.height, other.height, (self.height + other.height) / 2 - abs(self.y - other.y))
        intersection = max(overlap_x, 0) * max(overlap_y, 0)
        return intersection / (self.width * self.height + other.width * other.height - intersection)

    def compute_misalignment(self, other: Roi) -> float:
        """Estimate how far landmarks move between crops of this region and of `other`, in crop widths."""
        translation = math.hypot(self.x - other.x, self.y - other.y) / self.width
        rotation = math.remainder(self.angle - other.angle, math.tau)
        log_scale = math.log(other.width / self.width)
        # Landmarks lie about a quarter of the crop's width from its center.
        return math.hypot(translation, rotation / 4, log_scale / 4)


def box_to_roi(box: FloatArray, angle: float) -> Roi:
    """Return the region with the center and size of the xyxy `box`, rotated by `angle` radians."""
    x1, y1, x2, y2 = box.tolist()
    return Roi((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, angle)


def resize_image(image: ImageSource, width: int, height: int) -> tuple[ImageArray, Affine]:
    """Resize `image` to `width` x `height` without preserving its aspect ratio.

    Returns:
        The resized image, and the transform from it to `image`.
    """
    image_height, image_width = image.shape[:2]
    input_to_image = Affine.from_scale(image_width / width, image_height / height)
    if isinstance(image, LazyImage):
        return image.resize(width, height), input_to_image
    if image_width > 2 * width or image_height > 2 * height:
        # Two bilinear passes take 16 samples per pixel, which limits aliasing at a cost independent of the image size.
        image = cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR), input_to_image


def letterbox_image(image: ImageSource, size: int, *, multiple: int = 1, fill: int = 0) -> tuple[ImageArray, Affine]:
    """Resize `image` with its aspect ratio preserved, then pad it on the right and at the bottom.

    Args:
        image: The source image.
        size: The longer side after resizing, in pixels.
        multiple: Both sides are padded to a multiple of this.
        fill: The gray level of the padding.

    Returns:
        The padded image, and the transform from it to `image`.
    """
    scale = size / max(image.shape[:2])
    width = max(1, round(image.shape[1] * scale))
    height = max(1, round(image.shape[0] * scale))
    resized, input_to_image = resize_image(image, width, height)
    pad_bottom = -height % multiple
    pad_right = -width % multiple
    padded = cv2.copyMakeBorder(resized, 0, pad_bottom, 0, pad_right, cv2.BORDER_CONSTANT, value=(fill,) * 3)
    return padded, input_to_image
