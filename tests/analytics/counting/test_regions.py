import cv2
import numpy as np
import pytest

import lookonce as lo
from lookonce.analytics.counting.regions import Zone
from tests.support.counting import CENTRAL_ZONE, VERTICAL_LINE, count_crossings, make_single_track


@pytest.mark.parametrize("seed", range(5))
def test_zone_matches_opencv_point_polygon_test(seed):
    rng = np.random.default_rng(seed)
    angles = (np.arange(9) + rng.random(9)) * 2 * np.pi / 9
    vertices = (rng.uniform(20, 90, 9) * [np.cos(angles), np.sin(angles)]).T.astype(np.float32)
    zone = Zone("star", tuple(map(tuple, vertices.tolist())))
    for point in rng.uniform(-100, 100, (200, 2)).tolist():
        sign = 1 if zone.contains_point(point) else -1
        expected = cv2.pointPolygonTest(vertices, point, True)
        assert sign * zone.compute_boundary_distance(point) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "line",
    [
        "100,0,100,200",
        " 100, -5.5; 100 2e2",
        "(100,0),(100,200)",
        [(100, 0), (100, 200)],
        [VERTICAL_LINE],
        {"a": VERTICAL_LINE},
        np.array(VERTICAL_LINE),
        "0.5,0,.5,1",
    ],
)
def test_line_input_formats(line):
    assert count_crossings(make_single_track(range(60, 140, 5)), line) == (1, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs a line"),
        ({"line": []}, "needs a line"),
        ({"line": "1,2,3"}, "an x and a y"),
        ({"line": "a,b,c,d"}, "an x and a y"),
        ({"line": "1,2,nan,4"}, "an x and a y"),
        ({"line": 5}, "an x and a y"),
        ({"line": "1,2,3,4,5,6"}, "four numbers"),
        ({"line": "5,5,5,5"}, "same point"),
        ({"line": "300,0,300,200"}, "not inside the image, which is 200x200"),
        ({"zone": "0,0,5,5,9,9"}, "no area"),
        ({"zone": "0,0,50,0,0,50,50,50"}, "cross each other"),
        ({"line": "a=1,2,3,4", "zone": {"a": CENTRAL_ZONE}}, "unique names, got 'a'"),
    ],
)
def test_invalid_region_is_rejected(options, message):
    with pytest.raises(lo.UsageError, match=message):
        lo.count(make_single_track([60, 140]), **options)


def test_normalized_region_requires_image_size():
    with pytest.raises(lo.UsageError, match="fractions of the image size"):
        lo.count(make_single_track([60, 140], width=0, height=0), line=(0.5, 0, 0.5, 1))


def test_normalized_line_must_have_one_orientation_in_all_videos():
    results = make_single_track([60], width=400) + make_single_track([60], source="tall.mp4", height=400)
    with pytest.raises(lo.UsageError, match="vertical in some"):
        lo.count(results, line=(0, 0, 1, 1))
