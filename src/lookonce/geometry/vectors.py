"""Norms, directions and angles of vectors."""

import math

import numpy as np

from lookonce.geometry.arrays import FloatArray


def compute_norms(vectors: FloatArray) -> FloatArray:
    """Return the Euclidean norms along the last axis. On small arrays this is 3 times faster than `np.linalg.norm`."""
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def compute_angle(start: FloatArray, vertex: FloatArray, end: FloatArray) -> FloatArray:
    """Return the angle at `vertex` between `start` and `end`, for points of shape (..., D).

    Returns:
        Degrees from 0 (folded) to 180 (straight), or NaN where `vertex` coincides with `start` or `end`.
    """
    to_start = start - vertex
    to_end = end - vertex
    with np.errstate(invalid="ignore"):
        cosine = np.einsum("...i,...i", to_start, to_end) / (compute_norms(to_start) * compute_norms(to_end))
    cosine = np.maximum(cosine, -1)
    cosine = np.minimum(cosine, 1)
    return np.degrees(np.arccos(cosine))


def compute_direction(start: FloatArray, end: FloatArray) -> float:
    """Return the direction from the 2D point `start` to `end`, in radians clockwise from the x axis."""
    return math.atan2(end[1] - start[1], end[0] - start[0])


def make_rotation_matrix(angle: float) -> FloatArray:
    """Return the (2, 2) matrix for which `points @ matrix` rotates clockwise on screen by `angle` radians."""
    cos = math.cos(angle)
    sin = math.sin(angle)
    return np.array([[cos, sin], [-sin, cos]])
