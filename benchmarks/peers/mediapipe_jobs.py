"""Peer jobs for MediaPipe Tasks, with OpenCV for decoding. Creating a task is not timed."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

import cv2
import mediapipe as mp
import numpy as np
from mediapipe.tasks.python import BaseOptions, vision

#: The task class, options class, model file and options for each lookonce model name.
TASKS = {
    "hands": (vision.HandLandmarker, vision.HandLandmarkerOptions, "hand_landmarker.task", {"num_hands": 2}),
    "pose": (vision.PoseLandmarker, vision.PoseLandmarkerOptions, "pose_landmarker_full.task", {}),
    "face-mesh": (
        vision.FaceLandmarker,
        vision.FaceLandmarkerOptions,
        "face_landmarker.task",
        {"output_face_blendshapes": True, "output_facial_transformation_matrixes": True},
    ),
    "efficientdet-lite0": (
        vision.ObjectDetector,
        vision.ObjectDetectorOptions,
        "efficientdet_lite0.tflite",
        {"score_threshold": 0.25},
    ),
    "selfie": (vision.ImageSegmenter, vision.ImageSegmenterOptions, "selfie_segmenter.tflite", {}),
}
#: The equivalent of `people`: these tasks, run one after another on each image.
PEOPLE_TASKS = ("pose", "hands", "face-mesh")


def process_video(path, output_directory, model_name, realtime_seconds=None):
    """Run a model on a video, and record each frame's latency and points.

    With `realtime_seconds`, frames arrive at the video's frame rate, and only for that long.
    """
    results = []
    latencies = []
    with ExitStack() as stack:
        main_task, *other_tasks = _open_tasks(stack, model_name, "VIDEO")
        start_time = time.perf_counter()
        capture = cv2.VideoCapture(path)
        fps = capture.get(cv2.CAP_PROP_FPS)
        while True:
            has_frame, bgr = capture.read()
            index = len(results)
            if not has_frame or (realtime_seconds and index >= realtime_seconds * fps):
                break
            if realtime_seconds:
                time.sleep(max(0, start_time + index / fps - time.perf_counter()))
            arrival_time = time.perf_counter()
            height, width = bgr.shape[:2]
            image = _to_mediapipe_image(bgr)
            timestamp_ms = round(index * 1000 / fps)
            results.append(main_task.detect_for_video(image, timestamp_ms))
            for task in other_tasks:
                task.detect_for_video(image, timestamp_ms)
            latencies.append(time.perf_counter() - arrival_time)
        seconds = time.perf_counter() - start_time
    points = [_get_instance_points(result, width, height) for result in results]
    return {"seconds": seconds, "latencies": latencies, "points": points}


def process_images(source, output_directory, model_name):
    """Run a model on `source`, a directory or a list of paths."""
    paths = source if isinstance(source, list) else sorted(source.iterdir())
    with ExitStack() as stack:
        tasks = _open_tasks(stack, model_name, "IMAGE")
        start_time = time.perf_counter()
        images = (_to_mediapipe_image(cv2.imread(path)) for path in paths)
        results = [task.detect(image) for image in images for task in tasks]
        seconds = time.perf_counter() - start_time
    instance_count = sum(len(_get_instance_points(result, 1, 1)) for result in results)
    return {"seconds": seconds, "instance_count": instance_count}


def segment_selfies(image_directory, output_directory, *steps):
    """Segment each image. `steps` can add "cutout", which makes the background transparent, and then "save"."""
    with _create_task("selfie", "IMAGE") as task:
        start_time = time.perf_counter()
        for path in sorted(image_directory.iterdir()):
            bgr = cv2.imread(path)
            mask = task.segment(_to_mediapipe_image(bgr)).confidence_masks[0].numpy_view() > 0.5
            if "cutout" in steps:
                cutout = cv2.copyTo(cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA), mask.view(np.uint8))
            if "save" in steps:
                cv2.imwrite(output_directory / f"{path.stem}.png", cutout)
        return {"seconds": time.perf_counter() - start_time}


def _create_task(model_name, running_mode):
    task_class, options_class, filename, options = TASKS[model_name]
    base_options = BaseOptions(str(Path(os.environ["LOOKONCE_MODELS"], filename)))
    task_options = options_class(base_options, running_mode=vision.RunningMode[running_mode], **options)
    return task_class.create_from_options(task_options)


def _open_tasks(stack, model_name, running_mode):
    names = PEOPLE_TASKS if model_name == "people" else [model_name]
    return [stack.enter_context(_create_task(name, running_mode)) for name in names]


def _to_mediapipe_image(bgr):
    return mp.Image(mp.ImageFormat.SRGB, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))


def _get_instance_points(result, width, height):
    """Return the landmarks of each instance in pixels, or the two corners of each detection."""
    if hasattr(result, "detections"):
        boxes = [detection.bounding_box for detection in result.detections]
        return [[[box.origin_x, box.origin_y], [box.origin_x + box.width, box.origin_y + box.height]] for box in boxes]
    attribute = next(name for name in ("hand_landmarks", "pose_landmarks", "face_landmarks") if hasattr(result, name))
    return [[[point.x * width, point.y * height] for point in landmarks] for landmarks in getattr(result, attribute)]
