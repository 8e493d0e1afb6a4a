import pytest

from lookonce.structures.skeletons import FACE_MESH, POSE, SKELETONS


@pytest.mark.parametrize("skeleton", SKELETONS.values(), ids=SKELETONS)
def test_point_names_are_unique(skeleton):
    assert len(set(skeleton.points)) == len(skeleton)


@pytest.mark.parametrize("skeleton", SKELETONS.values(), ids=SKELETONS)
def test_flip_pairs_are_disjoint_and_match_names(skeleton):
    paired_indices = [index for pair in skeleton.pairs for index in pair]
    assert len(set(paired_indices)) == len(paired_indices)
    for left, right in skeleton.pairs:
        is_numbered = skeleton.points[left][1:].isdigit()
        if not is_numbered:
            assert "left" in skeleton.points[left]
            assert skeleton.points[left].replace("left", "right") == skeleton.points[right]


def test_flip_indices_swap_left_and_right():
    assert POSE.flip_indices[POSE.index("left_heel")] == POSE.index("right_heel")
    assert POSE.flip_indices[0] == 0
    assert FACE_MESH.flip_indices[FACE_MESH.flip_indices].tolist() == list(range(478))
