import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.structures.skeletons import HAND
from tests.support.evaluation_files import IMAGE_HEIGHT, IMAGE_WIDTH, write_blank_image, write_predictions


@pytest.fixture
def semantic_paths(tmp_path):
    """A dataset with one index mask, in which 255 is void, and a directory with its predicted mask."""
    images = {
        "dataset/images": [[9, 9, 9, 9], [9, 9, 9, 9]],
        "dataset/masks": [[0, 0, 1, 1], [2, 2, 255, 255]],
        "predictions": [[0, 1, 1, 1], [2, 0, 0, 0]],
    }
    for directory, values in images.items():
        (tmp_path / directory).mkdir(parents=True)
        Image.fromarray(np.array(values, np.uint8)).save(tmp_path / directory / "a.png")
    return tmp_path / "dataset", tmp_path / "predictions"


def test_semantic_metrics_exclude_void(semantic_paths):
    scores = lo.evaluate(*semantic_paths)
    assert dict(scores) == pytest.approx({"mIoU": (1 / 3 + 2 / 3 + 1 / 2) / 3, "accuracy": 4 / 6})


def test_semantic_metrics_exclude_ignored_classes(semantic_paths):
    assert lo.evaluate(*semantic_paths, ignore="2")["mIoU"] == pytest.approx((1 / 2 + 2 / 3) / 2)


def test_semantic_report_names_most_frequent_confusion(semantic_paths, tmp_path):
    report_path = lo.evaluate(*semantic_paths).report(tmp_path / "report.html")
    assert "most often 0 predicted as 1" in report_path.read_text("utf-8")


@pytest.fixture
def classification_scores(tmp_path):
    """The scores of the val split, which has one ant that is predicted as a bee."""
    top_classes = {"val/ant/1.png": "ant", "val/ant/2.png": "bee", "val/bee/1.png": "bee", "train/bee/1.png": "ant"}
    full_image = (0, 0, IMAGE_WIDTH, IMAGE_HEIGHT)
    rows = {}
    for path, class_name in top_classes.items():
        write_blank_image(tmp_path / "dataset" / path)
        rows[f"x/dataset/{path}"] = [("wasp", 0.1, full_image), (class_name, 0.9, full_image)]
    return lo.evaluate(tmp_path / "dataset", write_predictions(tmp_path / "predictions.jsonl", rows), "val")


def test_classification_metrics_use_top_class_of_selected_split(classification_scores):
    assert dict(classification_scores) == pytest.approx({"accuracy": 2 / 3, "balanced_accuracy": 0.75})
    assert classification_scores.classes["bee"]["precision"] == 0.5
    assert classification_scores.unmatched == {"predicted_classes": ["wasp"]}


def test_classification_report_shows_misclassified_image(classification_scores, tmp_path):
    assert "predicted as bee, 90%" in classification_scores.report(tmp_path / "report.html").read_text("utf-8")


def test_landmark_classification_uses_largest_instance(tmp_path):
    rows = {}
    for true_name, other_name in (("fist", "palm"), ("palm", "fist")):
        write_blank_image(tmp_path / "dataset" / true_name / "1.png")
        rows[f"dataset/{true_name}/1.png"] = [(other_name, 0.9, (0, 0, 20, 20)), (true_name, 0.6, (50, 0, 150, 100))]
    skeletons = {"fist": HAND, "palm": HAND}
    hands_path = write_predictions(tmp_path / "hands.jsonl", rows, points=np.ones((2, 21, 2)), skeletons=skeletons)
    boxes_path = write_predictions(tmp_path / "boxes.jsonl", rows)

    assert lo.evaluate(tmp_path / "dataset", hands_path)["accuracy"] == 1
    assert lo.evaluate(tmp_path / "dataset", boxes_path)["accuracy"] == 0
