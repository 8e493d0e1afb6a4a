"""Checks that part of an image has been redacted."""

import cv2
import numpy as np

#: The eyes, nose and mouth in `lo.SAMPLE`.
SAMPLE_FACE_WINDOW = np.s_[90:160, 190:260]


def is_smooth(image):
    """Return whether an RGB image has no detail other than the seams between filled boxes."""
    gray = cv2.cvtColor(np.ascontiguousarray(image), cv2.COLOR_RGB2GRAY).astype(float)
    return np.quantile(np.abs(cv2.Laplacian(gray, cv2.CV_64F))[1:-1, 1:-1], 0.8) <= 3
