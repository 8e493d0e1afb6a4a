"""COCO results: a JSON list of predictions that refer to the image and category ids of a ground-truth dataset."""

import re
from collections import defaultdict
from os import PathLike
from pathlib import Path
from typing import Any, override

from lookonce.datasets.annotations import ObjectAnnotation, create_skeleton
from lookonce.datasets.builder import NO_CLIP_POSITION, ClipPosition, DatasetBuilder, make_frame_name
from lookonce.datasets.dataset import Dataset
from lookonce.datasets.file_index import FileIndex, get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType, create_unreadable_dataset
from lookonce.datasets.formats.coco import parse_coco_annotation, parse_image_id
from lookonce.datasets.parsers import LabelError, read_json
from lookonce.structures.limits import MALFORMED_DATA_ERRORS, get_optional_field

#: The image id of a video frame is "VIDEO#FRAME_INDEX".
_FRAME_ID_PATTERN = re.compile(r"(?P<video>.*)#(?P<frame_index>[0-9]{1,9})", re.DOTALL)


class CocoResultsFormat(DatasetFormat):
    """A JSON list. It is detected only if it is passed as a file, because lists also store unrelated data."""

    name = "coco results"
    title = "COCO results"
    file_type = LabelFileType.JSON

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        if not source.file_index.is_file:
            return []
        return [file for file, document in source.json_documents.items() if isinstance(document, list)]

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        (file,) = label_files
        builder = source.create_builder()
        with builder.collect_errors(file):
            _read_results(builder, file, source.json_documents[file])
            return builder.build(self.name)
        return create_unreadable_dataset(source.file_index, builder.issues)


def load_coco_results(path: str | PathLike[str], ground_truth: Dataset) -> Dataset:
    """Load a results list without format detection. Invalid entries become issues.

    Args:
        path: The JSON file.
        ground_truth: Resolves `image_id` and `category_id` for entries without `file_name` and `category_name`.
    """
    results_path = Path(path)
    builder = DatasetBuilder(FileIndex(results_path), ground_truth)
    with builder.collect_errors(results_path.name):
        _read_results(builder, results_path.name, read_json(results_path))
    return builder.build(CocoResultsFormat.name)


def _read_results(builder: DatasetBuilder, file: str, entries: list[dict[str, Any]]) -> None:
    if not all(isinstance(entry, dict) for entry in entries):
        raise LabelError("a results list must contain objects with image_id, category_id and score")
    samples_by_id = {}
    class_names: dict[object, str] = {}
    if ground_truth := builder.ground_truth:
        samples_by_id = {str(sample.image_id): sample for sample in ground_truth.samples if sample.image_id is not None}
        class_names = {class_id: name for name, class_id in ground_truth.class_ids.items()}
        if any("keypoints" in entry for entry in entries):
            for class_name, skeleton in ground_truth.skeletons.items():
                builder.set_skeleton(class_name, skeleton)

    entries_by_image = defaultdict(list)
    for entry_index, entry in enumerate(entries):
        image_key = (str(entry["image_id"]), get_optional_field(entry, "file_name", str))
        entries_by_image[image_key].append((entry_index, entry))

    for (image_id, file_name), indexed_entries in entries_by_image.items():
        sample = samples_by_id.get(image_id)
        # The file name takes precedence over the id.
        if sample and (not file_name or get_stem(file_name) == get_stem(sample.name)):
            name = sample.name
            size = (sample.annotations.width, sample.annotations.height)
        else:
            name = file_name or image_id
            size = builder.get_image_size(None, name)
        position = NO_CLIP_POSITION
        if match := _FRAME_ID_PATTERN.fullmatch(image_id):
            clip = get_stem(match["video"])
            frame_index = int(match["frame_index"])
            name = make_frame_name(clip, frame_index)
            position = ClipPosition(clip, frame_index)
        annotations = _parse_predictions(builder, file, indexed_entries, class_names, size)
        _, first_entry = indexed_entries[0]
        builder.add_image(
            file, name, None, annotations, size, image_id=parse_image_id(first_entry["image_id"]), position=position
        )


def _parse_predictions(
    builder: DatasetBuilder,
    file: str,
    indexed_entries: list[tuple[int, dict[str, Any]]],
    class_names: dict[object, str],
    image_size: tuple[int, int],
) -> list[ObjectAnnotation]:
    annotations = []
    skeletons = builder.skeletons
    for entry_index, entry in indexed_entries:
        try:
            class_name = (
                get_optional_field(entry, "category_name", str)
                or class_names.get(entry["category_id"])
                or str(entry["category_id"])
            )
            if entry.get("keypoints") and class_name not in skeletons:
                builder.set_skeleton(class_name, create_skeleton(class_name, len(entry["keypoints"]) // 3))
            annotations.append(parse_coco_annotation(entry, class_name, image_size, skeletons, is_prediction=True))
        except MALFORMED_DATA_ERRORS as error:
            builder.add_error(file, error, f"result {entry_index + 1}: ")
    return annotations
