"""DeepLabCut CSV: one row of keypoints per image, below the header rows `individuals`, `bodyparts` and `coords`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, override

from lookonce.datasets.annotations import ObjectAnnotation, create_skeleton, create_unlabeled_keypoints
from lookonce.datasets.builder import NO_CLIP_POSITION, ClipPosition, DatasetBuilder
from lookonce.datasets.dataset import Dataset
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.parsers import LabelError, TextRow, iterate_csv_rows, parse_float
from lookonce.geometry.arrays import FloatArray
from lookonce.structures.skeletons import Skeleton

_CLASS_NAME = "animal"
_MISSING_VALUES = {"", "nan", "na", "n/a"}
_FRAME_INDEX_PATTERN = re.compile(r"(\d{1,9})\D*$")


class _CsvHeader(NamedTuple):
    """The header rows. `x_columns` has the index of the x column of every keypoint."""

    individuals: list[str]
    body_parts: list[str]
    coordinates: list[str]
    x_columns: list[int]


class DeepLabCutFormat(DatasetFormat):
    """One CSV file per video."""

    name = "deeplabcut"
    title = "DeepLabCut"
    file_type = LabelFileType.TABLE

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        files = [
            file
            for file, rows in source.csv_previews.items()
            if any(cells[0].strip().lower() == "bodyparts" for cells in rows)
        ]
        # A project stores its ground truth in CollectedData files, and predictions in others.
        return [file for file in files if "collecteddata" in file.lower()] or files

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        for file in label_files:
            with builder.collect_errors(file):
                _read_file(builder, file)
        return builder.build("deeplabcut")


def _read_file(builder: DatasetBuilder, file: str) -> None:
    rows = iterate_csv_rows(builder.file_index.root / file)
    header = _read_header(rows)
    names = [*builder.get_keypoint_names(_CLASS_NAME), *(header.body_parts[column] for column in header.x_columns)]
    skeleton = create_skeleton(_CLASS_NAME, list(dict.fromkeys(names)))
    builder.set_skeleton(_CLASS_NAME, skeleton)

    column_count = len(header.coordinates)
    for line, raw_cells in rows:
        cells = [cell.strip() for cell in raw_cells]
        if cells[0].startswith("#"):
            continue
        with builder.collect_errors(file):
            if any(cells[column_count:]):
                raise LabelError(f"the row has {len(cells)} cells, but the header has {column_count}", line)
            cells += [""] * column_count
            annotations = _parse_individuals(cells, line, header, skeleton)
            # The image path is one cell, or one cell per path component.
            declared_name = "/".join(cells[: header.x_columns[0]]).replace("\\", "/")
            image_path = builder.file_index.find_image(file, declared_name)
            position = _parse_clip_position(file, declared_name)
            builder.add_image(file, declared_name, image_path, annotations, position=position)


def _read_header(rows: Iterator[TextRow]) -> _CsvHeader:
    """Consume `rows` up to and including the `coords` row."""
    header_rows = {}
    for _, cells in rows:
        header_rows[cells[0].strip().lower()] = [cell.strip() for cell in cells]
        if "coords" in header_rows:
            break
    body_parts = header_rows["bodyparts"]
    coordinates = [cell.lower() for cell in header_rows["coords"]]
    x_columns = [column for column, coordinate in enumerate(coordinates) if coordinate == "x"]
    if not x_columns:
        raise LabelError("the header row `coords` has no column `x`")
    return _CsvHeader(header_rows.get("individuals", [""] * len(body_parts)), body_parts, coordinates, x_columns)


def _parse_individuals(cells: list[str], line: int, header: _CsvHeader, skeleton: Skeleton) -> list[ObjectAnnotation]:
    keypoints_by_individual: dict[str, FloatArray] = defaultdict(lambda: create_unlabeled_keypoints(skeleton))
    for column in header.x_columns:
        raw_x, raw_y = cells[column : column + 2]
        if raw_x.lower() in _MISSING_VALUES and raw_y.lower() in _MISSING_VALUES:
            continue
        has_likelihood = header.coordinates[column + 2 : column + 3] == ["likelihood"]
        raw_score = cells[column + 2] if has_likelihood else "1"
        body_part = header.body_parts[column]
        values = [parse_float(raw_value, body_part, line) for raw_value in (raw_x, raw_y, raw_score)]
        keypoints_by_individual[header.individuals[column]][skeleton.index(body_part)] = values
    return [
        ObjectAnnotation(_CLASS_NAME, line=line, keypoints=keypoints) for keypoints in keypoints_by_individual.values()
    ]


def _parse_clip_position(file: str, image_name: str) -> ClipPosition:
    """Infer the position from a name such as "labeled-data/VIDEO/img0042.png"."""
    match = _FRAME_INDEX_PATTERN.search(get_stem(image_name))
    if not match:
        return NO_CLIP_POSITION
    clip = image_name.split("/")[-2] if "/" in image_name else get_stem(file)
    return ClipPosition(clip, int(match[1]))
