import pytest

import lookonce as lo
from lookonce.datasets.convert import convert_dataset
from lookonce.datasets.loader import load_dataset
from lookonce.server.errors import HttpError
from tests.support.annotation import (
    CAT_LABEL,
    edit_classes,
    get_image_labels,
    load_class_names,
    save_rows,
    write_yolo_dataset,
)

KEYPOINT_LABEL = CAT_LABEL | {"points": [[5, 7], [None, None], [9, 9]], "point_scores": [1, 0, 0.5]}


@pytest.fixture
def voc_directory(tmp_path):
    """A VOC dataset whose class `cat` has a skeleton, and no keypoints yet."""
    directory = tmp_path / "voc"
    convert_dataset(load_dataset(write_yolo_dataset(tmp_path / "yolo")), "voc", directory)
    with edit_classes(directory) as classes:
        classes.set_skeleton("cat", {"points": ["nose", "port", "starboard"], "edges": [[0, 1]], "pairs": [[1, 2]]})
    return directory


@pytest.fixture
def keypoint_directory(voc_directory):
    key = "JPEGImages/0.jpg"
    save_rows(voc_directory, key, [*get_image_labels(voc_directory, key)["rows"], KEYPOINT_LABEL])
    return voc_directory


@pytest.fixture
def reused_name_key(tmp_path):
    """Renames `cat` to `lynx` in a dataset in `tmp_path`, uses a new class `cat`, and returns that class's key."""
    save_rows(write_yolo_dataset(tmp_path), "images/0.jpg", [CAT_LABEL])
    with edit_classes(tmp_path) as classes:
        classes.rename_class("cat", "cat", "lynx")
    with edit_classes(tmp_path) as classes:
        key = classes.add_class("cat")
    save_rows(tmp_path, "images/2.jpg", [CAT_LABEL | {"name": key}])
    return key


def test_skeleton_without_keypoints_does_not_change_annotation_types(voc_directory):
    assert load_dataset(voc_directory).annotation_types == ("box",)


def test_new_row_gets_default_voc_flags(keypoint_directory):
    dataset = load_dataset(keypoint_directory)
    assert dataset.annotation_types == ("points", "box")
    assert dataset.samples[0].annotations["difficult"].tolist() == [0, 0]


def test_custom_skeleton_converts_without_loss(keypoint_directory, tmp_path):
    assert not convert_dataset(load_dataset(keypoint_directory), "yolo", tmp_path / "converted")
    dataset = load_dataset(tmp_path / "converted")
    assert dataset.skeletons["cat"].pairs == ((1, 2),)
    assert dataset.samples[0].annotations[1].point_scores.tolist() == [1, 0, 0.5]


def test_skeleton_in_use_cannot_change(keypoint_directory):
    with edit_classes(keypoint_directory) as classes, pytest.raises(HttpError, match="cannot change"):
        classes.set_skeleton("cat", "hand-21")


def test_rename_applies_to_every_label_and_frees_old_name(reused_name_key, tmp_path):
    assert list(load_class_names(tmp_path).values()) == [["lynx"], ["lynx"], ["cat"]]
    assert load_dataset(tmp_path).class_ids == {"lynx": 0, "bird": 1, "cat": 2}


def test_rename_from_stale_name_is_rejected(reused_name_key, tmp_path):
    with edit_classes(tmp_path) as classes, pytest.raises(lo.LookonceError, match="was renamed to 'lynx'"):
        classes.rename_class("cat", "cat", "puma")


def test_rename_to_existing_name_is_rejected(reused_name_key, tmp_path):
    with edit_classes(tmp_path) as classes, pytest.raises(lo.LookonceError, match="already exists"):
        classes.rename_class("bird", "bird", "lynx")


def test_class_in_use_cannot_be_removed(reused_name_key, tmp_path):
    with edit_classes(tmp_path) as classes, pytest.raises(lo.LookonceError, match="in use"):
        classes.remove_class(reused_name_key)
