"""The expected values are from TrackEval (the `trackeval` package, 1.3.0), run on the same rows as MOT text files."""

import tracemalloc

import numpy as np
import pytest

from lookonce.errors import UsageError
from lookonce.metrics import mot
from lookonce.metrics.mot import MOT_CLASSES, compute_tracking_metrics
from lookonce.structures.found import Found

METRIC_NAMES = ("HOTA", "DetA", "AssA", "MOTA", "MOTP", "IDF1", "IDSW", "FP", "FN")
#: By protocol and tracker.
REAL_SEQUENCE_METRICS = {
    ("mot15", "motmetrics-sample"): (0.391397, 0.418047, 0.369121, 0.526462, 0.722799, 0.557659, 7, 13, 150),
    ("mot17", "MPNTrack"): (0.569732, 0.568483, 0.57154, 0.62498, 0.874894, 0.67466, 29, 548, 4014),
}
#: By protocol and the seeds of the sequences.
RANDOM_SEQUENCE_METRICS = {
    ("mot15", (0,)): (0.266031, 0.433101, 0.165732, 0.197376, 0.721871, 0.370821, 355, 628, 363),
    ("mot15", (1, 2, 3)): (0.253955, 0.429598, 0.152397, 0.178096, 0.717853, 0.353028, 1114, 1870, 1151),
    ("mot17", (0,)): (0.23972, 0.33703, 0.172919, -0.243463, 0.729665, 0.316298, 263, 897, 219),
    ("mot17", (1, 2, 3)): (0.224034, 0.333243, 0.152817, -0.247759, 0.714182, 0.29523, 790, 2655, 730),
}
RANDOM_FRAME_COUNT = 60
RANDOM_TRACK_COUNT = 36


def make_frame(ids, boxes, names=None, **attributes):
    names = ["pedestrian"] * len(boxes) if names is None else names
    return Found(width=0, height=0, names=names, scores=np.ones(len(boxes)), boxes=boxes, ids=ids, readings=attributes)


BOX = [0, 0, 10, 10]
DISTANT_BOX = [50, 50, 60, 60]
ONE_TRACK = make_frame([1], [BOX])
EMPTY = make_frame(None, [])


def split_frames(rows, frame_count, protocol=None):
    """Convert MOT rows to one `Found` per frame. Rows with a `protocol` are ground truth."""
    frames = []
    for frame_number in range(1, frame_count + 1):
        frame_rows = rows[rows[:, 0] == frame_number]
        ids = frame_rows[:, 1] if len(frame_rows) else None
        boxes = np.hstack([frame_rows[:, 2:4], frame_rows[:, 2:4] + frame_rows[:, 4:6]])
        names = [MOT_CLASSES[int(class_id) - 1] for class_id in frame_rows[:, 7]] if protocol == "mot17" else None
        attributes = {"consider": frame_rows[:, 6]} if protocol else {}
        frames.append(make_frame(ids, boxes, names, **attributes))
    return frames


def make_random_rows(seed):
    """Return the MOT rows of a crowd with every class, and of a tracker with misses, duplicates and id switches."""
    rng = np.random.RandomState(seed)
    positions = rng.uniform(0, 120, (RANDOM_TRACK_COUNT, 2))
    sizes = rng.uniform(30, 60, (RANDOM_TRACK_COUNT, 2))
    class_ids = [*range(1, 14), *[1] * 23]
    predicted_ids = np.arange(RANDOM_TRACK_COUNT)
    ground_truth = []
    predictions = []
    for frame_number in range(1, RANDOM_FRAME_COUNT + 1):
        positions += rng.normal(0, 2, positions.shape)
        first, second = rng.randint(0, RANDOM_TRACK_COUNT, 2)
        replacement_id = predicted_ids[first] if frame_number % 2 else 100 + frame_number
        predicted_ids[first] = predicted_ids[second]
        predicted_ids[second] = replacement_id
        has_ground_truth = frame_number % 17 != 0
        has_predictions = frame_number % 13 != 0
        for track, box in enumerate(np.hstack([positions, sizes])):
            if has_ground_truth and rng.rand() < 0.9:
                ground_truth.append([frame_number, track, *box, rng.rand() < 0.9, class_ids[track], 1])
            for track_id, probability in ((predicted_ids[track], 0.8), (1000 + track, 0.15)):
                if has_predictions and rng.rand() < probability:
                    predictions.append([frame_number, track_id, *(box + rng.normal(0, 4, 4)), 1, -1, -1])
    return np.array(ground_truth), np.array(predictions)


