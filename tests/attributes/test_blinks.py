import numpy as np
import pytest

import lookonce as lo
from lookonce.attributes.blinks import BlinkDetector
from tests.support.results import make_box_result

EYE_STATES = {"o": "open", "c": "closed", "?": None}


@pytest.mark.parametrize("model_name", ["face-mesh-v2", "face-mesh-v1", "people-movenet"])
def test_video_has_exactly_two_blinks(model_name, load_model, shared_data):
    results = lo.watch(shared_data / "videos/grid/bbaf2n.mpg", load_model(model_name))
    faces = [result[result.names == "face"][0] for _, result in results]
    closed_frames = {index for index, face in enumerate(faces) if face["eyes"] == "closed"}
    assert {43, 44, 51, 52} <= closed_frames <= {43, 44, 45, 50, 51, 52, 53, 54}
    assert [index for index, face in enumerate(faces) if face["blink"]] == pytest.approx([45, 54], abs=1)


@pytest.mark.parametrize(
    ("states", "expected_frames"),
    [("ooccoo", [4]), ("ccoo", []), ("ococoo", [2]), ("ocooooocoo", [2, 8]), ("o" + "c" * 30 + "o", []), ("oc?o", [])],
)
def test_blink_is_short_closure_between_open_frames(states, expected_frames):
    detector = BlinkDetector()
    blink_frames = []
    for index, state in enumerate(states):
        result = make_box_result(["face"], ids=[1], readings={"eyes": np.array([EYE_STATES[state]], object)})
        if detector(result, index / 25)["blink"][0]:
            blink_frames.append(index)
    assert blink_frames == expected_frames
