import numpy as np
import pytest

from lookonce.backends.onnx_runtime import OnnxSession
from lookonce.geometry.affine import letterbox_image
from lookonce.models.trained.metadata import ModelMetadata
from tests.support.shape_datasets import draw_shapes

pytest.importorskip("timm")

import torch

from lookonce.training.checkpoint import read_checkpoint
from lookonce.training.data import prepare_training_data
from lookonce.training.networks.classifiers import SmallClassifier
from lookonce.training.networks.detector import DetectorNetwork
from lookonce.training.networks.pretrained import InitialWeights, build_backbone
from lookonce.training.snapshot import NetworkSnapshot, TorchSession
from lookonce.training.validation import evaluate_session

CPU = torch.device("cpu")
METADATA = ModelMetadata("model", "classify", ("a", "b"), 16, "scratch", "")
IMAGES = np.random.default_rng(0).random((1, 3, 16, 16), np.float32)


def make_random_weights(network):
    return {
        name: torch.rand_like(tensor) + 0.1 if tensor.is_floating_point() else tensor.clone()
        for name, tensor in network.state_dict().items()
    }


@pytest.fixture(scope="module")
def detector_session(detector_directory):
    network = DetectorNetwork(build_backbone(InitialWeights("yolox-nano", "")), "detect", 2).eval()
    network.load_state_dict(read_checkpoint(detector_directory).best_weights)
    return TorchSession(network, CPU)


def test_validation_through_torch_session_reproduces_stored_metrics(detector_session, detector_directory):
    metadata = read_checkpoint(detector_directory).metadata
    data = prepare_training_data(detector_directory.parent / "data", "detect")
    result = evaluate_session(detector_session, metadata, data, max_images=50)
    assert result.metadata.scores == pytest.approx(metadata.scores, abs=1e-3)
    assert result.metadata.threshold == pytest.approx(metadata.threshold, abs=2e-3)


def test_trained_onnx_file_matches_torch_session(detector_session, detector_directory):
    image, _ = draw_shapes(np.random.default_rng(5), ("disc", "bar"), 200, 90)
    batch = letterbox_image(image, 224, multiple=32)[0][None]
    expected_boxes, expected_scores = detector_session(batch)
    boxes, scores = OnnxSession(detector_directory / "model.onnx")(batch)
    assert scores.max() > 0.4
    assert scores == pytest.approx(expected_scores, abs=1e-3)
    assert boxes == pytest.approx(expected_boxes, abs=0.05, rel=1e-3)


def test_later_export_replaces_every_weight_without_tracing(monkeypatch):
    network = SmallClassifier(16, 2)  # its initial batch normalization tensors are equal, so a trace could merge them
    snapshot = NetworkSnapshot(network, CPU)
    snapshot.export_onnx(METADATA)
    monkeypatch.delattr(torch.onnx, "export")
    network.load_state_dict(make_random_weights(network))
    snapshot.load_weights(network.state_dict())
    (logits,) = OnnxSession(snapshot.export_onnx(METADATA))(IMAGES)
    (expected_logits,) = TorchSession(network.eval(), CPU)(planes=IMAGES)
    assert logits == pytest.approx(expected_logits, rel=1e-4)


def test_snapshot_leaves_original_network_unchanged():
    network = SmallClassifier(16, 2)
    original_weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
    snapshot = NetworkSnapshot(network, CPU)
    snapshot.load_weights(make_random_weights(network))
    snapshot.create_session()(IMAGES)
    snapshot.export_onnx(METADATA)
    assert network.training
    torch.testing.assert_close(network.state_dict(), original_weights, rtol=0, atol=0)
