"""Orientation and aspect ratio of decoded frames."""

from fractions import Fraction

import numpy as np
import pytest

from lookonce.media.video_reader import read_video
from tests.support.media import load_photo, make_noise_images, write_video
from tests.support.media_files import compute_mean_difference, read_first_image, set_encoder_attributes


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_display_matrix_is_applied(degrees, is_mirrored, tmp_path):
    upright_image = load_photo(width=160)[:120]
    stored_image = np.rot90(upright_image[:, ::-1] if is_mirrored else upright_image, -degrees // 90)
    path = write_video(
        tmp_path / "a.mp4", [stored_image] * 2, prepare=lambda stream: stream.set_display_rotation(degrees, is_mirrored)
    )
    assert compute_mean_difference(read_first_image(path), upright_image) < 10


def test_sample_aspect_ratio_is_applied(tmp_path):
    prepare = set_encoder_attributes(sample_aspect_ratio=Fraction(4, 3))
    path = write_video(tmp_path / "a.mp4", make_noise_images(2, 480, 480), prepare=prepare)
    assert read_first_image(path).shape == (480, 640, 3)


def test_referenced_frame_buffers_are_not_reused(tmp_path):
    path = write_video(tmp_path / "a.mp4", make_noise_images(40, 70, 50))
    views_and_copies = []
    for frame in read_video(path, "a"):
        if frame.index % 3:
            view = frame.image[5:, ::2]
            views_and_copies.append((view, view.copy()))
    assert all(np.array_equal(view, copy) for view, copy in views_and_copies)
