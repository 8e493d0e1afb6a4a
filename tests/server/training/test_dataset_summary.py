from lookonce.server.training.dataset_summary import summarize_dataset
from tests.support.annotation import CAT_LABEL, save_rows, write_images
from tests.support.shape_datasets import write_coco_dataset


def test_tasks_and_counts_follow_labels(tmp_path):
    segment_task, detect_task = summarize_dataset(write_coco_dataset(tmp_path / "data"))["tasks"]
    assert segment_task["task"] == "segment"
    assert detect_task["task"] == "detect"
    assert detect_task["pictures"] == 24
    assert detect_task["labels"] == 48


def test_one_labeled_image_is_too_few(tmp_path):
    assert "at least 2 labeled images" in summarize_dataset(write_coco_dataset(tmp_path / "data", count=1))["obstacle"]


def test_empty_directory_has_no_labels(tmp_path):
    assert "No labels" in summarize_dataset(tmp_path)["obstacle"]


def test_tasks_that_few_labels_support_come_last(tmp_path):
    polygon_label = CAT_LABEL | {"polygons": [[[4, 6], [30, 6], [30, 40]]]}
    oriented_label = CAT_LABEL | {"corners": [[4, 6], [30, 6], [30, 40], [4, 40]]}
    write_images(tmp_path, 2)
    save_rows(tmp_path, "0.jpg", [CAT_LABEL, CAT_LABEL, polygon_label])
    save_rows(tmp_path, "1.jpg", [oriented_label])
    first_task, *other_tasks = summarize_dataset(tmp_path)["tasks"]
    assert first_task["task"] == "detect"
    assert ["Only 1 of the 4" in task["about"] for task in other_tasks] == [True, True]
