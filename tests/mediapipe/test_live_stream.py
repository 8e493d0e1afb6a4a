"""Tasks in `LIVE_STREAM` mode."""

import gc
import threading

import numpy as np
import pytest

from lookonce.mediapipe.tasks.vision import RunningMode
from tests.support.mediapipe_tasks import SAMPLE_RGB, create_task, make_image

TIMEOUT_SECONDS = 30


def create_live_task(class_name, callback):
    return create_task(class_name, running_mode=RunningMode.LIVE_STREAM, result_callback=callback)


def test_detect_async_does_not_block_and_keeps_only_the_newest_frame():
    calls = []
    may_return = threading.Event()

    def record_result(result, image, timestamp_ms):
        assert may_return.wait(TIMEOUT_SECONDS)
        calls.append((len(result.detections), image.width, timestamp_ms))

    with create_live_task("FaceDetector", record_result) as task:
        task.detect_async(make_image(np.zeros_like(SAMPLE_RGB)), 0)
        for timestamp_ms in range(1, 5):
            task.detect_async(make_image(), timestamp_ms)
        assert not calls
        may_return.set()
    width = SAMPLE_RGB.shape[1]
    assert calls == [(0, width, 0), (1, width, 4)]


def test_close_raises_exception_from_callback():
    task = create_live_task("ImageSegmenter", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError), task:
        task.segment_async(make_image(), 0)


def test_unclosed_task_delivers_its_result_and_leaves_no_thread():
    calls = []
    task = create_live_task("FaceDetector", lambda *arguments: calls.append(arguments))
    task.detect_async(make_image(), 0)
    del task
    gc.collect()
    for thread in threading.enumerate():
        if thread.name.startswith("lookonce"):
            thread.join(TIMEOUT_SECONDS)
            assert not thread.is_alive()
    assert len(calls) == 1
