"""COCO JSON: boxes, polygons, run-length masks and keypoints.

With the extension keys `corners`, `track_id`, `score`, `split`, `clip`, `frame` and `time`, it represents every
annotation type except semantic masks.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, override

import cv2
import numpy as np
import orjson

from lookonce.datasets.annotations import (
    ObjectAnnotation,
    create_skeleton,
    decode_keypoint_visibility,
    encode_keypoint_visibility,
)
from lookonce.datasets.builder import NO_CLIP_POSITION, ClipPosition, DatasetBuilder
from lookonce.datasets.dataset import ORPHAN_LABEL_ISSUE, UNREAD_FIELD_ISSUE, Dataset, Sample, parse_split_name
from lookonce.datasets.file_index import get_file_name, get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.output_files import copy_images_by_split, ensure_parent_directory
from lookonce.datasets.parsers import MAX_EXACT_INTEGER, LabelError, parse_float, parse_int
from lookonce.datasets.polygons import get_row_polygons
from lookonce.geometry.arrays import FloatArray
from lookonce.geometry.boxes import xyxy_to_xywh
from lookonce.structures.found import Row
from lookonce.structures.limits import MALFORMED_DATA_ERRORS, get_optional_field, parse_coco_mask
from lookonce.structures.skeletons import Skeleton

#: The numeric keys of an annotation, and their names in `Found.readings`.
COCO_ATTRIBUTE_NAMES = {
    "iscrowd": "crowd",
    "area": "area",
    "difficult": "difficult",
    "truncated": "truncated",
    "consider": "consider",
    "visibility": "visibility",
    "truncation": "truncation",
    "occlusion": "occlusion",
}
_KNOWN_ANNOTATION_KEYS = {
    *COCO_ATTRIBUTE_NAMES,
    "id",
    "image_id",
    "category_id",
    "bbox",
    "segmentation",
    "keypoints",
    "num_keypoints",
    "score",
    "track_id",
    "corners",
}
#: How many annotations are inspected to determine what a file contains.
_INSPECTED_ANNOTATION_COUNT = 200
_NO_CLASS_ID = -1


class CocoFormat(DatasetFormat):
    """One JSON file per split."""

    name = "coco"
    title = "COCO"
    file_type = LabelFileType.JSON
    is_writable = True

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        documents = {file: document for file, document in source.json_documents.items() if isinstance(document, dict)}
        files = [
            file
            for file, document in documents.items()
            if isinstance(document.get("images"), list) and "categories" in document
        ]
        if not files:
            files = [
                file
                for file, document in documents.items()
                if "images" in document and "annotations" in document and "caption" not in file
            ]
        # A directory may describe its images several times, such as with instances and with keypoints.
        ranks = {file: _rank_document(file, documents[file], source.annotation_type) for file in files}
        best_rank = max(ranks.values(), default=None)
        return [file for file in files if ranks[file] == best_rank]

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        class_ids: dict[str, int] = {}
        for file in label_files:
            document = source.json_documents[file]
            if selected_stems := source.file_index.selected_stems:
                document = _filter_images(document, selected_stems)
            with builder.collect_errors(file):
                class_names = _read_categories(builder, document, class_ids)
                _read_images(builder, file, document, class_names)
        if len(set(class_ids.values())) < len(class_ids):
            # The files assign conflicting ids, so no id is meaningful.
            class_ids = dict.fromkeys(class_ids, _NO_CLASS_ID)
        classes = sorted(class_ids, key=class_ids.__getitem__)
        valid_class_ids = {name: class_id for name, class_id in class_ids.items() if class_id != _NO_CLASS_ID}
        return builder.build("coco", classes, valid_class_ids)

    @override
    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        for split in dict.fromkeys(sample.split for sample in dataset.samples):
            samples = [sample for sample in dataset.samples if sample.split == split]
            path = output_directory / "annotations" / (f"instances_{split}.json" if split else "instances.json")
            ensure_parent_directory(path).write_bytes(_serialize_document(dataset, samples))
        copy_images_by_split(dataset.samples, output_directory / "images")
        return list(dataset.samples)


def write_coco_file(dataset: Dataset, path: Path) -> list[Sample]:
    """Write all splits of `dataset` to one JSON file, without images.

    Returns:
        The samples with their written names. As in COCO's own files these have no directories, unless the directories
        make them unique or are the classes.
    """
    samples = list(dataset.samples)
    file_names = [get_file_name(sample.name) for sample in samples]
    if len(set(file_names)) == len(file_names) and "class" not in dataset.annotation_types:
        samples = [replace(sample, name=name) for sample, name in zip(samples, file_names, strict=True)]
    path.write_bytes(_serialize_document(dataset, samples))
    return samples


def parse_coco_annotation(
    entry: dict[str, Any],
    class_name: str,
    image_size: tuple[int, int],
    skeletons: Mapping[str, Skeleton],
    *,
    is_prediction: bool = False,
) -> ObjectAnnotation:
    """Parse one entry of `annotations`, or of a results list.

    Args:
        entry: The JSON object.
        class_name: The name of its category.
        image_size: The width and height of its image in pixels, or (0, 0) if they are unknown.
        skeletons: The skeletons by class name. Keypoints of other classes are ignored.
        is_prediction: Whether a score is required, and the third value of a keypoint is a score.

    Raises:
        ValueError: If a value is invalid. A value of the wrong JSON type raises one of `MALFORMED_DATA_ERRORS`.
    """
    attributes = {name: float(entry[key]) for key, name in COCO_ATTRIBUTE_NAMES.items() if entry.get(key) is not None}
    annotation = ObjectAnnotation(class_name, attributes=attributes)
    if bbox := entry.get("bbox"):
        if len(bbox) != 4:
            raise LabelError(f"bbox must be x, y, width and height, got {len(bbox)} values")
        x, y, width, height = map(float, bbox)
        if not math.isfinite(x + y + width + height):
            raise LabelError(f"bbox must contain finite numbers, got {bbox}")
        annotation.box = (x, y, x + width, y + height)
    if is_prediction or "score" in entry:
        annotation.score = parse_float(entry.get("score"), "score")
    if "track_id" in entry:
        annotation.track_id = parse_int(entry["track_id"], "track_id")
    if "corners" in entry:
        annotation.corners = np.array(entry["corners"], float).reshape(4, 2)
    if isinstance(segmentation := entry.get("segmentation"), dict):
        annotation.mask = parse_coco_mask(segmentation, image_size)
    elif segmentation:
        annotation.polygons = _parse_polygons(segmentation) or None
    if (values := entry.get("keypoints")) and (skeleton := skeletons.get(class_name)):
        if len(values) != 3 * len(skeleton):
            raise LabelError(f"the class {class_name!r} has {len(skeleton)} keypoints, got {len(values) / 3:g}")
        keypoints = np.array(values, float).reshape(-1, 3)
        annotation.keypoints = keypoints if is_prediction else decode_keypoint_visibility(keypoints)
    if annotation.box is None and not annotation.has_geometry:
        raise LabelError("the annotation has neither a bbox nor a shape")
    return annotation


def parse_image_id(raw_id: object) -> int | str:
    """Return `raw_id` as an integer if it is an integral number, and otherwise as a string."""
    if isinstance(raw_id, int):
        return int(raw_id)
    if isinstance(raw_id, float) and raw_id.is_integer() and abs(raw_id) < MAX_EXACT_INTEGER:
        return int(raw_id)
    return str(raw_id)


def _rank_document(file: str, document: dict[str, Any], annotation_type: str | None) -> tuple[bool, bool, bool]:
    """Return a sort key that prefers ground truth, then the requested annotation type, then instance annotations."""
    entries = document.get("annotations")
    entries = entries[:_INSPECTED_ANNOTATION_COUNT] if isinstance(entries, list) else []
    keys = {key for entry in entries if isinstance(entry, dict) for key in entry}
    is_ground_truth = "score" not in keys
    has_requested_type = ("keypoints" in keys) == (annotation_type == "points")
    has_instances = not get_stem(file).startswith(("stuff_", "panoptic_"))
    return is_ground_truth, has_requested_type, has_instances


def _filter_images(document: dict[str, Any], stems: set[str]) -> dict[str, Any]:
    """Keep the images whose stem is in `stems`. A malformed document is unchanged, so that reading reports it."""
    with suppress(KeyError, TypeError, AttributeError):
        images = [image for image in document["images"] if get_stem(image["file_name"]) in stems]
        image_ids = {image["id"] for image in images}
        entries = [entry for entry in document["annotations"] if entry["image_id"] in image_ids]
        return document | {"images": images, "annotations": entries}
    return document


def _normalize_id(raw_id: object) -> str:
    """Ids are compared as strings, because some tools write "3", 3 and 3.0 for the same id."""
    return str(int(raw_id) if isinstance(raw_id, float) and raw_id.is_integer() else raw_id)


def _read_categories(builder: DatasetBuilder, document: dict[str, Any], class_ids: dict[str, int]) -> dict[str, str]:
    """Return the class names by normalized id. New classes are added to `class_ids`, and skeletons to `builder`."""
    keypoints_by_category = {
        _normalize_id(entry.get("category_id")): entry["keypoints"]
        for entry in document.get("annotations", ())
        if entry.get("keypoints")
    }
    class_names: dict[str, str] = {}
    for category in document.get("categories", ()):
        category_id = _normalize_id(category["id"])
        name = str(category.get("name", category["id"]))
        if class_names.setdefault(category_id, name) != name:
            raise LabelError(f"category {category_id} is named both {class_names[category_id]!r} and {name!r}")
        if category_id in keypoints_by_category:
            keypoints = category.get("keypoints") or len(keypoints_by_category[category_id]) // 3
            edges = np.array(category.get("skeleton") or [], int).reshape(-1, 2)
            # COCO's edges are 1-based, but some tools write 0-based ones.
            first_index = int(edges.min(initial=1) > 0)
            skeleton = create_skeleton(name, keypoints, edges - first_index)
            if builder.skeletons.get(name, skeleton).points != skeleton.points:
                # Another file defines different keypoints for this name.
                name = f"{name}-{len(skeleton)}"
                class_names[category_id] = name
            builder.set_skeleton(name, skeleton)
        class_ids.setdefault(name, int(category_id) if re.fullmatch("[0-9]{1,18}", category_id) else _NO_CLASS_ID)
    return class_names


def _read_images(builder: DatasetBuilder, file: str, document: dict[str, Any], class_names: dict[str, str]) -> None:
    entries = document.get("annotations", ())
    entries_by_image = defaultdict(list)
    for entry_index, entry in enumerate(entries):
        entries_by_image[_normalize_id(entry.get("image_id"))].append((entry_index, entry))
    used_keys = {key for entry in entries[:_INSPECTED_ANNOTATION_COUNT] for key, value in entry.items() if value}
    if unknown_keys := sorted(used_keys - _KNOWN_ANNOTATION_KEYS):
        builder.add_issue(UNREAD_FIELD_ISSUE, file, f"these annotation keys are ignored: {', '.join(unknown_keys)}")

    split = parse_split_name(get_stem(file)) or builder.file_index.infer_split(file)
    # The images of "instances_val2017.json" are in "val2017" or "val".
    directory_hints = tuple(filter(None, [re.split("[_.]", get_stem(file))[-1], split])) if split else ()
    image_ids = set()
    for image in document["images"]:
        image_id = _normalize_id(image["id"])
        if image_id in image_ids:
            raise LabelError(f"two images have the id {image_id}")
        image_ids.add(image_id)
        declared_name = str(image.get("file_name") or image["id"])
        image_path = builder.file_index.find_image(file, declared_name, directory_hints)
        size = (parse_int(image.get("width") or 0, "width"), parse_int(image.get("height") or 0, "height"))
        if min(size) <= 0:
            size = builder.get_image_size(image_path, declared_name)
        builder.add_image(
            file,
            declared_name,
            image_path,
            _parse_annotations(builder, file, entries_by_image.pop(image_id, []), class_names, size),
            size,
            split=split,
            image_id=parse_image_id(image["id"]),
            position=_parse_clip_position(image),
        )
        if "split" in image:
            builder.override_last_split(_parse_split(image))
    for image_id, orphans in entries_by_image.items():
        message = f"{len(orphans)} annotations refer to the image id {image_id}, which is not in `images`"
        builder.add_issue(ORPHAN_LABEL_ISSUE, file, message)


def _parse_annotations(
    builder: DatasetBuilder,
    file: str,
    indexed_entries: list[tuple[int, dict[str, Any]]],
    class_names: dict[str, str],
    image_size: tuple[int, int],
) -> list[ObjectAnnotation]:
    annotations = []
    skeletons = builder.skeletons
    for entry_index, entry in indexed_entries:
        try:
            category_id = _normalize_id(entry["category_id"])
            if class_names and category_id not in class_names:
                raise LabelError(f"category_id {category_id} is not in `categories`")
            class_name = class_names.get(category_id, category_id)
            annotations.append(parse_coco_annotation(entry, class_name, image_size, skeletons))
        except MALFORMED_DATA_ERRORS as error:
            builder.add_error(file, error, f"annotation {entry_index + 1} (id {entry.get('id')}): ")
    return annotations


def _parse_polygons(segmentation: list[Any]) -> list[FloatArray]:
    flat_polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
    if any(len(values) % 2 for values in flat_polygons):
        raise LabelError("a polygon in segmentation has an odd number of coordinates")
    polygons = [np.array(values, float).reshape(-1, 2) for values in flat_polygons if values]
    if any(np.isnan(polygon).any() for polygon in polygons):
        raise LabelError("a polygon in segmentation must contain only numbers")
    return polygons


def _parse_clip_position(image: dict[str, Any]) -> ClipPosition:
    """Parse the extension keys of an image. Other tools use them for other data, so invalid values are ignored."""
    if "clip" in image or "frame" in image or "time" in image:
        with suppress(ValueError):
            frame_index = get_optional_field(image, "frame", int)
            if frame_index is None or frame_index >= 0:
                clip = get_optional_field(image, "clip", str)
                return ClipPosition(clip, frame_index, get_optional_field(image, "time", float))
    return NO_CLIP_POSITION


def _parse_split(image: dict[str, Any]) -> str | None:
    """Parse the `split` of an image. Converting uses it as a directory name, so its characters are restricted."""
    split = get_optional_field(image, "split", str)
    if split and not re.fullmatch(r"\w[\w .+-]{0,99}", split):
        raise LabelError(f"split must be a plain name such as 'train', got {split[:100]!r}")
    return split or None


def _serialize_document(dataset: Dataset, samples: Sequence[Sample]) -> bytes:
    if dataset.format in ("coco", "results") and set(dataset.classes) <= dataset.class_ids.keys():
        class_ids = dataset.class_ids
    else:
        class_ids = {name: class_id for class_id, name in enumerate(dataset.classes, start=1)}
    image_ids = [sample.image_id for sample in samples]
    if None in image_ids or len(set(image_ids)) < len(samples):
        image_ids = list(range(1, len(samples) + 1))
    # In a directory with one file per split, the file name is enough to identify the split.
    include_split = len(samples) == len(dataset.samples)

    images = []
    entries: list[dict[str, Any]] = []
    for sample, image_id in zip(samples, image_ids, strict=True):
        images.append(_serialize_image(sample, image_id, include_split=include_split))
        boxes = xyxy_to_xywh(sample.annotations.boxes).round(9).tolist()
        for row, bbox in zip(sample.annotations, boxes, strict=True):
            entry = {"id": len(entries) + 1, "image_id": image_id, "category_id": class_ids[row.name], "bbox": bbox}
            entries.append(entry | _serialize_row(row, box_area=bbox[2] * bbox[3]))

    categories = [_serialize_category(name, class_ids[name], dataset.skeletons.get(name)) for name in dataset.classes]
    model_names = sorted({sample.annotations.model for sample in samples if sample.annotations.model})
    info = {"description": f"Model-labelled by {', '.join(model_names)}"} if model_names else {}
    return orjson.dumps(
        {"info": info, "licenses": [], "images": images, "annotations": entries, "categories": categories}
    )


def _serialize_category(name: str, class_id: int, skeleton: Skeleton | None) -> dict[str, Any]:
    category: dict[str, Any] = {"id": class_id, "name": name}
    if skeleton:
        category["keypoints"] = skeleton.points
        category["skeleton"] = [(start + 1, end + 1) for start, end in skeleton.edges]
    return category


def _serialize_image(sample: Sample, image_id: int | str | None, *, include_split: bool) -> dict[str, Any]:
    image = {
        "id": image_id,
        "file_name": sample.name,
        "width": sample.annotations.width,
        "height": sample.annotations.height,
    }
    position = {"clip": sample.clip, "frame": sample.frame, "time": sample.time}
    extensions = {key: value for key, value in position.items() if value is not None}
    if include_split and sample.split:
        extensions["split"] = sample.split
    return {**image, **extensions}


def _serialize_row(row: Row, box_area: float) -> dict[str, Any]:
    entry: dict[str, Any] = {"area": box_area, "iscrowd": 0}
    if row.corners is not None and np.isfinite(row.corners).all():
        entry["corners"] = row.corners.ravel().tolist()
    if polygons := get_row_polygons(row):
        entry["segmentation"] = [polygon.ravel().tolist() for polygon in polygons]
        entry["area"] = sum(cv2.contourArea(polygon.astype(np.float32)) for polygon in polygons)
    elif row.mask:
        entry["segmentation"] = row.mask.to_coco()
        entry["area"] = row.mask.area
    if row.points is not None:
        visibilities = encode_keypoint_visibility(row)
        entry["keypoints"] = []
        for (x, y), visibility in zip(row.points.tolist(), visibilities, strict=True):
            entry["keypoints"] += (x, y, visibility) if visibility else (0, 0, 0)
        entry["num_keypoints"] = int(np.count_nonzero(visibilities))
    for key, name in COCO_ATTRIBUTE_NAMES.items():
        if name in row.found.readings and not math.isnan(value := row[name]):
            is_integer = key != "area" and value.is_integer() and abs(value) < MAX_EXACT_INTEGER
            entry[key] = int(value) if is_integer else value
    if row.id is not None:
        entry["track_id"] = row.id
    if not math.isnan(row.score):
        entry["score"] = row.score
    return entry
