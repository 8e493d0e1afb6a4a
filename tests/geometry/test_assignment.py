from itertools import permutations

import numpy as np
import pytest

from lookonce.geometry.assignment import solve_assignment


@pytest.mark.parametrize("seed", range(12))
def test_solve_assignment_matches_brute_force(seed):
    similarity = np.random.default_rng(seed).random((4, 5))
    rows, columns = solve_assignment(similarity, 0.5)
    expected = max(np.maximum(similarity[range(4), order] - 0.5, 0).sum() for order in permutations(range(5), 4))
    assert (similarity[rows, columns] - 0.5).sum() == pytest.approx(expected)
