"""Attributes: the named columns in `Found.readings`, which only some models produce.

An attribute is an array with one entry per row.

- Numbers and arrays of numbers are float64, with NaN for unknown.
- Strings and booleans have dtype object, with None for unknown.
- A set of named numbers is a structured array of float64 fields.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lookonce.geometry.arrays import Array
from lookonce.structures.skeletons import HAND

#: The names of three points, with the vertex in the middle.
type Joint = tuple[str, ...]

#: A point with a lower score is occluded or outside the image.
VISIBILITY_THRESHOLD = 0.5
FINGERS = ("thumb", "index", "middle", "ring", "pinky")


def _add_side_suffixes(*names: str) -> list[str]:
    return [name + side for name in names for side in ("Left", "Right")]


#: In the order of the network's output, spelled as in MediaPipe and ARKit.
BLENDSHAPES = (
    "_neutral",
    *_add_side_suffixes("browDown"),
    "browInnerUp",
    *_add_side_suffixes("browOuterUp"),
    "cheekPuff",
    *_add_side_suffixes("cheekSquint"),
    *_add_side_suffixes("eyeBlink", "eyeLookDown", "eyeLookIn", "eyeLookOut", "eyeLookUp", "eyeSquint", "eyeWide"),
    *("jawForward", "jawLeft", "jawOpen", "jawRight", "mouthClose"),
    *_add_side_suffixes("mouthDimple", "mouthFrown"),
    *("mouthFunnel", "mouthLeft"),
    *_add_side_suffixes("mouthLowerDown", "mouthPress"),
    *("mouthPucker", "mouthRight", "mouthRollLower", "mouthRollUpper", "mouthShrugLower", "mouthShrugUpper"),
    *_add_side_suffixes("mouthSmile", "mouthStretch", "mouthUpperUp", "noseSneer"),
)


def _make_joints(chains: Iterable[Sequence[str]]) -> dict[str, Joint]:
    """Return a joint for each interior point of each chain of point names."""
    return {chain[index]: tuple(chain[index - 1 : index + 2]) for chain in chains for index in range(1, len(chain) - 1)}


def _make_bilateral_joints(*chains: Sequence[str]) -> dict[str, Joint]:
    return _make_joints([f"{side}_{name}" for name in chain] for side in ("left", "right") for chain in chains)


BODY_JOINTS = _make_bilateral_joints(("wrist", "elbow", "shoulder", "hip", "knee", "ankle"))
#: Wrists and ankles are not in the `angles` attribute: the points beyond them are the least reliable, and COCO's 17
#: keypoints lack them.
EXTREMITY_JOINTS = _make_bilateral_joints(("elbow", "wrist", "index"), ("knee", "ankle", "foot_index"))
FINGER_JOINTS = _make_joints(("wrist", *HAND.points[start : start + 4]) for start in range(1, len(HAND), 4))


def _make_structured_dtype(names: Iterable[str]) -> np.dtype[Any]:
    return np.dtype([(name, np.float64) for name in names])


#: The dtype of each numeric attribute, so that a result with no rows has the same columns as any other.
ATTRIBUTE_DTYPES: dict[str, np.dtype[Any]] = {
    **dict.fromkeys(("yaw", "pitch", "roll", "fingers"), np.dtype(np.float64)),
    "angles": _make_structured_dtype(BODY_JOINTS),
    "finger_angles": _make_structured_dtype(FINGER_JOINTS),
    "matrix": np.dtype((np.float64, (4, 4))),
    "blendshapes": _make_structured_dtype(BLENDSHAPES),
}


def to_unstructured(column: Array) -> Array:
    """Convert a structured column to a (rows, fields) float array."""
    return np.ascontiguousarray(column).view(np.float64).reshape(len(column), len(column.dtype.names or ()))


def make_attribute_column(name: str, values: Sequence[Any]) -> Array:
    """Build the column of attribute `name` from one JSON value per row, with None for unknown."""
    known_values = [value for value in values if value is not None]
    if not known_values:
        dtype = ATTRIBUTE_DTYPES.get(name)
        if dtype is None:
            return np.full(len(values), None)
        return np.full((len(values), *dtype.shape), np.nan, dtype.base)
    if all(isinstance(value, dict) for value in known_values):
        keys = list(dict.fromkeys(key for value in known_values for key in value))
        table = np.array([[(value or {}).get(key) for key in keys] for value in values], np.float64)
        return table.view(_make_structured_dtype(keys))[:, 0]
    if any(isinstance(value, str | bool) for value in known_values):
        return np.fromiter(values, object, len(values))
    unknown_value = np.full(np.shape(known_values[0]), np.nan)
    return np.array([unknown_value if value is None else value for value in values], np.float64)


def get_attribute_value(name: str, column: Array, index: int) -> Any:
    """Return row `index` of the attribute `name` as a Python scalar, a dict of named numbers, an array or None."""
    value = column[index]
    if isinstance(value, np.void):
        numbers = value.item()
        is_known = any(number == number for number in numbers)  # NaN differs from itself
        return dict(zip(value.dtype.names or (), numbers, strict=True)) if is_known else None
    if isinstance(value, np.ndarray) and name in ATTRIBUTE_DTYPES and np.isnan(value).all():
        return None
    return value.item() if isinstance(value, np.generic) else value