def approx_metrics(values):
    return pytest.approx(dict(zip(METRIC_NAMES, values, strict=True)), abs=1e-6)


@pytest.mark.parametrize(("protocol", "tracker"), REAL_SEQUENCE_METRICS)
def test_real_sequences_equal_trackeval(shared_data, protocol, tracker):
    sequences = {}
    for path in (shared_data / protocol / "trackers" / tracker).rglob("*.txt"):
        ground_truth = np.loadtxt(shared_data / protocol / "train" / path.stem / "gt/gt.txt", delimiter=",")
        predictions = np.loadtxt(path, delimiter=",")
        frame_count = int(max(ground_truth[:, 0].max(), predictions[:, 0].max()))
        sequences[path.stem] = (
            split_frames(ground_truth, frame_count, protocol),
            split_frames(predictions, frame_count),
        )
    assert compute_tracking_metrics(sequences, protocol) == approx_metrics(REAL_SEQUENCE_METRICS[protocol, tracker])


@pytest.mark.parametrize(("protocol", "seeds"), RANDOM_SEQUENCE_METRICS)
@pytest.mark.parametrize("track_batch_size", [3, 500])
def test_random_sequences_equal_trackeval(protocol, seeds, track_batch_size, monkeypatch):
    monkeypatch.setattr(mot, "_TRACK_BATCH_SIZE", track_batch_size)
    sequences = {}
    for seed in seeds:
        ground_truth, predictions = make_random_rows(seed)
        sequences[str(seed)] = (
            split_frames(ground_truth, RANDOM_FRAME_COUNT, protocol),
            split_frames(predictions, RANDOM_FRAME_COUNT),
        )
    assert compute_tracking_metrics(sequences, protocol) == approx_metrics(RANDOM_SEQUENCE_METRICS[protocol, seeds])


@pytest.mark.parametrize("protocol", ["mot15", "mot17"])
@pytest.mark.parametrize(
    ("sequences", "expected"),
    [
        pytest.param({"a": ([ONE_TRACK, EMPTY], [ONE_TRACK, EMPTY])}, [1] * 6 + [0] * 3, id="perfect"),
        pytest.param({"a": ([ONE_TRACK, ONE_TRACK], [EMPTY, EMPTY])}, [0] * 8 + [2], id="no_predictions"),
        pytest.param(
            {"a": ([EMPTY], [ONE_TRACK]), "b": ([ONE_TRACK], [EMPTY])}, [0, 0, 0, -1, 0, 0, 0, 1, 1], id="disjoint"
        ),
        pytest.param({"a": ([], [])}, [0] * 9, id="no_frames"),
        pytest.param({}, [0] * 9, id="no_sequences"),
    ],
)
def test_trivial_sequences(sequences, expected, protocol):
    assert compute_tracking_metrics(sequences, protocol) == approx_metrics(expected)


@pytest.mark.parametrize(
    ("ground_truth", "predictions", "message"),
    [
        ([ONE_TRACK], [make_frame([7, 7], [BOX, DISTANT_BOX])], "street, frame 2: id 7 .* predictions"),
        ([make_frame([7, 7], [BOX, DISTANT_BOX])], [ONE_TRACK], "street, frame 2: id 7 .* ground truth"),
        ([ONE_TRACK], [make_frame(None, [BOX])], "street, frame 2: .* predictions has no id"),
        ([ONE_TRACK], [make_frame([-1, -1], [BOX, DISTANT_BOX])], "street, frame 2: .* predictions has no id"),
        ([make_frame([1], [BOX], ["person"])], [ONE_TRACK], "street, frame 2: .* 'person'"),
        ([ONE_TRACK], [], "street has 2 frames of ground truth and 1 of predictions"),
    ],
)
def test_invalid_frames_are_rejected(ground_truth, predictions, message):
    with pytest.raises(UsageError, match=message):
        compute_tracking_metrics({"street": ([ONE_TRACK, *ground_truth], [ONE_TRACK, *predictions])}, "mot17")


def test_unknown_protocol_is_rejected():
    with pytest.raises(UsageError, match="mot20"):
        compute_tracking_metrics({}, "mot20")


def test_memory_is_not_proportional_to_frames_times_ids():
    boxes = np.array(BOX) + 20 * np.arange(20)[:, None]
    predictions = [make_frame(np.arange(20) + 20 * index, boxes) for index in range(500)]
    tracemalloc.start()
    try:
        metrics = compute_tracking_metrics({"a": ([predictions[0]] * 500, predictions)}, "mot15")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert metrics["IDSW"] == 20 * 499
    assert peak_bytes < 20e6
