import numpy as np
import pytest

import lookonce as lo
from tests.support.sample_photo import MEDIAPIPE_RESULTS


def test_efficientdet_matches_mediapipe(load_model):
    result = load_model("efficientdet-lite0")(lo.SAMPLE)
    assert [[row.name, pytest.approx(row.score, abs=0.03)] for row in result] == MEDIAPIPE_RESULTS["objects"]
    # MediaPipe truncates its boxes to integers.
    assert result.boxes == pytest.approx(np.array(MEDIAPIPE_RESULTS["object_boxes"]), abs=4)
