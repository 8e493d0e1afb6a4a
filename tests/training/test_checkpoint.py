import json
import shutil

import numpy as np
import pytest

import lookonce as lo
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.training import read_tensor_bytes, rewrite_checkpoint

pytest.importorskip("timm")

from safetensors import safe_open

from lookonce.training.checkpoint import read_checkpoint, write_checkpoint

#: Unfinished runs on `tiny_dataset`.
VERSION_1_SAMPLE = TEST_DATA_DIRECTORY / "model-v1"
VERSION_2_SAMPLE = TEST_DATA_DIRECTORY / "checkpoint-v2"


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(VERSION_1_SAMPLE, tmp_path / "model")


def read_header(directory):
    with safe_open(directory / "checkpoint.safetensors", "np") as file:
        return json.loads(file.metadata()["lookonce"])


@pytest.mark.parametrize("sample", [VERSION_1_SAMPLE, VERSION_2_SAMPLE], ids=["v1", "v2"])
def test_stored_checkpoint_resumes(sample, tiny_dataset, tmp_path):
    assert not read_checkpoint(sample).is_finished
    resumed = lo.train(tiny_dataset, shutil.copytree(sample, tmp_path / "model"), resume=True)
    assert lo.evaluate(tiny_dataset, resumed)["accuracy"] == 1


@pytest.mark.parametrize("sample", [VERSION_1_SAMPLE, VERSION_2_SAMPLE], ids=["v1", "v2"])
def test_stored_checkpoint_initializes_new_run(sample, tiny_dataset, tmp_path):
    started = lo.train(tiny_dataset, tmp_path / "model", start=sample, epochs=1, rate=1e-9)
    assert lo.evaluate(tiny_dataset, started)["accuracy"] == 1


def test_current_version_round_trips(tmp_path):
    write_checkpoint(read_checkpoint(VERSION_2_SAMPLE), tmp_path)
    assert read_tensor_bytes(tmp_path) == read_tensor_bytes(VERSION_2_SAMPLE)
    assert read_header(tmp_path) == read_header(VERSION_2_SAMPLE)


@pytest.mark.parametrize("key", ["last/last.bias", "best/last.bias", "optimiser/last.bias/exp_avg"])
def test_resume_rejects_missing_tensor(key, model_directory, tiny_dataset):
    rewrite_checkpoint(model_directory, lambda tensors, header: tensors.pop(key))
    with pytest.raises(lo.ModelError, match=r"classifier\.bias\S* is missing"):
        lo.train(tiny_dataset, model_directory, resume=True)


@pytest.mark.parametrize("key", ["last/extra.bias", "best/extra.bias", "optimiser/extra.bias/step", "ema/extra.bias"])
def test_resume_rejects_unknown_tensor(key, model_directory, tiny_dataset):
    rewrite_checkpoint(model_directory, lambda tensors, header: tensors.update({key: np.zeros(1, np.float32)}))
    with pytest.raises(lo.ModelError, match=r"extra\.bias\S* is unknown"):
        lo.train(tiny_dataset, model_directory, resume=True)


def test_newer_version_is_rejected(model_directory):
    rewrite_checkpoint(model_directory, lambda tensors, header: header.update(version=3))
    with pytest.raises(lo.ModelError, match="version 3, which needs a newer lookonce"):
        read_checkpoint(model_directory)


def test_incomplete_header_is_rejected(model_directory):
    rewrite_checkpoint(model_directory, lambda tensors, header: header["standing"].pop("step"))
    with pytest.raises(lo.ModelError, match="cannot be read"):
        read_checkpoint(model_directory)
