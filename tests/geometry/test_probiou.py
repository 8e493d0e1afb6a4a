"""The probabilistic IoU of rotated boxes, and the NMS that uses it."""

import numpy as np
import pytest

from lookonce.geometry.nms import rotated_nms
from lookonce.geometry.rotated_boxes import compute_probiou, cxcywhr_to_corners

BOX_COUNT = 200


def make_rotated_boxes(rng):
    return rng.uniform([-9, -9, 5, 5, -3], [9, 9, 30, 30, 3], (BOX_COUNT, 5))


def sample_gaussian(corners):
    """Return, on a grid, the normalized Gaussian that has the mean and covariance of a box's area."""
    grid = np.mgrid[-60:60:0.5, -60:60:0.5].reshape(2, -1).T
    covariance = np.cov(corners.T, bias=True) / 3
    offsets = grid - corners.mean(axis=0)
    density = np.exp(-(offsets @ np.linalg.inv(covariance) * offsets).sum(axis=1) / 2)
    return density / density.sum()


@pytest.mark.parametrize("seed", range(3))
def test_probiou_is_one_minus_the_hellinger_distance(seed):
    boxes = make_rotated_boxes(np.random.default_rng(seed))
    first, second = map(sample_gaussian, cxcywhr_to_corners(boxes[:2]))
    hellinger_distance = np.sqrt(1 - np.sqrt(first * second).sum())
    assert compute_probiou(boxes, boxes)[0, 1] == pytest.approx(1 - hellinger_distance, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_rotated_nms_drops_boxes_that_overlap_any_higher_score_of_their_class(seed):
    rng = np.random.default_rng(seed)
    boxes = make_rotated_boxes(rng)
    scores = rng.random(BOX_COUNT)
    classes = rng.integers(0, 2, BOX_COUNT)
    overlaps = (compute_probiou(boxes, boxes) > 0.7) & (classes[:, None] == classes)
    is_suppressed = (overlaps & (scores[:, None] < scores)).any(axis=1)
    expected_indices = [index for index in np.argsort(-scores) if not is_suppressed[index]]
    assert rotated_nms(boxes, scores, classes, 0.7).tolist() == expected_indices
