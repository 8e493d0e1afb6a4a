import numpy as np
import pytest

import lookonce as lo
from lookonce.geometry.boxes import find_overlapping_pairs, points_to_boxes
from lookonce.geometry.rotated_boxes import cxcywhr_to_corners, rotated_box_iou
from lookonce.models.window_merge import _compute_pair_ious


def test_skipped_rotated_pairs_are_below_minimum_iou():
    rng = np.random.default_rng(0)
    corners = cxcywhr_to_corners(rng.uniform((40, 40, 5, 5, 0), (60, 60, 60, 60, 3), (60, 5)))
    boxes = points_to_boxes(corners)
    result = lo.Found(width=99, height=99, names=["a"] * 60, scores=[1] * 60, boxes=boxes, corners=corners)
    first, second = find_overlapping_pairs(boxes)
    expected = rotated_box_iou(corners, corners)[first, second]
    ious = _compute_pair_ious(result, first, second, 0.5)
    is_above = expected > 0.5
    assert is_above.any()
    assert ious[is_above] == pytest.approx(expected[is_above])
    assert (ious[~is_above] <= 0.5).all()
