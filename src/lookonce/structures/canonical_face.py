"""The rigid points of MediaPipe's canonical face model, which do not move with the expression."""

import numpy as np

# Mesh index, index of the mirrored point (the same on the midline), weight, and x, y, z in centimeters with y up and
# the nose towards +z. From MediaPipe's geometry_pipeline_metadata_landmarks.pbtxt.
_RIGHT_HALF = [
    (4, 4, 0.070910, 0.0, -0.4632, 7.5866),
    (6, 6, 0.032100, 0.0, 2.4733, 5.7886),
    (10, 10, 0.008447, 0.0, 8.2618, 4.4815),
    (33, 263, 0.058724, -4.4459, 2.6640, 3.1734),
    (54, 284, 0.007667, -6.2793, 6.6154, 1.4259),
    (67, 297, 0.009078, -3.5240, 8.0060, 3.7292),
    (117, 346, 0.009792, -5.2587, 0.9458, 2.9743),
    (119, 348, 0.014565, -3.3007, 0.8616, 3.8728),
    (121, 350, 0.018591, -1.8207, 1.4680, 4.2241),
    (127, 356, 0.005198, -7.7431, 2.3650, -2.0052),
    (129, 358, 0.120625, -1.7858, -0.9783, 4.8505),
    (132, 361, 0.005560, -7.2709, -2.8909, -2.2525),
    (133, 362, 0.053286, -1.8564, 2.5852, 3.7579),
    (136, 365, 0.066890, -5.0853, -7.1786, 0.7147),
    (143, 372, 0.014817, -6.4076, 2.2360, 1.5608),
    (147, 376, 0.014263, -6.2349, -1.9444, 1.6635),
    (198, 420, 0.025462, -1.2468, 0.2303, 5.6810),
    (205, 425, 0.047252, -3.8329, -1.5373, 4.1377),
]
_TABLE = np.array(
    [(index, weight, x, y, z) for index, _, weight, x, y, z in _RIGHT_HALF]
    + [(mirrored_index, weight, -x, y, z) for _, mirrored_index, weight, x, y, z in _RIGHT_HALF if x != 0]
)

#: (33,) indices in the face mesh.
CANONICAL_FACE_INDICES = _TABLE[:, 0].astype(np.intp)
#: (33,) weights for fitting, which sum to 1.
CANONICAL_FACE_WEIGHTS = _TABLE[:, 1] / _TABLE[:, 1].sum()
#: (33, 3) coordinates.
CANONICAL_FACE_POINTS = _TABLE[:, 2:]
