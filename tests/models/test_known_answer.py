import functools
import hashlib
import json
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from lookonce.geometry.boxes import box_iou
from lookonce.models import known_answer
from lookonce.models.factory import create_model
from lookonce.models.known_answer import check_known_answer, measure_detector, measure_segmenter

DETECTOR_NAMES = ["yolox-nano", "efficientdet-lite0", "detr-r50"]
DEFAULT_THRESHOLD = 0.25


@pytest.fixture(scope="module")
def load_cached_detector(load_model):
    """Like `load`, but the detector runs only once on each image."""

    @functools.cache
    def load_detector(name):
        model = load_model(name)
        results = {}

        def detect(image, **options):
            key = (image.tobytes(), *options.items())
            if key not in results:
                results[key] = model(image, **options)
            return results[key]

        return detect

    return load_detector


@pytest.fixture(scope="module")
def coco_people(shared_data):
    """The paths of 30 COCO images, each with its (N, 4) boxes of people."""
    directory = shared_data / "coco-val2017"
    dataset = json.loads(next(directory.glob("annotations/instances*")).read_text())
    paths = {image["id"]: directory / "val2017" / image["file_name"] for image in dataset["images"]}
    boxes_by_path = {}
    for annotation in dataset["annotations"]:
        if annotation["category_id"] == 1 and not annotation["iscrowd"]:
            x, y, width, height = annotation["bbox"]
            boxes_by_path.setdefault(paths[annotation["image_id"]], []).append([x, y, x + width, y + height])
    return [(path, np.array(boxes_by_path[path])) for path in sorted(boxes_by_path)[:30]]


def collect_match_scores(model, coco_people):
    """Return the best score of each COCO person that `model` detects."""
    scores = []
    for path, true_boxes in coco_people:
        detections = model(path, threshold=DEFAULT_THRESHOLD, only="person")
        is_match = box_iou(true_boxes, detections.boxes) >= 0.5
        scores += [detections.scores[row].max() for row in is_match if row.any()]
    return scores


@pytest.fixture(scope="module")
def yolox_match_scores(load_model, coco_people):
    return collect_match_scores(load_model("yolox-nano"), coco_people)


def scale_scores(detect, factor):
    def detect_scaled(image, threshold, only):
        detections = detect(image, threshold=threshold, only=only)
        scaled = detections.replace(scores=detections.scores * factor)
        return scaled[scaled.scores >= threshold]

    return detect_scaled


def perturb_weights(model, noise_std, seed, output_path):
    """Return a copy of a YOLOX model whose convolution weights are multiplied by Gaussian noise around 1."""
    graph = onnx.load(model.files["network"])
    generator = np.random.default_rng(seed)
    for tensor in graph.graph.initializer:
        if len(tensor.dims) == 4:
            values = numpy_helper.to_array(tensor) * (1 + noise_std * generator.standard_normal(tuple(tensor.dims)))
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
    onnx.save(graph, output_path)
    weights = replace(model.spec.weights["network"], sha256=hashlib.sha256(output_path.read_bytes()).hexdigest())
    return create_model(replace(model.spec, weights={"network": weights}), {"network": output_path})


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_sound_detector_passes_with_a_margin(name, load_cached_detector):
    detector = load_cached_detector(name)
    assert check_known_answer(detector, "objects") is None
    result = measure_detector(detector)
    assert result.matched_count / result.person_count >= known_answer.MIN_RECALL + 0.15
    assert result.median_score >= known_answer.MIN_MEDIAN_SCORE + 0.15
    assert result.confident_count / result.person_count <= known_answer.MAX_DETECTIONS_PER_PERSON / 2


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_detector_that_drops_half_its_detections_fails(name, load_cached_detector):
    generator = np.random.default_rng(0)

    def detect_half(image, **options):
        detections = load_cached_detector(name)(image, **options)
        return detections[generator.random(len(detections)) < 0.5]

    for _ in range(5):
        assert "of the 57 people" in check_known_answer(detect_half, "objects")


def test_detector_whose_scaled_scores_halve_its_coco_recall_fails(load_cached_detector, yolox_match_scores):
    factor = DEFAULT_THRESHOLD / np.median(yolox_match_scores)
    assert check_known_answer(scale_scores(load_cached_detector("yolox-nano"), factor), "objects")


def test_detector_whose_scores_barely_pass_the_threshold_fails(load_cached_detector):
    assert "median score" in check_known_answer(scale_scores(load_cached_detector("detr-r50"), 0.3), "objects")


@pytest.mark.parametrize(("noise_std", "seed"), [(0.045, 11), (0.045, 13), (0.06, 25)])
def test_detector_whose_perturbed_weights_halve_its_coco_recall_fails(
    noise_std, seed, load_model, coco_people, yolox_match_scores, tmp_path, monkeypatch
):
    model = load_model("yolox-nano")
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path))
    perturbed_model = perturb_weights(model, noise_std, seed, tmp_path / "perturbed.onnx")
    relative_recall = len(collect_match_scores(perturbed_model, coco_people)) / len(yolox_match_scores)
    assert 0.35 <= relative_recall <= 0.65
    assert check_known_answer(perturbed_model, "objects")


def test_detector_with_many_confident_duplicates_fails(load_cached_detector):
    def detect_repeatedly(image, **options):
        detections = load_cached_detector("detr-r50")(image, **options)
        return detections[np.repeat(np.arange(len(detections)), 5)]

    assert "test images that show 57" in check_known_answer(detect_repeatedly, "objects")


def test_sound_segmenter_passes_with_a_margin(load_model):
    assert measure_segmenter(load_model("sam-vit-b")) >= known_answer.MIN_MEDIAN_MASK_IOU + 0.15


@pytest.mark.parametrize("has_mask", [True, False], ids=["fills_box", "no_mask"])
def test_segmenter_that_ignores_the_image_fails(has_mask):
    def encode(image):
        def outline(box):
            x1, y1, x2, y2 = map(int, box)
            mask = np.zeros((image.height, image.width), bool)
            mask[y1:y2, x1:x2] = True
            return [SimpleNamespace(mask=mask)] if has_mask else []

        return SimpleNamespace(outline=outline)

    assert "median IoU" in check_known_answer(SimpleNamespace(encode=encode), "masks")


def test_task_without_a_check_is_rejected():
    with pytest.raises(ValueError, match="got 'pose'"):
        check_known_answer(None, "pose")
