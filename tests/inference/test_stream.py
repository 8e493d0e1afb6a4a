"""`lo.Stream`: track ids, timestamps, and the threads that process a file."""

import math
import threading

import numpy as np
import pytest

import lookonce as lo
from lookonce.media.video_reader import read_video
from lookonce.system import concurrency
from tests.support.media import write_video
from tests.support.scenes import make_scene

#: A model for each pipeline, with a predictor method that runs in a worker thread.
WORKER_METHODS = {"face-mesh-v1": "predict_landmarks", "blazeface-full": "decode"}


def get_library_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("lookonce")]


def predict_short_clip(stream, crop, left):
    times = (0, 0.04, 0.04, 0.08)
    return [stream(make_scene((crop, left + index)), time, color="rgb") for index, time in enumerate(times)]


@pytest.fixture(scope="module")
def face_video_path(face_crop, tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("videos") / "face.mp4", [make_scene((face_crop, 100))] * 80)


@pytest.fixture(scope="module")
def hand_video_paths(shared_data):
    return [shared_data / "videos/intel/yes.mkv", shared_data / "videos/intel/thanks.mkv"]


@pytest.fixture(scope="module")
def separate_hand_results(hand_video_paths, load_model):
    """The first 50 results of each video, when it is processed alone."""
    return [[result for _, result in lo.watch(path, load_model("hands-full"))][:50] for path in hand_video_paths]


@pytest.mark.parametrize("model_name", ["hands-full", "face-mesh-v1", "blazeface-full"])
def test_ids_persist_while_instances_enter_and_leave(model_name, instance_crop, predict_video, load_model, tmp_path):
    images = []
    for index in range(60):
        placements = []
        if index < 40:
            placements.append((instance_crop, 20 + index))
        if index >= 17:
            placements.append((instance_crop, 400 - index))
        images.append(make_scene(*placements))

    ids = [sorted(result.ids.tolist()) for result in predict_video(load_model(model_name), images, 30, tmp_path)]

    assert ids[:17] == [[1]] * 17
    assert ids[23:40] == [[1, 2]] * 17  # Six frames are one detection interval.
    assert ids[41:] == [[2]] * 19


def test_repeated_timestamp_keeps_id_and_finite_points(face_crop, load_model):
    for result in predict_short_clip(lo.Stream(load_model("face-mesh-v1")), face_crop, 50):
        assert result.ids.tolist() == [1]
        assert np.isfinite(result.points).all()


def test_earlier_timestamp_resets_stream(face_crop, load_model):
    stream = lo.Stream(load_model("face-mesh-v1"))
    first_results = predict_short_clip(stream, face_crop, 50)

    for result in predict_short_clip(stream, face_crop, 400):
        assert result.ids.tolist() == [1]
        assert np.isfinite(result.points).all()
    assert predict_short_clip(stream, face_crop, 50) == first_results


@pytest.mark.parametrize("time", [math.nan, math.inf])
def test_call_rejects_non_finite_time(time, face_crop, load_model):
    with pytest.raises(lo.UsageError, match=f"time must be a finite number of seconds, got {time}"):
        lo.Stream(load_model("blazeface-full"))(face_crop, time, color="rgb")


def test_results_do_not_depend_on_previous_video(hand_video_paths, separate_hand_results, load_model):
    results = [result for _, result in lo.watch(hand_video_paths, load_model("hands-full"))]
    assert results[65:115] == separate_hand_results[1]  # The first video has 65 frames.


@pytest.mark.parametrize("cpu_count", [1, 4])
def test_results_do_not_depend_on_cpu_count_or_concurrent_streams(
    cpu_count, hand_video_paths, separate_hand_results, load_model, monkeypatch
):
    monkeypatch.setattr(concurrency, "get_cpu_count", lambda: cpu_count)
    iterators = [lo.watch(path, load_model("hands-full")) for path in hand_video_paths]
    interleaved_results = [[] for _ in iterators]
    for _ in range(50):
        for iterator, results in zip(iterators, interleaved_results, strict=True):
            _, result = next(iterator)
            results.append(result)
    for iterator in iterators:
        iterator.close()

    assert interleaved_results == separate_hand_results


@pytest.mark.parametrize("model_name", WORKER_METHODS)
def test_breaking_out_of_loop_stops_threads(model_name, face_video_path, load_model):
    for frame, _ in lo.watch(face_video_path, load_model(model_name)):
        if frame.index == 2:
            assert get_library_threads()
            break
    assert not get_library_threads()


@pytest.mark.parametrize(("model_name", "method_name"), WORKER_METHODS.items())
def test_worker_exception_propagates_and_stops_threads(
    model_name, method_name, face_video_path, load_model, monkeypatch
):
    def raise_error(*arguments):
        raise ZeroDivisionError

    model = load_model(model_name)
    monkeypatch.setattr(type(model.predictor), method_name, raise_error)
    with pytest.raises(ZeroDivisionError):
        list(lo.watch(face_video_path, model))
    assert not get_library_threads()


def test_reader_exception_propagates(face_video_path, load_model, monkeypatch):
    def read_one_frame_and_fail(*arguments):
        yield next(read_video(*arguments))
        raise ZeroDivisionError

    monkeypatch.setattr("lookonce.media.video_sources.read_video", read_one_frame_and_fail)
    with pytest.raises(ZeroDivisionError):
        list(lo.watch(face_video_path, load_model("face-mesh-v1")))
