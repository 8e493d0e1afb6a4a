"""YOLO text: a class id and a box, polygon, pose or oriented box per row, normalized by the image size."""

import math
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal, override

import numpy as np

from lookonce.datasets.annotations import (
    ObjectAnnotation,
    decode_keypoint_visibility,
    encode_keypoint_visibility,
    get_row_attribute,
)
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import MISSING_IMAGE_ISSUE, ORPHAN_LABEL_ISSUE, AnnotationType, Dataset, Sample
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetSource, TextFormat
from lookonce.datasets.formats.class_names import load_class_names, parse_class_id
from lookonce.datasets.formats.text_detection import MAX_NORMALIZED_COORDINATE
from lookonce.datasets.formats.yolo_config import (
    KeypointShape,
    YoloConfig,
    add_skeletons,
    load_yolo_config,
    read_splits,
    write_yolo_config,
)
from lookonce.datasets.output_files import copy_images_by_split, format_number, require_image_sizes, write_lines
from lookonce.datasets.parsers import LabelError, TextRow, is_number, parse_floats, read_text_rows
from lookonce.datasets.polygons import get_row_corners, row_to_single_polygon
from lookonce.geometry.arrays import Array, FloatArray
from lookonce.geometry.boxes import make_boxes, xyxy_to_cxcywh
from lookonce.structures.found import Found, Row
from lookonce.structures.limits import MAX_KEYPOINTS

#: The meaning of the rows that are longer than a box.
type _RowLayout = Literal["oriented", "polygon"] | KeypointShape

#: The issue type for a guess about the column of the score.
SCORE_ORDER_ISSUE = "order of scores"

_BOX_VALUE_COUNT = 4
_BOX_FIELD_COUNT = 1 + _BOX_VALUE_COUNT
_SCORED_BOX_FIELD_COUNT = _BOX_FIELD_COUNT + 1
#: Removes the floating-point error of denormalizing.
_PIXEL_DECIMALS = 7
_MAX_SCORE_ORDER_ROWS = 2000
#: A box whose edge is farther from the image center than this fraction of the image is out of bounds.
_MAX_EDGE_DISTANCE = 0.52
#: The minimum count and ratio of out-of-bounds boxes for concluding that the score is the second field.
_MIN_SCORE_ORDER_EVIDENCE = 5


class YoloFormat(TextFormat):
    """One text file per image, and an optional `data.yaml`. An image without a label file has no objects."""

    name = "yolo"
    title = "YOLO"
    is_writable = True

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        config = load_yolo_config(builder, label_files[0])
        class_names = load_class_names(builder, label_files[0], config.values.get("names"))
        rows_by_file = _read_label_files(builder, label_files)
        all_rows = [fields for rows in rows_by_file.values() for _, fields in rows]
        _move_scores_to_last_field(builder, all_rows)
        layout = _infer_row_layout(config, all_rows)

        class_id_by_field = _parse_class_fields(builder, rows_by_file, class_names)
        if not class_names:
            class_names = {class_id: str(class_id) for class_id in sorted(class_id_by_field.values())}
        if isinstance(layout, KeypointShape):
            add_skeletons(builder, config, class_names, layout.keypoint_count)
        class_name_by_field = {field: class_names[class_id] for field, class_id in class_id_by_field.items()}

        _add_samples(builder, rows_by_file, all_rows, class_name_by_field, layout)
        if rows_by_file and not builder.sample_count:
            message = "no image has the name of any YOLO label file, so the image sizes are unknown"
            builder.add_issue(MISSING_IMAGE_ISSUE, "", message, is_fatal=True)
        builder.report_unlabeled_images(add_as_empty=True)
        splits = read_splits(builder, config)
        class_ids = {name: class_id for class_id, name in class_names.items()}
        return _assign_splits(builder.build("yolo", class_names.values(), class_ids), splits)

    @override
    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        """Write one annotation type: the first of oriented boxes, keypoints and polygons present, or else boxes."""
        require_image_sizes(dataset, self.name)
        shape_types = [name for name in dataset.annotation_types if name in ("oriented", "points", "mask")]
        annotation_type: AnnotationType = shape_types[0] if shape_types else "box"
        if dataset.format == "yolo" and set(dataset.classes) <= dataset.class_ids.keys():
            class_ids = dataset.class_ids
        else:
            class_ids = {name: class_id for class_id, name in enumerate(dataset.classes)}
        keypoint_count = max(map(len, dataset.skeletons.values()), default=0)

        for sample in dataset.samples:
            size = (sample.annotations.width, sample.annotations.height)
            boxes = xyxy_to_cxcywh(sample.annotations.boxes) / (*size, *size)
            lines = []
            for row, box in zip(sample.annotations, boxes, strict=True):
                # YOLO has no crowd flag, and a model would learn an unflagged crowd as one object.
                if not get_row_attribute(row, "crowd"):
                    values = _serialize_geometry(row, box, size, annotation_type, keypoint_count)
                    lines.append(" ".join([str(class_ids[row.name]), *map(format_number, values)]))
            write_lines(output_directory / "labels" / (sample.split or "") / f"{get_stem(sample.name)}.txt", lines)
        copy_images_by_split(dataset.samples, output_directory / "images")
        write_yolo_config(output_directory / "data.yaml", dataset, class_ids, annotation_type)
        return list(dataset.samples)


