"""Geometric transforms of a result, applied to every column that holds coordinates."""

from typing import Any

import numpy as np

from lookonce.geometry.masks import Mask
from lookonce.structures.found import Found

_XY_COLUMNS = ("points", "corners")
#: Mirroring both the camera and the canonical face keeps a face's `matrix` a rigid transform.
_MATRIX_MIRROR_SIGNS = np.outer((-1, 1, 1, 1), (-1, 1, 1, 1))


def mirror_result(result: Found) -> Found:
    """Flip all coordinates horizontally. Point names are not swapped: the subject's left eye is still `left_eye`."""
    offset = (result.width, 0)
    changes: dict[str, Any] = {"boxes": result.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + offset * 2}
    for name in _XY_COLUMNS:
        if (coordinates := getattr(result, name)) is not None:
            changes[name] = coordinates * (-1, 1) + offset
    if result.points_3d is not None:
        changes["points_3d"] = result.points_3d * (-1, 1, 1)
    if result.masks is not None:
        changes["masks"] = [mask and mask.flip_horizontal() for mask in result.masks]

    attributes = dict(result.readings)
    if "matrix" in attributes:
        attributes["matrix"] = attributes["matrix"] * _MATRIX_MIRROR_SIGNS + 0.0  # adding 0.0 turns -0.0 into 0.0
    if "heat" in attributes:
        attributes["heat"] = attributes["heat"][..., ::-1]
    return result.replace(**changes, readings=attributes)


def translate_result(result: Found, left: int, top: int, width: int, height: int) -> Found:
    """Map the `result` of the window at (`left`, `top`) into the full image of `width` x `height`.

    A face's `matrix` assumes that the optical axis passes through the window's center, so it becomes unknown.
    """
    if (left, top, width, height) == (0, 0, result.width, result.height):
        return result
    offset = (left, top)
    changes: dict[str, Any] = {"boxes": result.boxes + offset * 2}
    for name in _XY_COLUMNS:
        if (coordinates := getattr(result, name)) is not None:
            changes[name] = np.add(coordinates, offset)
    if result.masks is not None:
        changes["masks"] = [
            mask and Mask.from_array(mask.crop, mask.left + left, mask.top + top, (width, height))
            for mask in result.masks
        ]
    if "matrix" in result.readings:
        changes["readings"] = {**result.readings, "matrix": np.full((len(result), 4, 4), np.nan)}
    return result.replace(width=width, height=height, **changes)
