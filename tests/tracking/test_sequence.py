"""`lo.track` on sequences of results."""

from dataclasses import replace

import numpy as np
import pytest

import lookonce as lo
from lookonce.metrics.mot import compute_tracking_metrics
from lookonce.replay.saved_results import read_saved_results
from tests.support.synthetic_tracks import attach_frames, collect_ids, make_detections, trace_memory, track_results

#: The mean HOTA of BoT-SORT in `trackers` 2.6.1, from benchmarks/tracking.py.
BOT_SORT_HOTA = 52.39


def test_memory_is_constant_over_many_short_tracks():
    def generate_results():
        for index in range(1000):
            lefts = [1e5 * (index // 2) + 1000 * column for column in range(100)]
            yield lo.Frame("v.mp4", index, index / 2), make_detections(lefts)

    used_bytes = {}
    with trace_memory() as get_memory:
        for frame, result in lo.track(generate_results()):
            last_id = result.ids[-1]
            if frame.index in (100, 990):
                used_bytes[frame.index], _ = get_memory()
    assert last_id == 50_000
    assert used_bytes[990] - used_bytes[100] < 200_000


@pytest.mark.parametrize("offline", [False, True])
def test_degenerate_rows_and_repeated_timestamps_are_tolerated(offline):
    boxes = [[0, 0, 40, 40], [np.nan] * 4, [300, 300, 300, 300], [500, 90, 450, 20]]
    detections = make_detections([0] * 4, boxes=boxes, scores=[np.nan, 0.9, -1, 0.9])
    frames = [lo.Frame("v.mp4", index, time) for index, time in enumerate([0, 0.04, 0.04, 0.08, 0.12, 0.16])]

    results = [result for _, result in lo.track([(frame, detections) for frame in frames * 2], offline=offline)]

    assert results[:6] == results[6:]
    for result in results:
        assert result[0].id == 1
        np.testing.assert_array_equal(result.boxes, detections.boxes)


@pytest.mark.parametrize("offline", [False, True])
def test_empty_frames_have_empty_ids(offline):
    assert collect_ids(track_results([make_detections([])] * 3, offline=offline)) == [[], [], []]


@pytest.fixture
def video_with_false_positive():
    """One moving object with arbitrary ids, and a second detection in only frame 9."""
    results = [make_detections([3 * index], ids=[index]) for index in range(80)]
    results[9] = make_detections([27, 500], ids=[9, 0])
    return attach_frames(results, "a.mp4")


def test_unconfirmed_rows_are_kept_without_id(video_with_false_positive):
    results = [result for _, result in lo.track(video_with_false_positive)]

    assert collect_ids(results[8:11]) == [[1], [1, -1], [1]]
    for result, (_, original) in zip(results, video_with_false_positive, strict=True):
        assert result.replace(ids=original.ids) == original


def test_sources_are_tracked_independently(video_with_false_positive):
    first = video_with_false_positive
    second = attach_frames([make_detections([300 - 3 * index, 50], score=0.5) for index in range(80)], "b.mp4")
    expected_first = list(lo.track(first))
    expected_second = list(lo.track(second))

    assert list(lo.track(first + second)) == expected_first + expected_second
    interleaved = list(lo.track(pair for pairs in zip(first, second, strict=True) for pair in pairs))
    assert interleaved[::2] == expected_first
    assert interleaved[1::2] == expected_second


@pytest.mark.parametrize("offline", [False, True])
def test_parts_take_owner_id_and_are_omitted_from_mot_text(offline, tmp_path):
    names = ["hand", "person", "person", "face"]
    detections = [make_detections([0, 300, index, 300], names=names, owners=[2, -1, -1, 1]) for index in range(9)]

    results = track_results(detections, offline=offline)
    lo.save(attach_frames(results), tmp_path / "tracks.txt")

    assert collect_ids(results) == [[2, 1, 2, 1]] * 9
    assert np.loadtxt(tmp_path / "tracks.txt", delimiter=",")[:, 1].tolist() == [1, 2] * 9


@pytest.fixture
def image_results():
    return [(lo.Frame(f"day/{index}.jpg"), make_detections([2 * index])) for index in range(5)]


def test_images_without_fps_are_rejected(image_results):
    with pytest.raises(lo.UsageError, match="--fps"):
        list(lo.track(image_results))


def test_images_with_fps_form_one_sequence(image_results):
    actual = [(frame.source, frame.path, frame.time, result[0].id) for frame, result in lo.track(image_results, fps=10)]
    assert actual == [("day", f"day/{index}.jpg", index / 10, 1) for index in range(5)]


def compute_hota(ground_truth, detections, protocol, offline):
    tracks = [result[result.ids > 0] for _, result in lo.track(detections, offline=offline)]
    sequence = ([result for _, result in ground_truth], tracks)
    return 100 * compute_tracking_metrics({"": sequence}, protocol)["HOTA"]


def test_mot_sequences_exceed_bot_sort_hota(shared_data):
    online_hotas = []
    offline_hotas = []
    for directory in sorted(shared_data.glob("mot1[57]/train/*")):
        protocol = directory.parts[-3]
        ground_truth = list(read_saved_results(directory / "gt/gt.txt"))
        second_frame, _ = ground_truth[1]
        fps = 1 / second_frame.time
        for path in (directory / "det/det.txt", *shared_data.glob(f"mot17/detections-yolox-x/{directory.name}.txt")):
            # Without a path, the tracker does not read the video.
            detections = [(replace(frame, path=None), result) for frame, result in read_saved_results(path, fps)]
            online_hotas.append(compute_hota(ground_truth, detections, protocol, offline=False))
            offline_hotas.append(compute_hota(ground_truth, detections, protocol, offline=True))
    assert len(online_hotas) == 6
    assert np.mean(online_hotas) > BOT_SORT_HOTA + 1
    assert np.mean(offline_hotas) > BOT_SORT_HOTA + 3
