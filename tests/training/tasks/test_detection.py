import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from tests.support.command import run_command
from tests.support.shape_datasets import draw_shapes, write_coco_dataset, write_dota_dataset, write_keypoint_dataset
from tests.support.training import assert_accepts_extreme_image_sizes, read_metadata_json

pytest.importorskip("timm")


def test_detector_generalizes_to_new_images(detector_directory, tmp_path):
    assert lo.evaluate(write_coco_dataset(tmp_path / "new", seed=1), detector_directory, kind="box")["AP"] > 0.6


def test_directory_and_exported_file_predict_the_same_labeled_classes(detector_directory, tmp_path):
    image_path = write_coco_dataset(tmp_path / "new", count=1, seed=1) / "0.png"
    exported_path = tmp_path / "exported.onnx"
    assert run_command("export", detector_directory, "-o", exported_path).returncode == 0
    results = [lo.load(source)(image_path) for source in (detector_directory, str(detector_directory), exported_path)]
    assert results[0] == results[1] == results[2]
    assert sorted(results[0].names) == ["bar", "disc"]
    assert lo.load(exported_path).classes == tuple(read_metadata_json(detector_directory)["classes"]) == ("disc", "bar")


def test_model_directory_has_the_documented_files(detector_directory):
    filenames = {path.name for path in detector_directory.iterdir()}
    assert filenames == {"model.onnx", "record.json", "checkpoint.safetensors", "report.html"}
    metadata = read_metadata_json(detector_directory)
    assert (metadata["start"], metadata["licence"]) == ("yolox-nano", "Apache-2.0")
    report = (detector_directory / "report.html").read_text("utf-8")
    assert "Learning curves" in report
    assert "Training samples" in report


@pytest.mark.parametrize("command", ["find", "eval"])
def test_trained_detector_runs_without_torch(command, detector_directory):
    dataset = detector_directory.parent / "data"
    arguments = [detector_directory, dataset] if command == "find" else [dataset, detector_directory]
    program = "import runpy, sys; sys.modules['torch'] = None; runpy.run_module('lookonce', run_name='__main__')"
    process = subprocess.run([sys.executable, "-c", program, command, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert "disc" in process.stdout


@pytest.mark.parametrize(
    ("write_dataset", "task", "metric", "min_value"),
    [
        (write_coco_dataset, "segment", "AP", 0.5),
        (write_dota_dataset, "oriented", "AP50", 0.8),
        (write_keypoint_dataset, "points", "PCK", 0.8),
    ],
    ids=["segment", "oriented", "points"],
)
def test_task_is_inferred_from_labels_and_learned(write_dataset, task, metric, min_value, load_model, tmp_path):
    load_model("yolox-nano")
    model_directory = lo.train(write_dataset(tmp_path / "data", seed=0), tmp_path / "model", epochs=60, size=128)
    assert read_metadata_json(model_directory)["task"] == task
    new_dataset = write_dataset(tmp_path / "new", seed=1)
    assert lo.evaluate(new_dataset, model_directory)[metric] > min_value
    model = lo.load(model_directory)
    instance = model(next(new_dataset.rglob("0.png")))[0]
    if task == "points":
        assert instance.skeleton.points == ("nose", "tail")
        assert np.isfinite(instance.point("nose")).all()
    assert_accepts_extreme_image_sizes(model)


@pytest.mark.parametrize("start", ["imagenet", "scratch"])
def test_detector_learns_without_coco_weights(start, load_model, tmp_path):
    load_model("mobilenetv3-large")
    dataset = write_coco_dataset(tmp_path / "data")
    model_directory = lo.train(dataset, tmp_path / "model", task="detect", start=start, epochs=45, size=128)
    assert lo.evaluate(dataset, model_directory, kind="box")["AP50"] > 0.6


def test_mixed_image_sizes_and_modes_train_and_edited_labels_are_reloaded(load_model, tmp_path):
    load_model("yolox-nano")
    rng = np.random.default_rng(0)
    dataset = tmp_path / "data"
    (dataset / "images").mkdir(parents=True)
    (dataset / "labels").mkdir()
    for index in range(10):
        width, height = rng.integers(70, 200, 2).tolist()
        image, shapes = draw_shapes(rng, ["disc"] if index % 4 else [], width, height)
        Image.fromarray(image).convert("L" if index % 2 else "RGB").save(dataset / f"images/{index}.png")
        lines = []
        for shape in shapes:
            box = np.r_[shape.polygon.mean(axis=0), np.ptp(shape.polygon, axis=0)] / (width, height, width, height)
            lines.append(f"3 {' '.join(map(str, box))}\n")
        (dataset / f"labels/{index}.txt").write_text("".join(lines))
    assert lo.load(lo.train(dataset, tmp_path / "first", epochs=1)).classes == ("3",)

    for index in (1, 2, 5):
        label_path = dataset / f"labels/{index}.txt"
        label_path.write_text("7" + label_path.read_text()[1:])
    assert lo.load(lo.train(dataset, tmp_path / "second", epochs=1)).classes == ("3", "7")
