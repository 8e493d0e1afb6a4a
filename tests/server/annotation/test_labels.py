"""Saving labels, and how `load_dataset` reads the saved edits."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.datasets.file_index import EDIT_STORE_FILENAME
from lookonce.datasets.loader import load_dataset
from lookonce.server.annotation.labels import read_labels
from lookonce.server.annotation.overview import read_overview
from lookonce.server.errors import HttpError
from lookonce.server.training.dataset_summary import summarize_dataset
from tests.support.annotation import (
    CAT_LABEL,
    get_image_labels,
    get_state_letters,
    index_dataset,
    load_class_names,
    load_issue_types,
    read_original_files,
    save_rows,
    write_images,
    write_yolo_dataset,
)
from tests.support.command import run_command
from tests.support.paths import TEST_DATA_DIRECTORY

ACCEPTED_PROPOSAL = {"name": "dog", "box": [1, 2, 20, 20], "proposed_by": "yolox-nano"}
PROPOSAL = ACCEPTED_PROPOSAL | {"proposed": True, "score": 0.8}
CAT_DETECTION = CAT_LABEL | {"score": 0.9}


@pytest.fixture
def partly_labeled_directory(tmp_path):
    """Five images: labeled, empty, with a proposal, with a label and a proposal, and unseen."""
    directory = write_images(tmp_path / "photos", 5)
    save_rows(directory, "0.jpg", [CAT_LABEL])
    save_rows(directory, "1.jpg", [], "empty")
    save_rows(directory, "2.jpg", [PROPOSAL])
    save_rows(directory, "3.jpg", [CAT_LABEL, PROPOSAL])
    return directory


@pytest.fixture
def version_1_store(tmp_path):
    """A copy of the committed edit store, in the dataset that it was made for."""
    return shutil.copy(TEST_DATA_DIRECTORY / "labels-v1.db", write_yolo_dataset(tmp_path) / EDIT_STORE_FILENAME)


@pytest.fixture
def directory_with_results(tmp_path, monkeypatch):
    """A copy of three images and their saved results, whose paths still refer to the originals."""
    monkeypatch.chdir(tmp_path)
    directory = write_images(tmp_path / "photos", 3)
    write_results(directory / "a.jsonl", [[CAT_DETECTION], [], [CAT_DETECTION, CAT_DETECTION | {"owner": 0}]])
    return shutil.copytree(directory, tmp_path / "copy")


def write_results(path, rows_per_image):
    common_fields = {"width": 64, "height": 48, "model": "m"}
    lines = [
        json.dumps({"source": f"{index}.jpg", "path": f"photos/{index}.jpg", "found": rows, **common_fields})
        for index, rows in enumerate(rows_per_image)
    ]
    path.write_text("\n".join(lines))


def execute_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def drop_polygons(annotations):
    readings = {name: column for name, column in annotations.readings.items() if name != "polygons"}
    return annotations.replace(readings=readings)


def test_reading_does_not_create_edit_store(tmp_path):
    assert get_state_letters(write_images(tmp_path, 5)) == "uuuuu"
    assert not (tmp_path / EDIT_STORE_FILENAME).exists()


def test_dataset_with_only_proposals_does_not_load(tmp_path):
    save_rows(write_images(tmp_path), "2.jpg", [PROPOSAL])
    with pytest.raises(lo.SourceError, match="no image is labeled yet"):
        load_dataset(tmp_path)


def test_only_labeled_and_empty_images_are_loaded(partly_labeled_directory):
    assert get_state_letters(partly_labeled_directory) == "leppu"
    assert load_class_names(partly_labeled_directory) == {"0.jpg": ["cat"], "1.jpg": []}
    assert load_dataset(partly_labeled_directory).classes == ("cat",)
    assert load_issue_types(partly_labeled_directory) == ["not yet seen", "proposals waiting"]


def test_accepted_proposal_keeps_model_credit_after_directory_moves(partly_labeled_directory, tmp_path):
    save_rows(partly_labeled_directory, "2.jpg", [ACCEPTED_PROPOSAL])
    moved_directory = partly_labeled_directory.rename(tmp_path / "moved")
    annotations = load_dataset(moved_directory).samples[2].annotations
    assert annotations.model == "yolox-nano"
    assert annotations[0]["proposed_by"] == "yolox-nano"
    assert np.isnan(annotations.scores).all()


def test_conversion_includes_accepted_proposals_and_reports_pending_ones(partly_labeled_directory, tmp_path):
    save_rows(partly_labeled_directory, "2.jpg", [ACCEPTED_PROPOSAL])
    process = run_command("data", "convert", partly_labeled_directory, "--to", "coco", "-o", tmp_path / "out.json")
    document = json.loads((tmp_path / "out.json").read_text())
    assert [annotation["bbox"] for annotation in document["annotations"]] == [[4, 6, 26, 34], [1, 2, 19, 18]]
    assert "yolox-nano" in document["info"]["description"]
    assert "1 image with proposals" in process.stderr


def test_image_without_yolo_file_is_background_until_first_edit(tmp_path):
    write_yolo_dataset(tmp_path)
    assert len(load_class_names(tmp_path)) == 4
    assert get_state_letters(tmp_path) == "lleu"
    save_rows(tmp_path, "images/0.jpg", [CAT_LABEL | {"name": "fox"}])
    for path in (tmp_path, tmp_path / "data.yaml"):
        assert load_class_names(path) == {"images/0.jpg": ["fox"], "images/1.jpg": ["cat"], "images/2.jpg": []}


def test_edit_keeps_original_files_and_class_ids(tmp_path):
    original_files = read_original_files(write_yolo_dataset(tmp_path))
    save_rows(tmp_path, "images/0.jpg", [CAT_LABEL | {"name": "fox"}])
    assert load_dataset(tmp_path).class_ids == {"cat": 0, "bird": 1, "fox": 2}
    assert read_original_files(tmp_path) == original_files


@pytest.mark.parametrize(
    "dataset_name",
    ["coco-val2017", "bccd", "dota8", "dlib-faces-68", "mouse-openfield", "mot15", "camvid-small", "ants-bees"],
)
def test_editing_one_row_changes_nothing_else(dataset_name, shared_data, tmp_path):
    directory = shutil.copytree(shared_data / dataset_name, tmp_path / dataset_name, copy_function=shutil.copyfile)
    directory.chmod(0o755)
    index = index_dataset(directory)
    original_dataset = load_dataset(directory)
    layer = read_overview(index, None)["layer"]
    samples = index.get_layer(layer).samples
    # Prefer an image with masks, and then the first frame.
    key = max(samples, key=lambda key: (samples[key].annotations.masks is not None, -(samples[key].frame or 0)))
    original_sample = samples[key]
    first_row, *other_rows = read_labels(index, layer, key)["rows"]
    edited_row = first_row | ({"box": [1, 2, 3, 4]} if "points" in first_row else {"name": "new"})
    save_rows(index, key, [edited_row, *other_rows], layer=layer)

    dataset = load_dataset(directory).require_valid_labels()
    assert dataset.annotation_types == original_dataset.annotation_types
    assert dataset.skeletons == original_dataset.skeletons
    assert dataset.splits == original_dataset.splits
    assert [sample.name for sample in dataset.samples] == [sample.name for sample in original_dataset.samples]
    edited_sample = next(sample for sample in dataset.samples if sample.name == original_sample.name)
    if original_sample.load_semantic_mask:
        original_mask = original_sample.load_semantic_mask()
        is_renamed = original_mask == original_dataset.classes.index(first_row["name"])
        expected_mask = np.where(is_renamed, dataset.classes.index("new"), original_mask)
        assert (edited_sample.load_semantic_mask() == expected_mask).all()
        return
    original = original_sample.annotations
    edited = edited_sample.annotations
    assert edited[0].name == edited_row["name"]
    assert edited[0].box.tolist() == edited_row["box"]
    assert drop_polygons(edited)[1:] == drop_polygons(original)[1:]
    np.testing.assert_equal(list(edited.readings.get("polygons", ())), list(original.readings.get("polygons", ())))


def test_changed_original_labels_are_reported_and_edit_wins(tmp_path):
    write_yolo_dataset(tmp_path)
    save_rows(tmp_path, "images/0.jpg", [CAT_LABEL, CAT_LABEL])
    save_rows(tmp_path, "images/3.jpg", [CAT_LABEL])
    (tmp_path / "labels/0.txt").write_text("1 0.5 0.5 0.5 0.5\n")
    (tmp_path / "images/3.jpg").rename(tmp_path / "images/three.jpg")
    assert load_issue_types(tmp_path) == ["changed original", "not yet seen", "orphan label"]
    assert load_class_names(tmp_path)["images/0.jpg"] == ["cat", "cat"]
    assert "original labels have changed" in get_image_labels(tmp_path, "images/0.jpg")["notes"][0]


def test_restored_image_follows_its_label_file_again(tmp_path):
    write_yolo_dataset(tmp_path)
    save_rows(tmp_path, "images/0.jpg", [CAT_LABEL, CAT_LABEL])
    save_rows(tmp_path, "images/3.jpg", [CAT_LABEL])
    (tmp_path / "labels/0.txt").write_text("1 0.5 0.5 0.5 0.5\n")
    save_rows(tmp_path, "images/0.jpg", **get_image_labels(tmp_path, "images/0.jpg")["before"])
    (tmp_path / "labels/0.txt").write_text("1 0.5 0.5 0.5 0.5\n" * 3)
    assert load_class_names(tmp_path)["images/0.jpg"] == ["bird"] * 3
    assert not load_issue_types(tmp_path)


def test_replaced_image_is_reported_and_keeps_its_labels(tmp_path):
    save_rows(write_yolo_dataset(tmp_path), "images/3.jpg", [CAT_LABEL])
    (tmp_path / "images/3.jpg").rename(tmp_path / "images/three.jpg")
    Image.new("RGB", (64, 48)).save(tmp_path / "images/3.jpg")
    assert load_class_names(tmp_path)["images/3.jpg"] == ["cat"]
    assert load_issue_types(tmp_path) == ["changed picture", "not yet seen"]


def test_object_labels_and_image_classes_are_separate_layers(tmp_path):
    write_images(tmp_path / "monday", 2)
    write_images(tmp_path / "tuesday", 2)
    save_rows(tmp_path, "monday/1.jpg", [{"name": "tuesday", "box": [0, 0, 64, 48]}], layer="class")
    assert list(load_class_names(tmp_path).values()) == [["monday"], ["tuesday"], ["tuesday"], ["tuesday"]]
    save_rows(tmp_path, "monday/0.jpg", [CAT_LABEL])
    assert load_class_names(tmp_path) == {"monday/0.jpg": ["cat"]}
    assert "unread label" in load_issue_types(tmp_path)
    assert len(load_class_names(tmp_path, annotation_type="class")) == 4


def test_data_command_selects_image_classes_as_its_hint_says(tmp_path):
    write_images(tmp_path / "monday", 2)
    write_images(tmp_path / "tuesday", 2)
    save_rows(tmp_path, "monday/0.jpg", [CAT_LABEL])
    assert "--kind class" in run_command("data", "check", tmp_path).stdout

    report = json.loads(run_command("data", "check", tmp_path, "--kind", "class", "--json").stdout)
    assert list(report["classes"]) == ["monday", "tuesday"]


def test_saved_results_in_edited_directory_are_proposals(tmp_path):
    save_rows(write_images(tmp_path, 2), "0.jpg", [CAT_LABEL])
    result = {"width": 64, "height": 48, "model": "yunet", "found": [CAT_DETECTION | {"name": "face"}]}
    results_path = tmp_path / "results.jsonl"
    results_path.write_text("\n".join(json.dumps(result | {"source": name}) for name in ("0.jpg", "1.jpg")))
    assert load_class_names(tmp_path) == {"0.jpg": ["cat"]}
    assert list(load_class_names(results_path).values()) == [["face"], ["face"]]
    assert get_image_labels(tmp_path, "1.jpg")["rows"][0]["proposed_by"] == "yunet"


def test_saved_results_in_unedited_directory_are_proposals(directory_with_results):
    assert get_state_letters(directory_with_results) == "ppp"
    assert "proposals" in summarize_dataset(directory_with_results)["obstacle"]
    assert "owner" not in get_image_labels(directory_with_results, "2.jpg")["rows"][1]


def test_edit_survives_changes_to_saved_results(directory_with_results):
    directory = directory_with_results
    save_rows(directory, "2.jpg", [CAT_LABEL])
    assert load_class_names(directory) == {"2.jpg": ["cat"]}

    write_results(directory / "b.jsonl", [[CAT_DETECTION]] * 3)
    assert load_class_names(directory) == {"2.jpg": ["cat"]}
    assert len(load_dataset(directory).samples) == 1
    assert "locked" not in get_image_labels(directory, "2.jpg")

    (directory / "b.jsonl").unlink()
    write_results(directory / "a.jsonl", [[CAT_DETECTION]])
    assert load_class_names(directory) == {"2.jpg": ["cat"]}


def test_edit_overrides_invalid_label_file(tmp_path):
    write_yolo_dataset(tmp_path)
    for index in (1, 2):
        (tmp_path / f"labels/{index}.txt").write_text("0 0.5 0.5 oops 1")
    save_rows(tmp_path, "images/1.jpg", [CAT_LABEL])
    assert load_issue_types(tmp_path).count("broken label") == 1
    save_rows(tmp_path, "images/2.jpg", [CAT_LABEL])
    assert len(load_dataset(tmp_path).require_valid_labels().samples) == 3


def test_read_only_directory_is_locked(tmp_path, monkeypatch):
    write_images(tmp_path, 1)
    monkeypatch.setattr("os.access", lambda *_: False)  # Permission bits do not apply to root.
    assert "read-only" in get_image_labels(tmp_path, "0.jpg")["locked"]
    with pytest.raises(lo.SourceError, match="read-only"):
        save_rows(tmp_path, "0.jpg", [CAT_LABEL])


def test_repeated_request_is_idempotent(tmp_path):
    first_labels = save_rows(write_images(tmp_path), "0.jpg", [CAT_LABEL])
    assert save_rows(tmp_path, "0.jpg", [CAT_LABEL], revision=0)["revision"] == first_labels["revision"]


def test_stale_revision_is_a_conflict(tmp_path):
    save_rows(write_images(tmp_path), "0.jpg", [CAT_LABEL])
    with pytest.raises(HttpError) as error_info:
        save_rows(tmp_path, "0.jpg", [CAT_LABEL] * 2, revision=0)
    assert error_info.value.status_code == 409
    assert error_info.value.extra_fields["sheet"]["rows"] == [CAT_LABEL]


def test_version_1_store_loads(version_1_store, tmp_path):
    expected_names = {"images/0.jpg": ["lynx", "bird", "lynx"], "images/1.jpg": ["lynx"], "images/3.jpg": []}
    assert load_class_names(tmp_path) == expected_names
    oriented_row, polygon_row, keypoint_row = load_dataset(tmp_path).samples[0].annotations
    assert oriented_row.corners[1].tolist() == [30, 6]
    assert polygon_row["polygons"][0].shape == (3, 2)
    assert polygon_row["proposed_by"] == "sam-vit-b"
    assert keypoint_row.point("left_ear").tolist() == [9, 9]
    assert "changed original" not in load_issue_types(tmp_path)
    assert load_class_names(tmp_path, annotation_type="class") == {"images/1.jpg": ["day"]}


def test_symlinked_store_is_not_written(version_1_store, tmp_path):
    other_directory = write_images(tmp_path / "other")
    (other_directory / EDIT_STORE_FILENAME).symlink_to(version_1_store)
    with pytest.raises(lo.SourceError, match="through a link"):
        save_rows(other_directory, "0.jpg", [CAT_LABEL])


def test_corrupt_rows_are_reported(version_1_store, tmp_path):
    execute_sql(version_1_store, "UPDATE pictures SET rows = '[3]'")
    with pytest.raises(lo.SourceError, match="damaged"):
        get_image_labels(tmp_path, "images/0.jpg")


def test_newer_store_version_is_reported(version_1_store, tmp_path):
    execute_sql(version_1_store, "PRAGMA user_version = 2")
    with pytest.raises(lo.SourceError, match="newer lookonce"):
        load_dataset(tmp_path)


def test_corrupt_store_is_reported(version_1_store, tmp_path):
    version_1_store.write_bytes(b"not a database" * 100)
    with pytest.raises(lo.SourceError, match="cannot be read"):
        load_dataset(tmp_path)
