"""Expansion of user input to sources."""

import io

import numpy as np
import pytest
from PIL import Image

import lookonce as lo
from lookonce.media.sources import copy_in_memory_image, list_sources
from tests.support.media import load_photo, make_noise_images


@pytest.fixture
def directory_tree(tmp_path, monkeypatch):
    for name in ("a/10.jpg", "a/2.JPG", "a/sub/1.mp4", "a/notes.txt", "a/._2.JPG", "b/2.JPG", "b/[x].png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/sub/cycle").symlink_to(tmp_path / "a")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("directory_tree")
@pytest.mark.parametrize(
    ("inputs", "expected_names"),
    [
        ("a", ["2.JPG", "10.jpg", "sub/1.mp4"]),
        (["a/"], ["2.JPG", "10.jpg", "sub/1.mp4"]),
        (["b", "a/2.JPG"], ["b/2.JPG", "b/[x].png", "a/2.JPG"]),
        ("*/2.*", ["a/2.JPG", "b/2.JPG"]),
        ("b*", ["b/2.JPG", "b/[x].png"]),
        ("b/**", ["b/2.JPG", "b/[x].png"]),
        ("b/[x].png", ["b/[x].png"]),
        ([0, "1"], ["camera 0", "camera 1"]),
        (b"content", ["picture 0"]),
    ],
)
def test_source_names_and_order(inputs, expected_names):
    assert [source.name for source in list_sources(inputs)] == expected_names


@pytest.mark.usefixtures("directory_tree")
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing.jpg", "there is no such file or directory"),
        ("empty", "this directory contains no images or videos"),
        ("*.gif", "no image or video matches this pattern"),
    ],
)
def test_input_without_media_is_unreadable(name, cause):
    (source,) = list_sources(name)
    assert source.source_type == "unreadable"
    assert source.value == f"{name}: {cause}"


@pytest.mark.parametrize(("inputs", "pattern"), [(1.5, "got float"), ([None], "got NoneType"), ("", "empty string")])
def test_invalid_input_is_rejected(inputs, pattern):
    with pytest.raises(lo.UsageError, match=pattern):
        list(list_sources(inputs))


def test_animated_gif_is_video(tmp_path, model):
    first_image, *other_images = map(Image.fromarray, make_noise_images(3))
    first_image.save(tmp_path / "a.gif", save_all=True, append_images=other_images, duration=100)
    assert [frame.time for frame, _ in lo.watch(tmp_path / "a.gif", model)] == [0, 0.1, 0.2]


def test_watch_accepts_encoded_bytes(model):
    ((frame, result),) = lo.watch(lo.SAMPLE.read_bytes(), model)
    assert np.array_equal(frame.image, load_photo())
    assert result == model(lo.SAMPLE)


def test_caller_can_reuse_array_buffer(model):
    def generate_images():
        buffer = load_photo()
        for index in range(8):
            buffer[:] = load_photo() * (index % 2)
            yield buffer

    assert [len(result) for _, result in lo.watch(generate_images(), model, color="rgb")] == [0, 1] * 4


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        pytest.param(np.zeros(5, np.uint8), r"got \(5,\)", id="shape"),
        pytest.param(np.zeros((4, 4, 3)), "got float64", id="dtype"),
        pytest.param(np.zeros((0, 4, 3), np.uint8), "empty", id="empty"),
        pytest.param(b"text", "not an image", id="bytes"),
        pytest.param(Image.open(io.BytesIO(lo.SAMPLE.read_bytes()[:9000])), "truncated", id="lazy_pil_image"),
    ],
)
def test_invalid_in_memory_image_raises_source_error(image, cause):
    _, source = list_sources([load_photo(), image])
    with pytest.raises(lo.SourceError, match=f"picture 1: .*{cause}"):
        copy_in_memory_image(source, "rgb")


def test_missing_color_raises_usage_error():
    (source,) = list_sources(load_photo())
    with pytest.raises(lo.UsageError, match="channel order"):
        copy_in_memory_image(source, None)


def test_unreadable_image_raises_after_other_sources(tmp_path, model):
    (tmp_path / "1.jpg").touch()
    (tmp_path / "2.jpg").write_bytes(lo.SAMPLE.read_bytes())
    names = []
    with pytest.raises(lo.SourceError, match=r"1\.jpg: the file is empty"):
        names.extend(frame.source for frame, _ in lo.watch(tmp_path, model))
    assert names == ["2.jpg"]
