import json

import numpy as np
import pytest

import lookonce as lo
from tests.support.command import run_command
from tests.support.evaluation_files import (
    make_annotation,
    write_blank_image,
    write_coco_dataset,
    write_predictions,
    write_text,
)

TABLE_ROW = ("Dining_Table", 0.9, (10, 10, 60, 60))
TV_ROW = ("tv", 0.9, (10, 10, 60, 60))


@pytest.fixture
def ground_truth_path(tmp_path):
    annotations = [make_annotation("a.jpg", 1), make_annotation("a.jpg", 2), make_annotation("b.jpg", 1)]
    path = tmp_path / "dataset/labels.json"
    return write_coco_dataset(path, annotations, ["a.jpg", "b.jpg"], ["dining table", "tvmonitor"])


@pytest.fixture
def predictions_path(tmp_path):
    return write_predictions(tmp_path / "predictions.jsonl", {"photos/a.jpg": [TABLE_ROW, TV_ROW], "photos/c.jpg": []})


def test_unmatched_names_are_reported(ground_truth_path, predictions_path):
    expected = {
        "predicted_classes": ["tv"],
        "labelled_classes": ["tvmonitor"],
        "predicted_images": ["photos/c.jpg"],
        "labelled_images": ["b.jpg"],
    }

    process = run_command("eval", ground_truth_path, predictions_path, "--json")

    assert json.loads(process.stdout)["unmatched"] == expected
    for (name,) in expected.values():
        assert f": {name}\n" in process.stderr


def test_ignored_class_is_excluded_from_mean_ap(ground_truth_path, predictions_path):
    assert lo.evaluate(ground_truth_path, predictions_path, ignore="tvmonitor")["AP"] == pytest.approx(51 / 101)


@pytest.mark.parametrize(
    ("rows_by_source", "message"),
    [({"a.jpg": [TV_ROW]}, "No predicted class"), ({"z.jpg": [TABLE_ROW, TV_ROW]}, "No predicted image")],
)
def test_predictions_without_any_match_are_rejected(ground_truth_path, tmp_path, rows_by_source, message):
    predictions_path = write_predictions(tmp_path / "predictions.jsonl", rows_by_source)
    with pytest.raises(lo.SourceError, match=message):
        lo.evaluate(ground_truth_path, predictions_path)


@pytest.mark.parametrize("ground_truth_format", ["coco_format_v1", "cvat_format"])
@pytest.mark.parametrize("predictions_format", ["coco_format", "abs_xyx2y2"])
def test_formats_with_different_class_ids_agree(shared_data, ground_truth_format, predictions_format):
    scores = lo.evaluate(
        shared_data / "voc-eval/gts" / ground_truth_format, shared_data / "voc-eval/dets" / predictions_format
    )
    assert scores["AP"] == pytest.approx(0.347, abs=5e-4)


@pytest.mark.parametrize(("box_count", "is_score_second", "expected_ap"), [(40, False, 1), (40, True, 1), (2, True, 0)])
def test_yolo_predictions_with_score_in_second_column_give_warning(tmp_path, box_count, is_score_second, expected_ap):
    rng = np.random.default_rng(0)
    centers = rng.uniform(0.3, 0.7, (box_count, 2))
    sizes = rng.uniform(0.1, 0.4, (box_count, 2))
    boxes = np.column_stack([centers, sizes]).round(3)
    scored_boxes = np.insert(boxes, 0 if is_score_second else 4, 0.95, axis=1)
    for directory, rows in (("dataset", boxes), ("predictions", scored_boxes)):
        write_text(tmp_path / directory / "a.txt", "".join(f"0 {' '.join(map(str, row))}\n" for row in rows))
    write_blank_image(tmp_path / "dataset/a.jpg")

    scores = lo.evaluate(tmp_path / "dataset", tmp_path / "predictions")

    assert any("second" in warning for warning in scores.warnings) == is_score_second
    assert scores["AP"] == pytest.approx(expected_ap)
