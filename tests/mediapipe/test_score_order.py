"""Sorting of scores that have many ties. test_reference.py compares the order of the ties with MediaPipe's."""

import numpy as np
import pytest

from lookonce.mediapipe.tasks.score_order import argsort_descending


@pytest.mark.parametrize("score_count", [0, 1, 17, 300, 3000])
def test_argsort_descending_returns_a_sorting_permutation(score_count):
    scores = np.random.default_rng(score_count).integers(0, 9, score_count) / 8
    indices = argsort_descending(scores)
    assert sorted(indices) == list(range(score_count))
    assert (np.diff(scores[indices]) <= 0).all()
