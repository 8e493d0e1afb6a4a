"""`mp.Image`."""

import numpy as np
import PIL.Image
import pytest

import lookonce.mediapipe as mp
from tests.support.mediapipe_tasks import SAMPLE_RGB, create_task, make_image


def test_image_is_a_read_only_copy():
    array = SAMPLE_RGB.copy()
    image = make_image(array)
    array[:] = 0
    np.testing.assert_array_equal(image.numpy_view(), SAMPLE_RGB)
    assert not image.numpy_view().flags.writeable
    assert image[1, 2, 0] == SAMPLE_RGB[1, 2, 0]


def test_image_rejects_wrong_dtype():
    with pytest.raises(ValueError, match="SRGB must be uint8"):
        make_image(SAMPLE_RGB / 255)


@pytest.mark.parametrize(
    ("mode", "expected_format"),
    [("RGBA", mp.ImageFormat.SRGBA), ("L", mp.ImageFormat.GRAY8), ("RGB", mp.ImageFormat.SRGB)],
)
def test_create_from_file_keeps_the_channels(mode, expected_format, tmp_path):
    pil_image = PIL.Image.fromarray(SAMPLE_RGB).convert(mode)
    pil_image.save(tmp_path / "image.png", compress_level=0)

    image = mp.Image.create_from_file(tmp_path / "image.png")

    assert image.image_format == expected_format
    np.testing.assert_array_equal(image.numpy_view(), np.asarray(pil_image))
    assert len(create_task("FaceDetector").detect(image).detections) == 1


def test_create_from_file_rejects_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        mp.Image.create_from_file(tmp_path / "missing.png")
