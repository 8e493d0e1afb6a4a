"""The options and the image and video modes of `mp.tasks.vision`."""

from dataclasses import asdict

import numpy as np
import pytest

import lookonce as lo
import lookonce.mediapipe as mp
from lookonce.mediapipe.tasks import BaseOptions, vision
from lookonce.mediapipe.tasks.options import ClassifierOptions
from lookonce.models.detection.blaze import BlazeDetector
from tests.support.mediapipe_programs import create_program, flatten_result
from tests.support.mediapipe_tasks import SAMPLE_RGB, create_task, make_base_options, make_image
from tests.support.paths import SHARED_DIRECTORY


@pytest.mark.parametrize("name", ["PoseLandmarker mask", "ImageSegmenter"])
def test_rotated_image_gives_rotated_result(name):
    _, predict_upright = create_program(mp, name)
    upright = flatten_result(predict_upright(SAMPLE_RGB), SAMPLE_RGB)
    expected_masks = np.rot90(np.reshape(upright["masks"], (-1, 8, 8)), axes=(1, 2))
    head_and_shoulders = np.reshape(upright["points"], (-1, 2))[:13]
    expected_points = head_and_shoulders[:, ::-1] * (1, -1) + (0, 1)

    _, predict_rotated = create_program(mp, name, degrees=90)
    rotated = flatten_result(predict_rotated(np.rot90(SAMPLE_RGB)), SAMPLE_RGB)

    np.testing.assert_allclose(rotated["masks"], expected_masks.ravel(), atol=0.2)
    np.testing.assert_allclose(rotated["points"][:26], expected_points.ravel(), atol=0.02)


@pytest.mark.parametrize(("num_hands", "expected_call_counts"), [(2, {1}), (3, {3, 4})])
def test_video_mode_skips_the_detector_while_tracking(two_hands_rgb, num_hands, expected_call_counts, monkeypatch):
    calls = []
    detect = BlazeDetector.__call__

    def record_call(*arguments):
        calls.append(arguments)
        return detect(*arguments)

    monkeypatch.setattr(BlazeDetector, "__call__", record_call)
    with create_task("HandLandmarker", running_mode=vision.RunningMode.VIDEO, num_hands=num_hands) as task:
        for frame_index in range(14):
            assert len(task.detect_for_video(make_image(two_hands_rgb), frame_index).handedness) == 2
    assert len(calls) in expected_call_counts


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({"max_results": 2}, ["person", "tie"]),
        ({"max_results": 1, "category_denylist": ["person"]}, ["tie"]),
        ({"max_results": 2, "category_allowlist": ["dog", "unicorn"]}, ["dog", "dog"]),
    ],
)
def test_object_detector_applies_category_lists_and_max_results(options, expected_names, shared_data):
    image = mp.Image.create_from_file(shared_data / "stills/faces/portrait.jpg")
    detections = create_task("ObjectDetector", **options).detect(image).detections
    assert [detection.categories[0].category_name for detection in detections] == expected_names


@pytest.mark.parametrize("option_name", ["canned_gesture_classifier_options", "canned_gestures_classifier_options"])
@pytest.mark.parametrize(
    ("classifier_options", "expected_names"),
    [
        (ClassifierOptions(score_threshold=0.99), []),
        (ClassifierOptions(category_denylist=["Victory"]), ["None"]),
        (ClassifierOptions(category_allowlist=["Open_Palm"]), ["Open_Palm"]),
    ],
)
def test_gesture_recognizer_applies_classifier_options(option_name, classifier_options, expected_names, shared_data):
    image = mp.Image.create_from_file(shared_data / "stills/hands/victory.jpg")
    result = create_task("GestureRecognizer", **{option_name: classifier_options}).recognize(image)
    assert [category.category_name for (category,) in result.gestures] == expected_names


