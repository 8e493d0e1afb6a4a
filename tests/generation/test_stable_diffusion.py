"""Stable Diffusion on tiny pipelines that are loaded from disk, compared with diffusers."""

import functools
import json
import logging
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import lookonce as lo
from lookonce.cli.main import main
from tests.support.generation import compute_max_difference
from tests.support.media import load_photo

diffusers = pytest.importorskip("diffusers")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")

PHOTO = Image.fromarray(load_photo(width=301)[:203])
OPTIONS = {"prompt": "a cat", "steps": 3, "seed": 4}


@pytest.fixture(scope="module")
def build_model(pipelines, tmp_path_factory):
    """A cached function from a variant's options to its directory and its diffusers pipeline."""

    @functools.cache
    def build(**variant):
        directory = tmp_path_factory.mktemp("stable_diffusion")
        return directory, pipelines.save_stable_diffusion_pipeline(directory, **variant)

    return build


@pytest.fixture
def model(build_model):
    directory, _ = build_model()
    return directory


def generate_image(model, **options):
    (image,) = lo.generate(model, **OPTIONS, **options)
    return image


def run_reference(pipeline, **arguments):
    generator = torch.Generator().manual_seed(OPTIONS["seed"])
    output = pipeline(prompt=OPTIONS["prompt"], num_inference_steps=OPTIONS["steps"], generator=generator, **arguments)
    return output.images[0]


def find_changed_pixels(image):
    return (np.array(image) != np.array(PHOTO)).any(axis=2)


def make_mask():
    """Return a mask for PHOTO: a rectangle with a hole, touching the right edge."""
    mask = np.zeros((203, 301), bool)
    mask[30:61, 250:] = True
    mask[40:45, 260:270] = False
    return mask


@pytest.mark.parametrize("variant", [{}, {"xl": True}])
def test_text_to_image_matches_diffusers(build_model, variant):
    directory, pipeline = build_model(**variant)
    first, second = lo.generate(directory, **OPTIONS, count=2, negative_prompt="a dog", guidance=3, size="96 X 64")
    expected = run_reference(pipeline, negative_prompt="a dog", guidance_scale=3, width=96, height=64)
    assert compute_max_difference(first, expected) <= 1
    assert compute_max_difference(first, second) > 1
    metadata = {"prompt": "a cat", "negative_prompt": "a dog", "guidance": "3.0", "size": "96x64", "steps": "3"}
    assert metadata.items() <= first.info.items()


def test_image_to_image_matches_diffusers(build_model):
    directory, pipeline = build_model()
    image = PHOTO.resize((64, 64))
    reference = diffusers.StableDiffusionImg2ImgPipeline(**pipeline.components)
    expected = run_reference(reference, image=image, strength=0.7)
    assert compute_max_difference(generate_image(directory, image=image, strength=0.7), expected) <= 1


def test_image_to_image_keeps_size_unless_size_is_set(model):
    assert generate_image(model, image=PHOTO).size == PHOTO.size
    assert generate_image(model, image=PHOTO, size=(48, 72)).size == (48, 72)


@pytest.mark.parametrize("variant", [{}, {"inpainting": True}, {"xl": True}])
def test_inpainting_changes_only_masked_pixels(build_model, variant):
    directory, _ = build_model(**variant)
    mask = make_mask()
    is_changed = find_changed_pixels(generate_image(directory, image=PHOTO, mask=mask))
    assert not is_changed[~mask].any()
    assert is_changed[mask].mean() > 0.99


@pytest.mark.parametrize("variant", [{}, {"inpainting": True}, {"xl": True}])
def test_inpainting_matches_diffusers(build_model, variant):
    directory, pipeline = build_model(**variant)
    image = PHOTO.resize((64, 64))
    mask = np.ones((64, 64), bool)
    reference_class = diffusers.StableDiffusionInpaintPipeline
    if "xl" in variant:
        reference_class = diffusers.StableDiffusionXLInpaintPipeline
    reference = reference_class(**pipeline.components)
    mask_image = Image.fromarray(mask).convert("L")
    expected = run_reference(reference, image=image, mask_image=mask_image, strength=1, guidance_scale=2)
    assert compute_max_difference(generate_image(directory, image=image, mask=mask, guidance=2), expected) <= 1


@pytest.fixture
def segmenter(load_model, monkeypatch):
    """A small person segmenter, which `replace` uses in place of the default model."""
    segmenter = load_model("selfie-general")
    monkeypatch.setattr(
        "lookonce.generation.inpaint_mask.load_cutout_model", lambda _, **options: segmenter.using(**options)
    )
    return segmenter


