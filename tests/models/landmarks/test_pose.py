import numpy as np
import pytest

import lookonce as lo
from tests.support.media import load_photo
from tests.support.sample_photo import MEDIAPIPE_RESULTS


def test_pose_matches_mediapipe(load_model):
    (body,) = load_model("pose-full")(lo.SAMPLE)
    # The arms are occluded, and a difference of one gray level moves them.
    is_visible = np.array(MEDIAPIPE_RESULTS["pose_visibility"]) > 0.9
    assert body.points[is_visible] == pytest.approx(np.array(MEDIAPIPE_RESULTS["pose_points"])[is_visible], abs=2)
    assert body.points_3d == pytest.approx(np.array(MEDIAPIPE_RESULTS["pose_points_3d"]), abs=0.04)


def test_points_outside_image_have_zero_score(load_model):
    (body,) = load_model("pose-full")(lo.SAMPLE)
    is_outside = np.array(MEDIAPIPE_RESULTS["pose_points"])[:, 1] > 512
    assert is_outside.any()
    assert body.point_scores == pytest.approx(np.where(is_outside, 0, MEDIAPIPE_RESULTS["pose_visibility"]), abs=0.05)
    assert np.isnan(body.point("left_ankle")).all()
    assert body.box[3] == 512


def test_mask_covers_body(load_model):
    mask = np.asarray(load_model("pose-full", masks=True)(lo.SAMPLE)[0].mask)
    assert mask[120, 225]
    assert mask[350, 180]
    assert not mask[:200, :100].any()
    assert not mask[:200, 400:].any()


def test_masks_option_changes_no_point(load_model):
    without_masks = load_model("pose-full")(lo.SAMPLE)
    assert without_masks.masks is None
    assert np.array_equal(without_masks.points, load_model("pose-full", masks=True)(lo.SAMPLE).points)


def test_body_count_is_unlimited(shared_data, load_model):
    person = load_photo(shared_data / "stills/bodies/seated.jpg")[:, 200:-200]
    assert len(load_model("pose-full")(np.tile(person, (1, 3, 1)), color="rgb")) == 3
