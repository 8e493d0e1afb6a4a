import json
import shutil

import onnx
import pytest

import lookonce as lo
from tests.support.command import run_command
from tests.support.exports import assert_same_detections, write_trained_detector
from tests.support.paths import TEST_DATA_DIRECTORY
from tests.support.ultralytics_exports import WIDE_IMAGE

VERSION_1_EXPORT = TEST_DATA_DIRECTORY / "export-v1"


@pytest.fixture
def empty_offline_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path_factory.mktemp("cache")))


def test_trained_model_is_copied_unless_an_option_is_set(tmp_path):
    path = write_trained_detector(tmp_path / "toys.onnx")
    for model in (path, lo.load(path)):
        assert lo.export(model, tmp_path / "copy.onnx").read_bytes() == path.read_bytes()
    assert lo.load(lo.export(path, tmp_path / "strict.onnx", threshold=0.9)).options.threshold == 0.9


def test_options_are_built_into_export(load_model, tmp_path):
    options = {"threshold": 0.02, "iou": 0.2, "size": 256, "only": "person,tie"}
    model = load_model("yolox-nano", **options)
    arguments = [f"--{name}={value}" for name, value in options.items()]
    assert run_command("export", "yolox-nano", "-o", tmp_path / "first.onnx", *arguments).returncode == 0

    exported = lo.load(tmp_path / "first.onnx")
    assert exported.classes == ("person", "tie")
    assert_same_detections(exported(lo.SAMPLE), model(lo.SAMPLE))
    for fixed_option in ({"iou": 0.5}, {"size": 320}):
        with pytest.raises(lo.UsageError, match="cannot be changed"):
            exported.using(**fixed_option)

    reexported = lo.load(lo.export(exported, tmp_path / "second.onnx", only="person"))
    assert_same_detections(reexported(lo.SAMPLE), model(lo.SAMPLE, only="person"))


@pytest.mark.parametrize("options", [{"mirrored": True}, {"tile": 200}])
def test_unsupported_option_is_rejected(load_model, tmp_path, options):
    with pytest.raises(lo.UsageError, match="not tile, then or mirrored"):
        lo.export(load_model("yolox-nano", **options), tmp_path / "site")


@pytest.mark.usefixtures("empty_offline_cache")
def test_unsupported_model_is_rejected_before_download(tmp_path):
    segmenter = write_trained_detector(tmp_path / "masks.onnx", task="segment")
    for model, reason in [("hands", "tflite"), ("classify", "not a detector"), (segmenter, "masks would be lost")]:
        with pytest.raises(lo.UsageError, match=f"{reason}.*These can: dfine-n-v2.*yunet"):
            lo.export(model, tmp_path / "site")
    assert list(tmp_path.iterdir()) == [segmenter]


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("model.tflite", r"ends in \.onnx"),
        ("", r"ends in \.onnx"),
        ("toys.onnx/site", "is a file"),
        ("toys.onnx", "is the model itself"),
    ],
)
def test_invalid_output_is_rejected(tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(tmp_path)
    model = write_trained_detector(tmp_path / "toys.onnx")
    with pytest.raises(lo.UsageError, match=message):
        lo.export(model, output)
    assert list(tmp_path.iterdir()) == [model]


def test_different_existing_file_is_not_replaced(tmp_path):
    output = tmp_path / "model.onnx"
    output.write_bytes(b"another model")
    with pytest.raises(lo.UsageError, match="contains a different model"):
        lo.export(write_trained_detector(tmp_path / "toys.onnx"), output)
    assert output.read_bytes() == b"another model"


@pytest.mark.usefixtures("empty_offline_cache")
def test_failed_runtime_download_writes_nothing(tmp_path):
    model = write_trained_detector(tmp_path / "toys.onnx")
    with pytest.raises(lo.ModelError, match=r"onnxruntime-web.*LOOKONCE_OFFLINE"):
        lo.export(model, tmp_path / "site")
    assert list(tmp_path.iterdir()) == [model]


def test_site_that_contains_source_model_is_rejected(tmp_path):
    site = shutil.copytree(VERSION_1_EXPORT, tmp_path / "site")
    with pytest.raises(lo.UsageError, match="contains the model itself"):
        lo.export(site / "model.onnx", site)


def test_version_1_export_loads():
    result = lo.load(VERSION_1_EXPORT / "model.onnx")(WIDE_IMAGE, color="rgb")
    assert result.names.tolist() == ["cat", "dog"]
    assert result.boxes[0].tolist() == [25, 37.5, 75, 62.5]


def test_newer_export_version_is_rejected(tmp_path):
    model = onnx.load(VERSION_1_EXPORT / "model.onnx")
    model.metadata_props[0].value = json.dumps({"version": 2})
    onnx.save(model, tmp_path / "newer.onnx")
    with pytest.raises(lo.ModelError, match="newer lookonce"):
        lo.load(tmp_path / "newer.onnx")
