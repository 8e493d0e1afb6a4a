import numpy as np
import pytest

from lookonce.errors import UsageError
from lookonce.geometry.masks import Mask
from lookonce.structures.attributes import make_attribute_column
from lookonce.structures.concatenation import concatenate_results
from lookonce.structures.found import Found
from lookonce.structures.skeletons import FACE_5, FACE_MESH, HAND, POSE


def make_result(name, row_count, skeleton=None, **columns):
    if skeleton:
        columns |= {"points": np.ones((row_count, len(skeleton), 2)), "skeletons": {name: skeleton}}
    boxes = np.tile([1.0, 2, 3, 4], (row_count, 1))
    return Found(width=9, height=8, names=[name] * row_count, scores=[0.5] * row_count, boxes=boxes, **columns)


def test_missing_columns_are_filled_with_unknown_values():
    mask = Mask.from_array(np.ones((8, 9), bool))
    people = make_result("person", 1, POSE, ids=[4], masks=[mask], points_3d=np.ones((1, 33, 3)), model="first")
    hand_attributes = {
        "side": make_attribute_column("side", ["left", None]),
        "yaw": make_attribute_column("", [None, None]),
    }
    hands = make_result("hand", 2, HAND, owners=[-1, 0], readings=hand_attributes)
    face_attributes = {"blendshapes": make_attribute_column("blendshapes", [{"jawOpen": 0.5}]), "yaw": np.array([7.0])}
    faces = make_result("face", 1, FACE_MESH, readings=face_attributes)

    result = concatenate_results([people, hands, faces, make_result("cat", 0)])

    assert result.model == "first"
    assert result.names.tolist() == ["person", "hand", "hand", "face"]
    assert result.ids.tolist() == [4, -1, -1, -1]
    assert result.owners.tolist() == [-1, -1, 1, -1]
    assert result.masks.tolist() == [mask, None, None, None]
    assert np.isfinite(result.points[..., 0]).sum(axis=1).tolist() == [33, 21, 21, 478]
    assert np.isfinite(result.points_3d[..., 0]).sum(axis=1).tolist() == [33, 0, 0, 0]
    assert result["side"].tolist() == [None, "left", None, None]
    np.testing.assert_array_equal(result["yaw"], [np.nan, np.nan, np.nan, 7])
    np.testing.assert_array_equal(result["blendshapes"]["jawOpen"], [np.nan, np.nan, np.nan, 0.5])


def test_empty_results_keep_their_columns():
    hands = make_result("hand", 0, HAND, readings={"side": np.empty(0, object)})
    result = concatenate_results([make_result("person", 0, POSE), hands])
    assert result.points.shape == (0, 33, 2)
    assert list(result.readings) == ["side"]


def test_two_skeletons_for_one_class_are_rejected():
    with pytest.raises(UsageError, match="face-5 and face-478"):
        concatenate_results([make_result("face", 1, FACE_5), make_result("face", 1, FACE_MESH)])
