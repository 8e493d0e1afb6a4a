"""Live sources, which do not wait for their reader: only the latest frame is kept."""

import itertools
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial

import cv2

from lookonce.errors import SourceError
from lookonce.structures.frame import Frame

#: On Windows, Ctrl-C cannot interrupt a wait that has no timeout.
_POLL_INTERVAL_SECONDS = 0.2

#: Yields the frames of a live source. It should return soon after the event is set.
type FrameReader = Callable[[threading.Event], Generator[Frame]]


def iterate_latest_frames(read_frames: FrameReader, frame_stride: int = 1) -> Generator[Frame]:
    """Run `read_frames` in a thread, and yield its latest frame each time that one is requested.

    Args:
        read_frames: The reader. An exception from it is raised here, after the last frame.
        frame_stride: Only frames whose index is a multiple of this are yielded.

    Yields:
        Frames with `live` set. `dropped` and `gap` cover everything since the previously yielded frame.
    """
    stop_event = threading.Event()
    buffer = _LatestFrameBuffer()
    thread = threading.Thread(
        target=_fill_buffer, args=(buffer, read_frames, frame_stride, stop_event), name="lookonce-live", daemon=True
    )
    thread.start()
    try:
        while (frame := buffer.take_frame()) is not None:
            yield frame
    finally:
        stop_event.set()
        thread.join()


def read_camera(camera_index: int, name: str, frame_stride: int) -> Generator[Frame]:
    """Yield the latest frames of a local camera.

    The camera is opened in the caller's thread, because macOS can ask for permission only from the main thread.

    Raises:
        SourceError: The camera cannot be opened, or stops delivering frames.
    """
    # OpenCV would print an error for each backend that lacks the camera.
    log_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    capture = cv2.VideoCapture(camera_index)
    cv2.utils.logging.setLogLevel(log_level)
    try:
        if not capture.isOpened():
            raise SourceError(f"{name}: it cannot be opened. Check that it is connected, permitted and not in use.")
        yield from iterate_latest_frames(partial(_capture_frames, capture, name), frame_stride)
    finally:
        capture.release()


class _LatestFrameBuffer:
    """Passes frames from one thread to another. A new frame replaces one that has not been taken."""

    def __init__(self) -> None:
        self._condition = threading.Condition()
        self._frame: Frame | None = None
        self._is_closed = False
        self._error: BaseException | None = None

    def put_frame(self, frame: Frame, gap_seconds: float) -> None:
        with self._condition:
            dropped_count = 0
            if self._frame is not None:
                dropped_count = self._frame.dropped + 1
                gap_seconds += self._frame.gap
            self._frame = replace(frame, live=True, dropped=dropped_count, gap=gap_seconds)
            self._condition.notify()

    def take_frame(self) -> Frame | None:
        """Wait for a frame. Once the buffer is closed and empty, raise the writer's error or return None."""
        with self._condition:
            while self._frame is None and not self._is_closed:
                self._condition.wait(_POLL_INTERVAL_SECONDS)
            frame = self._frame
            self._frame = None
            if frame is None and self._error is not None:
                raise self._error
            return frame

    def close(self, error: BaseException | None = None) -> None:
        with self._condition:
            self._is_closed = True
            self._error = error
            self._condition.notify()


def _fill_buffer(
    buffer: _LatestFrameBuffer, read_frames: FrameReader, frame_stride: int, stop_event: threading.Event
) -> None:
    gap_seconds = 0.0
    try:
        with closing(read_frames(stop_event)) as frames:
            for frame in frames:
                if stop_event.is_set():
                    break
                gap_seconds += frame.gap
                if frame.index % frame_stride == 0:
                    buffer.put_frame(frame, gap_seconds)
                    gap_seconds = 0.0
    except BaseException as error:  # It is raised again in the consumer's thread.
        buffer.close(error)
    else:
        buffer.close()


def _capture_frames(capture: cv2.VideoCapture, name: str, _stop_event: threading.Event) -> Generator[Frame]:
    start_time = None
    for index in itertools.count():
        has_frame, bgr_image = capture.read()
        if not has_frame:
            raise SourceError(f"{name}: it stopped after {index} frames")
        capture_time = time.perf_counter()  # On Windows, monotonic() has a resolution of 16 ms.
        if start_time is None:
            start_time = capture_time
        image = cv2.cvtColor(bgr_image, cv2.COLOR_BGR2RGB)
        yield Frame(name, index, round(capture_time - start_time, 6), image)
