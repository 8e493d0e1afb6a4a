"""MOTChallenge text: ground truth, detections and tracker output.

A row is `frame, id, x, y, width, height, confidence`, with 1-based frame numbers. Ground truth from MOT16 onward adds
`class id, visibility`, and its confidence is a flag for whether to evaluate the row.
"""

import configparser
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, override

import numpy as np

from lookonce.datasets.annotations import ObjectAnnotation, get_row_attribute
from lookonce.datasets.builder import AnnotationColumns, DatasetBuilder
from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import FileIndex, get_stem, get_suffix
from lookonce.datasets.formats.base import DatasetSource, TextFormat
from lookonce.datasets.formats.visdrone import parse_visdrone_class
from lookonce.datasets.output_files import (
    copy_images,
    format_number,
    sanitize_file_name,
    write_class_names,
    write_lines,
)
from lookonce.datasets.parsers import (
    LabelError,
    parse_float,
    parse_floats,
    parse_int,
    read_numeric_table,
    read_text,
    read_text_rows,
)
from lookonce.geometry.boxes import xyxy_to_xywh
from lookonce.media.images import IMAGE_SUFFIXES
from lookonce.media.sources import VIDEO_SUFFIXES
from lookonce.metrics.mot import MOT_CLASSES
from lookonce.structures.limits import exceeds_coordinate_limit

#: About nine hours at 30 fps.
MAX_FRAME_NUMBER = 1_000_000

_FRAME_COLUMN = 0
_ID_COLUMN = 1
_POSITION_COLUMNS = slice(2, 4)
_SIZE_COLUMNS = slice(4, 6)
_CONFIDENCE_COLUMN = 6
_CLASS_COLUMN = 7
_VISIBILITY_COLUMN = 8
#: The confidence of tracker output that has no scores.
_NO_CONFIDENCE = -1
_DEFAULT_CLASS_NAME = "pedestrian"
_INSPECTED_ROW_COUNT = 50
_FRAME_STEM_PATTERN = re.compile(r"(?:frame_?|img_?)?([0-9]+)")


@dataclass(frozen=True)
class _SequenceLayout:
    """What the path and the first rows of a label file indicate about its sequence.

    Attributes:
        directory: The expected directory of `seqinfo.ini` and the frames. It may not exist.
        is_ground_truth: Whether the confidence column is the `consider` flag.
        is_visdrone: Whether the class column has VisDrone's ids.
        class_names: The names of the class ids from 1, or None if the file has no MOT16 class column.
    """

    directory: Path
    is_ground_truth: bool
    is_visdrone: bool
    class_names: Sequence[str] | None


class MotFormat(TextFormat):
    """One text file per sequence, with optional `seqinfo.ini` and frames or a video."""

    name = "mot"
    title = "MOT"
    is_writable = True

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        class_ids: dict[str, int] = {}
        for file in label_files:
            with builder.collect_errors(file):
                _read_sequence(builder, file, class_ids)
        if not class_ids:
            return builder.build("mot15", (), {_DEFAULT_CLASS_NAME: 1}, ("track", "box"))
        classes = sorted(class_ids, key=class_ids.__getitem__)
        return builder.build("mot17", classes, {name: class_ids[name] for name in classes}, ("track", "box"))

    @override
    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        """Write one directory per clip. The still images of a split become the frames of one sequence."""
        uses_mot_classes = set(dataset.classes) <= set(MOT_CLASSES)
        class_names = MOT_CLASSES if uses_mot_classes else dataset.classes
        written_samples = []
        for (split, clip), samples in groupby(sorted(dataset.samples, key=_get_sequence_key), _get_sequence_key):
            frames = [_rename_as_frame(sample, clip, index) for index, sample in enumerate(samples)]
            directory = output_directory / split / clip
            _write_sequence(directory, frames, None if dataset.format == "mot15" else class_names)
            if not uses_mot_classes:
                write_class_names(directory / "gt" / "labels.txt", class_names)
            written_samples += frames
        return written_samples


def load_mot_file(path: Path) -> Dataset:
    """Load one MOT text file without format detection. Invalid rows become issues."""
    return MotFormat().read(DatasetSource(FileIndex(path)), [path.name])


