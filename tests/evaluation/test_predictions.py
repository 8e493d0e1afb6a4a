"""Evaluation of a model instead of saved predictions."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from tests.support.command import run_command
from tests.support.evaluation_files import assert_equals_pycocotools, write_json


def write_coco_subset(data, output_directory, annotation_type, image_count):
    """Copy the first images of COCO that have annotations, and for keypoints a person with more than 8."""
    document = json.loads((data / f"coco-val2017/annotations/{annotation_type}_val2017.json").read_text())
    candidate_ids = {entry["image_id"] for entry in document["annotations"] if entry.get("num_keypoints", 9) > 8}
    image_ids = sorted(candidate_ids)[:image_count]
    document["images"] = [image for image in document["images"] if image["id"] in image_ids]
    document["annotations"] = [entry for entry in document["annotations"] if entry["image_id"] in image_ids]
    labels_path = write_json(output_directory / "labels.json", document)
    for image in document["images"]:
        shutil.copyfile(data / "coco-val2017/val2017" / image["file_name"], output_directory / image["file_name"])
    return labels_path


@pytest.mark.parametrize(
    ("model_name", "annotation_type", "iou_type", "threshold"),
    [("yolox-nano", "instances", "bbox", 0.001), ("pose-full", "person_keypoints", "keypoints", 0.5)],
)
def test_model_scores_equal_those_of_its_saved_results(
    shared_data, load_model, tmp_path, model_name, annotation_type, iou_type, threshold
):
    labels_path = write_coco_subset(shared_data, tmp_path / "dataset", annotation_type, image_count=12)
    results = list(lo.watch(sorted(labels_path.parent.glob("*.jpg")), load_model(model_name, threshold=threshold)))
    json_path = tmp_path / "results.json"
    jsonl_path = tmp_path / "results.jsonl"
    lo.save(results, json_path, jsonl_path)

    for predictions in (load_model(model_name), model_name, json_path, jsonl_path):
        assert_equals_pycocotools(lo.evaluate(labels_path, predictions), labels_path, json_path, iou_type)


@pytest.fixture
def face_dataset(load_model, tmp_path):
    """A YOLO dataset of the sample image, labeled with the face that yunet detects."""
    (face,) = load_model("yunet")(lo.SAMPLE)
    Image.open(lo.SAMPLE).save(tmp_path / "a.jpg", quality=98)
    center = (face.box[:2] + face.box[2:]) / 2
    size = face.box[2:] - face.box[:2]
    (tmp_path / "classes.txt").write_text("face\n")
    (tmp_path / "a.txt").write_text(" ".join(map(str, [0, *np.concatenate([center, size]) / 512])))
    return tmp_path


def get_predictions(scores):
    return [prediction.annotations for _, prediction in scores.datasets.pairs]


def test_detector_runs_at_low_threshold_by_default(face_dataset):
    (result,) = get_predictions(lo.evaluate(face_dataset, "yunet"))
    assert len(result) > 1


@pytest.mark.parametrize(
    "options", [{"threshold": 0.5}, {"threshold": 0.01, "iou": 0.9}, {"threshold": 0.3, "tile": 256}]
)
def test_options_are_passed_to_model(face_dataset, load_model, options):
    expected = load_model("yunet")(face_dataset / "a.jpg", **options)
    assert get_predictions(lo.evaluate(face_dataset, "yunet", **options)) == [expected]


def test_comparison_applies_options_only_to_model(face_dataset):
    process = run_command(
        "eval", "--tile", face_dataset, face_dataset, "yunet", "--threshold", 1, "--device", "cpu", "--json"
    )

    metrics = json.loads(process.stdout)
    assert metrics["AP"] == pytest.approx(1)
    assert metrics["other"]["AP"] == 0
