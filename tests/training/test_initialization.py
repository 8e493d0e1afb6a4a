import shutil

import numpy as np
import pytest

import lookonce as lo
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.shape_datasets import (
    find_bright_half,
    write_classification_dataset,
    write_coco_dataset,
    write_half_bright_dataset,
    write_keypoint_dataset,
)
from tests.support.training import read_metadata_json, rewrite_checkpoint

pytest.importorskip("timm")

import torch

from lookonce.training.checkpoint import TrainingCheckpoint
from lookonce.training.config import TrainingConfig
from lookonce.training.data import prepare_training_data
from lookonce.training.initialization import transfer_weights
from lookonce.training.networks.pretrained import InitialWeights
from lookonce.training.progress import TrainerState
from lookonce.training.tasks.base import TaskOptions
from lookonce.training.tasks.factory import create_task


def test_fine_tuning_matches_classes_by_name_and_adds_new_ones(detector_directory, tmp_path):
    classes = ("wedge", "bar", "disc")
    dataset = write_coco_dataset(tmp_path / "data", classes, ids=(1, 2, 3))
    options = {"task": "detect", "start": detector_directory, "epochs": 1, "size": 128, "rate": 1e-9}
    model_directory = lo.train(dataset, tmp_path / "model", **options)
    class_metrics = lo.evaluate(dataset, model_directory, kind="box").classes
    assert lo.load(model_directory).classes == classes
    assert class_metrics["bar"]["AP50"] > 0.4
    assert class_metrics["disc"]["AP50"] > 0.4


def test_detector_cannot_initialize_classifier(detector_directory, tmp_path):
    with pytest.raises(lo.UsageError, match="cannot start classify"):
        lo.train(write_classification_dataset(tmp_path / "data"), tmp_path / "model", start=detector_directory)


@pytest.mark.parametrize("task", ["autoencoder", "gan", "diffusion"])
def test_version_1_generative_model_initializes_run_with_other_classes(task, tmp_path):
    pytest.importorskip("diffusers")
    classes = ["new", "right", "third"]
    dataset = write_half_bright_dataset(tmp_path / "data", classes, 5, (20, 20))
    model_directory = lo.train(
        dataset, tmp_path / "model", start=TEST_DATA_DIRECTORY / f"{task}-v1", epochs=1, rate=1e-9
    )
    metadata = read_metadata_json(model_directory)
    assert (metadata["task"], metadata["shape"], metadata["classes"]) == (task, [1, 8, 8], classes)
    if task != "autoencoder":
        assert find_bright_half(lo.generate(model_directory, seed=1, classes="right")[0]) == "right"


@pytest.mark.parametrize("task", ["autoencoder", "gan", "diffusion"])
def test_generative_model_keeps_its_size(task, tiny_dataset, tmp_path):
    pytest.importorskip("diffusers")
    with pytest.raises(lo.UsageError, match="keeps the size"):
        lo.train(tiny_dataset, tmp_path / "model", task=task, start=TEST_DATA_DIRECTORY / f"{task}-v1", size=16)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors, header: tensors.pop("best/body.0.0.weight"), r"backbone\.0\.0\.weight is missing"),
        (lambda tensors, header: tensors.pop("best/last.bias"), r"classifier\.bias is missing"),
        (lambda tensors, header: tensors.update({"best/extra": np.zeros(1)}), "extra is unknown"),
        (lambda tensors, header: tensors.update({"best/last.bias": np.zeros(1)}), r"shape \(1,\) instead of \(2,\)"),
    ],
    ids=["missing", "missing class rows", "unknown", "wrong shape"],
)
def test_fine_tuning_rejects_mismatched_tensor(edit, message, tmp_path):
    source = shutil.copytree(TEST_DATA_DIRECTORY / "model-v1", tmp_path / "source")
    rewrite_checkpoint(source, edit)
    dataset = write_classification_dataset(tmp_path / "data", ("disc", "bar", "wedge"), count=4, size=8)
    with pytest.raises(lo.ModelError, match=message):
        lo.train(dataset, tmp_path / "model", start=source, epochs=1)


@pytest.mark.parametrize(
    ("source_name", "target_name", "reinitialized_prefixes"),
    [
        ("points", "points", ()),
        ("detect", "segment", ("task_heads.", "dense_decoder.")),
        ("segment", "detect", ()),
        ("segment", "points", ("task_heads.", "dense_decoder.head.")),
    ],
)
def test_transfer_between_detector_tasks_skips_only_task_specific_layers(
    source_name, target_name, reinitialized_prefixes, tmp_path
):
    dataset = write_keypoint_dataset(tmp_path / "data")
    options = TaskOptions(InitialWeights("scratch", ""), input_size=64)
    source_task = create_task(prepare_training_data(dataset, source_name), options)
    target_task = create_task(prepare_training_data(dataset, target_name), options)
    marker_value = 7
    weights = {name: torch.full_like(tensor, marker_value) for name, tensor in source_task.network.state_dict().items()}
    source = TrainingCheckpoint(
        source_task.build_metadata("source"), TrainingConfig(), TrainerState(), (), weights, {}, {}
    )

    transfer_weights(source, target_task, target_task.build_metadata("target"))
    for name, tensor in target_task.network.state_dict().items():
        assert bool((tensor == marker_value).all()) != name.startswith(reinitialized_prefixes), name