def _read_sequence(builder: DatasetBuilder, file: str, class_ids: dict[str, int]) -> None:
    """Add the frames of `file` to `builder`, and the ids of its classes to `class_ids`."""
    path = (builder.file_index.root / file).absolute()
    layout = _inspect_label_file(path)
    annotations_by_frame = _parse_vectorized(path, layout, class_ids) or _parse_rows(builder, file, layout, class_ids)

    directory = layout.directory
    if not directory.is_dir() and _find_sequence_info_files(path.parent):
        directory = path.parent
    info = _read_sequence_info(directory)
    fps = parse_float(info.get("framerate", 0), "frameRate")
    declared_frame_count = parse_int(info.get("seqlength", 0), "seqLength")
    size = (parse_int(info.get("imwidth", 0), "imWidth"), parse_int(info.get("imheight", 0), "imHeight"))
    image_paths, video_path = _find_sequence_media(directory, info.get("imdir", "img1"))
    if not all(size):
        size = builder.get_image_size(next(iter(image_paths.values()), None))
    builder.add_sequence(
        file,
        clip=layout.directory.name,
        annotations_by_frame=annotations_by_frame,
        frame_count=max(declared_frame_count, max(annotations_by_frame, default=-1) + 1),
        size=size,
        find_frame_image=lambda frame_index: image_paths.get(frame_index, video_path),
        fps=fps,
    )


def _inspect_label_file(path: Path) -> _SequenceLayout:
    stem = get_stem(path.name)
    parent_name = path.parent.name.lower()
    # MOTChallenge has SEQUENCE/gt/gt.txt. VisDrone has annotations/SEQUENCE.txt and sequences/SEQUENCE/.
    has_mot_layout = parent_name in ("gt", "det") and stem.lower() in ("gt", "det")
    directory = path.parent.parent if has_mot_layout else path.parent.parent / "sequences" / stem
    is_visdrone = not has_mot_layout and directory.is_dir()
    is_ground_truth = is_visdrone or parent_name == "gt" or "gt" in re.split("[-_]", stem.lower())

    rows = [fields for _, fields in read_text_rows(path, _INSPECTED_ROW_COUNT)]
    # MOT15 has world coordinates or -1 in the columns of the class and the visibility.
    has_class_column = (
        is_ground_truth
        and bool(rows)
        and all(len(fields) in (_CLASS_COLUMN + 1, _VISIBILITY_COLUMN + 1) for fields in rows)
        and not rows[0][_CLASS_COLUMN].startswith("-")
    )
    class_names: Sequence[str] | None = None
    if has_class_column:
        # CVAT and `MotFormat.write` store custom class names in labels.txt.
        class_name_path = path.with_name("labels.txt")
        class_names = read_text(class_name_path).splitlines() if class_name_path.is_file() else MOT_CLASSES
    return _SequenceLayout(directory, is_ground_truth, is_visdrone, class_names)


def _get_class_name(class_id: int, class_names: Sequence[str]) -> str:
    return class_names[class_id - 1].strip() if 1 <= class_id <= len(class_names) else str(class_id)


def _parse_rows(
    builder: DatasetBuilder, file: str, layout: _SequenceLayout, class_ids: dict[str, int]
) -> dict[int, list[ObjectAnnotation]]:
    annotations_by_frame = defaultdict(list)
    for line, fields in read_text_rows(builder.file_index.root / file):
        try:
            frame_index, annotation = _parse_row(fields, line, layout, class_ids)
        except LabelError as error:
            builder.add_error(file, error)
        else:
            annotations_by_frame[frame_index].append(annotation)
    return annotations_by_frame


