import numpy as np
import pytest

import lookonce as lo
from tests.support.counting import CENTRAL_ZONE, count_crossings, make_single_track, make_video_results

JITTER = [98, 103, 97, 102, 102, 96, 104, 99] * 20
UPPER_HALF_LINE = (100, 0, 100, 100)


@pytest.mark.parametrize("fps", [1, 7, 10, 25, 30])
@pytest.mark.parametrize(
    ("x_positions", "expected"),
    [
        (range(60, 140, 2), (1, 0)),
        (range(140, 60, -1), (0, 1)),
        ([60] * 5 + [140] + [60] * 5, (0, 0)),
        ([95] * 5 + [105] + [95] * 5, (0, 0)),
        ([60] * 5 + [140] * 5 + [60] * 5, (1, 1)),
        ([95] * 5 + [105] * 5 + [95] * 5, (1, 1)),
        ([60, 140], (1, 0)),
        (JITTER, (0, 0)),
        ([60, 80, *JITTER, 120, 140], (1, 0)),
        ([60, 80, *JITTER, 80, 60], (0, 0)),
        ([60, 80, *JITTER, 103], (0, 0)),
        ([*JITTER, 120, 140, 150, 160, 170], (0, 0)),
        ([60, 80, 100, 100, 100], (0, 0)),
        ([100, 110, 120, 130, 140], (0, 0)),
        ([60, 80, 100, 100, 80, 60], (0, 0)),
        ([80, 90, 97, 103], (1, 0)),
        ([97, 103, 110, 120], (1, 0)),
        ([98] * 50 + [102] * 50, (0, 0)),
        ([60, 70, *[None] * 20, 130, 140], (1, 0)),
    ],
)
def test_crossing_count_is_symmetric_and_independent_of_frame_rate(x_positions, expected, fps):
    results = make_single_track(x_positions, fps=fps)
    mirrored_results = make_single_track([None if x is None else 200 - x for x in x_positions], fps=fps)

    assert count_crossings(results) == expected
    assert count_crossings(results, line=(100, 200, 100, 0)) == expected
    assert count_crossings(mirrored_results) == expected[::-1]


@pytest.mark.parametrize("seed", range(20))
def test_noisy_track_crosses_line_of_any_angle_once(seed):
    rng = np.random.default_rng(seed)
    angle = rng.uniform(0, 2 * np.pi)
    heading = np.array([np.cos(angle), np.sin(angle)])
    tangent = np.array([-np.sin(angle), np.cos(angle)])
    points = 100 + np.linspace(-50, 50, 201)[:, None] * heading + rng.normal(0, 1.5, (201, 2))
    main_axis = np.abs(heading).argmax()
    backward, forward = [("right_to_left", "left_to_right"), ("upward", "downward")][main_axis]

    results = make_video_results([[(1, *point)] for point in points])
    counts = lo.count(results, line=[100 + 30 * tangent, 100 - 30 * tangent])

    [event] = counts.events
    assert event.direction == (forward if heading[main_axis] > 0 else backward)
    assert abs(event.frame - 100) < 10
    assert event.time == event.frame / 25
    assert counts[event.direction] == 1


def test_passing_beyond_endpoint_is_not_a_crossing():
    through_segment = [[(1, x, 80)] for x in range(60, 140, 5)]
    back_around_endpoint = [[(1, x, 150)] for x in range(140, 60, -5)]
    loop = make_video_results(through_segment + back_around_endpoint + through_segment)

    assert count_crossings(make_single_track(range(60, 140, 5), y=110), line=UPPER_HALF_LINE) == (0, 0)
    assert count_crossings(loop, line=UPPER_HALF_LINE) == (2, 0)


def test_passing_within_tolerance_of_endpoint_is_a_crossing():
    assert count_crossings(make_single_track(range(60, 140, 5), y=201, width=0, height=0)) == (1, 0)


@pytest.mark.parametrize("fps", [2, 10, 30])
@pytest.mark.parametrize(
    ("x_positions", "expected_frame_counts"),
    [
        ([40] * 5 + [100] * 30 + [160] * 5, [30]),
        ([100] * 30, [30]),
        ([100] * 10 + [40] * 10 + [100] * 20, [10, 20]),
        ([100] * 10 + [None] * 5 + [100] * 10, [25]),
        ([100] * 10 + [None] * 200 + [100] * 10, [10, 10]),
        ([100] * 10 + [None] * 5 + [40] * 10, [10]),
        ([81, 79] * 20, [20]),
        ([40] * 30, []),
    ],
)
def test_visit_durations(x_positions, expected_frame_counts, fps):
    counts = lo.count(make_single_track(x_positions, fps=fps), zone=CENTRAL_ZONE)

    assert [event.seconds * fps for event in counts.events] == pytest.approx(expected_frame_counts, abs=0.02)
    [zone] = counts["zones"]
    assert zone["seconds"] == sum(track["seconds"] for track in zone["ids"])
    assert zone["seconds"] == pytest.approx(sum(expected_frame_counts) / fps, 0.01)


def test_single_frame_outlier_is_not_a_visit():
    assert lo.count(make_single_track([40] * 5 + [100] + [40] * 5), zone=CENTRAL_ZONE).events == []


def test_recording_gap_is_excluded_from_visit():
    results = make_single_track([100] * 3001, fps=10)
    counts = lo.count(results[:10] + results[-1:], zone=CENTRAL_ZONE)
    assert [event.seconds for event in counts.events] == [1]


def test_long_frame_intervals_are_included_in_visit():
    counts = lo.count(make_single_track([100] * 3, fps=0.01), zone=CENTRAL_ZONE)
    assert [event.seconds for event in counts.events] == [300]
