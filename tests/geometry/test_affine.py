import numpy as np
import pytest

from lookonce.geometry.affine import Roi, letterbox_image


def compute_centroid(image):
    return np.array([(image * axis).sum() for axis in np.indices(image.shape)[::-1]]) / image.sum()


@pytest.mark.parametrize("seed", range(12))
def test_point_in_rotated_crop_maps_back_to_image(seed):
    rng = np.random.default_rng(seed)
    image = np.zeros((300, 400), np.uint8)
    x, y = rng.integers(120, 180, 2)
    image[y - 2 : y + 3, x - 2 : x + 3] = 255
    crop_to_image = Roi(150, 150, *rng.uniform(130, 200, 2), rng.uniform(-4, 4)).to_affine(224)
    crop_point = compute_centroid(crop_to_image.crop(image, 224, 224))
    image_point = crop_to_image.transform_points(crop_point)
    assert image_point == pytest.approx((x, y), abs=0.1)
    assert crop_to_image.inverse().transform_points(image_point) == pytest.approx(crop_point)


@pytest.mark.parametrize(("width", "height"), [(640, 427), (333, 1000), (90, 70), (1500, 900)])
def test_point_in_letterboxed_image_maps_back_to_image(width, height):
    image = np.zeros((height, width, 3), np.uint8)
    image[30:60, 40:80] = 255
    letterboxed, input_to_image = letterbox_image(image, 416, multiple=32)
    assert max(letterboxed.shape) == 416
    assert letterboxed.shape[0] % 32 == letterboxed.shape[1] % 32 == 0
    centroid = compute_centroid(letterboxed[..., 0]) + 0.5
    assert input_to_image.transform_points(centroid) == pytest.approx((60, 45), abs=0.5)
