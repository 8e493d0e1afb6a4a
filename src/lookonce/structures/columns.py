"""The storage and validation of a result. `Found` adds indexing and conversions."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from lookonce.errors import UsageError
from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.structures.skeletons import Skeleton


class ColumnSpec(NamedTuple):
    dtype: type
    #: The shape of one row, with None for the number of points.
    row_shape: tuple[int | None, ...]


COLUMN_SPECS = {
    "names": ColumnSpec(str, ()),
    "scores": ColumnSpec(float, ()),
    "boxes": ColumnSpec(float, (4,)),
    "ids": ColumnSpec(int, ()),
    "points": ColumnSpec(float, (None, 2)),
    "point_scores": ColumnSpec(float, (None,)),
    "points_3d": ColumnSpec(float, (None, 3)),
    "corners": ColumnSpec(float, (4, 2)),
    "masks": ColumnSpec(object, ()),
    "owners": ColumnSpec(int, ()),
}
#: The name of each column in a `Row`, which is also its key in a result line.
ROW_KEYS = {
    "names": "name",
    "scores": "score",
    "boxes": "box",
    "ids": "id",
    "points": "points",
    "point_scores": "point_scores",
    "points_3d": "points_3d",
    "corners": "corners",
    "masks": "mask",
    "owners": "owner",
}
REQUIRED_COLUMNS = ("names", "scores", "boxes")
POINT_COLUMNS = ("points", "point_scores", "points_3d")
#: Fields that `replace` can change without validating the other fields again.
_INDEPENDENT_FIELDS = {*COLUMN_SPECS, "readings", "model"} - {"names"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultColumns:
    """Read-only columns with one row per instance. N is the number of rows, and K the longest skeleton's length."""

    width: int
    """The width of the image in pixels."""
    height: int
    """The height of the image in pixels."""
    names: Array
    """(N,) class names."""
    scores: FloatArray
    """(N,) confidence scores from 0 to 1. NaN for ground truth."""
    boxes: FloatArray
    """(N, 4) boxes as x1, y1, x2, y2."""
    ids: IntArray | None = None
    """(N,) track ids, from 1."""
    points: FloatArray | None = None
    """(N, K, 2) keypoints. Where classes have different skeletons, the shorter ones are padded with NaN."""
    point_scores: FloatArray | None = None
    """(N, K) keypoint visibility, which is 0 for a point outside the image."""
    points_3d: FloatArray | None = None
    """(N, K, 3) keypoints in meters from the instance's center: x right, y down, z away from the camera."""
    corners: FloatArray | None = None
    """(N, 4, 2) corners of rotated boxes."""
    masks: Array | None = None
    """(N,) objects, each a `Mask` or None."""
    owners: IntArray | None = None
    """(N,) the parent row's index for a part, such as the person of a hand."""
    readings: Mapping[str, Array] = field(default_factory=dict)
    """Attribute columns by name, such as "side" or "blendshapes"."""
    skeletons: Mapping[str, Skeleton] = field(default_factory=dict)
    """The skeleton of each class that has keypoints."""
    model: str | None = None
    """The versioned name of the model that produced the result."""

    def __post_init__(self) -> None:
        self._validate_fields(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # unpickled arrays are writeable

    def __len__(self) -> int:
        return len(self.names)

    @property
    def columns(self) -> dict[str, Array]:
        """The columns that are not None, by name, without `readings`."""
        return {name: column for name in COLUMN_SPECS if (column := getattr(self, name)) is not None}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with the fields in `changes` replaced.

        Raises:
            UsageError: If a new column has the wrong shape.
        """
        if not changes.keys() <= _INDEPENDENT_FIELDS:
            return replace(self, **changes)
        # This runs several times per frame, so only the changed fields are validated.
        result = object.__new__(type(self))
        vars(result).update(vars(self), **changes)
        result._validate_fields(changes)
        return result

    def _validate_fields(self, field_names: Container[str]) -> None:
        """Check the shapes of the columns in `field_names`, and store them as read-only arrays."""
        fields = vars(self)  # written directly, because the dataclass is frozen
        row_count = len(self.names)
        point_count = max(map(len, self.skeletons.values())) if self.skeletons else 0
        for name, dtype, row_shape in _get_column_layouts(point_count):
            values = fields[name] if name in field_names else None
            if values is None:
                continue
            column = np.fromiter(values, object, len(values)) if dtype is object else np.asarray(values, dtype)
            shape = (row_count, *row_shape)
            if column.shape != shape and (row_count or column.size):
                raise UsageError(f"{name} should have the shape {shape}, not {column.shape}")
            fields[name] = _set_read_only(column.reshape(shape))

        attributes = dict(self.readings)
        if "readings" in field_names:
            for name, column in attributes.items():
                if len(column) != row_count:
                    raise UsageError(f"{name} should have {row_count} rows, not {len(column)}")
                attributes[name] = _set_read_only(np.asarray(column).view())
        fields["readings"] = attributes


@cache
def _get_column_layouts(point_count: int) -> list[tuple[str, type, tuple[int, ...]]]:
    return [
        (name, dtype, tuple(size or point_count for size in row_shape))
        for name, (dtype, row_shape) in COLUMN_SPECS.items()
    ]


def _set_read_only(view: Array) -> Array:
    view.setflags(write=False)
    return view
