import numpy as np

from lookonce.generation.image_grid import make_image_grid


def test_grid_is_row_major_on_white():
    grid = make_image_grid([np.full((2, 3), value, np.uint8) for value in range(5)])
    assert grid.shape == (6, 13)
    assert grid[::4, ::5].tolist() == [[0, 1, 2], [3, 4, 255]]
