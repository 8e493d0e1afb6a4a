import numpy as np
import pytest

from lookonce.geometry.affine import Affine
from lookonce.structures.skeletons import Skeleton
from lookonce.training.augmentation import RandomAffineCrop, is_flip_safe, is_flipped

CROP = RandomAffineCrop(64, max_rotation_degrees=180, flip=True)


def sample_transform(seed):
    rng = np.random.default_rng(seed)
    return CROP.sample_transform(rng, rng.uniform((52, 33), (68, 49)), np.array([120, 90]))


@pytest.mark.parametrize("seed", range(10))
def test_transform_moves_pixels_and_coordinates_identically(seed):
    image = np.zeros((90, 120), np.float32)
    image[38:44, 57:63] = 1
    transform = sample_transform(seed)
    crop = CROP.warp_array(image, transform)
    centroid = [np.average(np.arange(64) + 0.5, weights=crop.sum(axis=axis)) for axis in (0, 1)]
    assert transform.inverse().transform_points(np.array([60, 41])) == pytest.approx(centroid, abs=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_is_flipped_detects_reflection(seed):
    transform = sample_transform(seed)
    assert is_flipped(transform) != is_flipped(Affine(transform.matrix * (-1, 1, 1)))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [(["cat", "0"], True), (["cat", "turn_Left"], False), (["b", "d"], False), (list("0123456789"), False)],
)
def test_flip_is_unsafe_for_chiral_classes(classes, expected):
    assert is_flip_safe(classes) == expected


@pytest.mark.parametrize(("unpaired_names", "expected"), [(("tail",), True), (("paw_L", "paw_R"), False)])
def test_flip_is_unsafe_for_sided_keypoints_without_pair(unpaired_names, expected):
    skeleton = Skeleton("mouse", ("left_ear", "right_ear", *unpaired_names), pairs=((0, 1),))
    assert is_flip_safe(["mouse"], skeleton) == expected
