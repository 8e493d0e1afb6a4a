import numpy as np

from lookonce.structures.transforms import mirror_result
from tests.support.results import make_box_result, make_random_result


def test_mirror_result_flips_boxes():
    assert mirror_result(make_box_result()).boxes[0].tolist() == [32, 5, 40, 25]


def test_mirror_result_is_its_own_inverse():
    result = make_random_result(1, 5)
    restored = mirror_result(mirror_result(result))
    assert np.allclose(restored.points, result.points, equal_nan=True)
    assert restored.masks.tolist() == result.masks.tolist()
