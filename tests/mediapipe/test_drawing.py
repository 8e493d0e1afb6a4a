"""`drawing_utils` and `drawing_styles`."""

import numpy as np
import pytest

import lookonce.mediapipe as mp
from lookonce.mediapipe import drawing_styles, drawing_utils
from lookonce.mediapipe.messages import NormalizedLandmarkList
from lookonce.mediapipe.tasks import vision
from tests.support.mediapipe_tasks import SAMPLE_RGB, create_task, make_image


@pytest.fixture
def pose_landmarks():
    (landmarks,) = create_task("PoseLandmarker").detect(make_image()).pose_landmarks
    return landmarks


def test_task_landmarks_draw_like_their_protocol_buffers(pose_landmarks):
    style = vision.drawing_styles.get_default_pose_landmarks_style()
    message = NormalizedLandmarkList()
    message.landmark.extend(landmark.to_pb2() for landmark in pose_landmarks)
    expected = SAMPLE_RGB.copy()
    mp.solutions.drawing_utils.draw_landmarks(expected, message, mp.solutions.pose.POSE_CONNECTIONS, style)

    actual = SAMPLE_RGB.copy()
    vision.drawing_utils.draw_landmarks(actual, pose_landmarks, vision.PoseLandmarksConnections.POSE_LANDMARKS, style)

    np.testing.assert_array_equal(actual, expected)
    assert (expected != SAMPLE_RGB).any(axis=2).sum() > 1000


def test_draw_landmarks_rejects_out_of_range_connection(pose_landmarks):
    with pytest.raises(ValueError, match="out of range"):
        drawing_utils.draw_landmarks(SAMPLE_RGB.copy(), pose_landmarks, mp.solutions.face_mesh.FACEMESH_IRISES)


def test_draw_landmarks_uses_patched_visibility_threshold(monkeypatch):
    occluded_landmarks = NormalizedLandmarkList(landmark=[{"x": 0.5, "y": 0.5, "visibility": 0.1}])
    canvas = np.zeros_like(SAMPLE_RGB)
    drawing_utils.draw_landmarks(canvas, occluded_landmarks)
    assert not canvas.any()

    monkeypatch.setattr(drawing_utils, "_VISIBILITY_THRESHOLD", 0)
    drawing_utils.draw_landmarks(canvas, occluded_landmarks)
    assert canvas.any()


def test_pose_style_uses_patched_thickness(monkeypatch):
    monkeypatch.setattr(drawing_styles, "_THICKNESS_POSE_LANDMARKS", 7)
    assert {spec.thickness for spec in drawing_styles.get_default_pose_landmarks_style().values()} == {7}


def test_hand_style_uses_patched_specs(monkeypatch):
    for spec in drawing_styles._HAND_LANDMARK_STYLE.values():
        monkeypatch.setattr(spec, "circle_radius", 9)
    assert [spec.circle_radius for spec in drawing_styles.get_default_hand_landmarks_style().values()] == [9] * 21
