"""Synthetic detectors and result comparison for export tests."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from lookonce.models.trained.metadata import METADATA_KEY, ModelMetadata


def assert_same_detections(actual, expected, pixel_tolerance=0.02, score_tolerance=1e-4):
    """Assert that two results have the same rows. Rows with almost equal scores may be in a different order."""
    assert (actual.width, actual.height, actual.counts()) == (expected.width, expected.height, expected.counts())
    if not len(actual):
        return
    distances = np.abs(actual.boxes[:, None] - expected.boxes).max(axis=2)
    distances[actual.names[:, None] != expected.names] = np.inf
    assert distances.min(axis=0).max() <= pixel_tolerance
    assert distances.min(axis=1).max() <= pixel_tolerance
    assert actual.scores == pytest.approx(expected.scores, abs=score_tolerance)
    if expected.points is not None:
        assert actual.points == pytest.approx(expected.points[distances.argmin(axis=1)], abs=pixel_tolerance)


def write_constant_graph(path, input_info, outputs, metadata=None):
    """Write an ONNX file whose outputs are constants. `outputs` maps names to arrays without a batch dimension."""
    graph = helper.make_graph(
        [helper.make_node("Identity", [f"{name}_value"], [name]) for name in outputs],
        "constant_outputs",
        [input_info],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(np.float32(array)[None], f"{name}_value") for name, array in outputs.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 16)], ir_version=8)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path


def write_trained_detector(path, task="detect"):
    """Write a trained model named "toys" that outputs 150 clusters of 6 boxes, most of them with low scores."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(-10, 120, (150, 2)).repeat(6, axis=0) + rng.normal(0, 1, (900, 2))
    outputs = {"boxes": np.hstack([corners, corners + 16]), "scores": rng.random((900, 2)) ** 8}
    metadata = ModelMetadata("toys", task, ("ball", "<b>cube</b>"), 128, "yolox-nano", "Apache-2.0", threshold=0.3)
    input_info = helper.make_tensor_value_info("rgb", TensorProto.UINT8, [1, "height", "width", 3])
    return write_constant_graph(path, input_info, outputs, {METADATA_KEY: metadata.to_json()})
