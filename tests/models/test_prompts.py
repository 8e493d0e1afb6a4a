import numpy as np
import pytest

import lookonce as lo
from tests.support.sample_photo import ASTRONAUT_BOX, FACE_POINT, HELMET_BOX


@pytest.mark.parametrize(
    ("prompts", "message"),
    [
        ({}, "needs a box or a click"),
        ({"avoid": (5, 5)}, "needs a box or a click"),
        ({"box": (1, 2, 3)}, "x1, y1, x2, y2"),
        ({"box": "1,2,3,4"}, "x1, y1, x2, y2"),
        ({"click": (np.nan, 2)}, "x, y"),
        ({"box": (300, 300, 100, 100)}, "not a width and height"),
        ({"box": (0.1, 0.1, 0.5, 0.9)}, "fractions"),
        ({"click": (0.5, 0.5)}, "fractions"),
        ({"box": (600, 0, 700, 50)}, "outside the image, which is 512x512"),
        ({"click": (10, 513)}, "outside"),
        ({"box": [HELMET_BOX, ASTRONAUT_BOX], "click": FACE_POINT}, "one box at most"),
    ],
)
def test_invalid_prompts_are_rejected(prompts, message, sam):
    with pytest.raises(lo.UsageError, match=message):
        sam.encode(lo.SAMPLE).outline(**prompts)
