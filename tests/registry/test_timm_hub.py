import json
from types import SimpleNamespace

import pytest

import lookonce as lo
from lookonce.registry.specs import PreprocessSpec
from lookonce.registry.timm_hub import get_timm_spec, parse_timm_config
from tests.support.paths import TEST_DATA_DIRECTORY

NAME = "timm/resnet18.a1_in1k"
PRETRAINED_CONFIG = {
    "input_size": [3, 224, 224],
    "crop_pct": 0.95,
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "interpolation": "bicubic",
}
CONFIG = {"architecture": "resnet18", "num_classes": 1000, "pretrained_cfg": PRETRAINED_CONFIG}


@pytest.fixture
def hub_metadata(cache_directory, tmp_path, monkeypatch):
    """The metadata that a mock of Hugging Face gives for the weights."""
    metadata = SimpleNamespace(commit_hash="a" * 40, size=1000, etag="0" * 64)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url: metadata)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, revision: str(tmp_path / "config.json"))
    return metadata


def test_revision_changes_only_on_request(hub_metadata):
    first_spec = get_timm_spec(NAME)
    hub_metadata.commit_hash = "b" * 40
    assert get_timm_spec(NAME) == first_spec
    assert get_timm_spec(NAME, refresh=True).name == f"{NAME}@{'b' * 40}"
    assert get_timm_spec(first_spec.name) == first_spec


def test_spec_has_the_preprocessing_of_the_config(hub_metadata):
    expected = PreprocessSpec(0.95, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), "bicubic")
    assert get_timm_spec(NAME).preprocess == expected


def test_manifest_has_the_keys_of_version_1(hub_metadata, cache_directory):
    get_timm_spec(NAME)
    manifest = json.loads((cache_directory / f"choices/{NAME}@main.json").read_text())
    expected = json.loads((TEST_DATA_DIRECTORY / "timm_note_v1.json").read_text())
    assert manifest == expected | {"revision": manifest["revision"], "files": manifest["files"]}


@pytest.mark.parametrize("content", ["{", "[]", '{"version": 1}'])
def test_damaged_manifest_is_fetched_again(content, hub_metadata, cache_directory):
    spec = get_timm_spec(NAME)
    (cache_directory / f"choices/{NAME}@main.json").write_text(content)
    assert get_timm_spec(NAME) == spec


def test_weights_over_the_onnx_limit_are_rejected(hub_metadata):
    hub_metadata.size = 3_000_000_000
    with pytest.raises(lo.UsageError, match="limit of 2 GB"):
        get_timm_spec(NAME)


@pytest.mark.parametrize("changes", [{"input_size": [1, 224, 224]}, {"crop_mode": "border"}, {"crop_pct": 1.15}])
def test_unsupported_preprocessing_is_rejected(changes):
    with pytest.raises(lo.UsageError, match="unsupported preprocessing"):
        parse_timm_config(NAME, CONFIG | {"pretrained_cfg": PRETRAINED_CONFIG | changes})
