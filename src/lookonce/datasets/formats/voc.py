"""PASCAL VOC XML. Its pixel coordinates are 1-based and inclusive, so 1, 1, 10, 10 is the box 0, 0, 10, 10."""

from collections.abc import Mapping
from pathlib import Path
from typing import override
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from lookonce.datasets.annotations import ObjectAnnotation, get_difficult_flag, get_row_attribute
from lookonce.datasets.builder import DatasetBuilder
from lookonce.datasets.dataset import Dataset, Sample
from lookonce.datasets.file_index import get_stem
from lookonce.datasets.formats.base import DatasetFormat, DatasetSource, LabelFileType
from lookonce.datasets.output_files import copy_images, ensure_parent_directory, format_number, write_lines
from lookonce.datasets.parsers import LabelError, get_line_number, parse_float, read_text

_IMAGE_DIRECTORY = "JPEGImages"


class VocFormat(DatasetFormat):
    """One XML file per image, with the splits in `ImageSets/Main`."""

    name = "voc"
    title = "PASCAL VOC"
    file_type = LabelFileType.XML
    is_writable = True
    requires_globally_unique_stems = True

    @override
    def detect(self, source: DatasetSource) -> list[str]:
        return source.find_xml_files("annotation")

    @override
    def read(self, source: DatasetSource, label_files: list[str]) -> Dataset:
        builder = source.create_builder()
        split_by_name = read_image_sets(builder, "main")
        for file in label_files:
            root = source.xml_documents[file]
            annotations = []
            for element in root.findall("object"):
                with builder.collect_errors(file):
                    annotations.append(_parse_object(element))
            # A list entry is a stem, or a path below the annotation directory without the suffix.
            nested_name = file.partition("/")[2].rpartition(".")[0]
            split = split_by_name.get(nested_name) or split_by_name.get(get_stem(file))
            with builder.collect_errors(file):
                declared_name, image_path = _find_image(builder, file, _get_text(root, "filename"))
                width = round(parse_float(_get_text(root, "size/width") or 0, "width"))
                height = round(parse_float(_get_text(root, "size/height") or 0, "height"))
                builder.add_image(file, declared_name, image_path, annotations, (width, height), split=split)
        builder.report_unlabeled_images()
        return builder.build("voc")

    @override
    def write(self, dataset: Dataset, output_directory: Path) -> list[Sample]:
        for sample in dataset.samples:
            path = output_directory / "Annotations" / f"{get_stem(sample.name)}.xml"
            ElementTree.ElementTree(_serialize_sample(sample)).write(ensure_parent_directory(path), "utf-8")
        for split in dataset.splits:
            stems = [get_stem(sample.name) for sample in dataset.samples if sample.split == split]
            write_lines(output_directory / "ImageSets" / "Main" / f"{split}.txt", stems)
        copy_images(dataset.samples, lambda sample: output_directory / _IMAGE_DIRECTORY / sample.name)
        return list(dataset.samples)


def read_image_sets(builder: DatasetBuilder, task_directory: str) -> dict[str, str]:
    """Read the split lists in `ImageSets`. An image in two lists gets an issue, and "test" or else "val" wins.

    Args:
        builder: Provides the files and receives the issues.
        task_directory: The lowercase name of the subdirectory, "main" or "segmentation".

    Returns:
        The split of every listed image name.
    """
    split_by_name: dict[str, str] = {}
    for list_name in ("test", "val", "train", "trainval"):
        # "trainval" repeats the other lists. Its remaining images are training images.
        split = "train" if list_name == "trainval" else list_name
        for file in builder.file_index.find_files(f"imagesets/{task_directory}/{list_name}.txt"):
            with builder.collect_errors(file):
                for line in read_text(builder.file_index.root / file).splitlines():
                    name = line.strip()
                    first_split = split_by_name.setdefault(name, split)
                    if name and first_split != split and list_name != "trainval":
                        builder.add_issue("duplicate across splits", file, f"{name} is also listed in {first_split}")
    return split_by_name


def _get_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _find_image(builder: DatasetBuilder, file: str, declared_name: str) -> tuple[str, str | None]:
    """Return the name and path of the image. The stem of `file` comes first: renaming leaves `filename` stale."""
    stem = get_stem(file)
    is_current = get_stem(declared_name.replace("\\", "/")) == stem
    image_path = builder.file_index.find_image(file, declared_name if is_current else stem)
    if image_path is None and declared_name:
        image_path = builder.file_index.find_image(file, declared_name)
    if is_current or declared_name == stem:
        return declared_name, image_path
    return f"{stem}.jpg", image_path


def _parse_object(element: Element) -> ObjectAnnotation:
    line = get_line_number(element)
    class_name = _get_text(element, "name")
    if not class_name:
        raise LabelError("an <object> has no <name>", line)
    box = element.find("bndbox")
    if box is None:
        raise LabelError("an <object> has no <bndbox>", line)
    x1, y1, x2, y2 = [_parse_coordinate(box, tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    attributes = {tag: float(_get_text(element, tag).lower() in ("1", "true")) for tag in ("difficult", "truncated")}
    return ObjectAnnotation(class_name, (x1 - 1, y1 - 1, x2, y2), line, attributes=attributes)


def _parse_coordinate(box: Element, tag: str) -> float:
    try:
        return parse_float(_get_text(box, tag), tag)
    except LabelError as error:
        element = box.find(tag)
        raise LabelError(str(error), get_line_number(box if element is None else element)) from None


def _serialize_sample(sample: Sample) -> Element:
    root = Element("annotation")
    _add_children(root, {"folder": _IMAGE_DIRECTORY, "filename": sample.name})
    size = {"width": sample.annotations.width, "height": sample.annotations.height, "depth": 3}
    _add_children(SubElement(root, "size"), size)
    for row in sample.annotations:
        element = SubElement(root, "object")
        fields = {
            "name": row.name,
            "pose": "Unspecified",
            "truncated": get_row_attribute(row, "truncated"),
            "difficult": float(get_difficult_flag(row)),
        }
        _add_children(element, fields)
        x1, y1, x2, y2 = row.box.round(9).tolist()
        _add_children(SubElement(element, "bndbox"), {"xmin": x1 + 1, "ymin": y1 + 1, "xmax": x2, "ymax": y2})
    ElementTree.indent(root)
    return root


def _add_children(parent: Element, values_by_tag: Mapping[str, object]) -> None:
    for tag, value in values_by_tag.items():
        text = format_number(value) if isinstance(value, float) else str(value)
        # XML cannot represent most control characters.
        SubElement(parent, tag).text = "".join(character if character.isprintable() else " " for character in text)
