"""Classifiers, compared with timm where it is installed."""

import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.models.factory import create_model
from lookonce.registry.cache import fetch_weights
from lookonce.registry.pretrained import MODEL_SPECS
from lookonce.registry.resolution import list_candidate_specs
from lookonce.registry.specs import PreprocessSpec
from lookonce.registry.timm_hub import parse_timm_config
from lookonce.structures.class_names import IMAGENET_CLASSES
from tests.support.command import run_command
from tests.support.media import load_photo
from tests.support.paths import TEST_DATA_DIRECTORY

RESNET_NAME = "timm/resnet18.a1_in1k"
COMMAND_WITHOUT_TORCH = (
    "import sys; sys.modules.update(torch=None, timm=None); from lookonce.cli.main import main; exit(main())"
)


@pytest.fixture(scope="module")
def timm():
    return pytest.importorskip("timm")


@pytest.fixture
def model(load_model):
    return load_model("mobilenetv3-large")


@pytest.fixture
def timm_config(model):
    return json.loads(fetch_weights(model.spec.weights["config"]).read_text())


@pytest.fixture
def photo_paths(shared_data):
    return sorted((shared_data / "coco-val2017/val2017").glob("*.jpg"))


def compute_timm_probabilities(timm, network, path):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    return network.eval()(transform(Image.open(path).convert("RGB"))[None])[0].softmax(0)


def assert_matches_timm(timm, model, network, paths):
    for path in paths:
        expected_scores, expected_classes = compute_timm_probabilities(timm, network, path).topk(5)
        result = model(path, threshold=0)
        assert result[0].name == model.classes[expected_classes[0]]
        assert result.scores == pytest.approx(expected_scores.tolist(), abs=2e-3)
        assert (result.boxes == (0, 0, result.width, result.height)).all()


def classify_boxes(model, image, detections):
    return model.predictor.predict_in_boxes(image, detections, model.options)


def test_default_model_matches_timm(timm, model, photo_paths):
    network = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True)
    assert_matches_timm(timm, model, network, photo_paths[:20])


def test_default_preprocessing_matches_timm_config(model, timm_config):
    settings = parse_timm_config("name", timm_config)["framing"]
    expected = PreprocessSpec(**settings | {key: tuple(settings[key]) for key in ("mean", "std")})
    assert model.spec.preprocess == expected


def test_hub_model_matches_timm(timm, model, photo_paths):
    network = timm.create_model(f"hf-hub:{RESNET_NAME}", pretrained=True)
    assert_matches_timm(timm, lo.load(RESNET_NAME), network, photo_paths[:5])


def test_hub_model_records_revision_and_then_resolves_offline(model, monkeypatch):
    hub_model = lo.load(RESNET_NAME)
    assert hub_model(lo.SAMPLE).model == f"{RESNET_NAME}@{hub_model.spec.weights['network'].revision}"
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    assert list_candidate_specs(hub_model.name) == [hub_model.spec]
    assert list_candidate_specs(f" HF-HUB:{RESNET_NAME.upper()}") == [hub_model.spec]
    with pytest.raises(lo.ModelError, match="LOOKONCE_OFFLINE"):
        lo.load("timm/resnet34.a1_in1k")


def test_other_architecture_is_converted_once_with_torch(timm, model, photo_paths, tmp_path, monkeypatch):
    pytest.importorskip("torch").manual_seed(0)
    network = timm.create_model("test_vit", num_classes=3)  # A small transformer with random weights.
    network.head.weight.data.normal_()
    network.pretrained_cfg |= {"crop_mode": "squash", "crop_pct": 0.9}
    labels = {"label_names": ["a", "b", "c"], "label_descriptions": {"a": "bee, Apis", "b": "Bee", "c": "ant"}}
    timm.models._hub.save_for_hf(network, tmp_path, model_config=labels, safe_serialization=True)
    files = {"network": tmp_path / "model.safetensors", "config": tmp_path / "config.json"}
    config = parse_timm_config("name", json.loads(files["config"].read_text()))
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path / "cache"))
    spec = replace(
        model.spec,
        name="timm/name",
        weights={role: replace(model.spec.weights[role], sha256="0" * 64) for role in files},
        input_size=config["size"],
        classes=tuple(config["classes"]),
        preprocess=PreprocessSpec(**config["framing"]),
    )
    assert spec.classes == ("bee a", "Bee b", "ant")

    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "timm", None)
        with pytest.raises(lo.ModelError, match=r'pip install "lookonce\[train\]" && lookonce models get timm/name'):
            create_model(spec, files)
    converted = create_model(spec, files)
    for path in photo_paths[:3]:
        expected = dict(zip(spec.classes, compute_timm_probabilities(timm, network, path).tolist(), strict=True))
        result = converted(path, threshold=0)
        assert dict(zip(result.names, result.scores, strict=True)) == pytest.approx(expected, abs=2e-3)
    monkeypatch.setitem(sys.modules, "timm", None)
    assert pickle.loads(pickle.dumps(converted))(photo_paths[0]) == converted(photo_paths[0])


