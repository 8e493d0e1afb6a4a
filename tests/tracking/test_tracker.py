import numpy as np
import pytest

from lookonce.geometry.boxes import points_to_boxes
from lookonce.structures.skeletons import Skeleton
from lookonce.tracking.tracker import Tracker
from tests.support.synthetic_tracks import collect_ids, make_detections, trace_memory, track_results


def update_tracker(tracker, time, lefts, size=40, scores=0.9, keys=None):
    """Pass one square box per x coordinate in `lefts`, and return the ids."""
    boxes = np.array([[left, 0, left + size, size] for left in lefts], float).reshape(-1, 4)
    return tracker.update(time, boxes, np.array(["a"] * len(lefts)), np.full(len(lefts), scores), keys).tolist()


def test_ids_survive_crossing_and_short_occlusion():
    tracker = Tracker()
    for index in range(60):
        if 25 <= index < 35:
            assert update_tracker(tracker, index / 30, [5 * index]) == [1]
        else:
            assert update_tracker(tracker, index / 30, [5 * index, 300 - 5 * index]) == [1, 2]


def test_expired_track_id_is_not_reused():
    tracker = Tracker()
    for index in range(60):
        update_tracker(tracker, index / 30, [300, 5])
    assert update_tracker(tracker, 2.0, []) == []
    assert update_tracker(tracker, 4.0, [300]) == [3]


def test_small_fast_box_keeps_its_id():
    tracker = Tracker()
    assert [update_tracker(tracker, index / 10, [12 * index], size=10) for index in range(20)] == [[1]] * 20


def test_id_is_kept_at_low_frame_rate():
    tracker = Tracker()
    assert [update_tracker(tracker, index * 5.0, [100 + index % 2]) for index in range(20)] == [[1]] * 20


def test_motion_model_uses_timestamps():
    """With a model in frames instead of seconds, each box would match its neighbor after a long step."""
    tracker = Tracker()
    for time in np.cumsum([0.03] * 10 + [0.03, 0.03, 0.3] * 5):
        assert update_tracker(tracker, time, [200 * time, 200 * time + 60]) == [1, 2]


def test_keyed_boxes_keep_their_ids_at_any_position():
    tracker = Tracker()
    update_tracker(tracker, 0.0, [0, 500], keys=["a", "b"])
    assert update_tracker(tracker, 0.04, [0, 500], keys=["b", "a"]) == [2, 1]


@pytest.mark.parametrize("scores", [(0.01, 0.9), (0.9, 0.01)])
def test_key_of_box_without_track_does_not_affect_other_tracks(scores):
    tracker = Tracker()
    first_ids = update_tracker(tracker, 0.0, [0, 500], scores=scores, keys=["a", "b"])
    second_ids = update_tracker(tracker, 0.04, [0, 500], scores=scores, keys=["a", "b"])
    assert second_ids[np.argmax(scores)] == first_ids[np.argmax(scores)]
    assert second_ids[np.argmin(scores)] == 3


def test_memory_is_constant_over_many_short_tracks():
    tracker = Tracker()
    used_bytes = {}
    with trace_memory() as get_memory:
        for index in range(1000):
            ids = update_tracker(tracker, index / 2, [1e5 * index + 1000 * column for column in range(50)])
            if index in (100, 999):
                used_bytes[index], _ = get_memory()
    assert ids[-1] == 50_000
    assert used_bytes[999] - used_bytes[100] < 50_000


def test_interleaved_trackers_are_independent():
    rng = np.random.default_rng(0)
    scenes = [[rng.uniform(0, 300, rng.integers(6)) for _ in range(50)] for _ in range(2)]
    expected = []
    for scene in scenes:
        tracker = Tracker()
        expected.append([update_tracker(tracker, index / 25, lefts) for index, lefts in enumerate(scene)])

    trackers = [Tracker(), Tracker()]
    for index in range(50):
        for tracker, scene, expected_ids in zip(trackers, scenes, expected, strict=True):
            assert update_tracker(tracker, index / 25, scene[index]) == expected_ids[index]


def test_id_survives_occasional_class_change():
    results = [make_detections([2 * index], name="truck" if index % 5 == 4 else "car") for index in range(30)]
    assert collect_ids(track_results(results)) == [[1]] * 30


def test_class_separates_identical_boxes():
    results = []
    for index in range(30):
        names = ["person", "bicycle"] if index % 2 else ["bicycle", "person"]
        results.append(make_detections([2 * index, 2 * index], names=names))
    tracks = {(row.name, row.id) for result in track_results(results) for row in result}
    assert tracks == {("bicycle", 1), ("person", 2)}


@pytest.mark.parametrize("column", ["corners", "points"])
def test_shape_separates_identical_boxes(column):
    diagonal = np.array([[100, 190], [190, 100], [200, 110], [110, 200]])
    shapes = np.stack([diagonal, diagonal * (-1, 1) + (300, 0)])
    skeletons = {"a": Skeleton("four", tuple("abcd"))} if column == "points" else {}
    rng = np.random.default_rng(0)
    results = []
    expected_ids = []
    for index in range(30):
        order = rng.permutation(2) if index else np.arange(2)
        points = shapes[order] + index + rng.normal(0, 1, (2, 4, 2))
        results.append(make_detections([0, 0], boxes=points_to_boxes(points), skeletons=skeletons, **{column: points}))
        expected_ids.append((order + 1).tolist())
    assert collect_ids(track_results(results)) == expected_ids
