import shutil
from pathlib import Path

import pytest

import lookonce as lo
from lookonce.batch import model_transfer
from lookonce.batch.model_transfer import deserialize_model, serialize_model
from lookonce.models.factory import load_prompted_model
from lookonce.models.prompts import Prompts
from tests.support.batch import InProcessExecutor, compute_reference, read_outputs, run_job
from tests.support.paths import TEST_DATA_DIRECTORY


@pytest.fixture
def trained_model(model):
    return lo.load(shutil.copytree(TEST_DATA_DIRECTORY / "model-v1", "trained"))


def test_worker_without_weights_stores_them_in_its_cache(model, restore_logger, monkeypatch, tmp_path):
    two_stage_model = model.using(then="face-mesh-v2", mirrored=True)
    expected = compute_reference(two_stage_model)
    monkeypatch.setattr(model_transfer, "_has_checksum", lambda path, sha256: False)
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    monkeypatch.delenv("LOOKONCE_MODELS")

    assert run_job(InProcessExecutor(), two_stage_model) == []

    assert read_outputs() == expected
    assert list(Path("cache/models").rglob("face_detection_yunet*"))


def test_trained_model_reaches_worker(trained_model, restore_logger):
    assert run_job(InProcessExecutor(), trained_model) == []
    assert read_outputs() == compute_reference(trained_model)


def test_changed_weights_are_rejected(trained_model):
    Path("trained/model.onnx").write_bytes(b"other weights")
    with pytest.raises(lo.ModelError, match="has changed since the model was loaded"):
        run_job(InProcessExecutor(), trained_model)


def test_prompts_survive_serialization(load_model):
    model = load_prompted_model(load_model("sam-vit-b"), Prompts.parse([10, 10, 90, 90], None, None))
    restored = deserialize_model(serialize_model(model, include_files=False))
    assert restored.prompts.boxes.tolist() == [[10, 10, 90, 90]]
