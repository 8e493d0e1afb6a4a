"""Box, mask, keypoint and rotated-box evaluation, compared with reference implementations."""

import json
import re
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import lookonce as lo
from tests.support.command import run_command
from tests.support.evaluation_files import (
    COCO_BOX_METRICS,
    assert_equals_pycocotools,
    make_annotation,
    write_blank_image,
    write_coco_dataset,
    write_json,
    write_predictions,
    write_text,
)

SHAPE_FIELDS = [{}, {"segmentation": [[10, 10, 60, 10, 60, 60]]}, {"keypoints": [20, 20, 2]}]


@pytest.mark.parametrize(("iou_type", "kind"), [("bbox", "box"), ("segm", "mask")])
def test_coco_metrics_equal_published_values(shared_data, iou_type, kind):
    directory = shared_data / "coco-eval-val2014"
    ground_truth_path = directory / "instances_val2014_100.json"
    results_path = directory / f"instances_val2014_fake{iou_type}100_results.json"
    published_text = (directory / "val2014_fake_eval_res.txt").read_text().split(f"type={iou_type}")[1]

    metrics = json.loads(run_command("eval", ground_truth_path, results_path, "--json").stdout)

    assert [f"{metrics[name]:.3f}" for name in COCO_BOX_METRICS] == re.findall(r"\] = (\S+)", published_text)[:12]
    assert metrics["kind"] == kind
    assert_equals_pycocotools(metrics, ground_truth_path, results_path, iou_type)


@pytest.mark.parametrize(("kind", "iou_type"), [(None, "segm"), ("box", "bbox")])
def test_masks_with_boxes_and_tied_scores_equal_pycocotools(shared_data, tmp_path, kind, iou_type):
    directory = shared_data / "coco-eval-val2014"
    results = json.loads((directory / "instances_val2014_fakesegm100_results.json").read_text())[::-1]
    for result in results:
        result["bbox"] = coco_mask.toBbox(result["segmentation"]).tolist()
        result["score"] = round(result["score"], 1)
    ground_truth_path = directory / "instances_val2014_100.json"
    results_path = write_json(tmp_path / "results.json", results)

    scores = lo.evaluate(ground_truth_path, results_path, kind=kind)

    assert_equals_pycocotools(scores, ground_truth_path, results_path, iou_type)


def test_keypoints_equal_pycocotools(shared_data, tmp_path):
    ground_truth_path = shared_data / "coco-val2017/annotations/person_keypoints_val2017.json"
    rng = np.random.default_rng(0)
    results = []
    for annotation in json.loads(ground_truth_path.read_text())["annotations"] * 2:
        points = np.reshape(annotation["keypoints"], (17, 3)).astype(float)
        points[points[:, 2] == 0, :2] = annotation["bbox"][:2]
        points[:, :2] += rng.normal(0, annotation["area"] ** 0.5 * rng.uniform(0, 0.12), (17, 2))
        ids = {key: annotation[key] for key in ("image_id", "category_id")}
        results.append({**ids, "keypoints": points.ravel().tolist(), "score": rng.random()})
    results_path = write_json(tmp_path / "results.json", results)

    scores = lo.evaluate(shared_data / "coco-val2017", results_path)

    assert scores.kind == "points"
    assert_equals_pycocotools(scores, ground_truth_path, results_path, "keypoints")


class VocTarget(NamedTuple):
    image: str
    box: np.ndarray
    is_difficult: bool


class VocDetection(NamedTuple):
    image: str
    box: np.ndarray
    score: float


def read_voc_targets(directory, class_names):
    targets = {name: [] for name in class_names}
    for path in directory.glob("*.xml"):
        for element in ElementTree.parse(path).findall("object"):
            values = [element.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
            box = np.array(values, float) - (1, 1, 0, 0)
            targets[element.findtext("name")].append(VocTarget(path.stem, box, element.findtext("difficult") == "1"))
    return targets


def read_voc_detections(directory, class_names):
    detections = {name: [] for name in class_names}
    for path in sorted(directory.glob("*.txt")):
        for line in path.read_text().splitlines():
            class_index, score, *box = line.split()
            detections[class_names[int(class_index)]].append(
                VocDetection(path.stem, np.array(box, float), float(score))
            )
    return detections


def compute_reference_iou(first, second):
    intersection = np.maximum(np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2]), 0).prod()
    return intersection / ((first[2:] - first[:2]).prod() + (second[2:] - second[:2]).prod() - intersection)


