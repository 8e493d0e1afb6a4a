"""When the detector runs in video, and how soon a new instance has landmarks."""

import pytest

from tests.support.media import load_photo
from tests.support.scenes import make_scene, predict_as_file


@pytest.mark.parametrize("fps", [5, 12, 25, 60])
@pytest.mark.parametrize("entry_index", [1, 8, 14])
def test_detection_latency_is_bounded_live_and_zero_in_files(
    entry_index, fps, predict_video, face_crop, load_model, tmp_path
):
    images = [make_scene()] * entry_index + [make_scene((face_crop, 200))] * (32 - entry_index)

    row_counts = [len(result) for result in predict_video(load_model("face-mesh-v1"), images, fps, tmp_path)]

    latency_seconds = (row_counts.index(1) - entry_index) / fps
    max_latency_seconds = 0 if predict_video is predict_as_file else 0.2
    assert 0 <= latency_seconds <= max_latency_seconds


def test_zoom_out_detects_hand_that_fills_frame(shared_data, load_model, tmp_path):
    images = [load_photo(shared_data / "sign-digits/0/IMG_4584.JPG", width=240)] * 12
    assert [len(result) for result in predict_as_file(load_model("hands-full"), images, 25, tmp_path)] == [1] * 12
