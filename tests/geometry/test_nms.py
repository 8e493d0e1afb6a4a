import numpy as np
import pytest

from lookonce.geometry.boxes import box_iou
from lookonce.geometry.nms import batched_nms, weighted_nms
from tests.support.results import make_random_boxes


@pytest.mark.parametrize("seed", range(12))
def test_batched_nms_matches_greedy_reference(seed):
    rng = np.random.default_rng(seed)
    boxes = make_random_boxes(rng, 150)
    scores = rng.random(150)
    class_ids = rng.integers(0, 3, 150)
    suppresses = (box_iou(boxes, boxes) > 0.4) & (class_ids[:, None] == class_ids)
    expected = []
    for index in np.argsort(-scores):
        if not suppresses[expected, index].any():
            expected.append(index)
    assert batched_nms(boxes, scores, class_ids, 0.4).tolist() == expected


def test_batched_nms_keeps_400_disjoint_boxes():
    top_left = np.indices((20, 20)).reshape(2, -1).T * 20.0
    boxes = np.hstack([top_left, top_left + 15])
    assert len(batched_nms(boxes, np.full(400, 0.9), np.zeros(400, int), 0.5)) == 400


def test_weighted_nms_returns_top_score_and_weighted_mean():
    boxes = np.array([[0, 0, 10, 10], [1, 0, 11, 10], [50, 50, 50, 50.0]])
    scores, merged_boxes = weighted_nms(boxes, np.array([0.25, 0.75, 0.5]), boxes, 0.3)
    assert scores.tolist() == [0.75, 0.5]
    assert merged_boxes == pytest.approx(np.array([[0.75, 0, 10.75, 10], [50, 50, 50, 50]]))
