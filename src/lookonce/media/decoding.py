"""Conversion of FFmpeg's frames to upright RGB images with true timestamps, for files and network streams alike."""

import threading
from functools import partial

import av
import cv2
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from lookonce.errors import SourceError
from lookonce.geometry.arrays import ImageArray, ImageSource
from lookonce.media.color import tone_map_hdr
from lookonce.media.images import apply_exif_orientation, validate_image_size
from lookonce.media.yuv_frame import YuvFrame

DEFAULT_FRAME_RATE = 25
#: The EXIF orientation for the signs of the upper-left 2x2 block of a display matrix.
_ORIENTATION_BY_MATRIX_SIGNS: dict[tuple[int, ...], int] = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def select_video_stream(container: av.container.InputContainer) -> av.VideoStream:
    """Return the video stream that a player would show.

    Raises:
        SourceError: `container` has no decodable video, or its frames exceed the size limit.
    """
    stream = container.streams.best("video")
    # FFmpeg also reports an album's cover art, and any text file, as video.
    if (
        not isinstance(stream, av.VideoStream)
        or stream.disposition & av.stream.Disposition.attached_pic
        or container.format.name == "tty"
    ):
        raise SourceError("it contains no video")
    if stream.cctx is None:
        raise SourceError("FFmpeg has no decoder for its video")
    validate_image_size(stream.cctx.width or 1, stream.cctx.height or 1)
    return stream


class FrameConverter:
    """Converts the frames of one stream as a player does: square pixels, upright, and HDR tone-mapped."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._rgb_reformatter = VideoReformatter()
        self._bit_depth_reformatter = VideoReformatter()
        self._reformatter_lock = threading.Lock()  # Any thread can convert a YuvFrame.
        self._frame_size = (stream.cctx.width, stream.cctx.height)
        self._sample_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        self._orientation: int | None = None

    def convert_frame(self, frame: av.VideoFrame) -> ImageArray:
        """Return `frame` as a (height, width, 3) RGB array."""
        display_width, orientation = self._update_geometry(frame)
        return self._convert_to_rgb(frame, display_width, orientation)

    def convert_frame_lazily(self, frame: av.VideoFrame) -> ImageSource:
        """Like `convert_frame`, but keep a large frame in YUV until all of its pixels are needed."""
        display_width, orientation = self._update_geometry(frame)
        convert_to_rgb = partial(self._convert_to_rgb, frame, display_width, orientation)
        if display_width == frame.width and YuvFrame.supports_frame(frame, orientation):
            return YuvFrame(frame, orientation, convert_to_rgb)
        return convert_to_rgb()

    def _update_geometry(self, frame: av.VideoFrame) -> tuple[int, int]:
        """Return the width of `frame` in square pixels, and its EXIF orientation."""
        if self._orientation is None:
            self._orientation = _read_orientation(frame)
        if (frame.width, frame.height) != self._frame_size:  # Broadcasts change size and aspect ratio together.
            self._frame_size = (frame.width, frame.height)
            self._sample_aspect_ratio = float(self._stream.cctx.sample_aspect_ratio or 1)
        display_width = max(1, round(frame.width * self._sample_aspect_ratio))
        validate_image_size(display_width, frame.height)
        return display_width, self._orientation

    def _convert_to_rgb(self, frame: av.VideoFrame, display_width: int, orientation: int) -> ImageArray:
        # swscale's legacy code has a fast path for 4:2:0 only. Its new code is five times faster on 4:4:4.
        interpolation = None
        if frame.format.name.startswith(("yuv444", "yuvj444")):
            interpolation = Interpolation.BILINEAR | Interpolation.UNSTABLE
        with self._reformatter_lock:
            yuv_frame = frame
            if frame.format.name == "yuv420p10le":  # Phones record 10 bits. Converting through 8 takes half the time.
                yuv_frame = self._bit_depth_reformatter.reformat(frame, format="yuv420p", threads=1)
            rgb_frame = self._rgb_reformatter.reformat(
                yuv_frame, format="rgb24", interpolation=interpolation, threads=1
            )
        image: ImageArray = rgb_frame.to_ndarray()
        if image.strides[0] < 0:  # The rows are stored bottom-up.
            image = np.ascontiguousarray(image)
        image = tone_map_hdr(image, frame.color_trc)
        if display_width != frame.width:
            image = cv2.resize(image, (display_width, frame.height), interpolation=cv2.INTER_LINEAR)
        return apply_exif_orientation(image, orientation)


def _read_orientation(frame: av.VideoFrame) -> int:
    display_matrix = frame.side_data.get("DISPLAYMATRIX")
    if display_matrix is None:
        return 1
    rotation = np.frombuffer(bytes(display_matrix), np.int32)[[0, 1, 3, 4]]
    scale = max(int(np.abs(rotation).max()), 1)
    signs = np.round(rotation / scale).astype(int)
    return _ORIENTATION_BY_MATRIX_SIGNS.get(tuple(signs.tolist()), 1)


class FrameClock:
    """Counts seconds from a stream's first frame. Over missing or decreasing timestamps, it runs at the frame rate.

    Attributes:
        frame_duration: The display duration of the latest frame, in seconds.
    """

    def __init__(self, stream: av.VideoStream) -> None:
        self._time_base = float(stream.time_base or 0)
        self._default_duration = 1 / float(stream.guessed_rate or stream.average_rate or DEFAULT_FRAME_RATE)
        # AVI has no presentation timestamps. With reordered frames, FFmpeg's estimates are worse than the DTS.
        self._uses_dts = stream.container.format.name == "avi" and stream.cctx.has_b_frames
        self._origin: float | None = None
        self._previous_time: float | None = None
        self.frame_duration = self._default_duration

    def advance_to_frame(self, frame: av.VideoFrame) -> float:
        """Return the time of `frame`, in seconds. Call this once for each frame, in order."""
        time = self._compute_time(frame.dts if self._uses_dts else frame.best_effort_timestamp)
        if self._uses_dts and self._previous_time is not None:
            self.frame_duration = (time - self._previous_time) or self.frame_duration
        else:
            self.frame_duration = ((frame.duration or 0) * self._time_base) or self._default_duration
        self._previous_time = time
        return round(time, 6)

    def _compute_time(self, timestamp: int | None) -> float:
        expected_time = 0.0 if self._previous_time is None else self._previous_time + self.frame_duration
        if timestamp is None:
            return expected_time
        stream_time = timestamp * self._time_base
        if self._origin is None or stream_time - self._origin < (self._previous_time or 0.0) - 1e-6:
            self._origin = stream_time - expected_time
            return expected_time
        return stream_time - self._origin
