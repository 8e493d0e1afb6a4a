import json
import shutil

import pytest

import lookonce as lo
from tests.support.generation import compute_max_difference

COMMIT_HASH = "c" * 40
WEIGHTS_FILE = "unet/diffusion_pytorch_model.safetensors"


@pytest.fixture
def model_copy(ddpm_directory, tmp_path):
    return shutil.copytree(ddpm_directory, tmp_path / "model")


def list_files(directory):
    return {path.relative_to(directory).as_posix() for path in directory.rglob("*.*")}


def mock_hub(monkeypatch, source_directory, snapshot_directory, listed_files):
    """Make downloads copy from `source_directory`. Return the list that the requested files are appended to."""
    requested_files = []

    def download_file(repository, file, revision):
        requested_files.append(file)
        path = snapshot_directory / file
        path.parent.mkdir(parents=True, exist_ok=True)
        return str(shutil.copy(source_directory / file, path))

    monkeypatch.delenv("LOOKONCE_OFFLINE", raising=False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download_file)
    monkeypatch.setattr("huggingface_hub.list_repo_files", lambda repository, revision: list(listed_files))
    return requested_files


@pytest.mark.parametrize(
    ("file", "overrides", "message"),
    [
        ("model_index.json", {"_class_name": ["custom", "Custom"]}, "uses a custom pipeline"),
        ("model_index.json", {"_class_name": "FluxPipeline"}, "supported pipelines are"),
        ("model_index.json", {"custom_pipeline": "custom"}, "sets custom_pipeline"),
        ("model_index.json", {"unet": ["custom", "UNet2DModel"]}, "runs no code"),
        ("model_index.json", {"scheduler": ["custom", "CustomScheduler"]}, "runs no code"),
        ("model_index.json", {"extra": ["os", "system"]}, "runs no code"),
        ("model_index.json", {"scheduler": ["diffusers", "ScoreSdeVeScheduler"]}, "cannot follow"),
        ("unet/config.json", {"auto_map": {"AutoModel": "custom.Custom"}}, "sets auto_map"),
        ("unet/config.json", {"num_class_embeds": 10}, "needs a class"),
        ("unet/config.json", {"sample_size": 100_000}, "GB of memory"),
        ("unet/config.json", {"sample_size": None}, "Cannot read"),
        ("unet/config.json", {"layers_per_block": 3}, "Cannot read the U-Net"),
        ("unet/config.json", {"down_block_types": ["AttnDownBlock2D"] * 2}, "Cannot read the U-Net"),
        ("unet/config.json", {"sample_size": 15}, "multiples of 2"),
        ("unet/config.json", {"out_channels": 1}, "out_channels=1, which does not match in_channels=3"),
    ],
)
def test_custom_code_and_invalid_config_are_rejected(model_copy, file, overrides, message):
    path = model_copy / file
    path.write_text(json.dumps(json.loads(path.read_text()) | overrides))
    with pytest.raises(lo.LookonceError, match=message):
        lo.generate(model_copy)


def test_truncated_weights_are_rejected(model_copy):
    path = model_copy / WEIGHTS_FILE
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(lo.ModelError, match="Cannot read diffusion_pytorch_model"):
        lo.generate(model_copy)


def test_shard_index_that_lists_pickle_is_rejected(model_copy):
    index_path = (model_copy / WEIGHTS_FILE).with_suffix(".safetensors.fp16.index.json")
    index_path.write_text('{"weight_map": {"conv_in.weight": "shard.bin"}}')
    with pytest.raises(lo.ModelError, match="never loaded"):
        lo.generate(model_copy)


def test_pickled_weights_are_rejected(model_copy):
    path = model_copy / WEIGHTS_FILE
    path.rename(path.with_suffix(".bin"))
    with pytest.raises(lo.ModelError, match="never loaded"):
        lo.generate(model_copy)


@pytest.mark.parametrize("save_options", [{"variant": "fp16"}, {"max_shard_size": "100KB"}])
def test_fp16_variant_and_sharded_weights_load(pipelines, ddpm_directory, tmp_path, save_options):
    pipelines.save_ddpm_pipeline(tmp_path / "original").save_pretrained(tmp_path / "model", **save_options)
    options = {"seed": 1, "steps": 2, "scheduler": "ddim"}
    expected = lo.generate(ddpm_directory, **options)
    assert compute_max_difference(lo.generate(tmp_path / "model", **options), expected) <= 1


def test_only_required_files_are_downloaded(ddpm_directory, tmp_path, monkeypatch):
    required_files = list_files(ddpm_directory)
    other_files = {"unet/diffusion_pytorch_model.bin", "unet/custom.py", "large.safetensors", "vae/config.json"}
    requested_files = mock_hub(monkeypatch, ddpm_directory, tmp_path / COMMIT_HASH, required_files | other_files)

    with pytest.raises(lo.UsageError, match="does not support the option 'prompt'"):
        lo.generate("some/model", prompt="a cat")
    assert all(file.endswith(".json") for file in requested_files)

    (image,) = lo.generate("some/model", steps=2)
    assert image.info["model"] == f"some/model@{COMMIT_HASH}"
    assert set(requested_files) == required_files


@pytest.mark.parametrize("missing_pattern", ["unet/config.json", "scheduler", "unet/*.safetensors"])
def test_partial_hub_snapshot_is_completed_once(ddpm_directory, tmp_path, monkeypatch, missing_pattern):
    snapshot = shutil.copytree(ddpm_directory, tmp_path / COMMIT_HASH)
    (missing_path,) = snapshot.glob(missing_pattern)
    if missing_path.is_dir():
        shutil.rmtree(missing_path)
    else:
        missing_path.unlink()
    mock_hub(monkeypatch, ddpm_directory, snapshot, list_files(ddpm_directory))
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda _, file, revision: str(snapshot / file))

    assert lo.generate("some/model", steps=1)[0].info["model"] == f"some/model@{COMMIT_HASH}"
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    assert lo.generate("some/model", steps=1)[0].info["model"] == f"some/model@{COMMIT_HASH}"


@pytest.mark.usefixtures("pipelines")
def test_offline_mode_forbids_download(monkeypatch):
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    with pytest.raises(lo.ModelError, match="LOOKONCE_OFFLINE"):
        lo.generate("nobody/nothing")
