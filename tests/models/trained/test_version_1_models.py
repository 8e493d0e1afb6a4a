"""Inference with the models that format version 1 stored."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import lookonce as lo
from lookonce.generation.schedulers import SCHEDULERS
from tests.support.command import run_command
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.shape_datasets import find_bright_half, make_left_bright_image, write_classification_dataset

CLASSIFIER = TEST_DATA_DIRECTORY / "model-v1"
AUTOENCODER = TEST_DATA_DIRECTORY / "autoencoder-v1"
GAN = TEST_DATA_DIRECTORY / "gan-v1"
DIFFUSION_MODEL = TEST_DATA_DIRECTORY / "diffusion-v1"
DIFFUSION_OPTIONS = {"seed": 2, "classes": "right", "steps": 10}


@pytest.fixture(scope="module")
def autoencoder():
    return lo.load(AUTOENCODER)


@pytest.fixture
def defective_image():
    image = make_left_bright_image(200, 320, 320)
    image[200:280, 200:280] = 255
    return image


def make_constant_outputs(task):
    """Return the documented outputs for one object of the second class, for a 64x64 input."""
    box = [24, 16, 16, 8, np.pi / 2] if task == "oriented" else [16, 8, 32, 24]
    outputs = {"boxes": [[box]], "scores": [[[0.1, 0.9]]]}
    mask_logits = np.full((1, 1, 16, 16), -9.0)
    mask_logits[..., 2:6, 4:8] = 9
    if task == "semantic":
        return {"chances": np.concatenate([mask_logits < 0, mask_logits > 0], 1)}
    if task == "segment":
        outputs |= {"weights": [[[1]]], "prototypes": mask_logits}
    elif task == "points":
        heatmap = np.zeros((1, 1, 16, 16))
        heatmap[..., 3, 5] = 1
        outputs |= {"points": [[[[20, 12, 0.8]]]], "heat": heatmap, "offsets": np.full((1, 2, 16, 16), 0.25)}
    return outputs


def write_constant_model(path, task):
    outputs = make_constant_outputs(task)
    nodes = [
        helper.make_node("Constant", [], [name], value=numpy_helper.from_array(np.float32(values)))
        for name, values in outputs.items()
    ]
    image_input = helper.make_tensor_value_info("image", TensorProto.UINT8, [1, "height", "width", 3])
    graph_outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
    graph = helper.make_graph(nodes, "constant", [image_input], graph_outputs)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    metadata = {
        "version": 1,
        "name": "constant",
        "task": task,
        "classes": ["a", "b"],
        "size": 64,
        "start": "scratch",
        "licence": "",
        "skeleton": {"name": "dot", "points": ["tip"]} if task == "points" else None,
        "threshold": 0.5,
        "scores": {},
        "scored_images": 0,
    }
    model.metadata_props.add(key="lookonce", value=json.dumps(metadata))
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("task", ["detect", "oriented", "segment", "points", "semantic"])
def test_onnx_outputs_are_decoded_as_documented(task, tmp_path):
    model = lo.load(write_constant_model(tmp_path / "model.onnx", task), only="b")
    (row,) = model(Image.new("RGB", (128, 128)))
    assert row.box == pytest.approx((40, 16, 56, 48) if task == "oriented" else (32, 16, 64, 48), abs=0.01)
    if task in ("segment", "semantic"):
        assert row.mask.area == pytest.approx(32 * 32, rel=0.05)
    if task == "points":
        assert (*row.point("tip"), *row.point_scores) == pytest.approx((46, 30, 0.8))


def test_classifier_predicts_its_classes(tmp_path):
    dataset = write_classification_dataset(tmp_path / "data", size=8)
    model = lo.load(CLASSIFIER)
    assert [model(dataset / f"{name}/0.png")[0].name for name in ("bar", "disc")] == ["bar", "disc"]


def test_classifier_cannot_generate():
    with pytest.raises(lo.UsageError, match=r"does not (make|generate) images"):
        lo.generate(CLASSIFIER)


def test_autoencoder_classifies_normal_image_as_usual(autoencoder):
    image = make_left_bright_image(200, 320, 320)
    assert autoencoder(image).names.tolist() == ["usual"]
    assert not len(autoencoder(image, only="unusual"))


def test_autoencoder_heatmap_is_saved_and_drawn(autoencoder, defective_image, tmp_path):
    image_path = tmp_path / "defect.png"
    Image.fromarray(defective_image).save(image_path)
    outputs = ["-o", tmp_path / "results.jsonl", "-o", tmp_path / "annotated.png"]
    assert run_command("find", AUTOENCODER, image_path, *outputs).returncode == 0
    ((_, saved_result),) = lo.read(tmp_path / "results.jsonl")
    assert saved_result == autoencoder(image_path)
    assert saved_result[0].name == "unusual"
    annotated = np.asarray(Image.open(tmp_path / "annotated.png"), int)
    redness = annotated[..., 0] - annotated[..., 2]
    assert redness[240, 240] > 100 > redness[120, 40]


def test_autoencoder_heatmap_is_mirrored(autoencoder, defective_image):
    mirrored_result = autoencoder(defective_image[:, ::-1], mirrored=True)
    assert np.array_equal(mirrored_result["heat"], autoencoder(defective_image)["heat"][..., ::-1])


def test_autoencoder_can_be_pickled(autoencoder, defective_image):
    assert pickle.loads(pickle.dumps(autoencoder))(defective_image) == autoencoder(defective_image)


@pytest.mark.parametrize("options", [{"tile": True}, {"iou": 0.5}, {"size": 64}])
def test_autoencoder_rejects_detector_options(options, autoencoder, defective_image):
    with pytest.raises(lo.UsageError):
        autoencoder(defective_image, **options)


def test_autoencoder_interpolates_between_images():
    images = lo.generate(AUTOENCODER, between=[make_left_bright_image(150), make_left_bright_image(250)], count=5)
    levels = [np.asarray(image)[:, :3].mean() for image in images]
    assert levels == sorted(levels)
    assert levels[0] < 180
    assert levels[-1] > 220


def test_autoencoder_generates_exactly_one_reconstruction(autoencoder):
    image = make_left_bright_image(200, 20, 10)
    assert lo.generate(AUTOENCODER, image=image)[0].tobytes() == autoencoder.denoise(image).tobytes()
    with pytest.raises(lo.UsageError, match="count"):
        lo.generate(AUTOENCODER, image=image, count=2)


def test_autoencoder_and_gan_run_without_torch():
    program = """
