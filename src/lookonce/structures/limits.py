"""Limits on the values in label and result files.

Each limit is well above real use. Beyond it, arithmetic would overflow or a few bytes would allocate gigabytes.
A check raises ValueError, to which each reader adds the file and line.
"""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lookonce.geometry.arrays import Array
from lookonce.geometry.masks import Mask
from lookonce.structures.skeletons import Skeleton

#: For coordinates and image sides. Whole-slide scans reach a few hundred thousand pixels.
MAX_COORDINATE = 10_000_000
#: Masks are stored densely, so their images may be no larger than the largest image that lookonce decodes.
MAX_MASK_PIXELS = 250_000_000
MAX_KEYPOINTS = 2000
#: For frame numbers and for seconds, which may be Unix time.
MAX_TIMESTAMP = 10**10

#: The exceptions that Python raises when parsed data does not have the structure of its format.
MALFORMED_DATA_ERRORS = (ValueError, TypeError, KeyError, IndexError, AttributeError, OverflowError, RecursionError)

_TYPE_DESCRIPTIONS = {str: "a string", int: "an integer", float: "a number", bool: "true or false"}


def describe_malformed_data(error: Exception, expected: str) -> str:
    """Describe one of `MALFORMED_DATA_ERRORS`, raised while JSON text was parsed as `expected`, such as "a result"."""
    if isinstance(error, json.JSONDecodeError):
        return f"not a complete JSON object ({error.msg})"
    cause = f"it has no {error}" if type(error) is KeyError else error
    return f"not {expected}: {cause}"


def get_optional_field[T: (str, int, float, bool)](
    json_object: Mapping[str, Any], key: str, value_type: type[T]
) -> T | None:
    """Return `json_object[key]` as `value_type`, or None if it is missing or null. A number may be quoted.

    Raises:
        ValueError: If the value has another type, or its magnitude exceeds `MAX_TIMESTAMP`.
    """
    value = json_object.get(key)
    if value is None:
        return None
    try:
        if value_type is str:
            is_valid = isinstance(value, str | int)
        else:
            value = float(value)
            is_valid = abs(value) <= MAX_TIMESTAMP and value_type(value) == value
    except TypeError, ValueError:
        is_valid = False
    if not is_valid:
        expected = _TYPE_DESCRIPTIONS[value_type]
        limit = f" with a magnitude of at most {MAX_TIMESTAMP:,}" if value_type in (int, float) else ""
        raise ValueError(f"{key} must be {expected}{limit}, got {reprlib.repr(json_object[key])}")
    return value_type(value)


def exceeds_coordinate_limit(coordinates: Array) -> bool:
    """Return whether any magnitude exceeds `MAX_COORDINATE`. NaN does not."""
    return bool(np.count_nonzero(np.abs(coordinates) > MAX_COORDINATE))


def check_image_size(width: int, height: int) -> None:
    if not (0 <= width <= MAX_COORDINATE and 0 <= height <= MAX_COORDINATE):
        raise ValueError(f"the image width and height must be from 0 to {MAX_COORDINATE:,}, got {width:g}x{height:g}")


def check_mask_size(width: int, height: int) -> None:
    check_image_size(width, height)
    if width * height > MAX_MASK_PIXELS:
        raise ValueError(f"a mask of {width}x{height} is over the limit of {MAX_MASK_PIXELS:,} pixels")


def parse_coco_mask(rle: Mapping[str, Any], image_size: tuple[int, int]) -> Mask:
    """Decode COCO's `{size, counts}` for an image of `image_size` (width, height), which is (0, 0) if unknown."""
    height, width = map(int, rle["size"])
    if all(image_size) and (width, height) != image_size:
        raise ValueError(f"its mask is {width}x{height}, but the image is {image_size[0]}x{image_size[1]}")
    check_mask_size(width, height)
    counts = rle["counts"]
    has_oversized_run = isinstance(counts, list) and max(counts, default=0) > width * height
    if not (width and height) or has_oversized_run:
        raise ValueError(f"the runs of a mask do not add up to its size of {width}x{height}")
    return Mask.from_coco([height, width], counts)


def check_point_count(count: int) -> None:
    if not 0 < count <= MAX_KEYPOINTS:
        raise ValueError(f"a skeleton must have 1 to {MAX_KEYPOINTS:,} points, got {count:,}")


def validate_skeleton(skeleton: Skeleton) -> Skeleton:
    """Return `skeleton` if its names are strings and its indices are in range."""
    check_point_count(len(skeleton))
    if not all(isinstance(name, str) for name in (skeleton.name, *skeleton.points)):
        raise ValueError("the names of a skeleton and of its points must be strings")
    if not all(0 <= index < len(skeleton) for pair in (*skeleton.edges, *skeleton.pairs) for index in pair):
        raise ValueError(f"the skeleton {skeleton.name} has an edge or a flip pair whose index is out of range")
    return skeleton
