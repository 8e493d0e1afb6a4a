"""VisDrone detection text: `x, y, width, height, score, class id, truncation, occlusion`, in pixels."""

from typing import override

from lookonce.datasets.annotations import ObjectAnnotation
from lookonce.datasets.dataset import Dataset
from lookonce.datasets.formats.base import DatasetSource, TextFormat
from lookonce.datasets.formats.per_image_text import read_per_image_text_files
from lookonce.datasets.parsers import LabelError, parse_floats, parse_int

#: The class names in the order of their ids, from 0.
VISDRONE_CLASSES = (
    "ignored-region",
    "pedestrian",
    "people",
    "bicycle",
    "car",
    "van",
    "truck",
    "tricycle",
    "awning-tricycle",
    "bus",
    "motor",
    "others",
)
_FIELD_COUNT = 8
_CLASS_COLUMN = 5


class VisDroneFormat(TextFormat):
    """One text file per image. `MotFormat` reads VisDrone's tracking sequences."""

    name = "visdrone"
    title = "VisDrone"

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        read_per_image_text_files(builder, label_files, _parse_row)
        class_ids = {name: class_id for class_id, name in enumerate(VISDRONE_CLASSES)}
        return builder.build("visdrone", VISDRONE_CLASSES, class_ids)


def parse_visdrone_class(field: str, line: int) -> str:
    """Return the class name for the class id in `field`. Raise `LabelError` if VisDrone has no such id."""
    class_id = parse_int(field, "the class id", line)
    if not 0 <= class_id < len(VISDRONE_CLASSES):
        raise LabelError(f"a VisDrone class id must be between 0 and {len(VISDRONE_CLASSES) - 1}, got {class_id}", line)
    return VISDRONE_CLASSES[class_id]


def _parse_row(fields: list[str], line: int) -> ObjectAnnotation:
    if len(fields) != _FIELD_COUNT:
        raise LabelError(f"expected {_FIELD_COUNT} numbers, got {len(fields)}", line)
    x, y, width, height, score, _, truncation, occlusion = parse_floats(fields, "a value", line)
    class_name = parse_visdrone_class(fields[_CLASS_COLUMN], line)
    annotation = ObjectAnnotation(class_name, (x, y, x + width, y + height), line)
    # Predictions have the truncation -1. In ground truth, the score 0 marks a region to ignore.
    if truncation < 0:
        annotation.score = score
    else:
        annotation.attributes = {"crowd": score == 0, "truncation": truncation, "occlusion": occlusion}
    return annotation
