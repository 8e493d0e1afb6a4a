"""Exported graphs are compared with the Python decoders, which other tests compare with external references."""

import logging
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper

import lookonce as lo
from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.geometry.affine import letterbox_image
from lookonce.models.factory import create_model
from lookonce.models.preprocessing import resize_with_pillow
from lookonce.models.tracing.resize_ops import trace_letterbox, trace_pillow_resize
from lookonce.models.tracing.tracer import GraphTracer
from lookonce.registry.pretrained import MODEL_SPECS
from tests.support.exports import assert_same_detections, write_constant_graph, write_trained_detector
from tests.support.media import load_photo
from tests.support.ultralytics_exports import CAT_AND_DOG_OUTPUT, WIDE_IMAGE, make_grid_output, write_ultralytics_export

ROW_LIMIT_WARNING = "outputs a fixed maximum number of objects"
SQUARE_IMAGE = WIDE_IMAGE[:, :100]
GRID_POINTS = [(x * 1.5 + 2, y * 1.5 + 2) for x in range(40) for y in range(40)]


def compare_with_export(model, path, images, thresholds, **tolerances):
    """Assert that the export of `model` gives the same results, and return the number of rows compared."""
    exported = lo.load(lo.export(model, path, decoded=True))
    assert exported.classes == (model.options.only or model.classes)
    assert exported.options.threshold == model.options.threshold
    row_count = 0
    for image in images:
        for threshold in thresholds:
            expected = model(image, color="rgb", threshold=threshold)
            assert_same_detections(exported(image, color="rgb", threshold=threshold), expected, **tolerances)
            row_count += len(expected)
    return row_count


def test_traced_resizing_matches_python():
    tracer = GraphTracer()
    image_input = tracer.add_input("pixels", np.uint8, ["height", "width", "channels"])
    size_input = tracer.add_input("size", np.int64, [])
    channels_first = trace_pillow_resize(image_input, tracer.stack_scalars(size_input, 50))[0]
    outputs = {
        "letterboxed": (trace_letterbox(image_input, size_input, 114)[0], None),
        "resized": (channels_first.apply("Transpose", perm=[1, 2, 0]), None),
    }
    session = OnnxSession(tracer.build_model(outputs).SerializeToString())

    rng = np.random.default_rng(0)
    for height, width in [(1, 1), (1, 900), (128, 128), (5, 256), (64, 37), *rng.integers(1, 700, (40, 2))]:
        rgba = rng.integers(0, 256, (height, width, 4), np.uint8)
        rgb = rgba[..., :3].copy()
        size = int(rng.choice([64, 160, 320]))
        letterboxed, resized = session(rgba, np.array(size))
        expected_letterboxed = letterbox_image(rgb, size, multiple=32, fill=114)[0]
        assert np.abs(letterboxed.astype(int) - expected_letterboxed).max() <= 1
        assert (letterboxed != expected_letterboxed).mean() < 0.001
        assert np.abs(resized.astype(int) - resize_with_pillow(rgb, size, 50)).max() <= 1


@pytest.mark.parametrize(("name", "thresholds"), [("yolox-nano", (0.01, 0.25)), ("yunet", (0.05, 0.6))])
def test_pretrained_detector_matches_export(name, thresholds, load_model, shared_data, tmp_path):
    large_image = load_photo(min(shared_data.glob("stills/*/three-people*")), 2900)
    images = [large_image, load_photo(width=200), load_photo()[:, 150:330], load_photo()[:1, :1]]
    path = tmp_path / "model.onnx"
    assert compare_with_export(load_model(name), path, images, thresholds) > 20
    assert lo.load(path).spec.license == MODEL_SPECS[name].license


def test_detr_matches_export(load_model, tmp_path):
    model = load_model("detr-r50", size=224)
    tolerances = {"pixel_tolerance": 0.5, "score_tolerance": 0.01}
    assert compare_with_export(model, tmp_path / "model.onnx", [load_photo()], [0.5], **tolerances) > 0


def test_dfine_matches_export_and_warns_at_row_limit(tmp_path, caplog):
    rng = np.random.default_rng(0)
    network_path = write_constant_graph(
        tmp_path / "dfine.onnx",
        helper.make_tensor_value_info("pixel_values", TensorProto.FLOAT, [1, 3, 640, 640]),
        {"logits": rng.normal(-2, 1, (300, 80)), "pred_boxes": rng.random((300, 4))},
    )
    model = create_model(replace(MODEL_SPECS["dfine-n-v2"], name="synthetic"), {"network": network_path})
    with caplog.at_level(logging.WARNING):
        assert compare_with_export(model, tmp_path / "exported.onnx", [WIDE_IMAGE], [0, 0.7]) > 300
    assert "exported.onnx" in caplog.text
    assert ROW_LIMIT_WARNING in caplog.text


def test_trained_detector_matches_export(tmp_path):
    path = write_trained_detector(tmp_path / "toys.onnx")
    images = [WIDE_IMAGE, WIDE_IMAGE[:, :90]]
    assert compare_with_export(lo.load(path), tmp_path / "all.onnx", images, [0, 0.05, 0.3, 1]) > 400
    cube_detector = lo.load(path, only="<b>cube</b>", iou=0.2)
    assert compare_with_export(cube_detector, tmp_path / "cubes.onnx", [WIDE_IMAGE], [0.01]) > 20


@pytest.mark.parametrize(
    "variant",
    [
        {"input_shape": (1, 3, 64, 32)},
        {"input_shape": (None, 3, None, None)},
        {"input_shape": (3, 1, 64, 64), "names": {0: "cat", 1: "cat"}},
        {"dtype": np.float16},
    ],
)
def test_ultralytics_model_matches_export(variant, tmp_path):
    # The scores are multiplied by the input's mean, so that a difference in preprocessing changes them.
    nodes = [
        helper.make_node("ReduceMean", ["images"], ["mean"], keepdims=0),
        helper.make_node("Pow", ["mean", "exponents"], ["factors"]),
        helper.make_node("Mul", ["constant0", "factors"], ["output0"]),
    ]
    constants = {"exponents": np.array([[0]] * 4 + [[1]] * 2, variant.get("dtype", np.float32))}
    path = write_ultralytics_export(
        tmp_path / "best.onnx", CAT_AND_DOG_OUTPUT, nodes=nodes, constants=constants, **variant
    )
    images = [load_photo()[:301], load_photo()[:, :200], WIDE_IMAGE[:3]]
    assert compare_with_export(lo.load(path), tmp_path / "model.onnx", images, [0.01, 0.3]) > 3


def test_export_adds_no_row_limit(tmp_path):
    output = make_grid_output(*([x, y, 1, 1, 0.9, 0] for x, y in GRID_POINTS))
    model = lo.load(write_ultralytics_export(tmp_path / "best.onnx", output))
    assert compare_with_export(model, tmp_path / "model.onnx", [SQUARE_IMAGE], [0.5]) == 1600


def test_export_warns_when_network_reaches_row_limit(tmp_path, caplog):
    rows = [[x, y, x + 1, y + 1, 0.9, 1] for x, y in GRID_POINTS[:300]]
    path = write_ultralytics_export(tmp_path / "best.onnx", rows, end2end=True)
    exported = lo.load(lo.export(path, tmp_path / "model.onnx"))
    with caplog.at_level(logging.WARNING):
        assert len(exported(SQUARE_IMAGE, color="rgb", threshold=0.95)) == 0
        assert not caplog.records
        assert exported(SQUARE_IMAGE, color="rgb").counts() == {"dog": 300}
    assert ROW_LIMIT_WARNING in caplog.text
