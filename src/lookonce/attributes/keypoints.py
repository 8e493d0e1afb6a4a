"""The input of the attribute estimators, and the column builders that they share."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.vectors import compute_angle
from lookonce.structures.attributes import ATTRIBUTE_DTYPES, Joint
from lookonce.structures.skeletons import Skeleton


class Keypoints(NamedTuple):
    """The K keypoints of N instances that share a skeleton.

    Attributes:
        skeleton: The names of the keypoints.
        points: (N, K, 2) pixel coordinates.
        is_visible: (N, K), true for keypoints that are inside the image and not occluded.
        is_in_frame: (N, K), true for keypoints that are inside the image.
        points_3d: (N, K, 3) coordinates in meters, if the model predicts them.
    """

    skeleton: Skeleton
    points: FloatArray
    is_visible: Array
    is_in_frame: Array
    points_3d: FloatArray | None


@cache
def get_point_indices(skeleton: Skeleton, names: tuple[str, ...]) -> IntArray:
    """Return the index in `skeleton` of each of the point `names`."""
    return np.array([skeleton.index(name) for name in names])


def make_optional_column(values: Iterable[Any], valid_mask: Array) -> Array:
    """Return an object column of strings or booleans, with None where `valid_mask` is false."""
    pairs = zip(values, valid_mask.tolist(), strict=True)
    return np.array([value if is_valid else None for value, is_valid in pairs], object)


def compute_joint_angles(
    attribute_name: str, joints: Mapping[str, Joint], keypoints: Keypoints, coordinates: FloatArray
) -> dict[str, Array]:
    """Return the structured column `attribute_name`, with the angle of each of the `joints` in degrees.

    `coordinates` are the 2D or the 3D points of `keypoints`. An angle is NaN unless all its three points are visible.
    """
    point_names = sum(joints.values(), ())
    indices = get_point_indices(keypoints.skeleton, point_names).reshape(-1, 3).T  # (3, joints)
    degrees = compute_angle(*coordinates[:, indices].swapaxes(0, 1)).round(1)
    degrees[~keypoints.is_visible[:, indices].all(axis=1)] = np.nan
    return {attribute_name: np.ascontiguousarray(degrees).view(ATTRIBUTE_DTYPES[attribute_name])[:, 0]}
