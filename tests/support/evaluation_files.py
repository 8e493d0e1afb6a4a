"""Ground-truth and prediction files for evaluation tests, and the comparison with pycocotools."""

import json

import numpy as np
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lookonce as lo

IMAGE_WIDTH = 200
IMAGE_HEIGHT = 100
XYWH_BOX = [10, 10, 50, 50]
#: In the order of pycocotools' `stats`.
COCO_BOX_METRICS = ["AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10", "AR100", "ARs", "ARm", "ARl"]
COCO_KEYPOINT_METRICS = ["AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl"]


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def write_json(path, content):
    return write_text(path, json.dumps(content))


def write_blank_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (IMAGE_WIDTH, IMAGE_HEIGHT)).save(path)
    return path


def make_annotation(image_id="a.jpg", category_id=1, box=XYWH_BOX, **fields):
    """Return a COCO annotation or result."""
    return {"image_id": image_id, "category_id": category_id, "bbox": box, **fields}


def write_coco_dataset(path, annotations, images=("a.jpg",), classes=("cat", "dog"), **category_fields):
    """Write a COCO file. An image's id is its name, category ids start at 1, and annotation ids start at 0."""
    document = {
        "images": [{"id": name, "file_name": name, "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT} for name in images],
        "categories": [{"id": index + 1, "name": name, **category_fields} for index, name in enumerate(classes)],
        "annotations": [{"id": index, **annotation} for index, annotation in enumerate(annotations)],
    }
    return write_json(path, document)


def write_predictions(path, rows_by_source, **columns):
    """Save results with `lo.save`. Each row is a name, a score and an xyxy box."""
    frame_results = []
    for source, rows in rows_by_source.items():
        names, scores, boxes = zip(*rows, strict=True) if rows else ((), (), ())
        result = lo.Found(width=IMAGE_WIDTH, height=IMAGE_HEIGHT, names=names, scores=scores, boxes=boxes, **columns)
        frame_results.append((lo.Frame(source), result))
    lo.save(frame_results, path)
    return path


def assert_equals_pycocotools(scores, ground_truth_path, results_path, iou_type):
    """Assert that `scores` has pycocotools' metrics for the two files, and that its AP is not trivial."""
    ground_truth = COCO(ground_truth_path)
    ground_truth.dataset.setdefault("info", {})
    reference = COCOeval(ground_truth, ground_truth.loadRes(str(results_path)), iou_type)
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    metric_names = COCO_KEYPOINT_METRICS if iou_type == "keypoints" else COCO_BOX_METRICS
    actual = np.nan_to_num([scores[name] for name in metric_names], nan=-1)
    np.testing.assert_allclose(actual, reference.stats, rtol=0, atol=1e-9)
    assert 0.05 < scores["AP"] < 0.95