def _parse_row(
    fields: list[str], line: int, layout: _SequenceLayout, class_ids: dict[str, int]
) -> tuple[int, ObjectAnnotation]:
    """Return the 0-based frame index and the annotation of one row."""
    has_class_column = layout.class_names is not None or layout.is_visdrone
    min_field_count = _CLASS_COLUMN + 1 if has_class_column else _CONFIDENCE_COLUMN
    if len(fields) < min_field_count:
        raise LabelError(f"expected at least {min_field_count} fields (frame, id, box, ...), got {len(fields)}", line)
    frame_number = parse_int(fields[_FRAME_COLUMN], "the frame", line)
    track_id = parse_int(fields[_ID_COLUMN], "the id", line)
    if not 1 <= frame_number <= MAX_FRAME_NUMBER:
        raise LabelError(f"the frame must be between 1 and {MAX_FRAME_NUMBER:,}, got {frame_number}", line)
    x, y, width, height, *optional_values = parse_floats(fields[_ID_COLUMN + 1 : _CLASS_COLUMN], "a coordinate", line)
    confidence = optional_values[0] if optional_values else 1.0

    box = (x, y, x + width, y + height)
    annotation = ObjectAnnotation(_DEFAULT_CLASS_NAME, box, line, track_id=track_id if track_id >= 0 else None)
    if not layout.is_ground_truth:
        annotation.score = 1.0 if confidence == _NO_CONFIDENCE else confidence
    elif layout.class_names is not None:
        class_id = parse_int(fields[_CLASS_COLUMN], "the class id", line)
        raw_visibility = fields[_VISIBILITY_COLUMN] if len(fields) > _VISIBILITY_COLUMN else 1
        visibility = parse_float(raw_visibility, "the visibility", line)
        annotation.class_name = _get_class_name(class_id, layout.class_names)
        annotation.attributes = {"consider": confidence, "visibility": visibility}
        class_ids[annotation.class_name] = class_id
    else:
        annotation.attributes = {"consider": confidence}
        if layout.is_visdrone:
            annotation.class_name = parse_visdrone_class(fields[_CLASS_COLUMN], line)
    return frame_number - 1, annotation


def _parse_vectorized(
    path: Path, layout: _SequenceLayout, class_ids: dict[str, int]
) -> dict[int, AnnotationColumns] | None:
    """Return the same annotations as `_parse_rows` in a fifth of the time, or None if any row needs its checks."""
    table = None if layout.is_visdrone else read_numeric_table(path)
    if table is None or table.shape[1] <= _CONFIDENCE_COLUMN or exceeds_coordinate_limit(table):
        return None
    integer_columns = [_FRAME_COLUMN, _ID_COLUMN]
    if layout.class_names is not None:
        integer_columns.append(_CLASS_COLUMN)
    frame_numbers = table[:, _FRAME_COLUMN]
    boxes = np.hstack([table[:, _POSITION_COLUMNS], table[:, _POSITION_COLUMNS] + table[:, _SIZE_COLUMNS]])
    has_valid_frames = frame_numbers.min() >= 1 and frame_numbers.max() <= MAX_FRAME_NUMBER
    if (table[:, integer_columns] % 1).any() or exceeds_coordinate_limit(boxes) or not has_valid_frames:
        return None

    track_ids = np.maximum(table[:, _ID_COLUMN], -1).astype(int)
    confidences = table[:, _CONFIDENCE_COLUMN]
    names = np.full(len(table), _DEFAULT_CLASS_NAME)
    attributes = {}
    if layout.is_ground_truth:
        scores = np.full(len(table), np.nan)
        attributes["consider"] = confidences
    else:
        scores = np.where(confidences == _NO_CONFIDENCE, 1.0, confidences)
    if layout.class_names is not None:
        row_class_ids = table[:, _CLASS_COLUMN].astype(int).tolist()
        name_by_id = {
            class_id: _get_class_name(class_id, layout.class_names) for class_id in dict.fromkeys(row_class_ids)
        }
        class_ids |= {name: class_id for class_id, name in name_by_id.items()}
        names = np.array([name_by_id[class_id] for class_id in row_class_ids])
        has_visibility = table.shape[1] > _VISIBILITY_COLUMN
        attributes["visibility"] = table[:, _VISIBILITY_COLUMN] if has_visibility else np.ones(len(table))

    order = np.argsort(frame_numbers, kind="stable")
    frame_boundaries = np.flatnonzero(np.diff(frame_numbers[order])) + 1
    annotations_by_frame = {}
    for row_indices in np.split(order, frame_boundaries):
        frame_track_ids = track_ids[row_indices]
        columns: dict[str, Any] = {
            "names": names[row_indices],
            "scores": scores[row_indices],
            "boxes": boxes[row_indices],
            "ids": frame_track_ids if frame_track_ids.max() >= 0 else None,
            "readings": {name: column[row_indices] for name, column in attributes.items()},
        }
        frame_index = int(frame_numbers[row_indices[0]]) - 1
        annotations_by_frame[frame_index] = AnnotationColumns(columns, tuple((row_indices + 1).tolist()))
    return annotations_by_frame


