"""Rotated boxes, in two formats.

- Corners: (N, 4, 2), in clockwise or counterclockwise order. They may form any simple quadrilateral.
- cxcywhr: (N, 5) center x, center y, width, height and clockwise rotation in radians.
"""

import numpy as np

from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import MIN_UNION_AREA, box_intersection_area, points_to_boxes

#: Pairs clipped per vectorized step. Each pair needs a few kilobytes.
_CLIP_BLOCK_SIZE = 512
_CORNER_SIGNS = np.array([(1, 1), (1, -1), (-1, -1), (-1, 1)])
#: A quadrilateral as two triangles, each padded to four vertices.
_TRIANGLE_VERTICES = ([0, 1, 2, 2], [0, 2, 3, 3])
_MIN_DETERMINANT = 1e-12


def cxcywhr_to_corners(boxes: FloatArray) -> FloatArray:
    """Convert (N, 5) cxcywhr boxes to (N, 4, 2) corners."""
    cos = np.cos(boxes[:, 4])
    sin = np.sin(boxes[:, 4])
    unit_axes = np.stack([np.stack([cos, sin], 1), np.stack([-sin, cos], 1)], 1)
    half_axes = unit_axes * boxes[:, 2:4, None] / 2
    return boxes[:, None, :2] + _CORNER_SIGNS @ half_axes


def compute_probiou(boxes1: FloatArray, boxes2: FloatArray) -> FloatArray:
    """Return the (N, M) ProbIoU (Llerena et al. 2021) of N cxcywhr `boxes1` with M `boxes2`.

    Each box is modeled as the Gaussian with its mean and covariance. ProbIoU is 1 minus their Hellinger distance.
    """
    var_x, var_y, cov_xy = (_compute_covariances(boxes1)[:, :, None] + _compute_covariances(boxes2)[:, None]) / 2
    dx = boxes1[:, None, 0] - boxes2[:, 0]
    dy = boxes1[:, None, 1] - boxes2[:, 1]
    determinant = np.maximum(var_x * var_y - cov_xy**2, _MIN_DETERMINANT)
    # The square root of the determinant of one box's covariance is its area / 12.
    area_products = np.outer(boxes1[:, 2] * boxes1[:, 3], boxes2[:, 2] * boxes2[:, 3])
    mean_determinant = np.maximum(np.abs(area_products) / 144, _MIN_DETERMINANT)
    mahalanobis_term = (var_y * dx**2 + var_x * dy**2 - 2 * cov_xy * dx * dy) / (8 * determinant)
    bhattacharyya_distance = mahalanobis_term + np.log(determinant / mean_determinant) / 2
    return 1 - np.sqrt(-np.expm1(-np.maximum(bhattacharyya_distance, 0)))


def _compute_covariances(boxes: FloatArray) -> FloatArray:
    """Return (3, N): the variance of x, the variance of y and their covariance, uniformly over each cxcywhr box."""
    var_width, var_height = boxes[:, 2:4].T ** 2 / 12
    cos = np.cos(boxes[:, 4])
    sin = np.sin(boxes[:, 4])
    var_x = var_width * cos**2 + var_height * sin**2
    var_y = var_width * sin**2 + var_height * cos**2
    return np.stack([var_x, var_y, (var_width - var_height) * cos * sin])


def rotated_box_area(corners: FloatArray) -> FloatArray:
    """Return the (N,) areas of (N, K, 2) polygons."""
    return np.abs(_compute_signed_areas(corners))


def rotated_box_iou(corners1: FloatArray, corners2: FloatArray) -> FloatArray:
    """Return the exact (N, M) IoU of N `corners1` with M `corners2`."""
    ious = np.zeros((len(corners1), len(corners2)))
    rows, columns = np.nonzero(box_intersection_area(points_to_boxes(corners1), points_to_boxes(corners2)))
    ious[rows, columns] = paired_rotated_box_iou(corners1[rows], corners2[columns])
    return ious


def paired_rotated_box_iou(corners1: FloatArray, corners2: FloatArray) -> FloatArray:
    """Return the exact (N,) element-wise IoU."""
    intersection = np.zeros(len(corners1))
    for start in range(0, len(corners1), _CLIP_BLOCK_SIZE):
        block = slice(start, start + _CLIP_BLOCK_SIZE)
        intersection[block] = _compute_intersection_areas(corners1[block], corners2[block])
    # Clipping to a degenerate quadrilateral removes nothing, so the result is bounded by that area.
    intersection = np.minimum(intersection, rotated_box_area(corners2))
    union = rotated_box_area(corners1) + rotated_box_area(corners2) - intersection
    return intersection / np.maximum(union, MIN_UNION_AREA)


def _compute_intersection_areas(corners1: FloatArray, corners2: FloatArray) -> FloatArray:
    origins = corners2[:, :1]  # coordinates near zero keep their precision
    polygons = corners1 - origins
    quadrilaterals = corners2 - origins
    # Clipping needs a convex polygon, so clip to two triangles. In a concave quadrilateral their signs differ.
    signed_areas = np.zeros(len(polygons))
    for vertices in _TRIANGLE_VERTICES:
        triangles = quadrilaterals[:, vertices]
        clipped_areas = rotated_box_area(_clip_polygons(polygons, triangles))
        signed_areas += np.sign(_compute_signed_areas(triangles)) * clipped_areas
    return np.abs(signed_areas)


def _cross(vectors1: FloatArray, vectors2: FloatArray) -> FloatArray:
    return vectors1[..., 0] * vectors2[..., 1] - vectors1[..., 1] * vectors2[..., 0]


def _compute_signed_areas(polygons: FloatArray) -> FloatArray:
    return _cross(polygons, np.roll(polygons, -1, axis=1)).sum(axis=1) / 2


def _clip_polygons(polygons: FloatArray, convex_polygons: FloatArray) -> FloatArray:
    """Clip each of the (N, K, 2) `polygons` to its (N, 4, 2) convex polygon, as in Sutherland-Hodgman.

    A vertex outside an edge is moved onto that edge's line, where it adds no area, so the batch stays rectangular.
    """
    orientation = np.sign(_compute_signed_areas(convex_polygons))[:, None]
    for edge_index in range(4):
        edge_start = convex_polygons[:, edge_index, None]
        edge = convex_polygons[:, (edge_index + 1) % 4, None] - edge_start
        distances = orientation * _cross(edge, polygons - edge_start)  # negative outside
        next_distances = np.roll(distances, -1, axis=1)
        crosses_edge = (distances < 0) != (next_distances < 0)
        fractions = np.divide(distances, distances - next_distances, out=np.zeros_like(distances), where=crosses_edge)
        crossings = polygons + fractions[..., None] * (np.roll(polygons, -1, axis=1) - polygons)
        vertices = np.where(distances[..., None] < 0, edge_start, polygons)
        interleaved = np.stack([vertices, np.where(crosses_edge[..., None], crossings, vertices)], axis=2)
        polygons = interleaved.reshape(len(convex_polygons), 2 * polygons.shape[1], 2)
    return polygons
