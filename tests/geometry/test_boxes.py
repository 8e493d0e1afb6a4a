import numpy as np
import pytest
from pycocotools import mask as coco_mask

from lookonce.geometry.boxes import box_intersection_area, box_iou, find_overlapping_pairs, xyxy_to_xywh
from tests.support.results import make_random_boxes


@pytest.mark.parametrize("seed", range(12))
def test_box_iou_matches_pycocotools(seed):
    rng = np.random.default_rng(seed)
    boxes1 = make_random_boxes(rng, 9)
    boxes2 = make_random_boxes(rng, 7)
    expected = coco_mask.iou(xyxy_to_xywh(boxes1), xyxy_to_xywh(boxes2), [0] * 7)
    assert box_iou(boxes1, boxes2) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_find_overlapping_pairs_matches_dense_matrix(seed):
    boxes = make_random_boxes(np.random.default_rng(seed), 150)
    expected = (box_intersection_area(boxes, boxes) > 0) & ~np.eye(150, dtype=bool)
    assert sorted(np.column_stack(find_overlapping_pairs(boxes)).tolist()) == np.argwhere(expected).tolist()