def _find_sequence_info_files(directory: Path) -> list[Path]:
    return list(directory.glob("seqinfo.ini", case_sensitive=False))


def _read_sequence_info(directory: Path) -> dict[str, str]:
    """Return the values of all sections of `seqinfo.ini` by lowercase key."""
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    for path in _find_sequence_info_files(directory):
        try:
            parser.read_string(read_text(path))
        except configparser.Error as error:
            raise LabelError(f"seqinfo.ini cannot be parsed ({error.message.splitlines()[0]})") from None
    return {key: value for section in parser.values() for key, value in section.items()}


def _find_sequence_media(directory: Path, image_directory_name: str) -> tuple[dict[int, str], str | None]:
    """Return the image paths of a sequence by 0-based frame index, and the path of its video."""
    paths = sorted([*(directory / Path(image_directory_name).name).glob("*"), *directory.glob("*")])
    images_by_number = {
        int(match[1]): str(path)
        for path in paths
        if (match := _FRAME_STEM_PATTERN.fullmatch(path.stem)) and get_suffix(path.name) in IMAGE_SUFFIXES
    }
    # Image names may be 0-based, although the labels are always 1-based.
    first_number = 0 if 0 in images_by_number else 1
    image_paths = {number - first_number: path for number, path in images_by_number.items()}
    video_path = next((str(path) for path in paths if get_suffix(path.name) in VIDEO_SUFFIXES), None)
    return image_paths, video_path


def _get_sequence_key(sample: Sample) -> tuple[str, str]:
    """Return the split directory and the sequence directory for `sample`."""
    default_clip = f"photos-{sample.split}" if sample.split else "photos"
    return sample.split or "", sanitize_file_name(sample.clip or default_clip)


def _get_frame_number(sample: Sample) -> int:
    return (sample.frame or 0) + 1


def _rename_as_frame(sample: Sample, clip: str, index_in_sequence: int) -> Sample:
    if not sample.clip:
        sample = replace(sample, frame=index_in_sequence)
    return replace(sample, name=f"{_get_frame_number(sample):06d}{Path(sample.name).suffix}", clip=clip)


def _write_sequence(directory: Path, frames: list[Sample], class_names: Sequence[str] | None) -> None:
    """Write the labels, `seqinfo.ini` and the images. Without `class_names`, the rows have MOT15's columns."""
    lines = []
    for frame in frames:
        for row, box in zip(frame.annotations, xyxy_to_xywh(frame.annotations.boxes).round(9), strict=True):
            consider = get_row_attribute(row, "consider", default=1 - get_row_attribute(row, "crowd"))
            values = [_get_frame_number(frame), -1 if row.id is None else row.id, *box, consider]
            if class_names is None:
                values += [-1, -1, -1]
            else:
                values += [class_names.index(row.name) + 1, get_row_attribute(row, "visibility", default=1)]
            lines.append(",".join(map(format_number, values)))
    write_lines(directory / "gt" / "gt.txt", lines)

    last_frame = max(frames, key=_get_frame_number)
    info = {
        "name": last_frame.clip,
        "imDir": "img1",
        "seqLength": _get_frame_number(last_frame),
        "imWidth": last_frame.annotations.width,
        "imHeight": last_frame.annotations.height,
        "imExt": Path(last_frame.name).suffix,
    }
    if last_frame.frame and last_frame.time:
        info["frameRate"] = format_number(round(last_frame.frame / last_frame.time, 4))
    write_lines(directory / "seqinfo.ini", ["[Sequence]", *(f"{key}={value}" for key, value in info.items())])
    copy_images(frames, lambda frame: directory / "img1" / frame.name)