def test_default_model_needs_no_torch(model, tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path))
    arguments = ["find", "classify", "--sample", "-o", tmp_path / "results.jsonl"]
    assert subprocess.run([sys.executable, "-c", COMMAND_WITHOUT_TORCH, *arguments]).returncode == 0
    assert [result for _, result in lo.read(tmp_path / "results.jsonl")] == [model(lo.SAMPLE)]


def test_class_names_are_unique_and_in_imagenet_order(timm):
    assert len({name.lower() for name in IMAGENET_CLASSES}) == 1000
    assert "," not in "".join(IMAGENET_CLASSES)
    descriptions = timm.data.ImageNetInfo().label_descriptions()
    assert all(name.split()[0] in synonyms for name, synonyms in zip(IMAGENET_CLASSES, descriptions, strict=True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": 0}, "not a classifier"),
        ({"num_classes": 512}, "not a classifier"),
        ({"pretrained_cfg": {}}, "format"),
    ],
)
def test_config_without_classifier_is_rejected(changes, message, timm_config):
    with pytest.raises(lo.UsageError, match=message):
        parse_timm_config("name", timm_config | changes)


@pytest.mark.parametrize("name", ["timm/", "timm/../x", "timm/a/b", "timm/resnet18.a1_in1k@main"])
def test_malformed_hub_name_is_rejected(name):
    with pytest.raises(lo.UsageError, match="Expected timm/NAME"):
        lo.load(name)


def test_version_1_hub_manifest_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path))
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    (tmp_path / "choices/timm").mkdir(parents=True)
    shutil.copy(TEST_DATA_DIRECTORY / "timm_note_v1.json", tmp_path / f"choices/{RESNET_NAME}@main.json")
    (spec,) = list_candidate_specs(RESNET_NAME)
    assert spec.name.startswith(f"{RESNET_NAME}@491b427b")
    assert spec.preprocess.crop == 0.95
    assert spec.classes == MODEL_SPECS["mobilenetv3-large"].classes


def test_only_and_threshold_filter_top_five(model):
    top_five = model(lo.SAMPLE, threshold=0)
    assert len(top_five) == 5
    assert (np.diff(top_five.scores) <= 0).all()
    assert model(lo.SAMPLE, threshold=top_five.scores[1:3].mean()) == top_five[:2]
    assert model(lo.SAMPLE, only=[top_five[1].name, "goldfish"]) == top_five[1:2]


def test_second_stage_renames_confident_rows(model, shared_data):
    bee = load_photo(sorted(shared_data.glob("ants-bees/**/bees/*.jpg"))[1])
    height, width = bee.shape[:2]
    image = np.full((600, 900, 3), 255, np.uint8)
    image[100 : 100 + height, 400 : 400 + width] = bee
    boxes = [(420, 120, 380 + width, 80 + height), (0, 0, 90, 90), (5, 5, 5, 9), (np.nan,) * 4]
    detections = lo.Found(width=900, height=600, names=["object"] * 4, scores=[0.5] * 4, boxes=boxes, ids=[4, 3, 2, 1])
    result = classify_boxes(model.using(threshold=0.2), image, detections)
    assert result.names.tolist() == ["bee", "object", "object", "object"]
    assert result.ids.tolist() == [4, 3, 2, 1]
    assert 0.1 < result.scores[0] < 0.5 == result.scores[1]
    assert np.array_equal(result.boxes, boxes, equal_nan=True)
    assert classify_boxes(model, image, detections[:0]) == detections[:0]


def test_renamed_rows_keep_their_points(model, load_model):
    faces = load_model("yunet")(lo.SAMPLE)
    result = classify_boxes(model.using(threshold=0), load_photo(), faces)
    assert result[0].name != "face"
    assert np.array_equal(result[0].point("nose_tip"), faces[0].point("nose_tip"))


def test_eval_command_reports_accuracy(model, shared_data, tmp_path):
    for name in ("ant", "bee"):
        (tmp_path / name).mkdir()
        for path in sorted(shared_data.glob(f"ants-bees/**/{name}s/*.jpg"))[:15]:
            shutil.copy(path, tmp_path / name)
    is_correct = [model(path, threshold=0)[0].name == path.parent.name for path in tmp_path.glob("*/*.jpg")]
    accuracy = json.loads(run_command("eval", tmp_path, "classify", "--json").stdout)["accuracy"]
    assert accuracy == pytest.approx(np.mean(is_correct), abs=1e-4)
    assert accuracy > 0.6


def test_summary_of_one_image_lists_top_classes(model):
    result = model(lo.SAMPLE)
    process = run_command("find", "classify", lo.SAMPLE)
    assert f"found 1 {result[0].name} in 1 " in process.stderr
    table = [line.rsplit(maxsplit=1) for line in process.stdout.splitlines()[1:]]
    assert table == [[row.name, f"{100 * row.score:.1f}"] for row in result]


def test_summary_of_several_images_counts_top_class_only(model, tmp_path):
    (line,) = run_command("find", "classify", lo.SAMPLE, shutil.copy(lo.SAMPLE, tmp_path)).stdout.splitlines()[1:]
    assert line.rsplit(maxsplit=1) == [model(lo.SAMPLE)[0].name, "2"]
