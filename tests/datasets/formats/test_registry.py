"""A new format is one `DatasetFormat` subclass and one registry entry."""

import json

import pytest

from lookonce.datasets.annotations import ObjectAnnotation
from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.formats.base import DatasetFormat, LabelFileType
from lookonce.datasets.formats.registry import DATASET_FORMATS, WRITABLE_FORMATS
from lookonce.datasets.loader import load_dataset
from lookonce.datasets.output_files import copy_images
from tests.support.dataset_files import create_dataset, make_voc_xml


class ToyFormat(DatasetFormat):
    """One JSON file: {"toy_boxes": {IMAGE: [[CLASS, BOX], ...]}}."""

    name = "toy"
    title = "toy boxes"
    file_type = LabelFileType.JSON
    is_writable = True

    def detect(self, source):
        return [file for file, document in source.json_documents.items() if "toy_boxes" in document]

    def read(self, source, label_files):
        builder = source.create_builder()
        for file in label_files:
            for name, entries in source.json_documents[file]["toy_boxes"].items():
                annotations = [ObjectAnnotation(class_name, box) for class_name, box in entries]
                builder.add_image(file, name, source.file_index.find_image(file, name), annotations)
        return builder.build(self.name)

    def write(self, dataset, output_directory):
        boxes = {
            sample.name: [[row.name, row.box.tolist()] for row in sample.annotations] for sample in dataset.samples
        }
        (output_directory / "labels.json").write_text(json.dumps({"toy_boxes": boxes}))
        copy_images(dataset.samples, lambda sample: output_directory / sample.name)
        return list(dataset.samples)


def test_registered_format_is_written_detected_and_read(tmp_path, monkeypatch):
    monkeypatch.setitem(DATASET_FORMATS, "toy", ToyFormat())
    monkeypatch.setitem(WRITABLE_FORMATS, "toy", ToyFormat())
    dataset = create_dataset(tmp_path / "input", {"a.jpg": (10, 10), "a.xml": make_voc_xml()})

    assert convert_dataset(dataset, "toy", tmp_path / "output") == {}

    converted = load_dataset(tmp_path / "output")
    assert converted.format == "toy"
    assert converted.samples[0].annotations.boxes.tolist() == [[0, 0, 10, 10]]


@pytest.mark.parametrize("dataset_format", DATASET_FORMATS.values(), ids=DATASET_FORMATS)
def test_format_is_writable_exactly_if_it_overrides_write(dataset_format):
    assert dataset_format.is_writable == (type(dataset_format).write is not DatasetFormat.write)
