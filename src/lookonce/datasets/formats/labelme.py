"""LabelMe JSON. Shapes with the same `group_id` form one object."""

from collections import defaultdict
from typing import Any, NamedTuple, override

import numpy as np

from lookonce.datasets.annotations import ObjectAnnotation, create_skeleton, create_unlabeled_keypoints
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import UNREAD_SHAPE_ISSUE, Dataset
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.parsers import LabelError, parse_int
from lookonce.datasets.polygons import create_unit_circle
from lookonce.structures.limits import check_point_count, exceeds_coordinate_limit

type _Shape = dict[str, Any]

#: The class of a group of keypoints that has no other shape and no common label.
_DEFAULT_CLASS_NAME = "subject"


class _LabelMeObject(NamedTuple):
    class_name: str
    shapes: list[_Shape]


class LabelMeFormat(DatasetFormat):
    """One JSON file per image."""

    name = "labelme"
    title = "LabelMe"
    file_type = LabelFileType.JSON

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        documents = source.json_documents
        return [file for file, document in documents.items() if isinstance(document, dict) and "shapes" in document]

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        # The skeleton of a class is the union of its keypoint names in all files, so it requires a first pass.
        objects_by_file = {}
        keypoint_names: dict[str, list[str]] = {}
        for file in label_files:
            with builder.collect_errors(file):
                objects = _group_shapes(source.json_documents[file]["shapes"])
                _collect_keypoint_names(objects, keypoint_names)
                objects_by_file[file] = objects
        for class_name, names in keypoint_names.items():
            builder.set_skeleton(class_name, create_skeleton(class_name, names))

        for file, objects in objects_by_file.items():
            _read_image(builder, file, source.json_documents[file], objects)
        builder.report_unlabeled_images()
        return builder.build("labelme")


def _is_keypoint(shape: _Shape) -> bool:
    return shape.get("shape_type") == "point"


def _group_shapes(shapes: list[_Shape]) -> list[_LabelMeObject]:
    groups: dict[object, list[_Shape]] = defaultdict(list)
    for shape_index, shape in enumerate(shapes):
        group_id = shape.get("group_id")
        # A tuple cannot equal a JSON value, so an ungrouped shape gets its own group.
        groups[(shape_index,) if group_id is None else group_id].append(shape)
    return [labelme_object for group in groups.values() for labelme_object in _split_group_by_class(group)]


def _split_group_by_class(group: list[_Shape]) -> list[_LabelMeObject]:
    """Return one object per class in `group`. The keypoints belong to the first object."""
    keypoints = [shape for shape in group if _is_keypoint(shape)]
    regions = [shape for shape in group if not _is_keypoint(shape)]
    keypoint_labels = list(dict.fromkeys(str(shape["label"]) for shape in keypoints))
    class_names = list(dict.fromkeys(str(shape["label"]) for shape in regions))
    if not class_names:
        class_names = keypoint_labels if len(keypoint_labels) == 1 else [_DEFAULT_CLASS_NAME]
    if len(keypoint_labels) < len(keypoints):
        # Keypoints with equal labels are distinguished by their order.
        keypoints = [shape | {"label": f"{shape['label']}{number}"} for number, shape in enumerate(keypoints, start=1)]
    objects = [
        _LabelMeObject(class_name, [shape for shape in regions if str(shape["label"]) == class_name])
        for class_name in class_names
    ]
    objects[0].shapes.extend(keypoints)
    return objects


def _collect_keypoint_names(objects: list[_LabelMeObject], names_by_class: dict[str, list[str]]) -> None:
    for class_name, shapes in objects:
        if names := [str(shape["label"]) for shape in shapes if _is_keypoint(shape)]:
            merged_names = list(dict.fromkeys([*names_by_class.get(class_name, ()), *names]))
            check_point_count(len(merged_names))
            names_by_class[class_name] = merged_names


def _read_image(builder: DatasetBuilder, file: str, document: dict[str, Any], objects: list[_LabelMeObject]) -> None:
    annotations = []
    for object_number, (class_name, shapes) in enumerate(objects, start=1):
        with builder.collect_errors(file, f"shape {object_number}: "):
            annotations += _parse_object(builder, file, class_name, shapes)
    with builder.collect_errors(file):
        declared_name = str(document.get("imagePath") or f"{get_stem(file)}.jpg")
        image_path = builder.file_index.find_image_by_stem(file) or builder.file_index.find_image(file, declared_name)
        width = parse_int(document.get("imageWidth") or 0, "imageWidth")
        height = parse_int(document.get("imageHeight") or 0, "imageHeight")
        builder.add_image(file, declared_name, image_path, annotations, (width, height))


def _parse_object(builder: DatasetBuilder, file: str, class_name: str, shapes: list[_Shape]) -> list[ObjectAnnotation]:
    """Merge `shapes` into one annotation. Every rectangle after the first becomes a separate annotation."""
    annotation = ObjectAnnotation(class_name)
    polygons = []
    boxes = []
    for shape in shapes:
        vertices = np.array(shape["points"], float).reshape(-1, 2)
        if not len(vertices) or np.isnan(vertices).any() or exceeds_coordinate_limit(vertices):
            raise LabelError("points must be a non-empty list of pixel coordinates")
        match shape.get("shape_type") or "polygon":
            case "rectangle":
                boxes.append([*vertices.min(axis=0), *vertices.max(axis=0)])
            case "rotation" | "oriented_rectangle":
                annotation.corners = vertices.reshape(4, 2)
            case "polygon":
                polygons.append(vertices)
            case "circle":
                radius = np.linalg.norm(vertices[1] - vertices[0])
                polygons.append(create_unit_circle() * radius + vertices[0])
            case "point":
                skeleton = builder.skeletons[class_name]
                if annotation.keypoints is None:
                    annotation.keypoints = create_unlabeled_keypoints(skeleton)
                annotation.keypoints[skeleton.index(str(shape["label"]))] = (*vertices[0], 1)
            case shape_type:
                message = f"a shape labeled {class_name!r} is ignored: shape_type {shape_type!r} is not supported"
                builder.add_issue(UNREAD_SHAPE_ISSUE, file, message)
    annotation.polygons = polygons or None
    annotation.box = boxes[0] if boxes else None
    if not annotation.has_geometry:
        return []
    return [annotation, *(ObjectAnnotation(class_name, box) for box in boxes[1:])]
