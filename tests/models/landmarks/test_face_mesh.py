import numpy as np
import pytest

import lookonce as lo
from lookonce.structures.skeletons import FACE_MESH
from tests.support.media import load_photo
from tests.support.sample_photo import MEDIAPIPE_RESULTS


def test_mesh_v2_matches_mediapipe(load_model):
    (face,) = load_model("face-mesh-v2")(lo.SAMPLE)
    assert face.points == pytest.approx(np.array(MEDIAPIPE_RESULTS["face_points"]), abs=0.3)
    assert list(face["blendshapes"]) == list(MEDIAPIPE_RESULTS["blendshapes"])
    assert face["blendshapes"] == pytest.approx(MEDIAPIPE_RESULTS["blendshapes"], abs=0.02)
    assert face["matrix"] == pytest.approx(np.array(MEDIAPIPE_RESULTS["matrix"]), abs=0.01, rel=0.005)


def test_3d_points_are_in_meters(load_model):
    (face,) = load_model("face-mesh-v2")(lo.SAMPLE)
    pupil_distance = np.linalg.norm(face.point_3d("left_iris") - face.point_3d("right_iris"))
    assert 0.055 < pupil_distance < 0.07
    assert face.point_3d("nose_tip")[2] < -0.05


def test_mesh_v1_has_same_points_as_v2(load_model):
    (face,) = load_model("face-mesh-v1")(lo.SAMPLE)
    distances = np.linalg.norm(face.points - MEDIAPIPE_RESULTS["face_points"], axis=1)
    assert distances.mean() < 2
    assert distances[468:].max() < 1.8


def test_flipped_image_swaps_left_and_right_points(load_model):
    (face,) = load_model("face-mesh-v2")(load_photo(), color="rgb")
    (flipped,) = load_model("face-mesh-v2")(load_photo()[:, ::-1], color="rgb")
    left_indices, right_indices = np.transpose(FACE_MESH.pairs)
    distances = np.linalg.norm(flipped.points[left_indices] * (-1, 1) + (512, 0) - face.points[right_indices], axis=1)
    assert distances.max() < 4
    assert distances[-5:].max() < 2
    assert face.point("left_eye_outer")[0] > face.point("left_iris_outer")[0] > face.point("left_iris_inner")[0]


def test_face_count_is_unlimited(load_model):
    assert len(load_model("face-mesh-v2")(np.tile(load_photo()[20:220, 130:320], (2, 3, 1)), color="rgb")) == 6
