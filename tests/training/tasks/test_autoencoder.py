import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from tests.support.shape_datasets import find_bright_half, write_half_bright_dataset

pytest.importorskip("timm")


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_half_bright_dataset(tmp_path_factory.mktemp("autoencoder") / "data", count=60)


@pytest.fixture(scope="module")
def model_directory(dataset):
    """An autoencoder that has seen only the class "left"."""
    return lo.train(dataset, dataset.parent / "model", task="autoencoder", epochs=150, ignore="right", code_size=3)


@pytest.fixture(scope="module")
def model(model_directory):
    return lo.load(model_directory)


@pytest.fixture
def normal_image(dataset):
    return np.asarray(Image.open(dataset / "left/0.png"))


def test_unseen_class_is_anomalous(model, dataset):
    normal_rows = [model(path)[0] for path in (dataset / "left").iterdir()]
    anomalous_rows = [model(path)[0] for path in (dataset / "right").iterdir()]
    assert max(row.score for row in normal_rows) < min(row.score for row in anomalous_rows)
    assert np.mean([row.name == "usual" for row in normal_rows]) > 0.7
    assert {row.name for row in anomalous_rows} == {"unusual"}


def test_heatmap_locates_defect(model, normal_image):
    defective_image = normal_image.copy()
    defective_image[5:7, 5:7] = 255
    heatmap = model(defective_image)[0]["heat"]
    assert heatmap[10:14, 10:14].min() > heatmap[:8].max()


def test_denoise_reduces_error(model, normal_image):
    noise = np.random.default_rng(0).normal(0, 60, normal_image.shape)
    noisy_image = (normal_image + noise).clip(0, 255).astype(np.uint8)
    noisy_error = np.std(np.asarray(noisy_image, float) - normal_image)
    denoised_error = np.std(np.asarray(model.denoise(noisy_image), float) - normal_image)
    assert denoised_error < 0.6 * noisy_error


def test_code_has_the_requested_size(model, normal_image):
    assert len(model.encode(normal_image).numbers) == 3


def test_samples_resemble_the_training_class(model_directory):
    assert {find_bright_half(image) for image in lo.generate(model_directory, count=10, seed=0)} == {"left"}
