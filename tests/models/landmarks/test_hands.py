import numpy as np
import pytest

import lookonce as lo
from tests.support.media import load_photo


def test_hands_that_fill_image_are_detected(shared_data, load_model):
    results = [result for _, result in lo.watch(shared_data / "sign-digits", load_model("hands-full"))]
    assert len(results) == 300
    assert sum(len(result) == 1 for result in results) >= 295
    assert sum(result["side"].tolist() == ["right"] for result in results) >= 285  # All show a right palm.


@pytest.mark.parametrize(
    ("is_flipped", "mirrored", "expected_side"), [(False, False, "right"), (True, True, "right"), (True, False, "left")]
)
def test_mirrored_option_preserves_handedness(is_flipped, mirrored, expected_side, shared_data, load_model):
    image = load_photo(min((shared_data / "sign-digits/5").iterdir()))
    result = load_model("hands-full")(image[:, ::-1] if is_flipped else image, color="rgb", mirrored=mirrored)
    assert result[0]["side"] == expected_side


@pytest.mark.parametrize("quarter_turns", range(4))
def test_3d_points_follow_image_axes(quarter_turns, shared_data, load_model):
    (hand,) = load_model("hands-full")(
        np.rot90(load_photo(shared_data / "stills/hands/victory.jpg"), quarter_turns), color="rgb"
    )
    direction_2d = hand.point("middle_tip") - hand.point("wrist")
    direction_3d = hand.point_3d("middle_tip") - hand.point_3d("wrist")
    assert 0.13 < np.linalg.norm(direction_3d) < 0.22
    cosine = direction_2d @ direction_3d[:2] / np.linalg.norm(direction_2d) / np.linalg.norm(direction_3d[:2])
    assert cosine > 0.98


def test_hand_count_is_unlimited(shared_data, load_model):
    hand = load_photo(shared_data / "sign-digits/5/IMG_1123.JPG")
    assert len(load_model("hands-full")(np.tile(hand, (2, 2, 1)), color="rgb")) == 4
