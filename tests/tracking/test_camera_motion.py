from itertools import islice

import numpy as np
import pytest

import lookonce as lo
from lookonce.media.video_reader import read_video
from lookonce.tracking.camera_motion import estimate_camera_motion, make_thumbnail
from tests.support.media import load_photo, write_video
from tests.support.synthetic_tracks import (
    apply_camera_shake,
    attach_frames,
    collect_ids,
    make_detections,
    track_results,
)

NO_BOXES = np.zeros((0, 4))


@pytest.fixture(scope="module")
def street_images(shared_data):
    """768x576 frames from a static camera."""
    return [frame.image for frame in islice(read_video(shared_data / "mot15/train/PETS09-S2L1/vtest.avi", ""), 20)]


def test_camera_motion_is_estimated_from_background(street_images):
    images, transforms = apply_camera_shake(street_images, max_shift=20)
    image_center = (384, 288, 1)
    for index in range(1, len(images)):
        expected = (transforms[index] @ np.linalg.inv(transforms[index - 1]))[:2]
        actual = estimate_camera_motion(make_thumbnail(images[index - 1]), make_thumbnail(images[index]), NO_BOXES)
        assert np.abs((actual - expected) @ image_center).max() < 1.5


def estimate_motion_with_moving_object(background):
    """Move an undetected object, which covers 44% of the image, by 15 pixels over a static `background`."""
    foreground = load_photo(width=440)[:440]
    previous = background.copy()
    previous[60:500, 100:540] = foreground
    current = background.copy()
    current[60:500, 115:555] = foreground
    return estimate_camera_motion(make_thumbnail(previous), make_thumbnail(current), NO_BOXES)


def test_large_moving_object_on_textured_background_gives_identity(street_images):
    np.testing.assert_array_equal(estimate_motion_with_moving_object(street_images[0]), np.eye(2, 3))


def test_large_moving_object_on_blank_background_gives_no_estimate():
    assert estimate_motion_with_moving_object(np.full((576, 768, 3), 128, np.uint8)) is None


@pytest.fixture
def shaken_results(tmp_path):
    """The detections of two small static objects in a shaking video, saved as r.jsonl beside v.mp4."""
    images, transforms = apply_camera_shake([load_photo(width=480)[:480]] * 30, max_shift=25)
    write_video(tmp_path / "v.mp4", images)
    results = []
    for transform in transforms:
        centers = (transform @ [[220, 240], [240, 240], [1, 1]])[:2].T
        results.append(make_detections([0, 0], boxes=np.hstack([centers - 5, centers + 5])).replace(width=480))
    lo.save(attach_frames(results), tmp_path / "r.jsonl")
    return results


@pytest.mark.usefixtures("shaken_results")
def test_track_compensates_motion_from_source_video(tmp_path):
    assert collect_ids(result for _, result in lo.track(tmp_path / "r.jsonl")) == [[1, 2]] * 30


def test_track_ignores_changed_source_video(shaken_results, tmp_path, caplog):
    write_video(tmp_path / "v.mp4", [load_photo(width=64)[:64]] * 30)

    ids = collect_ids(result for _, result in lo.track(tmp_path / "r.jsonl"))

    assert ids == collect_ids(track_results(shaken_results))
    assert ids != [[1, 2]] * 30
    assert "not used" in caplog.text


def test_camera_pan_is_estimated_from_boxes():
    """The fifth object is occluded while the camera pans, and reappears where the other four predict."""
    results = []
    for index, pan in enumerate(200 * np.sin(np.arange(100) / 12)):
        detections = make_detections(pan + np.array([0, 150, 300, 450, 530]))
        results.append(detections[:4] if 50 < index < 70 else detections)
    assert {tuple(ids) for ids in collect_ids(track_results(results))} == {(1, 2, 3, 4), (1, 2, 3, 4, 5)}
