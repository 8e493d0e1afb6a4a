"""Head pose estimation, by fitting MediaPipe's canonical face to a face mesh."""

import math

import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.structures.canonical_face import CANONICAL_FACE_INDICES, CANONICAL_FACE_POINTS, CANONICAL_FACE_WEIGHTS

#: The number of points in a face mesh without the irises, which come last.
MESH_POINT_COUNT = 468

_CANONICAL_CENTROID = CANONICAL_FACE_WEIGHTS @ CANONICAL_FACE_POINTS
_CANONICAL_OFFSETS = CANONICAL_FACE_POINTS - _CANONICAL_CENTROID
_WEIGHTED_CANONICAL_OFFSETS = _CANONICAL_OFFSETS * CANONICAL_FACE_WEIGHTS[:, None]
_CANONICAL_VARIANCE = float((_WEIGHTED_CANONICAL_OFFSETS * _CANONICAL_OFFSETS).sum())

#: The camera model is MediaPipe's.
_VERTICAL_FOV_DEGREES = 63
#: The height of the image plane at a distance of 1.
_IMAGE_PLANE_HEIGHT = 2 * math.tan(math.radians(_VERTICAL_FOV_DEGREES) / 2)
#: From camera space in centimeters to the convention of `points_3d`.
_CAMERA_TO_METRIC = (0.01, -0.01, -0.01)


def estimate_face_geometry(points: FloatArray, width: int, height: int) -> tuple[FloatArray, FloatArray]:
    """Estimate the position and the rotation of a head relative to the camera.

    Args:
        points: The (K, 3) face mesh in pixels.
        width: The width of the image.
        height: The height of the image.

    Returns:
        The (4, 4) transform from the canonical face to camera space, and the (K, 3) mesh in meters relative to the
        center of the head. The camera is at the origin and looks along -z, with y up and centimeters as the unit. The
        metric mesh has y down and z away from the camera, like all 3D points.
    """
    pixel_size = _IMAGE_PLANE_HEIGHT / height
    rays = (points - (width / 2, height / 2, 0)) * (pixel_size, -pixel_size, 0) - (0, 0, 1)
    relative_depths = (points[:, 2:] - points[:MESH_POINT_COUNT, 2].mean()) * pixel_size
    unscaled_points = rays * (relative_depths + 1)

    # MediaPipe fits three times, but its first scale cancels out and its last is 1.
    scale, rotation = _fit_similarity(unscaled_points[CANONICAL_FACE_INDICES])
    camera_points = unscaled_points / scale
    translation = CANONICAL_FACE_WEIGHTS @ camera_points[CANONICAL_FACE_INDICES] - rotation @ _CANONICAL_CENTROID
    matrix = np.eye(4)
    matrix[:3, :3] = rotation
    matrix[:3, 3] = translation
    return matrix, (camera_points - translation) * _CAMERA_TO_METRIC


def _fit_similarity(points: FloatArray) -> tuple[float, FloatArray]:
    """Return the weighted least-squares scale and rotation from the canonical face to `points` (Umeyama 1991)."""
    u, singular_values, vh = np.linalg.svd(points.T @ _WEIGHTED_CANONICAL_OFFSETS)
    rotation = u @ vh
    if np.linalg.det(rotation) < 0:  # A reflection.
        singular_values[2] *= -1
        rotation = (u * (1, 1, -1)) @ vh
    return float(singular_values.sum()) / _CANONICAL_VARIANCE, rotation
