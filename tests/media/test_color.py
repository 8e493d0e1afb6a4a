"""Bit depths, color modes, transparency and HDR."""

import struct

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import ColorPrimaries, ColorTrc
from PIL import Image

import lookonce as lo
from lookonce.media.images import to_rgb_array
from tests.support.media import load_photo, write_video
from tests.support.media_files import compute_mean_difference, read_first_image, set_encoder_attributes


def build_gray_ink_profile():
    """Return the ICC profile of a press on which cyan prints as L* 50, which is 119 in sRGB."""
    color_table = bytes([255, 128, 128] + [128] * 42 + [0, 128, 128])
    identity_curve = bytes(range(256))
    lookup_tag = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + (np.eye(3) * 65536).astype(">i4").tobytes()
    lookup_tag += identity_curve * 4 + color_table + identity_curve * 3
    header = struct.pack(">I4xI4s4s4s12x4s", 144 + len(lookup_tag), 0x02100000, b"prtr", b"CMYK", b"Lab ", b"acsp")
    tag_table = struct.pack(">I4sII", 1, b"A2B0", 144, len(lookup_tag))
    return header.ljust(128, b"\0") + tag_table + lookup_tag


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("bit_depth", [10, 12, 14, 16])
@pytest.mark.parametrize("is_color", [False, True])
def test_high_bit_depth_is_scaled_by_bits_in_use(bit_depth, is_color, suffix, tmp_path):
    expected = load_photo() if is_color else load_photo()[..., [1, 1, 1]]
    samples = expected[..., ::-1] if is_color else expected[..., 0]
    path = tmp_path / f"a{suffix}"
    cv2.imwrite(str(path), samples.astype(np.uint16) << (bit_depth - 8))
    assert compute_mean_difference(to_rgb_array(path), expected) < 1


def test_stuck_pixel_does_not_change_scaling():
    expected = load_photo()[..., 1]
    samples = expected.astype(np.uint16) << 4
    samples[10, 10] = 65535
    assert compute_mean_difference(to_rgb_array(samples)[..., 1], expected) < 1


@pytest.mark.parametrize("mode", ["L", "P", "CMYK", "F", "YCbCr"])
def test_color_mode_matches_pillow(mode):
    image = Image.open(lo.SAMPLE).convert(mode)
    assert compute_mean_difference(to_rgb_array(image), image.convert("RGB")) < 1


def test_cmyk_is_converted_through_profile(tmp_path):
    path = tmp_path / "a.jpg"
    Image.new("CMYK", (8, 8), (255, 0, 0, 0)).save(path, icc_profile=build_gray_ink_profile())
    assert to_rgb_array(path)[4, 4].tolist() == pytest.approx([119] * 3, abs=3)


def test_transparent_pixels_are_white(model, tmp_path):
    rgba_image = np.dstack([load_photo(), np.zeros((512, 512), np.uint8)])
    path = tmp_path / "transparent.png"
    Image.fromarray(rgba_image).save(path)
    assert (to_rgb_array(path) == 255).all()
    assert (to_rgb_array(rgba_image, "rgba") == 255).all()
    assert not model(path)


@pytest.mark.parametrize("transfer_function", [ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67])
def test_hdr_tone_mapping_matches_ffmpeg(transfer_function, tmp_path):
    images = [np.full((64, 64, 3), (125, 105, 95), np.uint8)] * 2
    prepare = set_encoder_attributes(
        pix_fmt="yuv420p10le", color_trc=transfer_function, color_primaries=ColorPrimaries.BT2020
    )
    path = write_video(tmp_path / "a.mkv", images, prepare=prepare)
    with av.open(str(path)) as container:
        expected = next(container.decode(video=0)).to_ndarray(
            format="rgb24", dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709
        )
    assert read_first_image(path)[9, 9].tolist() == pytest.approx(expected[9, 9].tolist(), abs=12)
