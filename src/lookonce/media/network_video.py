"""Video from a URL: a file on a server, or a live stream that is reopened when its connection is lost."""

import errno
import logging
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from typing import cast

import av
import av.logging

from lookonce.errors import SourceError
from lookonce.media.connection import VideoConnector
from lookonce.media.decoding import FrameClock, FrameConverter, select_video_stream
from lookonce.media.live import iterate_latest_frames
from lookonce.media.video_reader import decode_frames
from lookonce.structures.frame import Frame
from lookonce.system.resources import get_cpu_count

#: A stream that has delivered no frame for this long is not reopened again.
RECONNECT_TIMEOUT_SECONDS = 10.0

_RECONNECT_INTERVAL_SECONDS = 0.25
_MAX_DECODER_THREADS = 8
#: These formats have no timestamps. FFmpeg would assume 25 frames per second, so the arrival time is used.
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
#: These formats arrive in bursts of several seconds, which are played at their own frame rate.
_SEGMENTED_FORMATS = ("hls", "dash")
_MAX_PACING_DELAY_SECONDS = 1.0
#: The demuxers for still images, such as jpeg_pipe, have this suffix.
_IMAGE_FORMAT_SUFFIX = "_pipe"
#: A pause on an open connection is a gap if it lasts this long, and this many times the previous frame interval.
_MIN_STALL_SECONDS = 2.0
_MIN_STALL_INTERVALS = 5
#: Video that arrives at this multiple of its playback speed is a file, and would restart if it were reopened.
_MIN_FILE_SPEED = 4
_JPEG_END_MARKER = b"\xff\xd9"

logger = logging.getLogger("lookonce")


def open_network_video(url: str, name: str, frame_stride: int) -> tuple[Generator[Frame], bool]:
    """Connect to `url`.

    Args:
        url: Any URL that FFmpeg supports.
        name: The source name for frames and messages, which never contain `url`.
        frame_stride: Only frames whose index is a multiple of this are yielded.

    Returns:
        The frames, and whether the URL is a live stream. The generator raises `SourceError` after its last frame if
        a file ends early, or if a stream stops without announcing its end and cannot be reopened.

    Raises:
        SourceError: The URL cannot be opened.
    """
    connector = VideoConnector(url)
    try:
        container = connector.open_container()
    except BaseException as error:
        connector.close()
        if isinstance(error, SourceError):
            raise SourceError(f"{name}: {error}") from None
        raise
    if connector.is_file(container):
        frames = _read_remote_file(connector, container, name, frame_stride)
        return _manage_connection(frames, connector, name), False

    def read_frames(stop_event: threading.Event) -> Generator[Frame]:
        reader = _ReconnectingReader(connector, name, stop_event)
        return _manage_connection(reader.read_frames(container), connector, name)

    return iterate_latest_frames(read_frames, frame_stride), True


def _manage_connection(frames: Generator[Frame], connector: VideoConnector, name: str) -> Generator[Frame]:
    """Yield `frames`, discarding FFmpeg's log, which contains URLs. Prefix errors with `name`, and close everything."""
    try:
        while True:
            with av.logging.Capture():  # Only around `next`: the log of the consumer's own calls is not affected.
                frame = next(frames, None)
            if frame is None:
                return
            yield frame
    except SourceError as error:
        raise SourceError(f"{name}: {error}") from None
    finally:
        with closing(connector), av.logging.Capture():
            frames.close()


def _read_remote_file(
    connector: VideoConnector, container: av.container.InputContainer, name: str, frame_stride: int
) -> Generator[Frame]:
    loader = connector.hls_loader
    try:
        with container:
            yield from decode_frames(container, name, None, frame_stride)
    except SourceError:
        if loader is None or not loader.segment_error:  # Otherwise the missing segment is the cause.
            raise
    if loader is not None and loader.segment_error:
        raise SourceError(f"frames are missing, because a segment cannot be loaded ({loader.segment_error})")


