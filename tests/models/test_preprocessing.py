import numpy as np
import pytest
from PIL import Image

from lookonce.models.preprocessing import resize_and_center_crop
from lookonce.registry.specs import PreprocessSpec


def test_resize_and_center_crop_matches_timm():
    timm = pytest.importorskip("timm")
    rng = np.random.default_rng(0)
    differences = []
    for _ in range(40):
        width, height = rng.integers(8, 700, 2)
        crop_fraction = rng.uniform(0.8, 1)
        interpolation = str(rng.choice(["bilinear", "bicubic"]))
        preprocess = PreprocessSpec(crop_fraction, (0,) * 3, (1,) * 3, interpolation, stretch=bool(rng.integers(2)))
        image = rng.integers(0, 256, (height, width, 3), np.uint8)
        transform = timm.data.transforms_factory.transforms_imagenet_eval(
            64,
            crop_fraction,
            "squash" if preprocess.stretch else "center",
            interpolation=interpolation,
            normalize=False,
        )
        expected = transform(Image.fromarray(image)).numpy().transpose(1, 2, 0).astype(int)
        differences.append(np.abs(resize_and_center_crop(image, 64, preprocess) - expected))
    assert np.max(differences) <= 2  # Only rounding differs.
    assert np.mean(differences) < 0.05