def _read_label_files(builder: DatasetBuilder, label_files: list[str]) -> dict[str, list[TextRow]]:
    rows_by_file = {}
    for file in label_files:
        try:
            rows = read_text_rows(f"{builder.file_index.root}/{file}")
        except (LabelError, OSError) as error:
            builder.add_error(file, error)
            continue
        # Image lists and notes have neither label rows nor an image. Predictions may be empty and lack images.
        if builder.ground_truth or _starts_with_label_row(rows) or builder.file_index.find_image_by_stem(file):
            rows_by_file[file] = rows
    return rows_by_file


def _starts_with_label_row(rows: list[TextRow]) -> bool:
    if not rows:
        return False
    _, fields = rows[0]
    return len(fields) >= _BOX_FIELD_COUNT and is_number(fields[_BOX_VALUE_COUNT])


def _move_scores_to_last_field(builder: DatasetBuilder, rows: list[list[str]]) -> None:
    """Reorder `rows` in place if they are `CLASS SCORE BOX`. With the wrong order, many boxes leave the image."""
    scored_rows = [fields for fields in rows if len(fields) == _SCORED_BOX_FIELD_COUNT]
    stride = len(scored_rows) // _MAX_SCORE_ORDER_ROWS + 1
    sampled_values = [list(map(float, fields[1:])) for fields in scored_rows[::stride] if all(map(is_number, fields))]
    # Clipping prevents an overflow.
    values = np.array(sampled_values).reshape(-1, _BOX_VALUE_COUNT + 1).clip(-9, 9)
    outside_if_last = _count_boxes_outside_image(values[:, :-1])
    outside_if_second = _count_boxes_outside_image(values[:, 1:])
    second_could_be_score = ((values[:, 0] >= 0) & (values[:, 0] <= 1)).all()
    if not second_could_be_score or outside_if_last < max(1, _MIN_SCORE_ORDER_EVIDENCE * outside_if_second):
        return
    if outside_if_last < _MIN_SCORE_ORDER_EVIDENCE:
        builder.add_issue(SCORE_ORDER_ISSUE, "", "the last field of a row is read as the score, but the second may be")
        return
    message = "the second field of a row is read as the score, because the boxes then fit in the images"
    builder.add_issue(SCORE_ORDER_ISSUE, "", message)
    for fields in scored_rows:
        fields.append(fields.pop(1))


def _count_boxes_outside_image(cxcywh_boxes: FloatArray) -> int:
    edge_distances = np.abs(cxcywh_boxes[:, :2] - 0.5) + cxcywh_boxes[:, 2:] / 2
    return int((edge_distances > _MAX_EDGE_DISTANCE).any(axis=1).sum())


