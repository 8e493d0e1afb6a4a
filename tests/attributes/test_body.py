import numpy as np
import pytest

import lookonce as lo
from lookonce.structures.skeletons import POSE
from tests.support.results import make_keypoint_row

#: The left forearm is horizontal and the right arm hangs straight down.
UPPER_BODY_POINTS = {
    "nose": (100, 50),
    "left_shoulder": (130, 100),
    "left_elbow": (130, 170),
    "left_wrist": (200, 170),
    "right_shoulder": (70, 100),
    "right_elbow": (70, 170),
    "right_wrist": (70, 240),
}


def make_body(occluded=(), out_of_frame=(), **point_overrides):
    """Return a body on which only `UPPER_BODY_POINTS` and `point_overrides` are visible."""
    points = UPPER_BODY_POINTS | point_overrides
    scores = dict.fromkeys(points, 1) | dict.fromkeys(occluded, 0.2) | dict.fromkeys(out_of_frame, 0)
    return make_keypoint_row(
        POSE, [points.get(name, (0, 0)) for name in POSE.points], [scores.get(name, 0.2) for name in POSE.points]
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        pytest.param({}, False, id="both-down"),
        pytest.param({"left_wrist": (150, 40), "out_of_frame": ["right_wrist"]}, True, id="one-up"),
        pytest.param({"out_of_frame": ["right_wrist"]}, None, id="wrist-out-of-frame"),
        pytest.param({"left_wrist": (150, 40), "occluded": ["nose"]}, None, id="nose-occluded"),
        pytest.param({"occluded": ["right_wrist"]}, False, id="wrist-occluded-elbow-low"),
        pytest.param({"occluded": ["right_wrist"], "right_elbow": (0, 100)}, None, id="wrist-occluded-elbow-high"),
    ],
)
def test_hands_up_is_unknown_unless_points_determine_it(arguments, expected):
    assert make_body(**arguments)["hands_up"] is expected


def test_angle_measures_joint_or_three_points():
    body = make_body()
    assert (body.angle("left_elbow"), body["angles"]["right_elbow"]) == (90, 180)
    assert body.angle("right_shoulder", "left_shoulder", "left_elbow") == pytest.approx(90)


@pytest.mark.parametrize("names", [["left_knee"], ["left_wrist"], ["nose", "left_hip", "left_knee"]])
def test_angle_with_occluded_point_is_nan(names):
    assert np.isnan(make_body().angle(*names))


@pytest.mark.parametrize(
    ("names", "message"),
    [(["left elbow"], "Did you mean 'left_elbow'"), (["nose", "left_eye"], "one joint, or three points")],
)
def test_angle_rejects_invalid_names(names, message):
    with pytest.raises(lo.UsageError, match=message):
        make_body().angle(*names)


def test_angle_is_computed_for_joint_without_column():
    body = make_body(left_hip=(1, 1), left_knee=(5, 1), left_ankle=(5, 5), left_foot_index=(9, 5))
    assert body.angle("left_ankle") == 90
    assert body.found.replace(readings={})[0].angle("left_knee") == body.angle("left_knee") == 90


def test_knee_angle_counts_squats(load_model, shared_data):
    results = lo.watch(shared_data / "videos/tfjs/pose_squats.mp4", load_model("pose-full"))
    angles = np.array([result[0].angle("left_knee") for _, result in results])
    assert np.count_nonzero(np.diff(angles < 120)) == 6
    assert angles.max() > 175
    assert angles.min() < 90
