"""`Found`, the result for one image, and `Row`, a view of one of its instances."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from lookonce.errors import UsageError, make_unknown_name_error
from lookonce.geometry.arrays import Array, FloatArray, IntArray
from lookonce.geometry.masks import Mask
from lookonce.geometry.vectors import compute_angle
from lookonce.structures.attributes import (
    BODY_JOINTS,
    EXTREMITY_JOINTS,
    FINGER_JOINTS,
    VISIBILITY_THRESHOLD,
    get_attribute_value,
    to_unstructured,
)
from lookonce.structures.columns import ROW_KEYS, ResultColumns
from lookonce.structures.limits import MALFORMED_DATA_ERRORS, describe_malformed_data
from lookonce.structures.serialization import decode_result, dump_json, encode_result, parse_json_object
from lookonce.structures.skeletons import HAND, Skeleton
from lookonce.structures.supervision import detections_to_fields, result_to_detections
from lookonce.structures.table import make_data_frame

#: A point outside the image has a score of exactly 0.
_MIN_IN_FRAME_SCORE = 1e-9


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Found(ResultColumns):
    """The predictions or annotations of one image, as read-only numpy columns with one row per instance.

    `found[0]` is a `Row`, `found["side"]` is a column, and any other numpy index gives a `Found` with those rows.
    Coordinates are pixels of the upright image. A column that does not apply is None. An unknown number is NaN, and an
    unknown id or owner is -1.
    """

    def counts(self) -> dict[str, int]:
        """Return the number of rows of each class, most frequent first."""
        return dict(Counter(self.names.tolist()).most_common())

    def to_json(self) -> str:
        """Serialize to a JSON object with the keys of a result line that describe the result, not the frame."""
        return dump_json(encode_result(self, map(dict, self)))

    @staticmethod
    def from_json(text: str | bytes) -> Found:
        """Parse the output of `to_json`, a line of a `.jsonl` results file, or the body of a `POST /find` response.

        Raises:
            UsageError: If `text` is not such an object.
        """
        try:
            return Found(**decode_result(parse_json_object(text)))
        except MALFORMED_DATA_ERRORS as error:
            raise UsageError(f"text is {describe_malformed_data(error, 'a result')}") from error

    def to_pandas(self) -> Any:
        """Convert to a `pandas.DataFrame` with one row per instance. `lo.to_pandas` converts a sequence of results."""
        return make_data_frame([(None, self)])

    def to_supervision(self, classes: Sequence[str] | Mapping[int, str] | None = None) -> Any:
        """Convert to `supervision.Detections`.

        Args:
            classes: Class names by `class_id`, such as `model.classes`. By default COCO's classes have their usual
                indices, and any other name gets a stable id derived from it.

        Raises:
            UsageError: If a row's name is not in `classes`.
        """
        return result_to_detections(self, classes)

    @staticmethod
    def from_supervision(
        detections: Any,
        size: tuple[int, int] | None = None,
        *,
        classes: Sequence[str] | Mapping[int, str] | None = None,
        model: str | None = None,
    ) -> Found:
        """Convert from `supervision.Detections`.

        Args:
            detections: The detections of one image.
            size: The (width, height) of the image. Required unless `detections` has masks.
            classes: Class names by `class_id`. Defaults to `detections.data["class_name"]`, or else the id as a string.
            model: The value of `model` in the result.

        Raises:
            UsageError: If `size` is missing or disagrees with the masks, or a `class_id` is not in `classes`.
        """
        return Found(**detections_to_fields(detections, size, classes), model=model)

    def __contains__(self, item: object) -> bool:
        """Test for a class name, as in `"person" in found`, or for a `Row`."""
        return item in (self.names.tolist() if isinstance(item, str) else list(self))

    def __iter__(self) -> Iterator[Row]:
        return (Row(self, index) for index in range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Row: ...
    @overload
    def __getitem__(self, key: str) -> Array: ...
    @overload
    def __getitem__(self, key: slice | Sequence[int] | Array) -> Found: ...
    def __getitem__(self, key: Any) -> Row | Array | Found:
        if isinstance(key, str):
            columns = self._get_all_columns()
            if key not in columns:
                raise make_unknown_name_error("column", key, columns)
            return columns[key]
        if isinstance(key, np.ndarray) and key.dtype.hasobject:
            # A boolean attribute such as `hands_up`, in which None selects nothing.
            if not all(isinstance(value, bool | np.bool_ | None) for value in key.flat):
                raise UsageError('Select rows by comparing an attribute with a value: found[found["facing"] == "left"]')
            key = key.astype(bool)
        indices = np.arange(len(self))[key]
        if isinstance(key, int | np.integer) and indices.ndim == 0:
            return Row(self, int(indices))
        if indices.ndim != 1:
            raise UsageError("Rows are selected by a slice, a list of indices, or a boolean mask of shape (N,).")
        return self._select_rows(indices)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Found):
            return NotImplemented
        columns = self._get_all_columns()
        other_columns = other._get_all_columns()
        return (
            (self.width, self.height, self.model) == (other.width, other.height, other.model)
            and self.skeletons == other.skeletons
            and columns.keys() == other_columns.keys()
            and all(_are_columns_equal(column, other_columns[name]) for name, column in columns.items())
        )

    def __repr__(self) -> str:
        summary = ", ".join(f"{count} {name}" for name, count in self.counts().items()) or "nothing"
        model = f" by {self.model}" if self.model else ""
        return f"<Found {summary} in {self.width}x{self.height}{model}>"

    def _get_all_columns(self) -> dict[str, Array]:
        return {**self.columns, **self.readings}

    def _select_rows(self, indices: IntArray) -> Found:
        columns = {name: column[indices] for name, column in self.columns.items()}
        if self.owners is not None:
            new_indices = np.full(len(self) + 1, -1)  # the extra last entry maps an owner of -1 to -1
            new_indices[indices] = np.arange(len(indices))
            columns["owners"] = new_indices[columns["owners"]]
        return self.replace(**columns, readings={name: column[indices] for name, column in self.readings.items()})


def _are_columns_equal(first: Array, second: Array) -> bool:
    if first.dtype.names:
        return first.dtype == second.dtype and _are_columns_equal(to_unstructured(first), to_unstructured(second))
    if first.dtype.hasobject:
        return first.tolist() == second.tolist()
    return np.array_equal(first, second, equal_nan=first.dtype.kind == second.dtype.kind == "f")


@dataclass(frozen=True, eq=False, repr=False)
class Row:
    """A view of one instance of a `Found`. A property that does not apply is None, and `row["side"]` is an attribute.

    Attributes:
        found: The result that the row belongs to.
        index: The row's index in `found`.
    """

    found: Found
    index: int

    @property
    def name(self) -> str:
        """The class name."""
        return str(self.found.names[self.index])

    @property
    def score(self) -> float:
        """The confidence score, from 0 to 1."""
        return float(self.found.scores[self.index])

    @property
    def box(self) -> FloatArray:
        """The (4,) box as x1, y1, x2, y2."""
        return self.found.boxes[self.index]

    @property
    def id(self) -> int | None:
        """The track id."""
        return self._get_optional_int(self.found.ids)

    @property
    def owner(self) -> int | None:
        """The index of the parent row, for a part such as a hand."""
        return self._get_optional_int(self.found.owners)

    @property
    def skeleton(self) -> Skeleton | None:
        """The names and connections of the keypoints."""
        return self.found.skeletons.get(self.name)

    @property
    def points(self) -> FloatArray | None:
        """The (K, 2) keypoints, without padding."""
        return self._get_point_values(self.found.points)

    @property
    def point_scores(self) -> FloatArray | None:
        """The (K,) keypoint visibility."""
        return self._get_point_values(self.found.point_scores)

    @property
    def points_3d(self) -> FloatArray | None:
        """The (K, 3) keypoints in meters."""
        return self._get_point_values(self.found.points_3d)

    @property
    def corners(self) -> FloatArray | None:
        """The (4, 2) corners of the rotated box."""
        return None if self.found.corners is None else self.found.corners[self.index]

    @property
    def mask(self) -> Mask | None:
        """The instance mask."""
        return None if self.found.masks is None else self.found.masks[self.index]

    def point(self, name: str) -> FloatArray:
        """Return the (2,) pixel coordinates of the keypoint `name`, or NaN if it is outside the image.

        Raises:
            UsageError: If the row has no keypoint of that name.
        """
        return self._get_named_point(self.points, name, _MIN_IN_FRAME_SCORE)

    def point_3d(self, name: str) -> FloatArray:
        """Return the (3,) coordinates in meters of the keypoint `name`, or NaN if it is outside the image.

        Raises:
            UsageError: If the row has no 3D keypoint of that name.
        """
        return self._get_named_point(self.points_3d, name, _MIN_IN_FRAME_SCORE)

    def angle(self, *names: str) -> float:
        """Measure the angle at a joint.

        Args:
            *names: One joint name such as "left_knee", or three keypoint names with the vertex in the middle.

        Returns:
            Degrees, where 180 is straight, or NaN if one of the points is not visible.

        Raises:
            UsageError: If a name is unknown, or there are not one or three names.
        """
        if len(names) == 1:
            return self._get_joint_angle(names[0])
        if len(names) != 3:
            raise UsageError(f"angle takes one joint, or three points with the joint in the middle, got {len(names)}.")
        points = (self._get_named_point(self.points, name, VISIBILITY_THRESHOLD) for name in names)
        return float(compute_angle(*points))

    def keys(self) -> list[str]:
        """Return the names of the row's columns and attributes, so that `dict(row)` works."""
        return [*(ROW_KEYS[name] for name in self.found.columns), *self.found.readings]

    def __contains__(self, key: str) -> bool:
        return key in self.keys()

    def __getitem__(self, key: str) -> Any:
        if key in self.found.readings:
            return get_attribute_value(key, self.found.readings[key], self.index)
        if key not in ROW_KEYS.values():
            raise make_unknown_name_error("attribute", key, self.keys())
        return getattr(self, key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Row) and self.found[[self.index]] == other.found[[other.index]]

    def __repr__(self) -> str:
        label = self.name if self.id is None else f"{self.name} #{self.id}"
        return f"<Row {label} {self.score:.2f} at {self.box.round(1).tolist()}>"

    def _get_optional_int(self, column: IntArray | None) -> int | None:
        if column is None or column[self.index] < 0:
            return None
        return int(column[self.index])

    def _get_point_values(self, column: Array | None) -> FloatArray | None:
        if column is None or (skeleton := self.skeleton) is None:
            return None
        return column[self.index, : len(skeleton)]

    def _get_named_point(self, points: FloatArray | None, name: str, min_score: float) -> FloatArray:
        if points is None or self.skeleton is None:
            raise UsageError(f"This {self.name} has no such points. `hands`, `pose` and `face-mesh` predict them.")
        index = self.skeleton.index(name)
        scores = self.point_scores
        if scores is not None and scores[index] < min_score:
            return points[index] * np.nan
        return points[index]

    def _get_joint_angle(self, joint_name: str) -> float:
        is_hand = self.skeleton == HAND
        point_names = set(self.skeleton.points if self.skeleton else ())
        all_joints = FINGER_JOINTS if is_hand else BODY_JOINTS | EXTREMITY_JOINTS
        joints = {name: joint for name, joint in all_joints.items() if point_names.issuperset(joint)}
        if joint_name not in joints:
            raise make_unknown_name_error(f"{self.name} joint", joint_name, joints)
        column = self.found.readings.get("finger_angles" if is_hand else "angles")
        if column is not None and joint_name in (column.dtype.names or ()):
            return float(column[joint_name][self.index])
        return round(self.angle(*joints[joint_name]), 1)
