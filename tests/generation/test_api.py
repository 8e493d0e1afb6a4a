import subprocess
import sys
import threading

import pytest
from PIL import Image

import lookonce as lo
from lookonce.generation import api, dependencies
from tests.support.generation import CIFAR_MODEL, NoiseGenerator, compute_max_difference


def test_stored_seed_reproduces_image(noise_model, tmp_path):
    paths = lo.generate(noise_model, tmp_path, count=7, seed=1)
    assert [path.name for path in paths] == [f"000{number}.png" for number in range(1, 8)]
    with Image.open(paths[4]) as image:
        assert (image.info["model"], image.info["run_seed"], image.info["class"]) == ("noise", "1", "big cat")
        (reproduced,) = lo.generate(noise_model, seed=int(image.info["seed"]))
        assert compute_max_difference(reproduced, image) == 0


def test_consecutive_and_random_seeds_share_no_image(noise_model):
    images = [image for seed in (1, 2, None, None) for image in lo.generate(noise_model, count=20, seed=seed)]
    assert len({image.tobytes() for image in images}) == 80


@pytest.mark.parametrize(
    ("options", "expected_classes"),
    [
        ({"classes": 7, "count": 2}, ["7", "7"]),
        ({"classes": "7, Big_Cat"}, ["7", "big cat"]),
        ({"count": 4}, ["3", "big cat", "7", "3"]),
        ({"classes": ["7,3", 7]}, ["7", "3", "7"]),
    ],
)
def test_generate_cycles_through_classes(noise_model, options, expected_classes):
    assert [image.info["class"] for image in lo.generate(noise_model, **options)] == expected_classes


def test_leaving_context_stops_workers(monkeypatch):
    started = threading.Event()

    class EndlessGenerator(NoiseGenerator):
        def generate_batch(self, requests, settings):
            while requests[0].seed != 0:  # Only the first batch finishes.
                started.set()
                self.on_step(1)
            return super().generate_batch(requests, settings)

    monkeypatch.setattr(api, "open_generator", lambda _: EndlessGenerator())
    with api.GenerationJob("endless", None, {"count": 100, "seed": 0}).generate_images() as results:
        assert next(results)
        assert started.wait(10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "a cat"}, "noise does not support the option 'prompt'"),
        ({"negative_prompt": ""}, "does not support the option 'negative_prompt'"),
        ({"guidance": 0}, "does not support the option 'guidance'"),
        ({"image": "missing.jpg"}, "does not support the option 'image'"),
        ({"replace": "dog"}, "does not support the option 'replace'"),
        ({"strip": True}, "does not support the option 'strip'"),
        ({"device": "cuda"}, "only on the CPU"),
        ({"grid": "no"}, "True or False"),
        ({"count": 0}, "count must be an integer"),
        ({"seed": -1}, "seed must be"),
        ({"steps": 2.5}, "steps must be"),
        ({"strength": float("nan")}, "strength must be"),
        ({"size": "64x"}, "size must be"),
        ({"between": ["one.png"]}, "two images, got 1"),
        ({"color": "rgb"}, "color requires image or between"),
        ({"scheduler": "dimm"}, "Did you mean 'ddim'"),
        ({"promt": "a"}, "Did you mean 'prompt'"),
        ({"classes": "8"}, "no class '8'"),
        ({"classes": "3,7", "count": 1}, r"at least the number of classes \(2\), got 1"),
    ],
)
def test_invalid_option_is_rejected_before_writing(noise_model, tmp_path, options, message):
    with pytest.raises(lo.UsageError, match=message):
        lo.generate(noise_model, tmp_path / "output", **options)
    assert not list(tmp_path.iterdir())


def test_grid_requires_output_directory(noise_model):
    with pytest.raises(lo.UsageError, match="require an output directory"):
        lo.generate(noise_model, grid=True)


@pytest.mark.parametrize(
    ("model", "output", "message"),
    [
        (CIFAR_MODEL, "file/output", "is not a directory"),
        (CIFAR_MODEL, "one.png", "must be a directory for numbered images"),
        (CIFAR_MODEL, "", "must name a directory"),
        ("~nobody-here", None, "no directory ~nobody-here"),
        (".", None, "not a generative model"),
        ("models/mistyped", None, "no directory models/mistyped. For the model on Hugging Face"),
        ("objects", None, "no directory objects"),
    ],
)
def test_invalid_model_or_output_is_rejected(tmp_path, monkeypatch, model, output, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    (tmp_path / "models").mkdir()
    with pytest.raises(lo.UsageError, match=message):
        lo.generate(model, output)


def test_missing_dependency_error_names_extra(monkeypatch):
    monkeypatch.setattr(dependencies, "find_spec", lambda name: name != "diffusers")
    with pytest.raises(lo.LookonceError, match=r"needs diffusers.*lookonce\[generate\]"):
        lo.generate(CIFAR_MODEL)


def test_importing_generate_does_not_import_torch():
    program = "import sys, lookonce as lo; lo.generate; assert not {'torch', 'diffusers'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
