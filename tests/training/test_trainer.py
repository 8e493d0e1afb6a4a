import time

import pytest
from PIL import Image

import lookonce as lo
from tests.support.shape_datasets import write_classification_dataset, write_coco_dataset, write_half_bright_dataset
from tests.support.training import read_tensor_bytes, train_until_epoch

pytest.importorskip("timm")

from lookonce.training.checkpoint import read_checkpoint
from lookonce.training.config import TrainingConfig
from lookonce.training.data import prepare_training_data
from lookonce.training.networks.pretrained import InitialWeights
from lookonce.training.tasks.base import TaskOptions
from lookonce.training.tasks.factory import create_task
from lookonce.training.trainer import Trainer, TrainerHook


class RecordingHook(TrainerHook):
    def __init__(self, interrupt_step=None):
        self.calls = []
        self._interrupt_step = interrupt_step

    def after_step(self, trainer):
        self.calls.append(f"step {trainer.state.step}")

    def report_progress(self, trainer):
        if trainer.state.step == self._interrupt_step:
            raise KeyboardInterrupt

    def after_interrupt(self, trainer):
        self.calls.append("interrupt")

    def after_train(self, trainer):
        self.calls.append("end")


@pytest.fixture
def trainer(tiny_dataset, tmp_path):
    """A trainer for one epoch of 21 images, in batches of 7."""
    task = create_task(prepare_training_data(tiny_dataset), TaskOptions(InitialWeights("scratch", ""), batch_size=7))
    return Trainer(task, TrainingConfig(epochs=1), task.build_metadata("model"), tmp_path, time.monotonic())


def test_hooks_run_after_every_batch_and_at_the_end(trainer):
    hook = RecordingHook()
    trainer.train([hook])
    assert hook.calls == ["step 1", "step 2", "step 3", "end"]
    assert read_checkpoint(trainer.output_directory).is_finished


def test_hooks_are_notified_of_interrupt(trainer):
    hook = RecordingHook(interrupt_step=2)
    with pytest.raises(KeyboardInterrupt):
        trainer.train([hook])
    assert hook.calls == ["step 1", "step 2", "interrupt"]


@pytest.mark.parametrize(("task", "classes"), [("classify", ("bar", "disc")), ("segment", ("disc", "bar"))])
def test_weights_depend_on_seed_and_not_on_interruption(task, classes, tmp_path):
    if task == "segment":
        dataset = write_coco_dataset(tmp_path / "data")
    else:
        dataset = write_classification_dataset(tmp_path / "data", count=80)
    options = {"epochs": 4, "seed": 3, "size": 64, "start": "scratch"}
    expected_tensors = read_tensor_bytes(lo.train(dataset, tmp_path / "a/model", **options))

    interrupted_directory = tmp_path / "b/model"
    train_until_epoch(2, dataset, interrupted_directory, **options)
    assert lo.load(interrupted_directory).classes == classes
    with pytest.raises(lo.UsageError, match="has epochs 4, not 5"):
        lo.train(dataset, interrupted_directory, epochs=5, resume=True)
    assert read_tensor_bytes(lo.train(dataset, interrupted_directory, resume=True)) == expected_tensors
    assert read_tensor_bytes(lo.train(dataset, tmp_path / "c", **options | {"seed": 4})) != expected_tensors


def test_resume_is_exact_with_batch_normalization_in_frozen_layers(load_model, tmp_path):
    load_model("mobilenetv3-large")
    dataset = write_coco_dataset(tmp_path / "data", count=12)
    options = {"task": "detect", "epochs": 1, "size": 64, "start": "imagenet"}
    expected_tensors = read_tensor_bytes(lo.train(dataset, tmp_path / "a", **options))
    train_until_epoch(0.1, dataset, tmp_path / "b", **options)
    assert read_tensor_bytes(lo.train(dataset, tmp_path / "b", resume=True)) == expected_tensors


@pytest.mark.parametrize("task", ["autoencoder", "gan", "diffusion"])
def test_generative_resume_is_exact_for_non_square_color_images(task, tmp_path):
    pytest.importorskip("diffusers")
    images = write_half_bright_dataset(tmp_path / "data", ["left"], 30, (18, 9), color=True) / "left"
    Image.new("RGB", (3, 40), "red").save(images / "tall.png")
    expected_tensors = read_tensor_bytes(lo.train(images, tmp_path / "a/model", task=task, epochs=5))

    interrupted_directory = images / "model"  # its sample grids must not join the dataset
    train_until_epoch(2, images, interrupted_directory, task=task, epochs=5)
    assert read_tensor_bytes(lo.train(images, interrupted_directory, resume=True)) == expected_tensors
    (image,) = lo.generate(interrupted_directory)
    assert (image.mode, image.size) == ("RGB", (18, 9))
    assert "class" not in image.info


def test_diverging_loss_raises_and_leaves_no_directory(load_model, tmp_path):
    load_model("yolox-nano")
    with pytest.raises(lo.LookonceError, match="diverged"):
        lo.train(write_coco_dataset(tmp_path / "data"), tmp_path / "model", epochs=30, rate=1e6, size=64)
    assert not (tmp_path / "model").exists()
