import shutil
from dataclasses import replace

import pytest
from PIL import Image

import lookonce as lo
from lookonce.datasets.loader import load_dataset
from lookonce.training.data import prepare_training_data
from tests.support.shape_datasets import write_classification_dataset, write_coco_dataset


@pytest.fixture
def class_directories(tmp_path):
    return write_classification_dataset(tmp_path / "data", count=8)


def count_samples(data):
    return len(data.train_samples) + len(data.validation_samples)


def test_image_outside_class_directories_is_logged(class_directories, caplog):
    shutil.copy(lo.SAMPLE, class_directories / "cover.jpg")
    assert prepare_training_data(class_directories, "gan").classes == ("bar", "disc")
    assert "cover.jpg" in caplog.text


@pytest.mark.parametrize("options", [{"ignored_classes": ["bar"]}, {"included_classes": ["disc"]}])
def test_class_filter_selects_class_directories(options, class_directories):
    assert prepare_training_data(class_directories, "gan", **options).classes == ("disc",)


def test_plain_directory_excludes_unreadable_files_and_training_outputs(class_directories):
    directory = class_directories / "disc"
    (directory / "broken.png").write_bytes(b"")
    (directory / "notes.json").write_text("{")
    (directory / "samples").mkdir()
    for name in ("checkpoint.safetensors", "samples.png", "samples/step-000001.png"):
        shutil.copy(lo.SAMPLE, directory / name)
    data = prepare_training_data(directory, "gan")
    assert (data.classes, count_samples(data), data.unusable_count) == ((), 8, 1)


@pytest.mark.parametrize(
    ("options", "expected_count"), [({}, 24), ({"ignored_classes": ["bar"]}, 5), ({"included_classes": ["bar"]}, 19)]
)
def test_class_filter_selects_images_by_their_objects(options, expected_count, tmp_path):
    dataset = load_dataset(write_coco_dataset(tmp_path / "data"))
    disc_only_samples = [
        replace(sample, annotations=sample.annotations[sample.annotations.names == "disc"])
        for sample in dataset.samples[:5]
    ]
    data = prepare_training_data(replace(dataset, samples=(*disc_only_samples, *dataset.samples[5:])), "gan", **options)
    assert (data.classes, count_samples(data)) == ((), expected_count)


def test_empty_directory_raises(tmp_path):
    with pytest.raises(lo.SourceError, match="no images"):
        prepare_training_data(tmp_path, "gan")


def test_identical_images_raise(tmp_path):
    for name in ("a.png", "b.png", "samples.png"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    with pytest.raises(lo.SourceError, match="two different images"):
        prepare_training_data(tmp_path, "gan")
