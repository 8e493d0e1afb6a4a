import numpy as np
import pytest

from lookonce.structures.class_names import COCO_NAMES_BY_ID
from tests.support.media import load_photo
from tests.support.transformers_reference import (
    assert_detections_match,
    import_reference_libraries,
    load_reference_network,
    run_reference_detector,
)

THRESHOLD = 0.4


@pytest.fixture(scope="module")
def reference_detector(load_model):
    _, transformers = import_reference_libraries()
    load_model("detr-r50")  # skips if the weights are unavailable
    processor = transformers.DetrImageProcessorPil(size={"max_height": 800, "max_width": 800})
    return processor, load_reference_network(transformers.DetrForObjectDetection, "detr-r50")


@pytest.mark.parametrize("crop", [np.s_[:384], np.s_[:, 40:360]], ids=["landscape", "portrait"])
def test_detr_matches_transformers(crop, reference_detector, load_model):
    image = load_photo()[crop]
    labels, scores, boxes = run_reference_detector(*reference_detector, image, THRESHOLD)

    result = load_model("detr-r50", threshold=THRESHOLD)(image, color="rgb")

    assert_detections_match(result, [COCO_NAMES_BY_ID[label] for label in labels], scores, boxes)
