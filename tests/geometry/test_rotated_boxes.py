import cv2
import numpy as np
import pytest

from lookonce.geometry.rotated_boxes import rotated_box_iou


@pytest.fixture(scope="module")
def corners():
    """The (40, 4, 2) float32 corners of random rotated boxes, in both winding orders."""
    rng = np.random.default_rng(0)
    rectangles = [(rng.uniform(0, 60, 2), rng.uniform(5, 60, 2), rng.uniform(0, 360)) for _ in range(40)]
    return np.array([cv2.boxPoints(rectangle)[:: rng.choice([-1, 1])] for rectangle in rectangles])


def test_rotated_box_iou_equals_opencv(corners):
    first, second = np.split(corners, 2)
    intersections = np.array([[cv2.intersectConvexConvex(row, column)[0] for column in second] for row in first])
    first_areas, second_areas = np.split(np.array([cv2.contourArea(box) for box in corners]), 2)
    expected = intersections / (first_areas[:, None] + second_areas - intersections)
    np.testing.assert_allclose(rotated_box_iou(first.astype(float), second.astype(float)), expected, atol=1e-4)


def test_rotated_box_iou_with_itself_is_one(corners):
    np.testing.assert_allclose(rotated_box_iou(corners.astype(float), corners.astype(float)).diagonal(), 1)


def test_rotated_box_iou_with_degenerate_box_is_zero(corners):
    assert not rotated_box_iou(corners.astype(float), np.full((1, 4, 2), 30.0)).any()