class _ReconnectingReader:
    """Joins the frames of successive connections into one sequence, with continuous indices and times."""

    def __init__(self, connector: VideoConnector, name: str, stop_event: threading.Event) -> None:
        self._connector = connector
        self._name = name
        self._stop_event = stop_event
        self._frame_count = 0
        self._last_frame_time = 0.0
        self._last_arrival_time = time.perf_counter()
        self._disconnect_cause = ""

    def read_frames(self, first_container: av.container.InputContainer) -> Generator[Frame]:
        container: av.container.InputContainer | None = first_container
        while container is not None:
            with container:
                has_ended = yield from self._read_connection(container)
            container = None if has_ended else self._reconnect()

    def _read_connection(self, container: av.container.InputContainer) -> Generator[Frame, None, bool]:
        """Yield the frames of one connection, and return whether the stream has reached its proper end."""
        start_time = time.perf_counter()
        previous_time: float | None = None  # From the start of this connection.
        previous_interval = 0.0
        time_offset = 0.0
        error_cause = None
        try:
            for frame in _decode_live_frames(container, self._name, self._stop_event):
                assert frame.time is not None
                silence_seconds = time.perf_counter() - self._last_arrival_time
                if previous_time is None:
                    gap_seconds = silence_seconds if self._frame_count else 0.0
                    time_offset = self._last_frame_time + gap_seconds - frame.time
                else:
                    interval = frame.time - previous_time
                    gap_seconds = interval if _is_stall(min(interval, silence_seconds), previous_interval) else 0.0
                    previous_interval = interval
                previous_time = frame.time
                yield self._append_frame(frame, time_offset + frame.time, gap_seconds)
        except av.FFmpegError as error:
            error_cause = self._connector.describe_error(error)
        except TimeoutError as error:
            error_cause = str(error)

        loader = self._connector.hls_loader
        if loader is not None:
            self._disconnect_cause = loader.last_error or error_cause or "the playlist is no longer updated"
            return loader.has_ended
        is_single_image = self._frame_count == 1 and container.format.name.endswith(_IMAGE_FORMAT_SUFFIX)
        if is_single_image and not error_cause:  # A camera's snapshot, sent without a Content-Length.
            return True
        self._disconnect_cause = error_cause or "the server closed the connection"
        # RTSP and RTMP servers can send a burst of buffered frames, and they state the duration of a file.
        can_be_file = not self._connector.scheme.startswith(("rtsp", "rtmp"))
        is_file = can_be_file and (previous_time or 0.0) > 1 + _MIN_FILE_SPEED * (time.perf_counter() - start_time)
        if is_file and error_cause:
            raise SourceError(f"it ended early, after {self._frame_count} frames ({error_cause})")
        return is_file

    def _append_frame(self, frame: Frame, frame_time: float, gap_seconds: float) -> Frame:
        if gap_seconds:
            logger.warning("%s was interrupted for %.1f s.", self._name, gap_seconds)
        self._last_frame_time = round(frame_time, 6)
        self._last_arrival_time = time.perf_counter()
        self._frame_count += 1
        return replace(frame, index=self._frame_count - 1, time=self._last_frame_time, gap=round(gap_seconds, 3))

    def _reconnect(self) -> av.container.InputContainer | None:
        """Return a new connection, or None if the consumer has stopped or the stream has ended in the meantime."""
        while not self._stop_event.wait(_RECONNECT_INTERVAL_SECONDS):
            if time.perf_counter() - self._last_arrival_time > RECONNECT_TIMEOUT_SECONDS:
                raise SourceError(
                    f"it stopped after {self._frame_count} frames ({self._disconnect_cause}), "
                    f"and did not resume within {RECONNECT_TIMEOUT_SECONDS:g} s"
                )
            try:
                container = self._connector.open_container()
            except SourceError:
                continue  # The final error reports how the last connection ended.
            loader = self._connector.hls_loader
            if loader is not None and loader.has_ended:  # FFmpeg would replay a finished playlist from its start.
                container.close()
                return None
            if container.streams.video:
                return container
            container.close()  # The audio can resume before the video does.
        return None


def _is_stall(pause_seconds: float, previous_interval: float) -> bool:
    """Return whether a pause is too long to be the frame interval of a slow camera."""
    return previous_interval > 0 and pause_seconds > max(_MIN_STALL_SECONDS, _MIN_STALL_INTERVALS * previous_interval)


def _decode_live_frames(
    container: av.container.InputContainer, name: str, stop_event: threading.Event
) -> Iterator[Frame]:
    """Yield the frames of one connection, with times from its start."""
    stream = select_video_stream(container)
    stream.cctx.thread_type = "SLICE"  # Each frame thread would add one frame of latency.
    stream.cctx.thread_count = min(get_cpu_count(), _MAX_DECODER_THREADS)
    converter = FrameConverter(stream)
    clock = FrameClock(stream)
    is_untimed = container.format.name in _UNTIMED_FORMATS
    is_segmented = container.format.name in _SEGMENTED_FORMATS
    start_time = time.perf_counter()
    # When a connection ends in mid-frame, FFmpeg delivers the fragment as a packet. So frames that could be
    # incomplete wait here until more data follows them. Segments are always loaded completely.
    pending_frames: list[Frame] = []
    for packet in _read_packets(container, stream):
        if stop_event.is_set():
            return
        if packet is not None:
            yield from pending_frames
            pending_frames.clear()
        try:
            decoded_frames = stream.decode(packet)
        except av.InvalidDataError:  # This is normal before the first key frame.
            continue
        for decoded_frame in decoded_frames:
            elapsed_seconds = time.perf_counter() - start_time
            frame_time = round(elapsed_seconds, 6) if is_untimed else clock.advance_to_frame(decoded_frame)
            if is_segmented:
                stop_event.wait(min(frame_time - elapsed_seconds, _MAX_PACING_DELAY_SECONDS))
            image = converter.convert_frame(decoded_frame)
            frame = Frame(name, time=frame_time, image=image, duration=clock.frame_duration)
            if pending_frames or (not is_segmented and _can_be_incomplete(packet, decoded_frame, stream.cctx.name)):
                pending_frames.append(frame)
            else:
                yield frame


def _read_packets(
    container: av.container.InputContainer, stream: av.VideoStream
) -> Iterator[av.Packet[av.VideoStream] | None]:
    """Yield the packets of `stream` until the connection closes, then None to drain the decoder.

    Raises:
        TimeoutError: The packets stop, even if audio continues.
    """
    timeout_seconds = container.read_timeout
    wait_start_time = time.perf_counter()
    try:
        for packet in container.demux():
            # After a read timeout, FFmpeg returns the partial packet instead of an error.
            if timeout_seconds is not None and time.perf_counter() - wait_start_time >= timeout_seconds:
                raise TimeoutError(f"timed out after {float(timeout_seconds):g} s")
            if packet.size and packet.stream_index == stream.index:
                yield cast("av.Packet[av.VideoStream]", packet)
                wait_start_time = time.perf_counter()
    except av.FFmpegError as error:
        if error.errno != errno.EIO:  # This is how FFmpeg reports the end of a response of unknown length.
            raise
    yield None


def _can_be_incomplete(packet: av.Packet[av.VideoStream] | None, frame: av.VideoFrame, codec_name: str) -> bool:
    if frame.is_corrupt or (packet is not None and packet.is_corrupt):
        return True
    if codec_name == "mjpeg" and packet is not None:
        return not bytes(packet).rstrip(b"\r\n\0").endswith(_JPEG_END_MARKER)
    return codec_name == "hevc"  # Its decoder does not report truncated data.