import sys
import lookonce as lo
autoencoder = lo.load(sys.argv[1])
autoencoder.denoise(lo.SAMPLE)
autoencoder(lo.SAMPLE)
for model_directory in sys.argv[1:]:
    lo.generate(model_directory)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, AUTOENCODER, GAN], check=True)


@pytest.mark.parametrize("model_directory", [GAN, DIFFUSION_MODEL], ids=["gan", "diffusion"])
def test_generator_cycles_through_classes_independently_of_count(model_directory):
    if model_directory == DIFFUSION_MODEL:
        pytest.importorskip("diffusers")
    images = lo.generate(model_directory, count=12, seed=5)
    assert [find_bright_half(image) for image in images] == ["left", "right"] * 6
    first_images = lo.generate(model_directory / "model.onnx", count=3, seed=5)
    for image, same_image in zip(images[:3], first_images, strict=True):
        assert np.abs(np.asarray(image, int) - same_image).max() <= 1


@pytest.mark.parametrize("model_directory", [GAN, DIFFUSION_MODEL], ids=["gan", "diffusion"])
def test_find_rejects_generator(model_directory):
    process = run_command("find", model_directory, lo.SAMPLE)
    assert process.returncode == 2
    assert "lookonce generate" in process.stderr


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_diffusion_model_supports_every_scheduler(scheduler):
    pytest.importorskip("diffusers")
    assert find_bright_half(lo.generate(DIFFUSION_MODEL, scheduler=scheduler, **DIFFUSION_OPTIONS)[0]) == "right"


def test_diffusion_model_ignores_class_without_guidance():
    pytest.importorskip("diffusers")
    images = lo.generate(DIFFUSION_MODEL, guidance=0, count=16, **DIFFUSION_OPTIONS)
    assert {find_bright_half(image) for image in images} >= {"left", "right"}


def test_diffusion_model_rejects_prompt():
    with pytest.raises(lo.UsageError, match="prompt"):
        lo.generate(DIFFUSION_MODEL, prompt="a cat")
