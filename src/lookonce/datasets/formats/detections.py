"""Detections as text: `CLASS SCORE x1 y1 x2 y2`, in pixels. The class is a name or an id."""

from typing import override

from lookonce.datasets.annotations import ObjectAnnotation
from lookonce.datasets.dataset import Dataset
from lookonce.datasets.formats.base import DatasetSource, TextFormat
from lookonce.datasets.formats.class_names import load_class_names, parse_class_id
from lookonce.datasets.parsers import LabelError, parse_float, parse_floats, read_text_rows

_MIN_FIELD_COUNT = 5


class DetectionsFormat(TextFormat):
    """One text file of predictions per image."""

    name = "detections"
    title = "text detections"

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        class_names = load_class_names(builder, label_files[0])
        for file in label_files:
            annotations = []
            with builder.collect_errors(file):
                for line, fields in read_text_rows(source.file_index.root / file):
                    annotations.append(_parse_row(fields, line, class_names))
            builder.add_image(file, file, source.file_index.find_image_by_stem(file), annotations)
        return builder.build("detections", class_names.values())


def _parse_row(fields: list[str], line: int, class_names: dict[int, str]) -> ObjectAnnotation:
    if len(fields) < _MIN_FIELD_COUNT:
        raise LabelError(f"expected a class, a score and 4 coordinates, got {len(fields)} fields", line)
    *name_tokens, raw_score = fields[:-4]
    class_name = " ".join(name_tokens)
    if class_names and class_name.replace(".", "").isdigit():
        class_name = class_names[parse_class_id(class_name, class_names, line)]
    x1, y1, x2, y2 = parse_floats(fields[-4:], "a coordinate", line)
    if x2 < x1 or y2 < y1:
        raise LabelError(f"the box must be x1, y1, x2, y2, not x, y, width, height; got {' '.join(fields[-4:])}", line)
    return ObjectAnnotation(class_name, (x1, y1, x2, y2), line, parse_float(raw_score, "the score", line))
