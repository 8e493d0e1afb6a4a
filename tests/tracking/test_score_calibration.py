import numpy as np
import pytest

from tests.support.synthetic_tracks import collect_ids, make_detections, track_results


@pytest.mark.parametrize("scale", [0.3, 1, 100])
def test_tracks_are_invariant_to_score_scale(scale):
    scores = np.array([0.9, 0.4, 0.03]) * scale
    results = [make_detections([3 * index, 300, 500], scores=scores) for index in range(50)]
    assert collect_ids(track_results(results)) == [[1, 2, -1]] * 50


def test_low_scoring_class_is_tracked_beside_high_scoring_class():
    names = ["person", "ball", "kite"]
    results = [make_detections([index, 300, 500], names=names, scores=[0.95, 0.25, 0.02]) for index in range(25)]
    assert collect_ids(track_results(results)) == [[1, 2, -1]] * 25
