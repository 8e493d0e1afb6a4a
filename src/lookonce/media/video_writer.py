"""Writing of H.264 video that keeps the timing and the audio of its source."""

import math
from collections import deque
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc

from lookonce.geometry.affine import letterbox_image
from lookonce.geometry.arrays import ImageArray
from lookonce.media.audio import AudioCopier
from lookonce.structures.frame import Frame
from lookonce.system.resources import get_cpu_count

#: A millisecond, and a frame at any common rate including NTSC's, is an integer number of ticks.
_TICKS_PER_SECOND = 120_000
_TIME_BASE = Fraction(1, _TICKS_PER_SECOND)
#: Two frames of a file cannot have the same timestamp.
_MIN_FRAME_TICKS = _TICKS_PER_SECOND // 1000
#: A last frame that ends within this margin of the source's declared duration has reached the end of the source.
_END_TOLERANCE_TICKS = _TICKS_PER_SECOND // 20
_DEFAULT_FRAME_SECONDS = 1 / 30
_MAX_ENCODER_THREADS = 8
#: With CABAC and deblocking enabled, the fastest preset matches the quality of "veryfast" in a third of the time.
#: The lookahead queues two frames, so that drawing continues during encoding.
_X264_OPTIONS = {"preset": "ultrafast", "crf": "22", "x264-params": "cabac=1:deblock=0,0:sync-lookahead=2"}

#: The weights of red and blue in BT.709 luma.
_RED_WEIGHT = 0.2126
_BLUE_WEIGHT = 0.0722
#: The levels of limited-range video.
_LUMA_BLACK = 16
_LUMA_RANGE = 219
_CHROMA_CENTER = 128
_CHROMA_AMPLITUDE = 112


class VideoWriter:
    """Encodes RGB images to a video file. Call `finish` to complete the file, or `close` to abandon it.

    Args:
        path: The output file.
        container_format: The name of FFmpeg's muxer: "mp4", "mov" or "matroska".
        first_frame: The first frame of the source, which sets the frame rate and names the file with the audio.
        width: The frame width in pixels. An odd value is increased by one.
        height: The frame height in pixels. An odd value is increased by one.
    """

    def __init__(self, path: Path, container_format: str, first_frame: Frame, width: int, height: int) -> None:
        options = {} if container_format == "matroska" else {"movflags": "+faststart"}
        self._container = av.open(str(path.absolute()), "w", container_format, container_options=options)
        self._width = width + width % 2
        self._height = height + height % 2
        self._stream = self._add_video_stream(first_frame.duration or _DEFAULT_FRAME_SECONDS)
        self._converter = _RgbToYuvConverter(self._width, self._height)
        self._audio = AudioCopier(Path(first_frame.path) if first_frame.path else None, self._container)
        self._pending_packets: deque[av.Packet[av.VideoStream]] = deque()
        self._last_pts = -1
        self._end_pts = 0

    def write_frame(self, image: ImageArray, frame: Frame) -> None:
        """Encode a (height, width, 3) uint8 RGB `image` at the time of `frame`. Another size is letterboxed."""
        yuv_frame = self._converter.convert_image(self._fit_image(image))
        min_pts = self._last_pts + _MIN_FRAME_TICKS if self._last_pts >= 0 else 0
        self._last_pts = max(round((frame.time or 0) * _TICKS_PER_SECOND), min_pts)
        self._end_pts = self._last_pts + round((frame.duration or _DEFAULT_FRAME_SECONDS) * _TICKS_PER_SECOND)
        yuv_frame.pts = self._last_pts
        yuv_frame.time_base = _TIME_BASE
        self._pending_packets += self._stream.encode(yuv_frame)
        self._mux_all_but_last_packet()

    def finish(self) -> None:
        """Write the remaining video and audio, and close the file."""
        self._pending_packets += self._stream.encode(None)
        source_end_pts = round(self._audio.video_duration * _TICKS_PER_SECOND)
        has_reached_source_end = self._last_pts < source_end_pts <= self._end_pts + _END_TOLERANCE_TICKS
        self._mux_all_but_last_packet()
        if self._pending_packets:
            self._mux_oldest_packet(min(self._end_pts, source_end_pts) if has_reached_source_end else self._end_pts)
        if has_reached_source_end:  # The audio can outlast the video.
            self._audio.mux_until(math.inf)
        self.close()

    def close(self) -> None:
        """Close the file without writing the pending frames."""
        self._audio.close()
        self._container.close()

    def _add_video_stream(self, frame_seconds: float) -> av.VideoStream:
        frame_rate = Fraction(1 / frame_seconds).limit_denominator(1001)
        stream = self._container.add_stream("libx264", frame_rate, _X264_OPTIONS)
        assert isinstance(stream, av.VideoStream)
        stream.time_base = _TIME_BASE
        encoder = stream.cctx
        encoder.time_base = _TIME_BASE
        encoder.width = self._width
        encoder.height = self._height
        encoder.pix_fmt = "yuv420p"
        encoder.thread_type = "AUTO"
        encoder.thread_count = min(get_cpu_count(), _MAX_ENCODER_THREADS)
        encoder.colorspace = Colorspace.ITU709
        encoder.color_range = ColorRange.MPEG
        encoder.color_primaries = ColorPrimaries.BT709
        encoder.color_trc = ColorTrc.BT709
        encoder.max_b_frames = 0  # Reordered frames make players misjudge the duration of variable-rate video.
        return stream

    def _mux_all_but_last_packet(self) -> None:
        """A frame lasts until the next one, so the duration of the last packet is not known yet."""
        while len(self._pending_packets) > 1:
            self._mux_oldest_packet(self._pending_packets[1].pts or 0)

    def _mux_oldest_packet(self, end_pts: int) -> None:
        """Write one video packet that lasts until `end_pts`, and the audio up to the same time."""
        packet = self._pending_packets.popleft()
        packet.duration = end_pts - (packet.pts or 0)
        self._container.mux(packet)
        self._audio.mux_until(end_pts / _TICKS_PER_SECOND)

    def _fit_image(self, image: ImageArray) -> ImageArray:
        """Return `image` at the size of the video: with an odd edge repeated, or else scaled and centered."""
        height, width = image.shape[:2]
        border_mode = cv2.BORDER_REPLICATE
        if self._width - width not in (0, 1) or self._height - height not in (0, 1):
            scale = min(self._width / width, self._height / height)
            image, _ = letterbox_image(image, int(max(height, width) * scale))
            image = image[: self._height, : self._width]
            border_mode = cv2.BORDER_CONSTANT
        padding_x = self._width - image.shape[1]
        padding_y = self._height - image.shape[0]
        if not padding_x and not padding_y:
            return image
        top = padding_y // 2
        left = padding_x // 2
        return cv2.copyMakeBorder(image, top, padding_y - top, left, padding_x - left, border_mode)


