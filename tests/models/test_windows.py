import numpy as np
import pytest

import lookonce as lo
from lookonce.geometry.boxes import points_to_boxes
from lookonce.models.windows import generate_windows


def test_windows_cover_image_with_minimum_overlap():
    rng = np.random.default_rng(0)
    for width, height, size, shrink_to_fit in rng.integers((1, 1, 32, 0), (3000, 3000, 900, 2), (200, 4)).tolist():
        windows = generate_windows(width, height, [size], 0.25, shrink_to_fit=shrink_to_fit)
        tiles = windows[1:] if len(windows) > 1 else windows
        assert points_to_boxes(tiles.reshape(-1, 2)).tolist() == [0, 0, width, height]
        x_spans = np.unique(tiles[:, ::2], axis=0)
        assert (x_spans[:-1, 1] - x_spans[1:, 0] >= size / 4 - 1).all()


def test_too_many_windows_are_rejected():
    with pytest.raises(lo.UsageError, match="Use larger ones"):
        generate_windows(15_000, 15_000, [32], 0.25)
