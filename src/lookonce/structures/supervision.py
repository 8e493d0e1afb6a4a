"""Conversion to and from `supervision.Detections`."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from lookonce.errors import UsageError, make_unknown_name_error
from lookonce.geometry.arrays import Array
from lookonce.geometry.masks import Mask
from lookonce.structures.attributes import make_attribute_column
from lookonce.structures.class_names import COCO_CLASSES
from lookonce.structures.columns import POINT_COLUMNS, ROW_KEYS, ResultColumns
from lookonce.structures.optional_packages import import_optional_package
from lookonce.structures.skeletons import SKELETONS, Skeleton, make_numbered_skeleton

type ClassNames = Sequence[str] | Mapping[int, str]

#: The key in `Detections.data` of each column that has no field of its own. supervision defines the first two.
_DATA_KEYS = {"names": "class_name", "corners": "xyxyxyxy", **{name: name for name in POINT_COLUMNS}}


def result_to_detections(result: ResultColumns, classes: ClassNames | None) -> Any:
    """Implements `Found.to_supervision`."""
    supervision = import_optional_package("supervision")
    names = result.names.tolist()
    data = dict(result.readings)
    data |= {key: result.columns[name] for name, key in _DATA_KEYS.items() if name in result.columns}
    if result.points is not None:
        skeletons = [result.skeletons.get(name) for name in names]
        data["skeleton"] = np.array([skeleton.name if skeleton else "" for skeleton in skeletons], str)
    has_no_scores = len(result) and np.isnan(result.scores).all()
    return supervision.Detections(
        xyxy=result.boxes.copy(),
        class_id=_names_to_class_ids(names, classes),
        mask=_stack_masks(result),
        confidence=None if has_no_scores else result.scores.copy(),
        tracker_id=None if result.ids is None else result.ids.copy(),
        data={key: column.copy() for key, column in data.items()},
    )


def _names_to_class_ids(names: list[str], classes: ClassNames | None) -> Array:
    names_by_id = _index_classes(COCO_CLASSES if classes is None else classes)
    # In reverse order, so that a duplicated name gets its lowest id.
    ids_by_name = {name: class_id for class_id, name in sorted(names_by_id.items(), reverse=True)}
    unknown_names = set(names) - ids_by_name.keys()
    if classes is not None and unknown_names:
        raise make_unknown_name_error("class", min(unknown_names), ids_by_name)
    ids_by_name |= {name: _derive_class_id(name) for name in unknown_names}
    return np.array([ids_by_name[name] for name in names], int)


def _derive_class_id(name: str) -> int:
    """Return an id that depends only on `name`, so that the class has the same color in every image."""
    if name.isdecimal() and len(name) < 8:
        return int(name)
    return 2**20 + zlib.crc32(name.encode()) % 2**23


def _stack_masks(result: ResultColumns) -> Array | None:
    if result.masks is None:
        return None
    dense_masks = np.zeros((len(result), result.height, result.width), bool)
    for dense_mask, mask in zip(dense_masks, result.masks, strict=True):
        if mask is not None:
            dense_mask[mask.window] = mask.crop
    return dense_masks


def detections_to_fields(detections: Any, size: tuple[int, int] | None, classes: ClassNames | None) -> dict[str, Any]:
    """Return the keyword arguments of `Found` for `Found.from_supervision`."""
    if not isinstance(detections, import_optional_package("supervision").Detections):
        raise UsageError(f"from_supervision takes supervision.Detections, not {type(detections).__name__}")
    row_count = len(detections)
    data = dict(detections.data)
    fields: dict[str, Any] = {name: np.array(data.pop(key)) for name, key in _DATA_KEYS.items() if key in data}
    if classes is not None or "names" not in fields:
        fields["names"] = _class_ids_to_names(detections.class_id, classes) if row_count else []
    fields["width"], fields["height"] = _resolve_image_size(detections, size)
    fields["boxes"] = np.array(detections.xyxy)
    has_scores = detections.confidence is not None
    fields["scores"] = np.array(detections.confidence) if has_scores else np.full(row_count, np.nan)
    if detections.tracker_id is not None:
        fields["ids"] = np.array(detections.tracker_id)
    if detections.mask is not None:
        masks = (Mask.from_array(np.asarray(detections.mask[index])) for index in range(row_count))
        fields["masks"] = [mask if mask.crop.size else None for mask in masks]

    skeletons = {}
    if "points" in fields:
        skeleton_names = data.pop("skeleton", ["?"] * row_count)
        skeletons = _resolve_skeletons(fields["names"], skeleton_names, fields["points"].shape[1])
    point_count = max(map(len, skeletons.values()), default=0)
    fields |= {name: fields[name][:, :point_count] for name in POINT_COLUMNS if name in fields}
    fields["skeletons"] = skeletons
    fields["readings"] = {key: _to_attribute(key, data[key]) for key in data if key not in ROW_KEYS.values()}
    return fields


def _resolve_image_size(detections: Any, size: tuple[int, int] | None) -> tuple[int, int]:
    if detections.mask is not None:
        _, mask_height, mask_width = detections.mask.shape
        if len(detections) and size and tuple(size) != (mask_width, mask_height):
            raise UsageError(f"size is {size}, but the masks are {mask_width} wide and {mask_height} high")
        size = size or (mask_width, mask_height)
    if size is None or np.shape(size) != (2,):
        raise UsageError("Detections do not store the image size. Pass size=(width, height).")
    return int(size[0]), int(size[1])


def _class_ids_to_names(class_ids: Array | None, classes: ClassNames | None) -> list[str]:
    if class_ids is None:
        raise UsageError('These detections have neither class_id nor data["class_name"], so they have no names')
    if classes is None:
        return [str(class_id) for class_id in class_ids.tolist()]
    names_by_id = _index_classes(classes)
    if missing_ids := set(class_ids.tolist()) - names_by_id.keys():
        raise UsageError(f"classes has no name for class_id {min(missing_ids)}")
    return [names_by_id[class_id] for class_id in class_ids.tolist()]


def _index_classes(classes: ClassNames) -> Mapping[int, str]:
    return classes if isinstance(classes, Mapping) else dict(enumerate(classes))


def _resolve_skeletons(
    class_names: Iterable[str], skeleton_names: Iterable[str], point_count: int
) -> dict[str, Skeleton]:
    default_skeleton = make_numbered_skeleton(point_count)
    return {
        str(class_name): SKELETONS.get(skeleton_name, default_skeleton)
        for class_name, skeleton_name in zip(class_names, skeleton_names, strict=True)
        if skeleton_name
    }


def _to_attribute(name: str, values: Array | list[Any]) -> Array:
    if isinstance(values, np.ndarray) and values.dtype.kind in "fV":
        return values.copy()
    try:
        return make_attribute_column(name, values.tolist() if isinstance(values, np.ndarray) else values)
    except (TypeError, ValueError) as error:
        raise UsageError(f"data[{name!r}] must hold strings, or numbers of one shape. Remove it first.") from error
