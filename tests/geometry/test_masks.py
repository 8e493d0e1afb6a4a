import numpy as np
import pytest
from pycocotools import mask as coco_mask

from lookonce.geometry.masks import Mask


def make_random_mask_array(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 400 if seed % 2 else 6, 2).tolist()
    array = rng.random((height, width)) < rng.choice([0, 0.001, 0.5, 0.999, 1])
    array[:, : rng.integers(0, width)] &= seed % 3 == 0
    return array


@pytest.mark.parametrize("seed", range(60))
def test_rle_round_trip_matches_pycocotools(seed):
    array = make_random_mask_array(seed)
    expected_counts = coco_mask.encode(np.asfortranarray(array, np.uint8))["counts"].decode()
    mask = Mask.from_array(array)
    assert mask.to_coco() == {"size": list(array.shape), "counts": expected_counts}
    assert Mask.from_coco(list(array.shape), expected_counts) == mask
    assert np.array_equal(mask, array)


@pytest.mark.parametrize("seed", range(60))
def test_flip_horizontal_matches_numpy(seed):
    array = make_random_mask_array(seed)
    assert np.array_equal(Mask.from_array(array).flip_horizontal(), array[:, ::-1])


@pytest.mark.parametrize("counts", ["", "5", "o", "hello world"])
def test_from_coco_rejects_malformed_counts(counts):
    with pytest.raises(ValueError, match="mask"):
        Mask.from_coco([4, 4], counts)
