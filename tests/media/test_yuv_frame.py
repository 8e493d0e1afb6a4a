"""Sampling of large frames in YUV. The reference is FFmpeg's conversion of the full frame."""

import pickle
from dataclasses import replace

import av
import cv2
import numpy as np
import pytest
from av.video.reformatter import ColorRange, ColorTrc

import lookonce as lo
from lookonce.geometry.affine import Roi, letterbox_image
from lookonce.media.color import tone_map_hdr
from lookonce.media.images import apply_exif_orientation
from lookonce.media.video_reader import read_video
from lookonce.media.yuv_frame import YuvFrame
from tests.support.media import load_photo, write_video

#: Pixel format, colorspace, color range, transfer function and EXIF orientation.
FRAME_FORMATS = [
    ("yuv420p", 1, ColorRange.MPEG, ColorTrc.BT709, 1),
    ("yuv420p", 5, ColorRange.MPEG, ColorTrc.BT709, 3),
    ("yuv420p", 1, ColorRange.JPEG, ColorTrc.BT709, 8),
    ("yuv420p10le", 9, ColorRange.MPEG, ColorTrc.ARIB_STD_B67, 6),
    ("yuv420p10le", 1, ColorRange.JPEG, ColorTrc.BT709, 1),
]
CROP_SIZE = 128


@pytest.fixture(scope="module")
def large_image():
    return cv2.copyMakeBorder(load_photo(width=1000), 0, 0, 500, 100, cv2.BORDER_CONSTANT, value=(40, 160, 60))


@pytest.fixture(scope="module", params=FRAME_FORMATS)
def yuv_frame(request, large_image):
    """A frame whose `to_rgb` returns the reference."""
    pixel_format, colorspace, color_range, transfer_function, orientation = request.param
    frame = av.VideoFrame.from_ndarray(large_image).reformat(
        format=pixel_format, dst_colorspace=colorspace, dst_color_range=color_range
    )
    frame.color_trc = transfer_function
    assert YuvFrame.supports_frame(frame, orientation)
    reference = apply_exif_orientation(tone_map_hdr(frame.to_ndarray(format="rgb24"), transfer_function), orientation)
    return YuvFrame(frame, orientation, lambda: reference)


@pytest.fixture(scope="module")
def video_path(large_image, tmp_path_factory):
    # The frames differ, so that a reused buffer would be detected.
    return write_video(tmp_path_factory.mktemp("yuv") / "large.mp4", [large_image, large_image[::-1].copy()])


def test_shape_matches_reference(yuv_frame):
    assert yuv_frame.shape == yuv_frame.to_rgb().shape


def test_resize_matches_reference(yuv_frame):
    resized, _ = letterbox_image(yuv_frame, 416)
    expected, _ = letterbox_image(yuv_frame.to_rgb(), 416)
    assert cv2.PSNR(resized, expected) > 38


def test_gray_matches_reference(yuv_frame):
    expected = cv2.cvtColor(yuv_frame.to_rgb(), cv2.COLOR_RGB2GRAY)
    assert np.corrcoef(yuv_frame.to_gray(1).ravel(), expected.ravel())[0, 1] > 0.95


def test_crop_matches_reference_within_one_pixel(yuv_frame):
    reference = yuv_frame.to_rgb()
    rng = np.random.default_rng(0)
    for replicate_border in (False, True) * 3:
        x, y, size, angle = rng.uniform((300, 300, 100, -3), (900, 900, 1500, 3))
        transform = Roi(x, y, size, size, angle).to_affine(CROP_SIZE)
        shifted_transform = Roi(x + 1, y + 1, size, size, angle).to_affine(CROP_SIZE)
        crop = transform.crop(yuv_frame, CROP_SIZE, CROP_SIZE, replicate_border=replicate_border)
        expected = transform.crop(reference, CROP_SIZE, CROP_SIZE, replicate_border=replicate_border)
        shifted = shifted_transform.crop(reference, CROP_SIZE, CROP_SIZE, replicate_border=replicate_border)
        assert cv2.PSNR(crop, expected) > max(36, cv2.PSNR(crop, shifted))


def test_large_frame_exposes_rgb_array(video_path):
    with av.open(video_path) as container:
        expected_images = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    first_frame, second_frame = read_video(video_path, "large")
    assert isinstance(first_frame.raw_image, YuvFrame)
    assert np.array_equal(pickle.loads(pickle.dumps(second_frame)).image, expected_images[1])
    assert np.array_equal(replace(first_frame, index=5).image, expected_images[0])
    assert first_frame.image is first_frame.image
    assert not first_frame.image.flags.writeable


@pytest.mark.parametrize(
    ("name", "only"),
    [
        ("yolox-nano", "person"),
        ("yunet", None),
        ("efficientdet-lite0", "person"),
        ("face-mesh-v2", None),
        ("people-movenet", "person"),
    ],
)
@pytest.mark.parametrize("mirrored", [False, True])
def test_model_results_match_rgb_frame(load_model, video_path, name, only, mirrored):
    model = load_model(name, mirrored=mirrored, only=only)
    (frame, result), _ = lo.watch(video_path, model)
    expected = lo.Stream(model)(frame)
    assert len(result) > 0
    assert result.names.tolist() == expected.names.tolist()
    assert result.boxes == pytest.approx(expected.boxes, abs=0.02 * result.height)
