import tracemalloc
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest

import lookonce as lo
from tests.support.command import run_command
from tests.support.counting import (
    CENTRAL_ZONE,
    VERTICAL_LINE,
    count_crossings,
    make_single_track,
    make_tracked_result,
    make_video_results,
)

PETS09_DIRECTORY = "mot15/train/PETS09-S2L1"
PETS09_LINE = (384, 0, 384, 576)


def make_still_image_results(**fields):
    return [(lo.Frame(f"{x}.jpg"), make_tracked_result([(1, x, 100)], **fields)) for x in (60, 140)]


@pytest.fixture
def mostly_car_results():
    return make_video_results([[(1, x, 100, "truck" if 85 < x < 115 else "car")] for x in range(50, 150, 5)])


def test_track_is_counted_under_most_frequent_class(mostly_car_results):
    [line] = lo.count(mostly_car_results, line=VERTICAL_LINE)["lines"]
    assert line["classes"] == {"car": {"left_to_right": 1, "right_to_left": 0}}


@pytest.mark.parametrize(("only", "expected"), [("CAR", (1, 0)), ("truck", (0, 0)), (["bus", "car"], (1, 0))])
def test_only_filters_by_most_frequent_class(mostly_car_results, only, expected):
    assert count_crossings(mostly_car_results, only=only) == expected


def test_only_rejects_unknown_class(mostly_car_results):
    with pytest.raises(lo.UsageError, match="Did you mean 'truck'"):
        count_crossings(mostly_car_results, only="truk")


def test_only_rejects_class_that_always_has_an_owner():
    results = make_video_results([[(1, x, 100), (1, x, 70, "tie")] for x in range(50, 150, 10)], owners=[-1, 0])
    assert count_crossings(results, only="person") == (1, 0)
    with pytest.raises(lo.UsageError, match="Every tie in these results has an owner"):
        count_crossings(results, only="tie")


def test_parts_without_owner_require_unique_ids():
    rows_by_frame = [[(1, x, 60, "face"), (1, x, 150, "hand")] for x in range(50, 150, 5)]
    results = make_video_results(rows_by_frame, owners=[-1, -1])
    with pytest.raises(lo.UsageError, match="share the ids of people"):
        count_crossings(results)
    assert count_crossings(lo.track(results)) == (2, 0)


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_track_ids_are_scoped_to_their_source(is_interleaved):
    first_video = make_single_track([60] * 10)
    second_video = make_single_track([140] * 10 + [60] * 5, source="b.mp4")
    results = first_video + second_video
    if is_interleaved:
        results = [*chain.from_iterable(zip(first_video, second_video, strict=False)), *second_video[10:]]

    counts = lo.count(results, line=VERTICAL_LINE)

    assert (counts["left_to_right"], counts["right_to_left"]) == (0, 1)
    assert [totals["right_to_left"] for totals in counts["sources"].values()] == [0, 1]


def test_repeated_source_is_counted_twice():
    assert count_crossings(make_single_track(range(60, 140, 5)) * 2) == (2, 0)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (make_single_track([60, 140], ids=None), "no ids.*lookonce track"),
        (make_still_image_results(ids=None), "no ids.*--fps"),
        (make_still_image_results(), "no timestamps"),
        (make_single_track([60, 100, 140])[::-1], "not in order"),
        ([], "empty"),
    ],
)
def test_uncountable_results_are_rejected(results, message):
    with pytest.raises(lo.UsageError, match=message):
        lo.count(results, line=VERTICAL_LINE)


def test_fps_makes_still_images_countable():
    assert lo.count(make_still_image_results(), line=VERTICAL_LINE, fps=2)["left_to_right"] == 1


def test_zero_fps_is_rejected():
    with pytest.raises(lo.UsageError, match="above 0"):
        lo.count(make_single_track([60, 140]), line=VERTICAL_LINE, fps=0)


def test_command_rejects_untracked_mot_detections(tmp_path):
    (tmp_path / "det.txt").write_text("1,-1,50,50,20,45,0.9,-1,-1,-1\n2,-1,150,50,20,45,0.9,-1,-1,-1\n")

    process = run_command("count", tmp_path / "det.txt", "--line", "100,0,100,200", "--json")

    assert process.returncode == 2
    assert process.stdout == ""
    assert "no ids" in process.stderr


def iterate_until_interrupt(*, live):
    for frame, result in make_single_track(range(60, 140, 5)):
        yield replace(frame, image=np.zeros((1, 1, 3), np.uint8), live=live), result
    raise KeyboardInterrupt


def test_interrupt_ends_count_of_live_source():
    assert count_crossings(iterate_until_interrupt(live=True)) == (1, 0)


def test_interrupt_propagates_for_video_file():
    with pytest.raises(KeyboardInterrupt):
        count_crossings(iterate_until_interrupt(live=False))


def test_memory_does_not_grow_with_track_count():
    def measure_peak_bytes(frame_count):
        results = (
            (lo.Frame("clip.mp4", index, float(index)), make_tracked_result([(index // 2, 50, 100)]))
            for index in range(frame_count)
        )
        tracemalloc.start()
        try:
            assert lo.count(results, line=VERTICAL_LINE, zone=CENTRAL_ZONE).tracks == frame_count // 2
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak_bytes(10)  # Triggers the lazy imports.
    assert measure_peak_bytes(4000) < measure_peak_bytes(400) + 200_000


@pytest.mark.parametrize("fps", [None, 10, 30])
def test_pets09_ground_truth(fps, shared_data):
    counts = lo.count(shared_data / PETS09_DIRECTORY / "gt/gt.txt", line=PETS09_LINE, fps=fps)
    assert (counts["left_to_right"], counts["right_to_left"]) == (14, 18)


def test_pets09_video(shared_data, load_model):
    counts = lo.count(
        lo.watch(shared_data / PETS09_DIRECTORY / "vtest.avi", load_model("yolox-nano")), line=PETS09_LINE
    )
    assert (counts["left_to_right"], counts["right_to_left"]) == pytest.approx((14, 18), abs=1)
