"""Conversions between polygons, masks and box corners."""

import math

import cv2
import numpy as np

from lookonce.errors import SourceError
from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.masks import Mask
from lookonce.media.images import validate_image_size
from lookonce.structures.found import Found, Row

#: Indexes an xyxy box to give its (4, 2) corners, clockwise from the top left.
BOX_CORNER_INDICES = np.array([[0, 1], [2, 1], [2, 3], [0, 3]])

#: Rasterization time grows with the perimeter, also outside the image. Coordinates are therefore limited to this
#: multiple of the longer image side, or to `_MIN_COORDINATE_LIMIT` pixels if that is more.
_MAX_COORDINATE_RATIO = 10
_MIN_COORDINATE_LIMIT = 10_000
_CIRCLE_VERTEX_COUNT = 64


def rasterize_polygons(annotations: Found) -> Found:
    """Return `annotations` with a mask for every row that has polygons. The masks equal those of pycocotools.

    Annotations without polygons or without an image size are returned unchanged.

    Raises:
        SourceError: If a polygon extends far outside the image, or the image is too large.
    """
    if "polygons" not in annotations.readings or not annotations.width:
        return annotations
    return annotations.replace(masks=[get_row_mask(row) for row in annotations])


def get_row_mask(row: Row) -> Mask | None:
    """Return the mask of `row`, or else its rasterized polygons, or else None."""
    if row.mask:
        return row.mask
    polygons = get_row_polygons(row)
    return polygons_to_mask(polygons, row.found.width, row.found.height) if polygons else None


def polygons_to_mask(polygons: list[FloatArray], width: int, height: int) -> Mask:
    """Rasterize the union of `polygons` as pycocotools does.

    Args:
        polygons: (N, 2) arrays of x, y in pixels. Polygons with fewer than three vertices are ignored.
        width: The image width in pixels.
        height: The image height in pixels.

    Raises:
        SourceError: If a polygon extends far outside the image, or the image is too large.
    """
    from hotcoco import mask as coco_mask

    validate_image_size(width, height)
    coordinate_limit = max(_MAX_COORDINATE_RATIO * max(width, height), _MIN_COORDINATE_LIMIT)
    if any(np.abs(polygon).max(initial=0) > coordinate_limit for polygon in polygons):
        raise SourceError(f"A polygon extends far outside its image of {width}x{height} pixels.")
    flat_polygons = [polygon.ravel().tolist() for polygon in polygons if len(polygon) >= 3]
    if not flat_polygons:
        return Mask.from_array(np.zeros((0, 0), bool), size=(width, height))
    rle = coco_mask.merge(coco_mask.frPyObjects(flat_polygons, height, width))
    return Mask.from_coco([height, width], rle["counts"].decode())


def get_row_polygons(row: Row) -> list[FloatArray] | None:
    """Return the (N, 2) polygons of `row`, or None if it has none."""
    return row["polygons"] if "polygons" in row.found.readings else None


def get_row_corners(row: Row) -> FloatArray:
    """Return the (4, 2) corners of the oriented box of `row`, or else those of its axis-aligned box."""
    if row.corners is not None and np.isfinite(row.corners).all():
        return row.corners
    return row.box[BOX_CORNER_INDICES]


def row_to_single_polygon(row: Row) -> FloatArray | None:
    """Return the polygons or mask of `row` as one (N, 2) polygon, or None if it has neither.

    Parts and holes are connected by zero-width edges, so the result rasterizes to the same mask.
    """
    polygons = get_row_polygons(row) or _trace_mask_contours(row.mask)
    if not polygons:
        return None
    if len(polygons) == 1:
        return polygons[0]
    start_vertex = polygons[0][:1]
    return np.concatenate([path for polygon in polygons for path in (polygon, polygon[:1], start_vertex)])


def create_unit_circle() -> FloatArray:
    """Return a (64, 2) polygon that approximates the circle of radius 1 around the origin."""
    angles = np.linspace(0, math.tau, _CIRCLE_VERTEX_COUNT, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)])


def _trace_mask_contours(mask: Mask | None) -> list[FloatArray]:
    """Return contours along pixel edges, not through pixel centers, so that rasterizing them restores `mask`."""
    if mask is None or not mask.area:
        return []
    upsampled_mask = mask.crop.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, _ = cv2.findContours(upsampled_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    polygons = []
    for contour in contours:
        vertices = (contour[:, 0] + 1) // 2 + (mask.left, mask.top)
        differs_from_previous = (vertices != np.roll(vertices, 1, axis=0)).any(axis=1)
        polygons.append(vertices[differs_from_previous].astype(float))
    return polygons
