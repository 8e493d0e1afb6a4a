"""Properties that every pretrained model has."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import lookonce as lo
from lookonce.geometry.boxes import box_iou
from lookonce.models.base import Predictor
from lookonce.models.families import FAMILIES, get_predictor_class
from lookonce.registry.pretrained import MODEL_SPECS
from tests.support.media import load_photo

MODEL_NAMES = [name for name, spec in MODEL_SPECS.items() if spec.measured_accuracy and spec.task != "masks"]
#: DETR is left out where a test needs many forward passes.
FAST_MODEL_NAMES = [name for name in MODEL_NAMES if name != "detr-r50"]
ASTRONAUT_BOX_BY_TASK = {
    "objects": (15, 15, 365, 512),
    "faces": (178, 68, 272, 176),
    "face-mesh": (180, 72, 271, 177),
    "pose": (70, 100, 340, 512),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_declared_capabilities_are_implemented(family):
    spec = replace(MODEL_SPECS["yolox-nano"], family=family)
    predictor_class = get_predictor_class(spec)
    capabilities = predictor_class.get_capabilities(spec)
    assert not capabilities.supports_gpu or predictor_class.to_device is not Predictor.to_device
    assert capabilities.supports_export == (predictor_class.trace_decoder is not Predictor.trace_decoder)


@pytest.mark.parametrize(
    ("name", "unused_modules"),
    [("yolox-nano", ["ai_edge_litert", "onnx", "torch"]), ("hands-full", ["onnx", "onnxruntime", "torch"])],
)
def test_model_imports_only_its_runtime(name, unused_modules, load_model):
    load_model(name)
    program = f"import sys, lookonce as lo; lo.load({name!r})(lo.SAMPLE); print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not set(unused_modules).intersection(imported_modules)


@pytest.mark.parametrize("name", [name for name in MODEL_NAMES if MODEL_SPECS[name].task in ASTRONAUT_BOX_BY_TASK])
def test_model_detects_astronaut_and_result_round_trips(name, load_model, tmp_path):
    result = load_model(name)(lo.SAMPLE)
    assert result.model == name
    assert result[0].name in ("person", "face")
    assert box_iou(result.boxes[:1], np.array([ASTRONAUT_BOX_BY_TASK[MODEL_SPECS[name].task]])) > 0.7

    lo.save([(lo.Frame("a"), result), (lo.Frame("b"), result[[]])], tmp_path / "results.jsonl")
    assert [saved for _, saved in lo.read(tmp_path / "results.jsonl")] == [result, result[[]]]


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize(("width", "height"), [(1, 1), (3, 2000), (40_000, 30), (640, 480)])
def test_blank_image_of_any_shape_gives_empty_result(name, width, height, load_model):
    result = load_model(name, threshold=0.9)(np.full((height, width), 128, np.uint8))
    assert (result.width, result.height) == (width, height)
    assert result.boxes.shape == (0, 4)


@pytest.mark.parametrize("name", FAST_MODEL_NAMES)
def test_threads_can_share_model(name, load_model):
    model = load_model(name)
    images = [load_photo(), load_photo(width=300)]
    expected = [model(image, color="rgb") for image in images]
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(lambda image: model(image, color="rgb"), images * 4)) == expected * 4


@pytest.mark.parametrize("name", FAST_MODEL_NAMES)
def test_mirrored_option_changes_only_positions(name, load_model):
    model = load_model(name)
    expected = model(load_photo(), color="rgb")
    mirrored = model(load_photo()[:, ::-1], color="rgb", mirrored=True)
    assert 512 - mirrored.boxes[:, [2, 0]] == pytest.approx(expected.boxes[:, [0, 2]], abs=0.01)
    if mirrored.points is not None:
        assert (512, 0) + mirrored.points * (-1, 1) == pytest.approx(expected.points, abs=0.01, nan_ok=True)