def test_all_mask_sources_are_equivalent(model, segmenter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("photo.png")
    result = segmenter("photo.png")
    mask = np.array(lo.cutout("photo.png", result))[:, :, 3] > 0
    assert mask.mean() > 0.1
    Image.fromarray(mask.astype(np.uint8)).save("mask.png")
    lo.save([(lo.Frame("other.png"), result[[]]), (lo.Frame("photo.png"), result)], "results.jsonl")

    expected = generate_image(model, image="photo.png", replace="Person")
    is_changed = find_changed_pixels(expected)
    assert (is_changed == mask).mean() > 0.999
    assert not is_changed[~mask].any()
    for options in [{"mask": result[0]}, {"mask": "mask.png"}, {"mask": "results.jsonl", "replace": "the person"}]:
        assert compute_max_difference(generate_image(model, image="photo.png", **options), expected) == 0


def test_replace_rejects_absent_class(model, segmenter):
    with pytest.raises(lo.UsageError, match="no found class 'dog'"):
        generate_image(model, image=PHOTO, mask=segmenter(PHOTO), replace="dog")
    with pytest.raises(lo.UsageError, match="Found no person"):
        generate_image(model, image=Image.new("RGB", (64, 64)), replace="person")


def test_grow_dilates_mask(model):
    is_changed = find_changed_pixels(generate_image(model, image=PHOTO, mask=make_mask(), grow=5))
    changed_rows = np.flatnonzero(is_changed.any(axis=1))
    assert (changed_rows[0], changed_rows[-1]) == (25, 65)


def test_command_writes_strip_and_prints_only_summary(model, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(logging.getLogger("lookonce"), "handlers", [])
    monkeypatch.setattr(logging.getLogger("lookonce"), "propagate", True)
    capfd.readouterr()
    arguments = ["--prompt", "猫, café", "--steps", "4", "--scheduler", "euler", "--seed", "1", "--strip"]
    assert main(["generate", str(model), "-o", str(tmp_path), *arguments]) == 0
    assert len(capfd.readouterr().err.splitlines()) == 1

    image = Image.open(tmp_path / "0001.png")
    strip = np.array(Image.open(tmp_path / "strip-0001.png"))
    assert image.info["prompt"] == "猫, café"
    assert strip.shape == (64, 4 * 66 - 2, 3)
    assert compute_max_difference(strip[:, -64:], image) == 0
    assert compute_max_difference(strip[:, :64], image) > 0


def test_safety_checker_blocks_image_and_warns(build_model, tmp_path, caplog):
    directory, _ = build_model(block_all_images=True)
    (path,) = lo.generate(directory, tmp_path, **OPTIONS, strip=True)
    assert "safety checker" in caplog.text
    assert list(tmp_path.iterdir()) == [path]
    with Image.open(path) as image:
        assert not np.array(image).any()
        assert "blanked" in image.info


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": None}, "requires a prompt"),
        ({"prompt": "a " * 75 + "cat"}, "has 78 tokens, but the model's limit is 75"),
        ({"negative_prompt": "a " * 76}, "negative_prompt has 76"),
        ({"negative_prompt": "a dog", "guidance": 1}, "requires guidance above 1"),
        ({"size": 60}, "multiples of 8"),
        ({"size": 80_000}, "GB of memory"),
        ({"steps": 1001}, "at most 1000"),
        ({"steps": 1000, "scheduler": "unipc"}, "twice"),
        ({"strength": 0.5}, "strength requires image"),
        ({"classes": "cat"}, "no classes"),
        ({"device": "cuda:99"}, "no device"),
        ({"image": PHOTO, "strength": 0.2}, "leaves none"),
        ({"image": PHOTO, "mask": make_mask()[1:]}, "mask is 301x202"),
        ({"image": PHOTO, "mask": np.zeros_like(make_mask())}, "mask is empty"),
        ({"image": PHOTO, "mask": PHOTO}, "shades of gray"),
        ({"image": PHOTO, "mask": Image.new("RGBA", PHOTO.size)}, "transparent"),
        ({"image": PHOTO, "mask": make_mask(), "replace": "dog"}, "has no classes"),
    ],
)
def test_invalid_option_is_rejected_before_writing(model, tmp_path, options, message):
    with pytest.raises(lo.UsageError, match=message):
        lo.generate(model, tmp_path / "output", **(OPTIONS | options))
    assert not list(tmp_path.iterdir())


def test_inpainting_model_requires_mask(build_model):
    directory, _ = build_model(inpainting=True)
    with pytest.raises(lo.UsageError, match="only inpaints"):
        generate_image(directory)


def test_config_without_sample_size_or_token_limit_runs(model, tmp_path):
    model_copy = shutil.copytree(model, tmp_path / "model")
    for file, key in [("unet/config.json", "sample_size"), ("tokenizer/tokenizer_config.json", "model_max_length")]:
        config = json.loads((model_copy / file).read_text())
        del config[key]
        (model_copy / file).write_text(json.dumps(config))
    assert compute_max_difference(generate_image(model_copy, size=16), generate_image(model, size=16)) == 0


def test_missing_tensor_is_rejected(model, tmp_path):
    model_copy = shutil.copytree(model, tmp_path / "model")
    weights_path = model_copy / "text_encoder/model.safetensors"
    tensors = load_file(weights_path)
    del tensors[next(iter(tensors))]
    save_file(tensors, weights_path, {"format": "pt"})
    with pytest.raises(lo.ModelError, match="weights lack"):
        generate_image(model_copy)