def _infer_row_layout(config: YoloConfig, rows: list[list[str]]) -> _RowLayout:
    if config.keypoint_shape:
        return config.keypoint_shape
    # A score may follow the coordinates of any shape.
    value_counts = {len(fields) - 1 for fields in rows} - {_BOX_VALUE_COUNT, _BOX_VALUE_COUNT + 1}
    if config.values.get("task") == "segment" or not value_counts:
        return "polygon"
    if value_counts <= {8, 9}:
        return "oriented"
    if len(value_counts) == 1:
        # A pose is a box and triples whose third value is the visibility 0, 1 or 2.
        keypoint_count, remainder = divmod(value_counts.pop() - _BOX_VALUE_COUNT, 3)
        if not remainder and 0 < keypoint_count < MAX_KEYPOINTS:
            visibilities = {
                field.rstrip("0").rstrip(".") for fields in rows for field in fields[_BOX_FIELD_COUNT + 2 :: 3]
            }
            if visibilities <= {"", "1", "2"}:
                return KeypointShape(keypoint_count, 3)
    return "polygon"


def _parse_class_fields(
    builder: DatasetBuilder, rows_by_file: dict[str, list[TextRow]], class_names: dict[int, str]
) -> dict[str, int]:
    """Parse every distinct first field once. Invalid fields become issues and are omitted."""
    class_id_by_field = {}
    for file, rows in rows_by_file.items():
        for line, fields in rows:
            if fields[0] not in class_id_by_field:
                with builder.collect_errors(file):
                    class_id_by_field[fields[0]] = parse_class_id(fields[0], class_names, line)
    return class_id_by_field


def _add_samples(
    builder: DatasetBuilder,
    rows_by_file: dict[str, list[TextRow]],
    all_rows: list[list[str]],
    class_name_by_field: dict[str, str],
    layout: _RowLayout,
) -> None:
    box_columns = None if builder.skeletons else _parse_boxes_vectorized(all_rows, class_name_by_field)
    end_index = 0
    for file, rows in rows_by_file.items():
        row_range = slice(end_index, end_index + len(rows))
        end_index = row_range.stop
        image_path = builder.file_index.find_image_by_stem(file)
        size = builder.get_image_size(image_path, file)
        width, height = size

        if box_columns is not None and width and height:
            names, scores, boxes = box_columns
            result = Found(
                width=width,
                height=height,
                names=names[row_range],
                scores=scores[row_range],
                boxes=boxes[row_range] * (width, height, width, height),
            )
            name = builder.get_sample_name(image_path, file)
            line_numbers = tuple([line for line, _ in rows])
            builder.add_sample(builder.create_sample(file, name, image_path, result, line_numbers))
            continue

        annotations = []
        for line, fields in rows:
            if fields[0] in class_name_by_field:
                try:
                    annotations.append(_parse_row(class_name_by_field[fields[0]], fields[1:], layout, size, line))
                except LabelError as error:
                    builder.add_error(file, error)
        if width and height:
            builder.add_image(file, file, image_path, annotations, size)
            continue
        if image_path:
            builder.add_image(file, file, image_path, [], size)
        reason = "the image cannot be read" if image_path else "no image has this name"
        builder.add_issue(ORPHAN_LABEL_ISSUE, file, f"{reason}, so the normalized coordinates cannot be converted")


def _parse_boxes_vectorized(
    rows: list[list[str]], class_name_by_field: dict[str, str]
) -> tuple[Array, FloatArray, FloatArray] | None:
    """Return (N,) names, (N,) NaN scores and (N, 4) normalized xyxy boxes, or None unless all rows are valid boxes."""
    if set(map(len, rows)) != {_BOX_FIELD_COUNT} or not class_name_by_field.keys() >= {fields[0] for fields in rows}:
        return None
    try:
        values = np.fromiter(map(float, chain.from_iterable(rows)), float, _BOX_FIELD_COUNT * len(rows))
    except ValueError:
        return None
    cxcywh_boxes = values.reshape(-1, _BOX_FIELD_COUNT)[:, 1:]
    if not (np.abs(cxcywh_boxes) <= MAX_NORMALIZED_COORDINATE).all():
        return None
    names = np.array([class_name_by_field[fields[0]] for fields in rows], str)
    return names, np.full(len(rows), np.nan), make_boxes(cxcywh_boxes[:, :2], cxcywh_boxes[:, 2:])


