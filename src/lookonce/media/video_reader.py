"""Reading of video files, with an error for a file that is damaged or ends early."""

import re
from collections.abc import Callable, Generator, Iterator
from pathlib import Path

import av

from lookonce.errors import SourceError
from lookonce.geometry.arrays import ImageSource
from lookonce.media.decoding import FrameClock, FrameConverter, select_video_stream
from lookonce.media.images import diagnose_unreadable_file
from lookonce.media.truncation import TruncationDetector
from lookonce.structures.frame import Frame
from lookonce.system.resources import get_cpu_count

#: Threads double the CPU cost of decoding. That pays only for frames so large that decoding would delay inference.
_MAX_SINGLE_THREADED_PIXELS = 1_000_000
#: Each decoder thread holds its own frames.
_MAX_DECODER_THREADS = 4
_MATROSKA_DURATION = re.compile(r"(?P<hours>\d+):(?P<minutes>\d+):(?P<seconds>[\d.]+)")


def open_video_file(path: Path) -> av.container.InputContainer:
    """Open a local video file.

    Raises:
        SourceError: FFmpeg cannot open the file. The message has the cause, but not `path`.
    """
    try:
        # An absolute path cannot be mistaken for a URL, and FFmpeg lets a local playlist open only local files.
        return av.open(str(path.absolute()))
    except OSError as error:
        raise SourceError(error.strerror) from error
    except av.FFmpegError as error:
        raise SourceError(diagnose_unreadable_file(path, "a video that FFmpeg reads, or its end is missing")) from error


def read_video(
    path: Path, name: str, frame_stride: int = 1, frame_filter: Callable[[int], bool] | None = None
) -> Generator[Frame]:
    """Yield the frames of a local video file.

    Args:
        path: The file.
        name: The `source` of each frame.
        frame_stride: Only frames whose index is a multiple of this are yielded.
        frame_filter: Called with the index of each such frame, in order. A frame that it rejects is not converted.

    Raises:
        SourceError: The file cannot be opened or, after all of its readable frames, it is damaged or ends early.
    """
    try:
        with open_video_file(path) as container:
            yield from decode_frames(container, name, path, frame_stride, frame_filter)
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from error


def estimate_frame_count(path: Path) -> int | None:
    """Return the approximate frame count of a file from its header, or None if it is unknown or unreadable."""
    try:
        with open_video_file(path) as container:
            stream = select_video_stream(container)
            duration_seconds = (container.duration or 0) / av.time_base
            return stream.frames or round(duration_seconds * float(stream.guessed_rate or 0)) or None
    except SourceError:
        return None


def get_video_duration(stream: av.VideoStream) -> float:
    """Return the duration that the header declares for `stream`, in seconds, or 0 if it declares none."""
    time_base = float(stream.time_base)
    if tag := _MATROSKA_DURATION.fullmatch(stream.metadata.get("DURATION", "")):
        end_time = int(tag["hours"]) * 3600 + int(tag["minutes"]) * 60 + float(tag["seconds"])
        return end_time - (stream.start_time or 0) * time_base
    return (stream.duration or 0) * time_base


def decode_frames(
    container: av.container.InputContainer,
    name: str,
    path: Path | None,
    frame_stride: int,
    frame_filter: Callable[[int], bool] | None = None,
) -> Iterator[Frame]:
    """Yield every decodable frame of an open file, and then raise `SourceError` if any frame was lost.

    `path` is None for a remote file. See `read_video` for the other arguments.
    """
    stream = select_video_stream(container)
    is_large = stream.cctx.width * stream.cctx.height > _MAX_SINGLE_THREADED_PIXELS
    stream.cctx.thread_type = "AUTO" if is_large else "NONE"
    stream.cctx.thread_count = min(get_cpu_count(), _MAX_DECODER_THREADS)
    converter = FrameConverter(stream)
    clock = FrameClock(stream)
    truncation_detector = TruncationDetector(container, stream, path)
    frame_path = None if path is None else str(path)
    frame_count = 0
    frame_time = 0.0
    first_damage_time = None
    for packet in truncation_detector.read_packets():
        try:
            decoded_frames = stream.decode(packet)
        except av.FFmpegError:
            if first_damage_time is None:
                first_damage_time = frame_time
            continue
        for decoded_frame in decoded_frames:
            frame_time = clock.advance_to_frame(decoded_frame)
            if decoded_frame.is_corrupt and first_damage_time is None:
                first_damage_time = frame_time
            if frame_count % frame_stride == 0 and (frame_filter is None or frame_filter(frame_count)):
                image = _convert_frame(converter, decoded_frame, frame_count)
                duration = clock.frame_duration * frame_stride
                yield Frame(name, frame_count, frame_time, image, frame_path, duration)  # type: ignore[arg-type]
            frame_count += 1

    if not frame_count and path is None:
        raise SourceError("no frame could be read. If its index is at its end, the server must allow range requests.")
    if evidence := truncation_detector.describe_truncation():
        raise SourceError(f"it ended early, after {frame_count} frames ({frame_time:.2f} s): {evidence}")
    if not frame_count:
        raise SourceError("none of its frames can be decoded")
    if first_damage_time is not None:
        raise SourceError(
            f"it is damaged near {first_damage_time:.2f} s, so frames are corrupt or missing; {frame_count} were read"
        )


def _convert_frame(converter: FrameConverter, frame: av.VideoFrame, index: int) -> ImageSource:
    try:
        return converter.convert_frame_lazily(frame)
    except av.FFmpegError as error:
        raise SourceError(f"frame {index} cannot be converted to RGB ({error.strerror})") from error