def compute_reference_voc_ap(targets, detections):
    """Follow the algorithm of the PASCAL VOC development kit, for one class."""
    matched_indices = set()
    is_true_positive = []
    for detection in sorted(detections, key=lambda detection: -detection.score):
        best_iou, index = max(
            (compute_reference_iou(detection.box, target.box) * (target.image == detection.image), index)
            for index, target in enumerate(targets)
        )
        if best_iou < 0.5:
            is_true_positive.append(False)
        elif not targets[index].is_difficult:
            is_true_positive.append(index not in matched_indices)
            matched_indices.add(index)
    precision = np.cumsum(is_true_positive) / np.arange(1, len(is_true_positive) + 1)
    required_count = sum(not target.is_difficult for target in targets)
    return sum(precision[rank:].max() for rank in np.flatnonzero(is_true_positive)) / required_count


def test_voc_metrics_follow_development_kit_algorithm(shared_data):
    ground_truth_directory = shared_data / "voc-eval/gts/pascalvoc_format"
    detections_directory = shared_data / "voc-eval/dets/abs_xyx2y2"
    class_names = (shared_data / "voc-eval/voc.names").read_text().split()
    targets = read_voc_targets(ground_truth_directory, class_names)
    detections = read_voc_detections(detections_directory, class_names)
    expected = {name: compute_reference_voc_ap(targets[name], detections[name]) for name in class_names}

    scores = lo.evaluate(ground_truth_directory, detections_directory, kind="voc")

    assert {name: row["AP"] for name, row in scores.classes.items()} == pytest.approx(expected)
    assert scores["AP"] == pytest.approx(np.mean(list(expected.values())))


def test_rotated_boxes_are_matched_by_rotated_iou(tmp_path):
    diagonal = np.array([[10, 0], [100, 90], [90, 100], [0, 10.0]])
    antidiagonal = diagonal * (-1, 1) + (100, 0)
    write_blank_image(tmp_path / "dataset/images/a.png")
    write_text(tmp_path / "dataset/labelTxt/a.txt", " ".join(map(str, diagonal.ravel())) + " ship 0\n")
    rows = {"a.png": [("ship", 0.9, (0, 0, 100, 100)), ("ship", 0.8, (0, 0, 100, 100))]}
    predictions_path = write_predictions(tmp_path / "predictions.jsonl", rows, corners=[antidiagonal, diagonal])

    assert lo.evaluate(tmp_path / "dataset", predictions_path)["AP"] == 0.5
    assert lo.evaluate(tmp_path / "dataset", predictions_path, kind="box")["AP"] == pytest.approx(1)


def write_mouse_dataset(path, points_by_name, **fields):
    keypoints = [value for x, y in points_by_name.values() for value in (x, y, 2)]
    annotation = make_annotation(box=[0, 0, 100, 50], keypoints=keypoints, **fields)
    return write_coco_dataset(path, [annotation], classes=["mouse"], keypoints=list(points_by_name))


@pytest.fixture
def mouse_ground_truth(tmp_path):
    return write_mouse_dataset(tmp_path / "a/labels.json", {"snout": (10, 10), "tail": (90, 40), "ear": (20, 20)})


def test_custom_skeleton_has_pixel_error_and_pck(mouse_ground_truth, tmp_path):
    predictions = write_mouse_dataset(tmp_path / "b/predictions.json", {"Tail": (90, 25), "snout": (13, 14)}, score=0.9)

    scores = lo.evaluate(mouse_ground_truth, predictions)

    assert (scores["pixel_error"], scores["PCK"], scores["PCK20"]) == (10, 0.5, 1)
    assert scores.unmatched == {"labelled_points": ["ear"]}


def test_unrelated_keypoint_names_are_rejected(mouse_ground_truth, tmp_path):
    predictions = write_mouse_dataset(tmp_path / "b/predictions.json", {"x": (10, 10), "y": (90, 40), "z": (20, 20)})
    with pytest.raises(lo.SourceError, match="keypoints do not match the ground truth"):
        lo.evaluate(mouse_ground_truth, predictions)


@pytest.mark.parametrize("fields", SHAPE_FIELDS)
def test_annotation_with_id_0_can_be_matched(tmp_path, fields):
    ground_truth_path = write_coco_dataset(tmp_path / "labels.json", [make_annotation(**fields)])
    results_path = write_json(tmp_path / "results.json", [make_annotation(score=0.5, **fields)])
    assert lo.evaluate(ground_truth_path, results_path)["AP"] == pytest.approx(1)


@pytest.mark.parametrize("fields", SHAPE_FIELDS)
def test_empty_predictions_give_zero_ap_and_a_report(tmp_path, fields):
    ground_truth_path = write_coco_dataset(tmp_path / "labels.json", [make_annotation(**fields)])
    empty_json = write_json(tmp_path / "empty.json", [])
    empty_jsonl = write_predictions(tmp_path / "empty.jsonl", {"a.jpg": []})
    for predictions_path in (empty_json, empty_jsonl):
        scores = lo.evaluate(ground_truth_path, predictions_path)
        assert scores["AP"] == 0
        assert np.isnan(scores["APl"])
        assert "no overlapping prediction" in scores.report(tmp_path / "report.html").read_text("utf-8")
