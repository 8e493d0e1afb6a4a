import numpy as np
import pytest

import lookonce as lo
from lookonce.geometry.boxes import points_to_boxes
from lookonce.structures.skeletons import Skeleton
from tests.support.synthetic_tracks import attach_frames, collect_ids, make_detections, trace_memory, track_results

FRAME_COUNT = 140
GAP = range(40, 100)
#: A rotated box that moves right by 3 pixels per frame.
TRUE_CORNERS = np.array([[20, 100], [60, 120], [40, 160], [0, 140]]) + np.arange(FRAME_COUNT)[:, None, None] * (3, 0)


@pytest.fixture(scope="module")
def detections():
    """Noisy detections of `TRUE_CORNERS` outside `GAP`, with the first corner changing in every frame."""
    rng = np.random.default_rng(0)
    results = []
    for index, true_corners in enumerate(TRUE_CORNERS):
        corners = true_corners[None] + rng.normal(0, 1, (1, 4, 2))
        result = make_detections(
            [0],
            boxes=points_to_boxes(corners),
            corners=np.roll(corners, index, 1),
            points=corners[:, :2],
            skeletons={"a": Skeleton("two", ("a", "b"))},
            readings={"side": np.array(["left"], object)},
        )
        results.append(result[:0] if index in GAP else result)
    return results


@pytest.fixture(scope="module")
def refined(detections):
    return track_results(detections, offline=True)


def test_offline_links_gap_that_splits_online_track(detections, refined):
    assert track_results(detections)[-1].ids.tolist() == [2]
    assert collect_ids(refined) == [[1]] * FRAME_COUNT


def test_interpolated_rows_are_marked_and_have_no_attributes(refined):
    expected = [(True, None) if index in GAP else (False, "left") for index in range(FRAME_COUNT)]
    assert [(result[0]["filled"], result[0]["side"]) for result in refined] == expected


def test_smoothing_preserves_corner_order(detections, refined):
    for index in set(range(FRAME_COUNT)).difference(GAP):
        assert np.abs(refined[index].corners - detections[index].corners).max() < 5


def test_refined_coordinates_are_close_to_ground_truth(refined):
    point_errors = np.array([result.points[0] for result in refined]) - TRUE_CORNERS[:, :2]
    box_errors = np.array([result.boxes[0] for result in refined]) - points_to_boxes(TRUE_CORNERS)
    assert point_errors[: GAP.start].std() < 0.7
    assert np.abs(point_errors).max() < 3
    assert np.abs(box_errors).max() < 2


def test_refined_results_survive_saving(refined, tmp_path):
    lo.save(attach_frames(refined), tmp_path / "tracks.jsonl", tmp_path / "tracks.csv")
    assert [result for _, result in lo.read(tmp_path / "tracks.jsonl")] == refined


def test_tracking_again_drops_interpolated_rows(detections, refined):
    assert list(map(len, track_results(refined))) == list(map(len, detections))


def test_smoothing_preserves_bounce():
    lefts = 300 + 100 * np.abs(np.sin(np.arange(100) / 6))
    results = track_results([make_detections([left]) for left in lefts], offline=True)
    assert np.abs([result.boxes[0, 0] for result in results] - lefts).max() < 3


def test_keypoints_are_smoothed_with_about_one_extra_copy():
    skeletons = {"a": Skeleton("short", tuple("xyz")), "b": Skeleton("long", tuple(map(str, range(478))))}
    points = np.random.default_rng(0).normal(120, 1, (300, 2, 478, 2))
    points[:, 0, 3:] = np.nan
    results = [
        make_detections([100, 100], names=["a", "b"], owners=[-1, 0], skeletons=skeletons, points=frame_points)
        for frame_points in points
    ]
    track_results(results[:9], offline=True)  # Excludes lazy imports from the measurement.

    with trace_memory() as get_memory:
        # The x coordinates of the first and the last keypoint of both rows.
        smoothed_x = [result.points[:, [0, -1], 0] for _, result in lo.track(attach_frames(results), offline=True)]
        _, peak_bytes = get_memory()

    smoothed_std = np.std(smoothed_x, axis=0)
    assert peak_bytes < 2.2 * points.nbytes
    assert np.isnan(smoothed_std[0, 1])
    assert (smoothed_std[1] < 0.95 * points[:, 1, [0, -1], 0].std(axis=0)).all()
