"""Person detection on keyframes, with interpolation between them."""

import numpy as np
import pytest

import lookonce as lo
from lookonce.geometry.boxes import box_iou
from tests.support.media import load_photo, write_video


@pytest.fixture(scope="module")
def model(load_model):
    return load_model("people-movenet", only="person", threshold=0.4)


@pytest.fixture(scope="module")
def frame_results(model, tmp_path_factory):
    """The results for 14 frames, in which one person moves and another appears at frame 8."""
    person_crop = load_photo(width=256)[:, :200]
    images = np.full((14, 256, 640, 3), 128, np.uint8)
    for index, image in enumerate(images):
        image[:, 3 * index : 3 * index + 200] = person_crop
    images[8:, :, 400:600] = person_crop
    video_path = write_video(tmp_path_factory.mktemp("videos") / "people.mp4", list(images), rate=30)
    return list(lo.watch(video_path, model))


def test_new_person_is_present_from_first_frame(frame_results):
    assert [result.ids.tolist() for _, result in frame_results] == [[1]] * 8 + [[1, 2]] * 6


def test_interpolated_boxes_match_per_frame_detection(frame_results, model):
    stream = lo.Stream(model)
    for frame, result in frame_results:
        assert (box_iou(result.boxes, stream(frame).boxes).diagonal() > 0.85).all()
