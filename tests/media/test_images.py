"""Decoding of still images."""

import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

import lookonce as lo
from lookonce.media.images import read_image_size, to_rgb_array
from tests.support.media import load_photo
from tests.support.media_files import compute_mean_difference

SAMPLE_JPEG = lo.SAMPLE.read_bytes()
SUFFIXES = [".jpg", ".png", ".webp", ".tif", ".avif", ".bmp", ".gif"]


def encode_png_chunk(chunk_type, payload):
    return struct.pack(">I", len(payload)) + chunk_type + payload + struct.pack(">I", zlib.crc32(chunk_type + payload))


def write_small_image(path):
    """Return the content of the file."""
    Image.fromarray(load_photo(width=64)).save(path)
    return path.read_bytes()


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(orientation, suffix, tmp_path):
    stored_image = Image.fromarray(load_photo(width=120)[:60])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = tmp_path / f"a{suffix}"
    stored_image.save(path, exif=exif, quality=95)
    stored_image.getexif()[ExifTags.Base.Orientation] = orientation

    image = to_rgb_array(path)
    assert image.shape == ((120, 60, 3) if orientation > 4 else (60, 120, 3))
    assert compute_mean_difference(image, ImageOps.exif_transpose(stored_image)) < 5
    assert np.array_equal(to_rgb_array(Image.open(path)), image)
    assert read_image_size(path) == (image.shape[1], image.shape[0])


def test_all_input_types_give_same_array():
    rgb_image = load_photo()
    expected = to_rgb_array(str(lo.SAMPLE))
    assert np.array_equal(to_rgb_array(Image.open(lo.SAMPLE)), expected)
    assert np.array_equal(to_rgb_array(rgb_image, "rgb"), expected)
    assert np.array_equal(to_rgb_array(rgb_image[..., ::-1], "BGR"), expected)
    assert np.array_equal(to_rgb_array(SAMPLE_JPEG), expected)
    assert np.array_equal(to_rgb_array(bytearray(SAMPLE_JPEG)), expected)


def test_model_accepts_encoded_bytes(model):
    assert model(SAMPLE_JPEG) == model(lo.SAMPLE)


def test_draw_accepts_encoded_bytes(model):
    result = model(lo.SAMPLE)
    assert np.array_equal(lo.draw(SAMPLE_JPEG, result), lo.draw(lo.SAMPLE, result))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (bytes(300), "not an image"), (SAMPLE_JPEG[:9000], "truncated")],
    ids=["empty", "raw_pixels", "truncated"],
)
def test_invalid_bytes_raise_source_error(content, cause):
    with pytest.raises(lo.SourceError, match=f"image bytes: .*{cause}"):
        to_rgb_array(content)


@pytest.mark.parametrize(
    ("image", "color", "pattern"),
    [
        pytest.param(np.zeros((4, 4, 3), np.uint8), None, 'color="bgr"', id="missing_color"),
        pytest.param(np.zeros((4, 4, 3), np.uint8), "hsv", 'color="bgr"', id="unknown_color"),
        pytest.param(np.zeros((4, 4, 3)), "rgb", "uint8", id="float_array"),
        pytest.param(np.zeros((3, 9, 9), np.uint8), "rgb", r"got \(3, 9, 9\)", id="channels_first"),
        pytest.param(lo.SAMPLE, "bgr", "only for arrays", id="color_with_path"),
        pytest.param(SAMPLE_JPEG, "bgr", "only for arrays", id="color_with_bytes"),
        pytest.param(None, None, "NoneType", id="none"),
    ],
)
def test_ambiguous_input_is_rejected(image, color, pattern):
    with pytest.raises(lo.UsageError, match=pattern):
        to_rgb_array(image, color)


def test_unusual_real_files_are_read(shared_data, model):
    results = list(lo.watch(shared_data / "awkward-media", model))
    frames = {frame.source: frame for frame, _ in results}
    assert len(frames) == 38
    assert len(results) == 31 + 171
    assert frames["pillow-heif/arrow.heic"].image.shape == (4032, 3024, 3)
    assert frames["video/nasa_13013_rotated.mp4"].image.shape == (480, 270, 3)
    assert frames["video/tree.avi"].time == pytest.approx(29.533, abs=0.001)
    assert frames["pillow/16bit.cropped.tif"].image.mean() > 60
    upright_image = frames["exif-orientation/Portrait_1.jpg"].image
    for orientation in range(2, 9):
        assert compute_mean_difference(frames[f"exif-orientation/Portrait_{orientation}.jpg"].image, upright_image) < 3


@pytest.mark.parametrize("size", [16_000, 60_000])
def test_oversized_image_is_rejected_from_header(size, tmp_path):
    header = encode_png_chunk(b"IHDR", struct.pack(">IIBBBBB", size, size, 8, 2, 0, 0, 0))
    path = tmp_path / "huge.png"
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + encode_png_chunk(b"IDAT", b""))
    with pytest.raises(lo.SourceError, match="limit of 250,000,000 pixels"):
        to_rgb_array(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_truncated_file_is_rejected(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    content = write_small_image(path)
    path.write_bytes(content[: len(content) // 2])
    with pytest.raises(lo.SourceError, match=path.name):
        to_rgb_array(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_corrupted_header_raises_only_source_error(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    content = write_small_image(path)
    rng = np.random.default_rng(0)
    for _ in range(40):
        corrupted_content = np.frombuffer(content, np.uint8).copy()
        corrupted_content[rng.integers(0, 300, 3)] = rng.integers(0, 256, 3)
        path.write_bytes(corrupted_content)
        try:
            assert to_rgb_array(path).shape[2] == 3
        except lo.SourceError as error:
            assert path.name in str(error)


def test_jpeg_with_missing_scan_data_is_rejected(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(SAMPLE_JPEG[: len(SAMPLE_JPEG) // 2] + SAMPLE_JPEG[-2:])
    with pytest.raises(lo.SourceError, match="damaged or truncated"):
        to_rgb_array(path)


def test_jpeg_with_padding_and_trailer_is_read(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(SAMPLE_JPEG[:-2] + bytes(40) + SAMPLE_JPEG[-2:] + b"vendor metadata")
    assert np.array_equal(to_rgb_array(path), load_photo())


def test_file_name_can_start_with_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (3, 2), "red").save("~unknown-user.png")
    assert to_rgb_array("~unknown-user.png").shape == (2, 3, 3)