class _RgbToYuvConverter:
    """Converts RGB to limited-range BT.709 4:2:0, in half the time that FFmpeg takes."""

    def __init__(self, width: int, height: int) -> None:
        self._rgb_planes = list(np.empty((3, height, width), np.uint8))
        self._yuv_buffer = np.empty((height * 3 // 2, width), np.uint8)
        self._luma = self._yuv_buffer[:height]
        self._chroma_planes = self._yuv_buffer[height:].reshape(2, height // 2, width // 2)
        self._chroma_size = (width // 2, height // 2)

    def convert_image(self, image: ImageArray) -> av.VideoFrame:
        """Return a frame whose buffer the next call overwrites."""
        red, green, blue = cv2.split(image, self._rgb_planes)
        luma = self._luma
        # addWeighted takes two inputs, so red and blue are mixed first.
        red_blue_weight = _RED_WEIGHT + _BLUE_WEIGHT
        cv2.addWeighted(red, _RED_WEIGHT / red_blue_weight, blue, _BLUE_WEIGHT / red_blue_weight, 0, luma)
        red_blue_gain = red_blue_weight * _LUMA_RANGE / 255
        green_gain = (1 - _RED_WEIGHT - _BLUE_WEIGHT) * _LUMA_RANGE / 255
        cv2.addWeighted(luma, red_blue_gain, green, green_gain, _LUMA_BLACK, luma)

        subsampled_luma = cv2.resize(luma, self._chroma_size, interpolation=cv2.INTER_AREA)
        for chroma, channel, weight in zip(self._chroma_planes, (blue, red), (_BLUE_WEIGHT, _RED_WEIGHT), strict=True):
            gain = _CHROMA_AMPLITUDE / (1 - weight)
            offset = _CHROMA_CENTER + _LUMA_BLACK * gain / _LUMA_RANGE
            cv2.resize(channel, self._chroma_size, chroma, interpolation=cv2.INTER_AREA)
            cv2.addWeighted(chroma, gain / 255, subsampled_luma, -gain / _LUMA_RANGE, offset, chroma)
        return av.VideoFrame.from_numpy_buffer(self._yuv_buffer, format="yuv420p")
