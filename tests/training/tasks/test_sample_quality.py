import numpy as np
import pytest

import lookonce as lo
from tests.support.shape_datasets import find_bright_half, write_half_bright_dataset

pytest.importorskip("timm")

from lookonce.training.tasks.sample_quality import compute_realism

GENERATED, REAL = np.random.default_rng(0).normal(size=(2, 300, 20))


@pytest.fixture(scope="module", params=[("gan", 50), ("diffusion", 100)], ids=["gan", "diffusion"])
def training_run(request, tmp_path_factory):
    """The model directory of a trained generator, and the progress of all its steps."""
    pytest.importorskip("diffusers")
    task, epochs = request.param
    root = tmp_path_factory.mktemp(task)
    updates = []
    dataset = write_half_bright_dataset(root / "data")
    model_directory = lo.train(dataset, root / "model", task=task, epochs=epochs, rate=6e-3, on_progress=updates.append)
    return model_directory, updates


def test_samples_have_the_requested_class(training_run):
    model_directory, _ = training_run
    images = lo.generate(model_directory, count=20, seed=1)
    assert {(image.mode, image.size) for image in images} == {("L", (8, 8))}
    assert np.mean([find_bright_half(image) == image.info["class"] for image in images]) >= 0.9


def test_every_validation_writes_a_sample_grid(training_run):
    model_directory, updates = training_run
    grid_paths = [progress.samples for progress in updates if progress.samples]
    assert grid_paths == sorted((model_directory / "samples").iterdir())
    assert grid_paths[-1].read_bytes() == (model_directory / "samples.png").read_bytes()


def test_report_shows_nearest_training_images(training_run):
    model_directory, _ = training_run
    assert "Nearest training images" in (model_directory / "report.html").read_text("utf-8")


def test_realism_is_high_for_the_same_distribution():
    assert compute_realism(GENERATED, REAL) > 0.85


@pytest.mark.parametrize(
    "generated", [GENERATED * 0.5, GENERATED * 2, GENERATED[:5].repeat(60, 0)], ids=["blur", "noise", "collapse"]
)
def test_realism_is_low_for_degraded_samples(generated):
    assert compute_realism(generated, REAL) < 0.2
