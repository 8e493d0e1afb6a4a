import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.generation.schedulers import SCHEDULERS
from tests.support.command import run_command
from tests.support.generation import CIFAR_MODEL, compute_max_difference
from tests.support.paths import TEST_DATA_DIRECTORY


@pytest.fixture(scope="module")
def cifar_images(pipelines):
    try:
        return lo.generate(CIFAR_MODEL, count=8, seed=5, steps=10)
    except lo.ModelError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(
    "unet_overrides",
    [
        {},
        {"in_channels": 1, "out_channels": 1, "sample_size": (12, 40), "attention_head_dim": None},
        {"sample_size": 14, "downsample_padding": 0, "flip_sin_to_cos": False, "freq_shift": 1, "layers_per_block": 2},
        # The ONNX graph does not support these two, so they run in torch.
        {"resnet_time_scale_shift": "scale_shift"},
        {"block_out_channels": (9, 24), "norm_num_groups": 3},
    ],
)
def test_images_match_diffusers(pipelines, tmp_path, unet_overrides):
    pipeline = pipelines.save_ddpm_pipeline(tmp_path, **unet_overrides)
    images = lo.generate(tmp_path, count=9, scheduler="ddpm", steps=4)
    expected = pipeline(9, pipelines.create_torch_generators(images), 4).images
    assert compute_max_difference(images, expected) <= 1


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_image_does_not_depend_on_count(ddpm_directory, scheduler):
    images = lo.generate(ddpm_directory, count=5, seed=0, scheduler=scheduler, steps=4)
    (single_image,) = lo.generate(ddpm_directory, seed=int(images[4].info["seed"]), scheduler=scheduler, steps=4)
    assert compute_max_difference(images[4], single_image) <= 1
    assert compute_max_difference(images[0], images[4]) > 1


@pytest.mark.parametrize(
    ("scheduler_config", "expected_steps"),
    [
        ({"beta_schedule": "squaredcos_cap_v2"}, 50),
        ({"beta_schedule": "sigmoid", "num_train_timesteps": 70}, 35),
        ({"num_train_timesteps": 8}, 8),
    ],
)
def test_nonstandard_noise_schedule_defaults_to_ddim(pipelines, tmp_path, scheduler_config, expected_steps):
    import diffusers

    unet = pipelines.save_ddpm_pipeline(tmp_path, sample_size=8).unet
    training_scheduler = diffusers.DDPMScheduler(**scheduler_config)
    training_scheduler.save_pretrained(tmp_path / "scheduler")
    images = lo.generate(tmp_path, seed=1)
    assert (images[0].info["scheduler"], images[0].info["steps"]) == ("ddim", str(expected_steps))

    reference = diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler())
    betas = training_scheduler.betas.tolist()
    reference.scheduler = diffusers.DDIMScheduler(len(betas), trained_betas=betas)
    expected = reference(1, pipelines.create_torch_generators(images), num_inference_steps=expected_steps).images
    assert compute_max_difference(images, expected) <= 1
    assert lo.generate(tmp_path, scheduler="dpm-karras", steps=min(expected_steps, 20))


def test_overwritten_weights_invalidate_cache(pipelines, tmp_path):
    pipeline = pipelines.save_ddpm_pipeline(tmp_path)
    (before,) = lo.generate(tmp_path, seed=1, steps=2)
    pipeline.unet.conv_out.weight.data *= -1
    pipeline.save_pretrained(tmp_path)
    (after,) = lo.generate(tmp_path, seed=1, steps=2)
    assert compute_max_difference(before, after) > 1
    assert before.info["model"] != after.info["model"]


@pytest.mark.usefixtures("cifar_images")
def test_pretrained_model_matches_diffusers(pipelines):
    import diffusers

    images = lo.generate(CIFAR_MODEL, count=2, scheduler="ddim", steps=3)
    reference = diffusers.DDIMPipeline.from_pretrained(CIFAR_MODEL, use_safetensors=True, local_files_only=True)
    expected = reference(2, pipelines.create_torch_generators(images), num_inference_steps=3).images
    assert compute_max_difference(images, expected) <= 1


def test_pretrained_image_is_reproducible_offline(cifar_images, monkeypatch):
    monkeypatch.setenv("LOOKONCE_OFFLINE", "1")
    image = cifar_images[7]
    (reproduced,) = lo.generate(
        image.info["model"], seed=int(image.info["seed"]), steps=10, scheduler=image.info["scheduler"]
    )
    assert compute_max_difference(reproduced, image) <= 1
    assert np.std(image) > 1


@pytest.mark.usefixtures("cifar_images")
def test_version_1_image_is_reproducible():
    with Image.open(TEST_DATA_DIRECTORY / "generated-v1.png") as image:
        metadata = image.info
        (reproduced,) = lo.generate(
            metadata["model"], scheduler=metadata["scheduler"], seed=int(metadata["seed"]), steps=int(metadata["steps"])
        )
        assert compute_max_difference(reproduced, image) <= 1
        assert reproduced.info.keys() == metadata.keys()


def test_command_prints_no_library_messages(ddpm_directory, tmp_path):
    process = run_command("generate", ddpm_directory, "-o", tmp_path, "--count", 2, "--steps", 12, "--grid", "--strip")
    assert process.returncode == 0
    assert process.stdout.split() == [str(tmp_path / "0001.png"), str(tmp_path / "0002.png")]
    assert len(process.stderr.splitlines()) == 2, process.stderr
    seed_message, summary = process.stderr.splitlines()
    image = Image.open(tmp_path / "0001.png")
    assert f"--seed {image.info['seed']} " in seed_message
    assert "generated 2 images" in summary

    strip = Image.open(tmp_path / "strip-0001.png")
    assert strip.size == (10 * 18 - 2, 16)
    assert compute_max_difference(np.array(strip)[:, -16:], image) == 0
    assert Image.open(tmp_path / "grid-0001.png").size == (34, 16)


def test_command_rejects_unsupported_option(ddpm_directory, tmp_path):
    process = run_command("generate", ddpm_directory, "-o", tmp_path, "--prompt", "a cat")
    assert process.returncode == 2
    assert "does not support the option 'prompt'" in process.stderr
