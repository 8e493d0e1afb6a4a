"""Known positions in `lo.SAMPLE`, and MediaPipe's results for it."""

import json

import numpy as np

from tests.support.paths import TEST_DATA_DIRECTORY

HELMET_BOX = (278, 343, 505, 511)
ASTRONAUT_BOX = (20, 15, 365, 511)
FACE_POINT = (225, 130)
SUIT_POINT = (130, 330)
BACKGROUND_POINT = (480, 60)

MEDIAPIPE_RESULTS = json.loads((TEST_DATA_DIRECTORY / "mediapipe_sample.json").read_text())


def mask_contains(row, point):
    x, y = point
    return np.asarray(row.mask)[y, x]


def assert_mask_is_astronaut(row):
    assert mask_contains(row, FACE_POINT)
    assert mask_contains(row, SUIT_POINT)
    assert not mask_contains(row, BACKGROUND_POINT)
