"""Validates label rows before they are saved. A saved row must always be readable again."""

from collections.abc import Set
from typing import Any

from lookonce.datasets.edit_store import LabelRows
from lookonce.datasets.formats.coco import COCO_ATTRIBUTE_NAMES
from lookonce.datasets.label_rows import rows_to_found
from lookonce.errors import UsageError
from lookonce.server.annotation.classes import ClassEditor, normalize_name
from lookonce.server.errors import quote_value
from lookonce.structures.limits import MALFORMED_DATA_ERRORS, MAX_COORDINATE

#: None stands for any length above 0.
type _Shape = tuple[int | None, ...]

_NUMERIC_FIELD_SHAPES: dict[str, _Shape] = {
    **dict.fromkeys(COCO_ATTRIBUTE_NAMES.values(), ()),
    "score": (),
    "id": (),
    "box": (4,),
    "corners": (4, 2),
    "polygons": (None, None, 2),
    "point_scores": (None,),
}
_STANDARD_FIELDS = {*_NUMERIC_FIELD_SHAPES, "name", "mask", "points", "proposed", "proposed_by"}


def validate_rows(rows: LabelRows, image_size: tuple[int, int], classes: ClassEditor, extra_fields: Set[str]) -> None:
    """Check the labels of one image.

    Args:
        rows: The labels from the request.
        image_size: The width and height of the image.
        classes: The dataset's classes.
        extra_fields: Fields to allow besides the standard ones, because the image's labels already have them.

    Raises:
        UsageError: If a row is invalid.
    """
    allowed_fields = _STANDARD_FIELDS | extra_fields
    skeletons = classes.skeletons
    try:
        for row in rows:
            _validate_fields(row, allowed_fields)
            name = row["name"]
            if name not in classes.definitions and name != normalize_name(name):
                raise ValueError(f"the class name {quote_value(name)} has extra whitespace")
            if "points" in row and (name not in skeletons or "point_scores" not in row):
                raise ValueError("points require point_scores, and a class with a skeleton")
        rows_to_found(rows, *image_size, skeletons)
    except MALFORMED_DATA_ERRORS as error:
        reason = f"the field {error} is missing" if type(error) is KeyError else error
        raise UsageError(f"Invalid label: {reason}") from error


def _validate_fields(row: dict[str, Any], allowed_fields: Set[str]) -> None:
    if unknown_fields := row.keys() - allowed_fields:
        raise ValueError(f"unknown field {quote_value(min(unknown_fields))}")
    for field in _NUMERIC_FIELD_SHAPES.keys() & row.keys():
        shape = _NUMERIC_FIELD_SHAPES[field]
        if not _is_numeric_array(row[field], shape):
            raise ValueError(f"{field} must be {_describe_shape(shape)}, got {quote_value(row[field])}")
    if row.get("proposed", True) is not True:
        raise ValueError(f"proposed must be true or omitted, got {quote_value(row['proposed'])}")
    if "score" in row and "proposed" not in row:
        raise ValueError("only a proposal can have a score")
    vertices = (vertex for polygon in row.get("polygons", ()) for vertex in polygon)
    if any(abs(x) > MAX_COORDINATE or abs(y) > MAX_COORDINATE for x, y in vertices):
        raise ValueError(f"polygon coordinates must not exceed {MAX_COORDINATE:,}")


def _is_numeric_array(value: Any, shape: _Shape) -> bool:
    if not shape:
        return type(value) in (int, float)  # Excludes bool.
    if not isinstance(value, list) or not value or shape[0] not in (None, len(value)):
        return False
    return all(_is_numeric_array(element, shape[1:]) for element in value)


def _describe_shape(shape: _Shape) -> str:
    if not shape:
        return "a number"
    return f"numbers of shape ({', '.join(str(length or 'n') for length in shape)})"
