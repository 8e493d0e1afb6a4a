"""DOTA text: oriented boxes as `x1 y1 x2 y2 x3 y3 x4 y4 CLASS [DIFFICULT]`, in pixels."""

from pathlib import Path
from typing import override

import numpy as np

from lookonce.datasets.annotations import ObjectAnnotation, get_difficult_flag
from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetSource, TextFormat
from lookonce.datasets.formats.per_image_text import read_per_image_text_files
from lookonce.datasets.output_files import copy_images, format_number, write_lines
from lookonce.datasets.parsers import LabelError, parse_floats
from lookonce.datasets.polygons import get_row_corners
from lookonce.structures.found import Row

_COORDINATE_COUNT = 8
_DIFFICULTY_LEVELS = ("0", "1", "2")
_DELIMITERS_TO_SPACES = str.maketrans(dict.fromkeys(',;|"', " "))


class DotaFormat(TextFormat):
    """One text file per image."""

    name = "dota"
    title = "DOTA"
    is_writable = True

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        read_per_image_text_files(builder, label_files, _parse_row)
        return builder.build("dota", annotation_types=("oriented", "box"))

    @override
    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        for sample in dataset.samples:
            path = output_directory / (sample.split or "") / "labelTxt" / f"{get_stem(sample.name)}.txt"
            write_lines(path, map(_serialize_row, sample.annotations))
        copy_images(dataset.samples, lambda sample: output_directory / (sample.split or "") / "images" / sample.name)
        return list(dataset.samples)


def _parse_row(fields: list[str], line: int) -> ObjectAnnotation:
    if len(fields) <= _COORDINATE_COUNT:
        raise LabelError(f"expected {_COORDINATE_COUNT} coordinates and a class, got {len(fields)} fields", line)
    corners = np.reshape(parse_floats(fields[:_COORDINATE_COUNT], "a corner coordinate", line), (4, 2))
    name_tokens = fields[_COORDINATE_COUNT:]
    difficulty = "0"
    if len(name_tokens) > 1 and name_tokens[-1] in _DIFFICULTY_LEVELS:
        difficulty = name_tokens.pop()
    attributes = {"difficult": difficulty != "0"}
    return ObjectAnnotation(" ".join(name_tokens), line=line, corners=corners, attributes=attributes)


def _serialize_row(row: Row) -> str:
    coordinates = map(format_number, get_row_corners(row).ravel().tolist())
    return " ".join([*coordinates, _format_class_name(row.name), format_number(get_difficult_flag(row))])


def _format_class_name(class_name: str) -> str:
    """Return `class_name` as one token that contains no delimiter and cannot be parsed as a number."""
    token = "-".join(class_name.translate(_DELIMITERS_TO_SPACES).split())
    return token if any(character.isalpha() for character in token) else f"class-{token}"
