from itertools import batched

import numpy as np

from lookonce.analytics.blur.redaction import redact_boxes
from tests.support.media import make_noise_images


def test_output_is_independent_of_redacted_pixels():
    rng = np.random.default_rng(0)
    for image, noise in batched(make_noise_images(40, 200, 150), 2, strict=True):
        top_left = rng.uniform(-40, 190, (4, 2))
        boxes = np.hstack([top_left, top_left + rng.uniform(0, 200, (4, 2))])
        modified_image = image.copy()
        for left, top, right, bottom in boxes.clip(0).round().astype(int):
            modified_image[top:bottom, left:right] = noise[top:bottom, left:right]
        np.testing.assert_array_equal(redact_boxes(image, boxes), redact_boxes(modified_image, boxes))
