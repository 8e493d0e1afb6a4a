"""dlib's XML: boxes with optional named keypoints."""

from collections.abc import Mapping
from typing import override
from xml.etree.ElementTree import Element

from lookonce.datasets.annotations import ObjectAnnotation, create_skeleton, create_unlabeled_keypoints
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import Dataset
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.parsers import get_line_number, parse_float
from lookonce.structures.skeletons import Skeleton

_DEFAULT_CLASS_NAME = "face"
_SPLIT_BY_FILE_PREFIX = {"training": "train", "testing": "test"}


class DlibFormat(DatasetFormat):
    """One XML file per split."""

    name = "dlib"
    title = "dlib"
    file_type = LabelFileType.XML

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        files = source.find_xml_files("dataset")
        # dlib's examples include every file twice: with and without keypoints.
        return [file for file in files if source.xml_documents[file].find(".//part") is not None] or files

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        for file in label_files:
            root = source.xml_documents[file]
            _read_skeletons(builder, file, root)
            split = _SPLIT_BY_FILE_PREFIX.get(get_stem(file).lower().partition("_")[0])
            for image in root.iter("image"):
                annotations = []
                for box in image.iter("box"):
                    with builder.collect_errors(file):
                        annotations.append(_parse_box(box, builder.skeletons))
                declared_name = image.get("file", "")
                image_path = source.file_index.find_image(file, declared_name)
                builder.add_image(file, declared_name, image_path, annotations, split=split)
        return builder.build("dlib")


def _get_class_name(box: Element) -> str:
    return (box.findtext("label") or _DEFAULT_CLASS_NAME).strip()


def _read_skeletons(builder: DatasetBuilder, file: str, root: Element) -> None:
    for box in root.iter("box"):
        class_name = _get_class_name(box)
        known_names = builder.get_keypoint_names(class_name)
        names = list(dict.fromkeys([*known_names, *(part.get("name", "") for part in box.iter("part"))]))
        if len(names) > len(known_names):
            with builder.collect_errors(file):
                builder.set_skeleton(class_name, create_skeleton(class_name, names))


def _parse_box(box: Element, skeletons: Mapping[str, Skeleton]) -> ObjectAnnotation:
    line = get_line_number(box)
    x, y, width, height = (parse_float(box.get(key), key, line) for key in ("left", "top", "width", "height"))
    attributes = {"crowd": box.get("ignore") == "1"}
    annotation = ObjectAnnotation(_get_class_name(box), (x, y, x + width, y + height), line, attributes=attributes)
    if skeleton := skeletons.get(annotation.class_name):
        annotation.keypoints = create_unlabeled_keypoints(skeleton)
        for part in box.iter("part"):
            coordinates = [parse_float(part.get(axis), axis, get_line_number(part)) for axis in ("x", "y")]
            annotation.keypoints[skeleton.index(part.get("name", ""))] = (*coordinates, 1)
    return annotation
