"""`lo.train` and `lookonce train` from end to end."""

import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import lookonce as lo
from lookonce.models.tiling import get_default_tile_size
from tests.support.command import COMMAND, run_command
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.shape_datasets import write_half_bright_dataset, write_noise_yolo_dataset

pytest.importorskip("timm")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": 1, "epochs": 1}, "not both"),
        ({"minutes": float("nan")}, "minutes must be"),
        ({"epochs": 0}, "epochs must be"),
        ({"size": 100}, "multiple of 32"),
        ({"task": "detcet"}, "Did you mean 'detect'"),
        ({"task": "detect"}, "do not allow"),
        ({"ignore": "dsic"}, "Did you mean 'disc'"),
        ({"only": "disc"}, "needs two classes"),
        ({"start": "nowhere"}, "Cannot start from"),
        ({"start": "coco"}, "starts from imagenet"),
    ],
)
def test_invalid_option_raises_and_leaves_no_directory(options, message, tiny_dataset, tmp_path):
    with pytest.raises(lo.LookonceError, match=message):
        lo.train(tiny_dataset, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("options", "error_type", "message"),
    [
        ({"task": "gan", "size": 300}, lo.UsageError, "from 8 to 256"),
        ({"task": "gan", "code_size": 8}, lo.UsageError, "only for the task autoencoder"),
        ({"task": "autoencoder", "code_size": 0}, lo.UsageError, "from 1 to 1024"),
        ({"task": "gan", "start": "coco"}, lo.UsageError, "starts from scratch"),
        ({"task": "gan", "start": TEST_DATA_DIRECTORY / "autoencoder-v1"}, lo.UsageError, "cannot start gan"),
        ({"task": "gan", "ignore": "left"}, lo.UsageError, "no classes"),
        ({}, lo.SourceError, "need no labels"),
    ],
)
def test_invalid_option_for_unlabeled_images_raises_and_leaves_no_directory(options, error_type, message, tmp_path):
    images = write_half_bright_dataset(tmp_path / "data", ["left"], count=4) / "left"
    with pytest.raises(error_type, match=message):
        lo.train(images, tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_command_fails_without_labels(tmp_path):
    (tmp_path / "data").mkdir()
    shutil.copy(lo.SAMPLE, tmp_path / "data")
    process = run_command("train", tmp_path / "data", "-o", tmp_path / "model")
    assert process.returncode == 1
    assert "no labels" in process.stderr
    assert not (tmp_path / "model").exists()


def test_command_with_unreadable_image_writes_model_and_exits_with_1(tiny_dataset, tmp_path):
    (tiny_dataset / "bar/3.png").write_text("")
    assert run_command("train", tiny_dataset, "-o", tmp_path / "model", "--epochs", 1).returncode == 1
    assert lo.load(tmp_path / "model").classes == ("bar", "disc")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signaled_command_leaves_model_and_resumes(signal_number, tiny_dataset, tmp_path):
    model_directory = tmp_path / "model"
    arguments = ["train", tiny_dataset, "-o", model_directory, "--epochs", 800]
    with subprocess.Popen([*COMMAND, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
        while not (model_directory / "model.onnx").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal_number)
        _, stderr = process.communicate()
    assert "Traceback" not in stderr
    assert process.returncode != 0
    assert len(lo.load(model_directory)(tiny_dataset / "bar/0.png"))

    resumed = run_command(*arguments, "--resume")
    assert resumed.returncode == 0
    assert "accuracy" in resumed.stdout
    assert " 10%" not in resumed.stderr


def test_numpy_integer_options_train_and_image_size_becomes_tile_size(tmp_path):
    dataset = write_noise_yolo_dataset(tmp_path / "data", ["0 .5 .5 .2 .2\n11 .2 .2 .1 .1"] * 4, (200, 200))
    options = {"epochs": np.int64(1), "size": np.int64(64), "ignore": 11, "start": "scratch"}
    model = lo.load(lo.train(dataset, tmp_path / "model", **options))
    assert model.classes == ("0",)
    assert get_default_tile_size(model.spec, model.options) == 200


def test_trains_on_video_frames(shared_data, tmp_path):
    model_directory = lo.train(
        shared_data / "mot15/train/TUD-Campus", tmp_path / "model", epochs=1, size=64, start="scratch"
    )
    assert lo.load(model_directory).classes == ("pedestrian",)
