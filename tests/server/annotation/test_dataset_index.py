"""Which edit store an edit goes to, and reading a dataset in chunks."""

import shutil

import pytest

from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.loader import load_dataset
from lookonce.server.annotation.dataset_index import DatasetIndex
from lookonce.server.annotation.labels import read_labels
from lookonce.server.errors import HttpError
from tests.support.annotation import (
    CAT_LABEL,
    edit_classes,
    get_image_labels,
    index_dataset,
    load_class_names,
    load_issue_types,
    save_rows,
    write_images,
    write_yolo_dataset,
)


def write_converted_dataset(root, format_name):
    convert_dataset(load_dataset(write_yolo_dataset(root / "source")), format_name, root / "converted")
    return root / "converted"


def count_labels_per_image(path):
    return [len(names) for names in load_class_names(path).values()]


@pytest.fixture
def coco_directory(tmp_path):
    return write_converted_dataset(tmp_path, "coco")


@pytest.fixture
def coco_file(coco_directory):
    return coco_directory / "annotations/instances.json"


@pytest.fixture
def edited_coco_file(coco_directory, coco_file):
    """The label file, after edits through both it and its dataset's directory."""
    save_rows(coco_file, "../images/0.jpg", [CAT_LABEL] * 2)
    save_rows(coco_directory, "images/1.jpg", [CAT_LABEL] * 3)
    save_rows(coco_file, "images/0.jpg", [CAT_LABEL] * 4)
    return coco_file


def test_edit_through_label_file_is_visible_from_directory(coco_directory, coco_file):
    save_rows(coco_file, "../images/0.jpg", [CAT_LABEL] * 2)
    assert load_class_names(coco_directory)["images/0.jpg"] == ["cat"] * 2
    assert len(get_image_labels(coco_directory, "images/0.jpg")["rows"]) == 2


def test_edits_through_directory_and_label_file_combine(coco_directory, edited_coco_file):
    assert count_labels_per_image(edited_coco_file) == [4, 3, 0, 0]
    assert not load_issue_types(coco_directory)


def test_edit_of_unlisted_image_is_reported_for_label_file(coco_directory, edited_coco_file):
    shutil.copy(coco_directory / "images/0.jpg", coco_directory / "images/new.jpg")
    save_rows(coco_directory, "images/new.jpg", [CAT_LABEL])
    assert len(load_class_names(coco_directory)) == 5
    assert load_issue_types(edited_coco_file) == ["unread edit"]


def test_edits_do_not_apply_to_another_label_file(edited_coco_file):
    other_file = shutil.copy(edited_coco_file, edited_coco_file.with_name("second.json"))
    assert count_labels_per_image(other_file) == [1, 1, 0, 0]
    assert "unread edit" in load_issue_types(other_file)
    with pytest.raises(HttpError, match="was edited over"):
        save_rows(other_file, "images/0.jpg", [])


def test_unrelated_edits_in_parent_directory_are_ignored(tmp_path):
    save_rows(write_images(tmp_path / "downloads", 1), "0.jpg", [CAT_LABEL | {"name": "receipt"}])
    directory = write_yolo_dataset(tmp_path / "downloads/cats")
    assert len(load_class_names(directory)) == 4
    assert load_dataset(directory).classes == ("cat", "bird")
    save_rows(directory, "images/0.jpg", [CAT_LABEL] * 2)
    assert load_class_names(shutil.copytree(directory, tmp_path / "copy"))["images/0.jpg"] == ["cat"] * 2


def test_related_edits_in_parent_directory_apply_through_symlink(tmp_path):
    save_rows(write_images(tmp_path / "downloads", 1), "0.jpg", [CAT_LABEL | {"name": "receipt"}])
    directory = write_yolo_dataset(tmp_path / "downloads/cats")
    save_rows(directory, "images/0.jpg", [CAT_LABEL] * 2)
    save_rows(directory.parent, "cats/images/1.jpg", [CAT_LABEL] * 3)
    (tmp_path / "link").symlink_to(directory)
    assert count_labels_per_image(tmp_path / "link") == [2, 3, 0]


def test_separately_edited_subdirectories_form_one_dataset(tmp_path):
    for name in ("monday", "tuesday"):
        save_rows(write_images(tmp_path / name, 2), "0.jpg", [CAT_LABEL])
    (issue,) = load_dataset(tmp_path, annotation_type="box").issues
    assert issue.message.startswith("2 images")
    with edit_classes(tmp_path) as classes:
        classes.rename_class("cat", "cat", "lynx")
    assert load_class_names(tmp_path / "monday") == {"0.jpg": ["lynx"]}


@pytest.mark.parametrize(
    ("format_name", "image_directory"), [("yolo", "images"), ("voc", "JPEGImages"), ("coco", "images")]
)
def test_chunk_has_same_labels_as_complete_index(tmp_path, format_name, image_directory):
    complete_index = index_dataset(write_converted_dataset(tmp_path, format_name))
    chunk = DatasetIndex(complete_index.file_index.select_images([f"{image_directory}/2.jpg"]))
    all_keys = list(complete_index.get_layer("shapes").samples)
    chunk_keys = sorted(chunk.get_layer("shapes").samples)
    assert chunk_keys == [all_keys[0], all_keys[2]]
    assert not chunk.is_complete
    for key in chunk_keys:
        assert read_labels(chunk, "shapes", key) == read_labels(complete_index, "shapes", key)
