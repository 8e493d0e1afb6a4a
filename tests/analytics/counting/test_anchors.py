import pytest

import lookonce as lo
from tests.support.counting import CENTRAL_ZONE, VERTICAL_LINE, count_crossings, make_single_track, make_video_results


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, (0, 0)), ({"anchor": "bottom"}, (0, 0)), ({"anchor": "center"}, (1, 0)), ({"anchor": "centre"}, (1, 0))],
)
def test_anchor_selects_point_of_box(options, expected):
    results = make_single_track(range(60, 140, 5), y=110)
    assert count_crossings(results, (100, 0, 100, 100), **options) == expected


def test_unknown_anchor_suggests_center():
    with pytest.raises(lo.UsageError, match="Did you mean 'center'"):
        count_crossings(make_single_track([60, 140]), anchor="centr")


def test_anchor_below_image_is_clamped_to_its_edge():
    assert count_crossings(make_single_track(range(60, 140, 5), y=230), line=(100, 0, 100, 199)) == (1, 0)
    assert lo.count(make_single_track([100] * 25, y=215), zone=CENTRAL_ZONE)["zones"][0]["seconds"] == 1


@pytest.mark.parametrize("track_id", [-1, 0])
def test_rows_without_unique_id_are_ignored(track_id, caplog):
    rows = [(track_id, 60, 100), (track_id, 140, 100)]

    counts = lo.count(make_video_results([rows] * 10 + [rows[::-1]] * 10), line=VERTICAL_LINE)

    assert counts.events == []
    assert counts.untracked == 40
    assert "ignored: 40" in caplog.text


def test_owned_rows_are_not_counted():
    rows_by_frame = [[(1, x + 30, 80, "hand"), (1, x, 100), (1, x, 60, "face")] for x in range(50, 150, 5)]

    counts = lo.count(make_video_results(rows_by_frame, owners=[1, -1, 1]), line=VERTICAL_LINE, zone=CENTRAL_ZONE)

    assert [(event.name, event.direction) for event in counts.events] == [("person", "in"), ("person", "left_to_right")]
    assert counts.tracks == 1
    assert counts.untracked == 0
