from dataclasses import replace

import pytest

import lookonce as lo
from lookonce.models.factory import create_model
from lookonce.models.families import FAMILIES
from lookonce.registry.cache import fetch_weights
from lookonce.registry.pretrained import MODEL_ALIASES, MODEL_SPECS, REMOVED_MODELS
from lookonce.registry.specs import ArchiveMember
from tests.support.command import run_command
from tests.support.paths import SHARED_DIRECTORY

OLD_DFINE_N_SHA256 = "0f684f409618ee8a822410e754a29caa817d1aa16283ce89cad936d0a48e2f35"
ALL_WEIGHTS = {weights for spec in MODEL_SPECS.values() for weights in spec.weights.values()}
BUNDLE_NAMES = {"hands": "hand_landmarker.task", "pose": "pose_landmarker_full.task"}


def test_specs_are_complete():
    for spec in MODEL_SPECS.values():
        assert spec.family in FAMILIES
        assert spec.license
        assert spec.measured_accuracy or spec.published_accuracy


def test_every_source_has_a_checksum_and_an_https_url():
    for source in (source for weights in ALL_WEIGHTS for source in weights.sources):
        for file in (source, *source.download_files):
            assert len(bytes.fromhex(file.sha256)) == 32
            assert file.url.startswith("https://")


def test_mirrors_have_the_same_checksum():
    archives = {weights.archive for weights in ALL_WEIGHTS if isinstance(weights, ArchiveMember)}
    for weights in ALL_WEIGHTS | archives:
        for mirror in weights.alternatives:
            if not isinstance(mirror, ArchiveMember):
                assert (mirror.size, mirror.sha256) == (weights.size, weights.sha256)


@pytest.mark.parametrize("alias", ["faces", "face-mesh", "hands", "pose", "selfie"])
def test_every_file_of_alias_has_a_second_source(alias):
    for name in MODEL_ALIASES[alias]:
        for weights in MODEL_SPECS[name].weights.values():
            assert len({file.url for source in weights.sources for file in source.download_files}) >= 2


def test_alias_lists_models_of_one_task():
    for alias, names in MODEL_ALIASES.items():
        assert {MODEL_SPECS[name].task for name in names} == {"masks" if alias == "sam" else alias}


def test_models_that_were_never_run_require_the_check():
    unmeasured_names = {spec.name for spec in MODEL_SPECS.values() if not spec.measured_accuracy and not spec.parts}
    assert {spec.name for spec in MODEL_SPECS.values() if spec.requires_check} == unmeasured_names
    assert unmeasured_names == {"dfine-n-v2", "dfine-s", "yolox-tiny", "yolox-s", "mobile-sam"}


def test_removed_names_and_weights_are_not_reused():
    assert not REMOVED_MODELS.keys() & (MODEL_SPECS.keys() | MODEL_ALIASES.keys())
    assert {removed.replacement for removed in REMOVED_MODELS.values()} <= MODEL_SPECS.keys()
    assert OLD_DFINE_N_SHA256 not in {weights.sha256 for weights in ALL_WEIGHTS}


@pytest.mark.parametrize("name", REMOVED_MODELS)
def test_results_of_removed_model_still_open(name, tmp_path):
    line = (
        f'{{"source": "a.jpg", "width": 64, "height": 48, "model": "{name}", '
        '"found": [{"name": "person", "score": 0.9, "box": [1, 2, 30, 40]}]}\n'
    )
    (tmp_path / "results.jsonl").write_text(line)
    ((_, result),) = lo.read(tmp_path / "results.jsonl")
    assert result.model == name
    assert result.boxes.tolist() == [[1, 2, 30, 40]]


@pytest.mark.parametrize("alias", BUNDLE_NAMES)
def test_task_bundle_in_models_directory_gives_the_results_of_the_wheel(
    alias, shared_data, load_model, tmp_path, monkeypatch
):
    spec = load_model(f"{alias}-full").spec
    wheel_files = {key: fetch_weights(replace(weights, alternatives=())) for key, weights in spec.weights.items()}
    options = {"masks": True} if alias == "pose" else {}
    image_paths = [
        lo.SAMPLE,
        *sorted(shared_data.glob("stills/*.jpg"))[:4],
        *sorted(shared_data.glob("sign-digits/**/*.[jJ]*"))[:4],
    ]
    wheel_model = create_model(spec, wheel_files).using(**options)
    expected = [wheel_model(path) for path in image_paths]

    (tmp_path / BUNDLE_NAMES[alias]).symlink_to(SHARED_DIRECTORY / "models" / BUNDLE_NAMES[alias])
    monkeypatch.setenv("LOOKONCE_MODELS", str(tmp_path))
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    bundle_model = lo.load(alias, **options)
    assert [bundle_model(path) for path in image_paths] == expected
    assert any(map(len, expected))


@pytest.mark.usefixtures("cache_directory")
def test_models_command_lists_every_model_with_its_download_size():
    rows = {line.split()[0]: line.split() for line in run_command("models").stdout.splitlines() if line}
    assert MODEL_SPECS.keys() <= rows.keys()
    assert rows["yunet"][1:5] == ["faces", "0.2", "MIT", "no"]
    assert rows["blazeface-full"][2] == rows["hands-full"][2] == "35.6"


def test_gesture_bundle_in_models_directory_provides_hands(shared_data, load_model, tmp_path, monkeypatch):
    image_paths = sorted(shared_data.glob("sign-digits/**/*.[jJ]*"))[:2]
    expected = [load_model("hands-full")(path) for path in image_paths]
    (tmp_path / "gesture_recognizer.task").symlink_to(SHARED_DIRECTORY / "models/gesture_recognizer.task")
    monkeypatch.setenv("LOOKONCE_MODELS", str(tmp_path))
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    model = lo.load("hands")
    assert [model(path) for path in image_paths] == expected
    assert any(map(len, expected))
