"""Converts masks to polygons with few enough vertices to edit by hand."""

import cv2
import numpy as np

from lookonce.geometry.arrays import IntArray
from lookonce.geometry.masks import Mask
from lookonce.server.schemas.annotation import PolygonList

#: Contours pass through pixel centers. At twice the resolution, they follow the pixel edges.
_UPSAMPLING_FACTOR = 2
#: The simplification tolerance is the square root of the largest area over this, and at least the minimum, in
#: upsampled pixels.
_TOLERANCE_DIVISOR = 200
_MIN_TOLERANCE = 1.5
#: A contour is dropped as noise if the largest one has more than this many times its area.
_MAX_AREA_RATIO = 500
#: The column of the parent contour in OpenCV's hierarchy.
_PARENT_COLUMN = 3


def trace_mask_polygons(mask: Mask) -> PolygonList:
    """Return one polygon for each connected component of `mask`, in image coordinates.

    A hole is joined to its component by a bridge of zero width.
    """
    if not mask.area:
        return []
    upsampled = mask.crop.view(np.uint8).repeat(_UPSAMPLING_FACTOR, axis=0).repeat(_UPSAMPLING_FACTOR, axis=1)
    contours, hierarchy = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    parent_indices = hierarchy[0, :, _PARENT_COLUMN].tolist()
    areas = [cv2.contourArea(contour) for contour in contours]
    largest_area = max(areas)
    tolerance = max(_MIN_TOLERANCE, largest_area**0.5 / _TOLERANCE_DIVISOR)

    rings = {}
    for index, contour in enumerate(contours):
        vertices = cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0]
        if len(vertices) >= 3 and areas[index] >= largest_area / _MAX_AREA_RATIO:
            rings[index] = (vertices + 1) // _UPSAMPLING_FACTOR + (mask.left, mask.top)
    polygons = {index: ring for index, ring in rings.items() if parent_indices[index] < 0}
    for index, ring in rings.items():
        parent_index = parent_indices[index]
        if parent_index in polygons:
            polygons[parent_index] = _bridge_hole(polygons[parent_index], ring)
    return [polygon.tolist() for polygon in polygons.values()]


def _bridge_hole(exterior: IntArray, hole: IntArray) -> IntArray:
    """Splice `hole` into `exterior` at their closest pair of vertices. Both have shape (n, 2)."""
    distances = np.linalg.norm(exterior[:, None] - hole, axis=2)
    exterior_index, hole_index = np.unravel_index(distances.argmin(), distances.shape)
    return np.concatenate(
        [exterior[: exterior_index + 1], hole[hole_index:], hole[: hole_index + 1], exterior[exterior_index:]]
    )
