"""CVAT's XML, for images and for video."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import override
from xml.etree.ElementTree import Element

import numpy as np

from lookonce.datasets.annotations import ObjectAnnotation, create_skeleton, create_unlabeled_keypoints
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import UNREAD_FIELD_ISSUE, UNREAD_SHAPE_ISSUE, Dataset, parse_split_name
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.parsers import LabelError, get_line_number, parse_float, parse_floats, parse_int
from lookonce.datasets.polygons import create_unit_circle
from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.masks import Mask
from lookonce.geometry.vectors import make_rotation_matrix
from lookonce.structures.limits import check_mask_size
from lookonce.structures.skeletons import Skeleton

_OCCLUDED_KEYPOINT_SCORE = 0.5


class CvatFormat(DatasetFormat):
    """One XML file per task, with `<image>` or `<track>` elements."""

    name = "cvat"
    title = "CVAT"
    file_type = LabelFileType.XML

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        return source.find_xml_files("annotations")

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        classes = []
        image_shape_tags = set()
        for file in label_files:
            root = source.xml_documents[file]
            # A label with a parent is a keypoint of a skeleton.
            labels = root.findall("meta/*/labels/label")
            classes += [label.findtext("name", "") for label in labels if not label.findtext("parent")]
            image_shape_tags |= {shape.tag for image in root.iter("image") for shape in image}
            with builder.collect_errors(file):
                _read_skeletons(builder, root)
            _report_ignored_attributes(builder, file, root)
            for image in root.findall("image"):
                with builder.collect_errors(file):
                    _read_image(builder, file, image)
            if root.find("track") is not None:
                with builder.collect_errors(file):
                    _read_tracks(builder, file, root)
        dataset = builder.build("cvat", classes)
        if image_shape_tags <= {"tag"} and not any(sample.clip for sample in dataset.samples):
            return replace(dataset, annotation_types=("class",))
        return dataset


def _read_skeletons(builder: DatasetBuilder, root: Element) -> None:
    for element in (*root.iterfind("image/*"), *root.iterfind("track")):
        class_name = element.get("label", "")
        for shape in element if element.tag == "track" else [element]:
            known_names = builder.get_keypoint_names(class_name)
            if shape.tag == "skeleton":
                names = [*known_names, *(keypoint.get("label", "") for keypoint in shape.iter("points"))]
                builder.set_skeleton(class_name, create_skeleton(class_name, list(dict.fromkeys(names))))
            elif shape.tag == "points":
                keypoint_count = max(len(known_names), shape.get("points", "").count(";") + 1)
                builder.set_skeleton(class_name, create_skeleton(class_name, keypoint_count))


def _report_ignored_attributes(builder: DatasetBuilder, file: str, root: Element) -> None:
    names = {attribute.get("name", "") for attribute in root.iter("attribute")} - {"", "difficult"}
    if any(element.get("occluded") == "1" and element.tag != "points" for element in root.iter()):
        names.add("occluded")
    if names:
        builder.add_issue(UNREAD_FIELD_ISSUE, file, f"these attributes are ignored: {', '.join(sorted(names))}")


def _read_image(builder: DatasetBuilder, file: str, image: Element) -> None:
    size = (parse_int(image.get("width", 0), "width"), parse_int(image.get("height", 0), "height"))
    annotations = []
    for shape in image:
        with builder.collect_errors(file):
            if annotation := _parse_shape(builder, file, shape, shape.get("label", ""), size):
                annotations.append(annotation)
    declared_name = image.attrib["name"]
    subset = image.get("subset", "")
    image_path = builder.file_index.find_image(file, declared_name, (f"images/{subset}",))
    builder.add_image(file, declared_name, image_path, annotations, size, split=parse_split_name(subset))


def _read_tracks(builder: DatasetBuilder, file: str, root: Element) -> None:
    width = parse_int(root.findtext(".//original_size/width") or 0, "width")
    height = parse_int(root.findtext(".//original_size/height") or 0, "height")
    annotations_by_frame: dict[int, list[ObjectAnnotation]] = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") == "1":
                continue
            annotation = None
            with builder.collect_errors(file):
                annotation = _parse_shape(builder, file, shape, track.get("label", ""), (width, height))
            if annotation:
                annotation.track_id = parse_int(track.get("id"), "the track id", get_line_number(track))
                frame_index = parse_int(shape.get("frame"), "frame", get_line_number(shape))
                annotations_by_frame[frame_index].append(annotation)
    builder.add_sequence(
        file,
        clip=get_stem(root.findtext(".//source") or file),
        annotations_by_frame=annotations_by_frame,
        frame_count=parse_int(root.findtext("meta/*/size") or 0, "size"),
        size=(width, height),
        find_frame_image=lambda frame_index: builder.file_index.find_image(file, f"frame_{frame_index:06d}"),
    )


def _parse_shape(
    builder: DatasetBuilder, file: str, shape: Element, class_name: str, image_size: tuple[int, int]
) -> ObjectAnnotation | None:
    """Return None for an unsupported shape, and for a skeleton that has no keypoint in the image."""
    line = get_line_number(shape)
    annotation = ObjectAnnotation(class_name, line=line)
    rotation = make_rotation_matrix(math.radians(parse_float(shape.get("rotation", 0), "rotation", line)))
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = _parse_attributes(shape, "xtl", "ytl", "xbr", "ybr")
            if rotation[0, 0] == 1:
                annotation.box = (x1, y1, x2, y2)
            else:
                corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
                center = corners.mean(axis=0)
                annotation.corners = (corners - center) @ rotation + center
        case "polygon":
            annotation.polygons = [_parse_points(shape)]
        case "ellipse":
            radii = _parse_attributes(shape, "rx", "ry")
            annotation.polygons = [(create_unit_circle() * radii) @ rotation + _parse_attributes(shape, "cx", "cy")]
        case "mask":
            annotation.mask = _parse_mask(shape, image_size)
        case "points":
            points = _parse_points(shape)
            annotation.keypoints = np.column_stack([points, np.ones(len(points))])
        case "skeleton":
            annotation.keypoints = _parse_skeleton_keypoints(shape, builder.skeletons[class_name])
            if not annotation.keypoints[:, 2].any():
                return None
        case "tag":
            annotation.box = (0, 0, *image_size)
        case _:
            builder.add_issue(UNREAD_SHAPE_ISSUE, file, f"a <{shape.tag}> is ignored: the shape is not supported", line)
            return None
    for attribute in shape.iter("attribute"):
        if attribute.get("name") == "difficult" and attribute.text in ("true", "1"):
            annotation.attributes = {"difficult": 1}
    return annotation


def _parse_attributes(shape: Element, *keys: str) -> list[float]:
    line = get_line_number(shape)
    return [parse_float(shape.get(key), key, line) for key in keys]


def _parse_points(shape: Element) -> FloatArray:
    """Parse a "x,y;x,y" attribute into an (N, 2) array."""
    fields = shape.get("points", "").replace(";", ",").split(",")
    return np.reshape(parse_floats(fields, "a coordinate in points", get_line_number(shape)), (-1, 2))


def _parse_mask(shape: Element, image_size: tuple[int, int]) -> Mask:
    """Decode row-major run lengths that cover the mask's bounding box and start with background."""
    line = get_line_number(shape)
    left, top, width, height = map(int, _parse_attributes(shape, "left", "top", "width", "height"))
    image_width, image_height = image_size
    check_mask_size(image_width, image_height)
    run_lengths = [parse_int(field, "a run length in rle", line) for field in shape.get("rle", "").split(",")]
    if sum(run_lengths) != width * height:
        raise LabelError(f"rle covers {sum(run_lengths):,} pixels, but the mask is {width}x{height}", line)
    if not (0 <= left <= image_width - width and 0 <= top <= image_height - height):
        raise LabelError(f"the mask at {left}, {top} extends outside the {image_width}x{image_height} image", line)
    is_foreground_run = np.arange(len(run_lengths)) % 2 == 1
    return Mask.from_array(np.repeat(is_foreground_run, run_lengths).reshape(height, width), left, top, image_size)


def _parse_skeleton_keypoints(shape: Element, skeleton: Skeleton) -> FloatArray:
    keypoints = create_unlabeled_keypoints(skeleton)
    for element in shape.iter("points"):
        if element.get("outside") != "1":
            score = _OCCLUDED_KEYPOINT_SCORE if element.get("occluded") == "1" else 1
            keypoints[skeleton.index(element.get("label", ""))] = (*_parse_points(element)[0], score)
    return keypoints
