import pytest
from PIL import Image

import lookonce as lo
from lookonce.training.model_directory import lock_model_directory
from tests.support.command import run_command

pytest.importorskip("timm")


def test_existing_model_is_never_overwritten(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first_directory = lo.train(tiny_dataset, minutes=0.01)
    model_path = first_directory / "model.onnx"
    original_content = model_path.read_bytes()
    assert first_directory.name == "data-model"
    assert lo.train(tiny_dataset, epochs=1).name == "data-model-2"
    with pytest.raises(lo.UsageError, match="already contains"):
        lo.train(tiny_dataset, first_directory, epochs=1)
    assert lo.train(tiny_dataset, first_directory, resume=True) == first_directory
    assert run_command("export", "data-model-2", "-o", model_path).returncode == 2
    assert model_path.read_bytes() == original_content


def test_existing_sample_grid_is_never_overwritten(tmp_path):
    for name in ("a.png", "b.png", "samples.png"):
        Image.new("L", (8, 8)).save(tmp_path / name)
    with pytest.raises(lo.UsageError, match=r"already contains samples\.png"):
        lo.train(tmp_path, tmp_path, task="gan")


def test_second_run_in_locked_directory_raises(tiny_dataset, tmp_path):
    with lock_model_directory(tmp_path / "model", resume=False), pytest.raises(lo.UsageError, match="Another run"):
        lo.train(tiny_dataset, tmp_path / "model", epochs=1)
