"""`rotation_degrees`: a network runs on the rotated image, and its results are mapped back to the original."""

import math
from dataclasses import replace

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.affine import Affine, Roi
from lookonce.geometry.arrays import Array, FloatArray
from lookonce.geometry.boxes import points_to_boxes
from lookonce.geometry.vectors import make_rotation_matrix
from lookonce.mediapipe.image import Image, convert_to_rgb
from lookonce.mediapipe.tasks.options import ImageProcessingOptions
from lookonce.models.landmarks.cascade import LandmarkInstance, map_points_to_image, rotate_to_image_axes


class RotatedImage:
    """A task's input. Each `unrotate_*` method maps from the coordinates of `rotated` to those of `original`.

    Attributes:
        original: The RGB image as it was passed.
        original_size: Its (width, height).
        rotated: The RGB image for the network. Without a rotation it is `original` itself.
    """

    def __init__(self, image: Image, options: ImageProcessingOptions | None) -> None:
        degrees = options.rotation_degrees if options else 0
        if degrees % 90:
            raise UsageError("Expected rotation to be a multiple of 90°.")
        if options and options.region_of_interest:
            raise UsageError("This task doesn't support region-of-interest.")
        self._angle = -math.radians(degrees % 360)
        self.original = convert_to_rgb(image)
        self.original_size = (self.original.shape[1], self.original.shape[0])
        self.rotated = self.original
        if self._angle:
            rotation = make_rotation_matrix(self._angle).round().T
            rotated_size = np.abs(rotation @ self.original_size)
            translation = (self.original_size - rotation @ rotated_size) / 2
            self._rotated_to_original = Affine(np.column_stack([rotation, translation]))
            width, height = rotated_size.astype(int).tolist()
            self.rotated = self._rotated_to_original.crop(self.original, width, height, replicate_border=True)

    def unrotate_points(self, points: FloatArray) -> FloatArray:
        return self._rotated_to_original.transform_points(points) if self._angle else points

    def unrotate_boxes(self, boxes: FloatArray) -> FloatArray:
        return points_to_boxes(self.unrotate_points(boxes.reshape(-1, 2, 2))) if self._angle else boxes

    def unrotate_mask(self, mask: Array) -> Array:
        if not self._angle:
            return mask
        return self._rotated_to_original.inverse().crop(mask, *self.original_size, replicate_border=True)

    def unrotate_instance(self, instance: LandmarkInstance) -> LandmarkInstance:
        """Map the points, the world points and the crop angle. The mask stays in the coordinates of `rotated`."""
        if not self._angle:
            return instance
        world_points = instance.world_points
        if world_points is not None:
            world_points = rotate_to_image_axes(world_points, Roi(0, 0, 1, 1, self._angle))
        return replace(
            instance,
            points=map_points_to_image(instance.points, self._rotated_to_original),
            world_points=world_points,
            crop_angle=instance.crop_angle + self._angle,
        )