def _parse_row(
    class_name: str, fields: list[str], layout: _RowLayout, image_size: tuple[int, int], line: int
) -> ObjectAnnotation:
    """Parse the `fields` after the class id: coordinates, and an optional score."""
    annotation = ObjectAnnotation(class_name, line=line)
    values = parse_floats(fields, "a coordinate", line)
    if isinstance(layout, KeypointShape) and len(values) > _BOX_VALUE_COUNT + 1:
        expected_count = _BOX_VALUE_COUNT + layout.keypoint_count * layout.values_per_keypoint
    else:
        expected_count = len(values) // 2 * 2
    if len(values) == expected_count + 1:
        annotation.score = values.pop()
        if not 0 <= annotation.score <= 1:
            raise LabelError(f"the score after the coordinates must be between 0 and 1, got {annotation.score:g}", line)
    if len(values) != expected_count or expected_count < _BOX_VALUE_COUNT:
        expected_count = max(expected_count, _BOX_VALUE_COUNT)
        raise LabelError(f"expected a class and {expected_count} numbers, got {len(fields)} after the class", line)
    if max(values) > MAX_NORMALIZED_COORDINATE or min(values) < -MAX_NORMALIZED_COORDINATE:
        raise LabelError(
            f"{max(values, key=abs):g} looks like pixels, but YOLO coordinates are fractions of the image size", line
        )

    if len(values) == _BOX_VALUE_COUNT or isinstance(layout, KeypointShape):
        width, height = image_size
        center_x = values[0] * width
        center_y = values[1] * height
        half_width = values[2] * width / 2
        half_height = values[3] * height / 2
        annotation.box = (center_x - half_width, center_y - half_height, center_x + half_width, center_y + half_height)
        if isinstance(layout, KeypointShape) and len(values) > _BOX_VALUE_COUNT:
            keypoints = np.array(values[_BOX_VALUE_COUNT:]).reshape(layout)
            annotation.keypoints = _decode_keypoints(keypoints, image_size, not math.isnan(annotation.score))
        return annotation
    vertices = (np.array(values).reshape(-1, 2) * image_size).round(_PIXEL_DECIMALS)
    if layout == "oriented":
        annotation.corners = vertices.reshape(4, 2)
    else:
        annotation.polygons = [vertices]
    return annotation


def _decode_keypoints(normalized: FloatArray, image_size: tuple[int, int], is_prediction: bool) -> FloatArray:
    """Convert (K, 2) or (K, 3) normalized keypoints to (K, 3) x, y and score."""
    coordinates = (normalized[:, :2] * image_size).round(_PIXEL_DECIMALS)
    if normalized.shape[1] == 2:
        # Without a visibility, an unlabeled keypoint is at (0, 0).
        return decode_keypoint_visibility(np.column_stack([coordinates, 2.0 * normalized.any(axis=1)]))
    keypoints = np.column_stack([coordinates, normalized[:, 2]])
    return keypoints if is_prediction else decode_keypoint_visibility(keypoints)


def _assign_splits(dataset: Dataset, splits: dict[str, str | None]) -> Dataset:
    """Apply the result of `read_splits` to the samples whose directories do not indicate a split."""
    if not splits:
        return dataset
    samples = []
    for sample in dataset.samples:
        if sample.path and not sample.split:
            sample = replace(sample, split=splits.get(get_stem(sample.name)) or splits.get(str(sample.path.parent)))
        samples.append(sample)
    return replace(dataset, samples=tuple(samples))


def _serialize_geometry(
    row: Row, cxcywh_box: FloatArray, image_size: tuple[int, int], annotation_type: AnnotationType, keypoint_count: int
) -> list[float]:
    """Return the normalized values after the class id. `cxcywh_box` is already normalized."""
    if annotation_type == "box":
        return cxcywh_box.tolist()
    if annotation_type == "points":
        keypoints = np.zeros((keypoint_count, 3))
        if row.points is not None:
            keypoints[: len(row.points)] = np.column_stack([row.points / image_size, encode_keypoint_visibility(row)])
        is_labeled = keypoints[:, 2:] > 0
        return cxcywh_box.tolist() + np.where(is_labeled, keypoints, 0).ravel().tolist()
    vertices = row_to_single_polygon(row) if annotation_type == "mask" else None
    if vertices is None:
        vertices = get_row_corners(row)
    return (vertices / image_size).ravel().tolist()
