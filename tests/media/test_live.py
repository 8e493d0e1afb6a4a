"""Local cameras, with a fake in place of OpenCV's capture."""

import threading
import time
from itertools import islice

import cv2
import pytest

import lookonce as lo
from lookonce.media.live import read_camera
from tests.support.media import load_photo


class FakeCapture:
    def __init__(self, frame_count, error):
        self.remaining_count = frame_count
        self.error = error
        self.is_released = False
        self.bgr_image = load_photo(width=256)[..., ::-1].copy()

    def isOpened(self):
        return True

    def read(self):
        time.sleep(0.005)
        self.remaining_count -= 1
        if self.remaining_count < 0 and self.error:
            raise self.error
        return self.remaining_count >= 0, self.bgr_image

    def release(self):
        self.is_released = True


@pytest.fixture
def connect_camera(monkeypatch):
    def connect_camera(frame_count=10_000, error=None):
        capture = FakeCapture(frame_count, error)
        monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
        return capture

    return connect_camera


def test_slow_consumer_gets_latest_frames_and_dropped_count(connect_camera, load_model):
    capture = connect_camera()
    frames = []
    for frame, result in islice(lo.watch(0, load_model("face-mesh-v1")), 8):
        assert result.ids.tolist() == [1]
        assert frame.live
        assert frame.source == "camera 0"
        frames.append(frame)
        time.sleep(0.05)
    dropped_count = sum(frame.dropped for frame in frames)
    assert dropped_count > 0
    assert dropped_count == frames[-1].index + 1 - len(frames)
    assert capture.is_released


def test_reader_thread_error_reaches_caller(connect_camera, load_model):
    connect_camera(3, ZeroDivisionError())
    with pytest.raises(ZeroDivisionError):
        list(lo.watch(0, load_model("blazeface-full")))


def test_missing_camera_raises(load_model):
    with pytest.raises(lo.SourceError, match="camera 77: it cannot be opened"):
        list(lo.watch(77, load_model("blazeface-full")))


def test_disconnected_camera_raises(connect_camera, load_model):
    connect_camera(3)
    with pytest.raises(lo.SourceError, match="stopped after 3 frames"):
        list(lo.watch(0, load_model("blazeface-full")))


def test_camera_is_opened_in_calling_thread(monkeypatch):
    """macOS asks for camera permission only from the main thread."""
    opening_threads = []
    closed_capture = cv2.VideoCapture()

    def open_capture(_index):
        opening_threads.append(threading.current_thread())
        return closed_capture

    monkeypatch.setattr(cv2, "VideoCapture", open_capture)
    with pytest.raises(lo.SourceError, match="cannot be opened"):
        next(read_camera(0, "camera 0", 1))
    assert opening_threads == [threading.main_thread()]
