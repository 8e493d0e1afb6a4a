"""Opening a model by its path."""

import json
import os
import pickle
import shutil

import onnx
import PIL.Image
import pytest

import lookonce as lo
from lookonce.models.factory import get_model
from tests.support.command import run_command
from tests.support.media import write_video
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.tflite_models import make_zip_archive
from tests.support.ultralytics_exports import CAT_AND_DOG_OUTPUT, WIDE_IMAGE, write_ultralytics_export


@pytest.fixture
def export_path(onnx_path):
    return write_ultralytics_export(onnx_path, CAT_AND_DOG_OUTPUT)


def test_find_command_runs_a_model_file(export_path, tmp_path):
    video_path = write_video(tmp_path / "video.mp4", [WIDE_IMAGE] * 3)
    process = run_command("find", export_path, video_path, "-o", tmp_path / "results.jsonl")
    assert process.returncode == 0
    results = [result for _, result in lo.read(tmp_path / "results.jsonl")]
    assert results[2].ids.tolist() == [1, 2]
    assert results[0].model.startswith("best.onnx@")


def test_find_command_reports_missing_model_file(tmp_path):
    process = run_command("find", tmp_path / "missing", lo.SAMPLE)
    assert process.returncode == 1
    assert "no such file" in process.stderr


@pytest.mark.parametrize("filename", ["model.onnx", "model.bin"])
def test_evaluate_runs_a_model_file_with_any_suffix(filename, export_path, tmp_path):
    PIL.Image.fromarray(WIDE_IMAGE).save(tmp_path / "1.png")
    labels = {
        "images": [{"id": 1, "file_name": "1.png", "width": 200, "height": 100}],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [25, 37.5, 50, 25]}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    model_path = shutil.copy(export_path, tmp_path / filename)
    assert lo.evaluate(tmp_path / "labels.json", model_path).as_dict()["AP"] == pytest.approx(1)


def test_loaded_model_is_unaffected_by_overwritten_file(export_path):
    first_model = lo.load(export_path)
    second_model = lo.load(write_ultralytics_export(export_path, CAT_AND_DOG_OUTPUT[:, :1]))
    assert first_model.name != second_model.name
    assert len(first_model(WIDE_IMAGE, color="rgb")) == 2
    assert len(second_model(WIDE_IMAGE, color="rgb")) == 1


def test_unpickling_rejects_overwritten_file(export_path):
    model = lo.load(export_path)
    write_ultralytics_export(export_path, CAT_AND_DOG_OUTPUT[:, :1])
    with pytest.raises(lo.ModelError, match="has changed"):
        pickle.loads(pickle.dumps(model))


def test_trained_model_is_unaffected_by_overwritten_file(tmp_path):
    directory = shutil.copytree(TEST_DATA_DIRECTORY / "model-v1", tmp_path / "model")
    expected = lo.load(directory)(lo.SAMPLE)
    model = get_model(directory)  # Its session is not initialized yet.
    (directory / "model.onnx").write_bytes(b"something else")
    assert len(expected)
    assert model(lo.SAMPLE) == expected


def test_copy_of_pretrained_file_runs_as_that_model(models_directory, load_model, onnx_path):
    shutil.copy(models_directory / "yolox_nano.onnx", onnx_path)
    assert lo.load(onnx_path)(lo.SAMPLE) == load_model("yolox-nano")(lo.SAMPLE)


def write_export_with_external_data(directory, location):
    """Write "model/best.onnx". Its weights are in "model/weights", and in "weights", which "model/link" links to."""
    model_directory = directory / "model"
    model_directory.mkdir()
    path = write_ultralytics_export(model_directory / "best.onnx", CAT_AND_DOG_OUTPUT)
    model = onnx.load(path)
    (tensor,) = model.graph.initializer
    (directory / "weights").write_bytes(tensor.raw_data)
    (model_directory / "weights").write_bytes(tensor.raw_data)
    (model_directory / "link").symlink_to(directory / "weights")
    onnx.external_data_helper.set_external_data(tensor, location)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_is_read_from_the_model_directory(tmp_path):
    model = lo.load(write_export_with_external_data(tmp_path, "weights"))
    assert len(model(WIDE_IMAGE, color="rgb")) == 2


@pytest.mark.parametrize("location", ["../weights", "link", "{tmp_path}/weights", "missing"])
def test_external_data_is_not_read_from_elsewhere(location, tmp_path):
    path = write_export_with_external_data(tmp_path, location.format(tmp_path=tmp_path))
    with pytest.raises(lo.ModelError, match="was not read"):
        lo.load(path)


class CreatesDirectoryWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("filename", ["best.pt", "renamed.onnx", "zipped.onnx", "missing.pt"])
def test_pickle_is_rejected_with_the_export_command(filename, tmp_path):
    marker_path = tmp_path / "unpickled"
    content = pickle.dumps(CreatesDirectoryWhenUnpickled(marker_path))
    if filename == "zipped.onnx":
        content = make_zip_archive({"best/data.pkl": content})
    if filename != "missing.pt":
        (tmp_path / filename).write_bytes(content)
    with pytest.raises(lo.UsageError, match=f"yolo export model=.*{filename} format=onnx"):
        lo.load(str(tmp_path / filename))
    assert not marker_path.exists()


def test_load_rejects_truncated_onnx_file(export_path):
    export_path.write_bytes(export_path.read_bytes()[:150])
    with pytest.raises(lo.ModelError, match="truncated"):
        lo.load(export_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", "is empty", id="empty"),
        pytest.param(b"<!DOCTYPE html><p>Not found", "not a model", id="html"),
        pytest.param(lo.SAMPLE.read_bytes(), "not a model", id="jpeg"),
        pytest.param(b"version https://git-lfs.github.com/spec/v1", "git lfs pull", id="lfs-pointer"),
        pytest.param(make_zip_archive({"notes.txt": b"hello"}), "contains no network", id="zip"),
        pytest.param(make_zip_archive(dict.fromkeys(map(str, range(65)), b"")), "more than a model", id="large-zip"),
    ],
)
def test_load_rejects_other_content(content, message, onnx_path):
    onnx_path.write_bytes(content)
    with pytest.raises(lo.LookonceError, match=message):
        lo.load(onnx_path)
