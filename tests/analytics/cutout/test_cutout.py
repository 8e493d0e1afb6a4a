import shutil

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.registry.pretrained import MODEL_ALIASES
from tests.support.command import run_command
from tests.support.media import load_photo, write_video
from tests.support.sam import cache_embeddings, run_command_in_process
from tests.support.sample_photo import BACKGROUND_POINT, FACE_POINT, HELMET_BOX


@pytest.fixture
def sam(load_model, monkeypatch):
    cache_embeddings(monkeypatch)
    monkeypatch.setitem(MODEL_ALIASES, "masks", ("masks-vit-b",))
    monkeypatch.setitem(MODEL_ALIASES, "sam", ("sam-vit-b",))
    return load_model("sam-vit-b")


@pytest.fixture
def selfie_result(load_model):
    return load_model("selfie-general")(lo.SAMPLE)


def test_cutout_keeps_only_masked_pixels(selfie_result):
    rgba = np.asarray(lo.cutout(lo.SAMPLE, "selfie"))
    mask = np.asarray(selfie_result[0].mask)
    assert not rgba[~mask].any()
    assert (rgba[mask, 3] == 255).all()
    assert (rgba[mask, :3] == load_photo()[mask]).all()


def test_cutout_accepts_row_and_bgr_array(selfie_result):
    expected = lo.cutout(lo.SAMPLE, "selfie")
    assert np.array_equal(lo.cutout(load_photo()[..., ::-1], selfie_result[0], color="bgr"), expected)


def test_each_gives_cropped_image_for_each_row(selfie_result):
    (instance,) = lo.cutout(lo.SAMPLE, selfie_result, each=True)
    assert np.array_equal(instance, np.asarray(lo.cutout(lo.SAMPLE, "selfie"))[selfie_result[0].mask.window])
    assert lo.cutout(lo.SAMPLE, selfie_result[:0], each=True) == []


def test_incompatible_arguments_are_rejected(selfie_result):
    for masks, options in (
        (selfie_result.replace(masks=None), {}),
        (selfie_result, {"box": HELMET_BOX}),
        ("selfie", {"click": FACE_POINT}),
    ):
        with pytest.raises(lo.UsageError):
            lo.cutout(lo.SAMPLE, masks, **options)


def test_two_stage_model_without_masks_is_rejected(load_model):
    with pytest.raises(lo.UsageError, match="already has a second stage"):
        lo.cutout(lo.SAMPLE, load_model("yunet"), then=load_model("yunet"))


def test_detector_rows_are_segmented_by_sam(sam, load_model):
    load_model("yunet")
    (face,) = lo.cutout(lo.SAMPLE, "yunet", each=True)
    assert 70 < face.width < 130
    assert 80 < face.height < 180


def test_command_cuts_out_people_by_default(sam, tmp_path, monkeypatch):
    assert run_command_in_process(monkeypatch, "cutout", lo.SAMPLE, "-o", tmp_path / "people.png") == 0
    alpha = Image.open(tmp_path / "people.png").getchannel("A")
    assert alpha.size == (512, 512)
    assert alpha.getpixel(FACE_POINT) == 255
    assert alpha.getpixel(BACKGROUND_POINT) == 0


def test_command_writes_file_for_each_box(sam, tmp_path, monkeypatch):
    arguments = ["--box", "278,343,505,511", lo.SAMPLE, "--box=20 15 365 511", "--each", "-o", tmp_path]
    assert run_command_in_process(monkeypatch, "cutout", *arguments) == 0
    expected_mask = sam.encode(lo.SAMPLE).outline(HELMET_BOX)[0].mask.crop
    assert np.array_equal(np.asarray(Image.open(tmp_path / "sample-1-object.png"))[..., 3] > 0, expected_mask)
    assert (tmp_path / "sample-2-object.png").exists()


def test_command_preserves_directory_layout_and_continues_after_failures(load_model, tmp_path):
    load_model("selfie-general")
    (tmp_path / "in/deep").mkdir(parents=True)
    for name in ("a.jpg", "deep/a.jpg", "deep/a.jpeg"):
        shutil.copy(lo.SAMPLE, tmp_path / "in" / name)
    (tmp_path / "in/broken.jpg").write_text("<html>")
    Image.new("RGB", (64, 64), "gray").save(tmp_path / "in/blank.png")
    write_video(tmp_path / "in/clip.mp4", [load_photo()])
    process = run_command("cutout", "in", "--model", "selfie", "-o", "out", cwd=tmp_path)
    assert process.returncode == 1
    assert all(name in process.stderr for name in ("broken.jpg", "blank.png", "clip.mp4"))
    written_paths = {path.relative_to(tmp_path / "out").as_posix() for path in (tmp_path / "out").rglob("*.*")}
    assert written_paths == {"a.png", "deep/a.jpg.png", "deep/a.jpeg.png"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png -o a.png", "never overwrites"),
        ("a.png -o link.png", "never overwrites"),
        ("a.png -o .", "never overwrites"),
        ("a.png a-1-person.png --each --model selfie -o .", "never overwrites"),
        ("a.png -o b.jpg", "transparency"),
        ("a.png --each -o b.png", "use a directory"),
        ("a.png -o a.png/b.png", "not a directory"),
        ("0 -o out", "not an image"),
        ("a.png --box 1,2,30,40 --only dog -o b.png", "none runs"),
        ("a.png --click 1,2,3 -o b.png", "expected X,Y"),
    ],
)
def test_usage_error_changes_no_file(arguments, message, load_model, tmp_path):
    load_model("selfie-general")
    for name in ("a.png", "a-1-person.png"):
        Image.open(lo.SAMPLE).save(tmp_path / name, compress_level=0)
    (tmp_path / "link.png").symlink_to("a.png")
    contents_before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    process = run_command("cutout", *arguments.split(), cwd=tmp_path)
    assert process.returncode == 2
    assert message in process.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents_before