def test_model_from_buffer_equals_model_from_path():
    path = SHARED_DIRECTORY / "models/blaze_face_short_range.tflite"
    task = create_task("FaceDetector", base_options=BaseOptions(model_asset_buffer=path.read_bytes()))
    result = task.detect(make_image())
    assert asdict(result)["detections"]
    assert vision.FaceDetector.create_from_model_path(str(path)).detect(make_image()) == result


@pytest.mark.parametrize(
    ("class_name", "base_options", "message"),
    [
        ("FaceDetector", BaseOptions("x", delegate=BaseOptions.Delegate.GPU), "CPU only"),
        ("FaceDetector", BaseOptions("missing.tflite"), "Unable to open"),
        ("FaceDetector", BaseOptions(), "needs a model_asset_path"),
        ("FaceDetector", BaseOptions(model_asset_buffer=b"<html>"), "not a model"),
        ("FaceDetector", "face.tflite", "must be BaseOptions"),
        ("GestureRecognizer", make_base_options("hand_landmarker.task"), "gesture_recognizer"),
        ("PoseLandmarker", make_base_options("hand_landmarker.task"), "pose_landmarker"),
        ("ImageSegmenter", make_base_options("efficientdet_lite0.tflite"), "Inputs:"),
    ],
)
def test_create_rejects_invalid_base_options(class_name, base_options, message):
    with pytest.raises(lo.LookonceError, match=message):
        create_task(class_name, base_options=base_options)


@pytest.mark.parametrize(
    ("class_name", "options", "message"),
    [
        ("FaceDetector", {"running_mode": vision.RunningMode.LIVE_STREAM}, "must be provided"),
        ("FaceDetector", {"result_callback": print}, "should not be provided"),
        ("FaceDetector", {"min_detection_confidence": 50}, "from 0 to 1"),
        ("HandLandmarker", {"num_hands": 0}, "num_hands"),
        ("ObjectDetector", {"category_allowlist": ["dog"], "category_denylist": ["cat"]}, "exclusive"),
        ("ObjectDetector", {"category_allowlist": ["Dog"]}, "Did you mean 'dog'"),
        ("ObjectDetector", {"max_results": 0}, "max_results"),
        ("ObjectDetector", {"max_results": 2.5}, "max_results"),
        ("ObjectDetector", {"display_names_locale": "fr"}, "locale"),
        ("ImageSegmenter", {"output_confidence_masks": False}, "At least one"),
    ],
)
def test_create_rejects_invalid_options(class_name, options, message):
    with pytest.raises(lo.LookonceError, match=message):
        create_task(class_name, **options)


def test_create_rejects_wrong_options_class():
    with pytest.raises(lo.UsageError, match="needs a HandLandmarkerOptions"):
        vision.HandLandmarker.create_from_options(BaseOptions("hand_landmarker.task"))


@pytest.mark.parametrize(
    ("method_name", "arguments", "message"),
    [
        ("detect_for_video", (make_image(), 40), "monotonically"),
        ("detect", (make_image(),), "image mode"),
        ("detect_for_video", (SAMPLE_RGB, 50), "mp.Image"),
        ("detect_for_video", (make_image(), 50.5), "integer"),
        ("detect_for_video", (make_image(), 50, vision.ImageProcessingOptions(None, 45)), "multiple of 90"),
    ],
)
def test_invalid_call_raises_and_does_not_advance_the_timestamp(method_name, arguments, message):
    with create_task("FaceDetector", running_mode=vision.RunningMode.VIDEO) as task:
        task.detect_for_video(make_image(), 40)
        with pytest.raises((ValueError, TypeError), match=message):
            getattr(task, method_name)(*arguments)
        assert task.detect_for_video(make_image(), 41).detections


def test_closed_task_rejects_frames():
    task = create_task("FaceDetector", running_mode=vision.RunningMode.VIDEO)
    task.close()
    with pytest.raises(ValueError, match="not running"):
        task.detect_for_video(make_image(), 80)
