"""Detection of truncated video files. FFmpeg notices many of them, but reports that only in its log."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

import av

from lookonce.media.decoding import DEFAULT_FRAME_RATE

_HEADER_BYTES = 4096
_GIF_TRAILER = b"\0;"
_GIF_TRAILER_SEARCH_BYTES = 64
#: The first half of the GUID of ASF's File Properties object, and the offset of the file size in that object.
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf11")
_ASF_FILE_SIZE_OFFSET = 40
#: The ID of Matroska's Segment element, and the marker of a 7-byte size, which every muxer uses for it.
_MATROSKA_SEGMENT = bytes.fromhex("1853806701")
_MATROSKA_SIZE_BYTES = 7
_CHUNK_HEADER_BYTES = 8
#: An AVI header that was never finalized has at least this frame count.
_UNSET_AVI_FRAME_COUNT = 2**30
_FORMATS_WITH_DECLARED_DURATION = ("avi", "matroska", "flv", "mxf")


class TruncationDetector:
    """Demuxes a video stream, and compares its packets with what the container's header declares.

    Args:
        container: The open container.
        stream: Its video stream.
        path: The local file, if there is one.
    """

    def __init__(self, container: av.container.InputContainer, stream: av.VideoStream, path: Path | None) -> None:
        self._container = container
        self._stream = stream
        self._path = path
        self._end_time = 0.0  # Of any stream, since the audio can outlast the video.
        self._packet_count = 0
        self._demux_error: str | None = None

    def read_packets(self) -> Iterator[av.Packet[av.VideoStream] | None]:
        """Yield the packets of the video stream, then None to drain the decoder."""
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                timestamp = packet.dts if packet.pts is None else packet.pts
                if timestamp is not None and packet.time_base:
                    packet_end_time = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                    self._end_time = max(self._end_time, packet_end_time)
                if packet.stream_index == self._stream.index:
                    self._packet_count += 1
                    self._demux_error = "its last frame is incomplete" if packet.is_corrupt else None
                    yield cast("av.Packet[av.VideoStream]", packet)
        except av.FFmpegError as error:
            self._demux_error = error.strerror or "it could not be read further"
        yield None

    def describe_truncation(self) -> str | None:
        """After the last packet, return the evidence that the file is truncated, or None if there is none."""
        format_name = self._container.format.name
        if self._path and (evidence := _describe_missing_bytes(self._path, format_name)):
            return evidence
        if format_name.startswith("mov"):  # Its index lists exactly the packets that its edit list needs.
            indexed_count = len(self._stream.index_entries)
            if self._packet_count < indexed_count:
                return f"its index lists {indexed_count} frames"
        elif self._packet_count >= self._stream.frames > 0:
            return self._demux_error
        if format_name.startswith(_FORMATS_WITH_DECLARED_DURATION):
            declared_duration = self._get_declared_duration()
            frame_rate = float(self._stream.average_rate or self._stream.guessed_rate or DEFAULT_FRAME_RATE)
            tolerance_seconds = 0.05 + 1.5 / frame_rate  # The duration of the last frame is often unknown.
            if self._end_time < declared_duration - tolerance_seconds:
                return f"its header declares {declared_duration:.2f} s"
        return self._demux_error

    def _get_declared_duration(self) -> float:
        if self._container.format.name != "avi":
            return (self._container.duration or 0) / av.time_base
        if self._stream.frames >= _UNSET_AVI_FRAME_COUNT:
            return 0.0
        # AVI's frame count includes repeated frames that are not stored.
        return self._stream.frames * float(self._stream.time_base or 0)


def _describe_missing_bytes(path: Path, format_name: str) -> str | None:
    """Compare the size of a file with its own structure. `format_name` is the name of FFmpeg's demuxer."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        file_size = file.seek(0, os.SEEK_END)
        if format_name == "gif":
            file.seek(max(0, file_size - _GIF_TRAILER_SEARCH_BYTES))
            return None if _GIF_TRAILER in file.read() else "it has no trailer"
        declared_size = _read_declared_size(file, format_name, file_size)
    if file_size < declared_size:
        return f"its header declares {declared_size:,} bytes, and it has {file_size:,}"
    return None


def _read_declared_size(file: BinaryIO, format_name: str, file_size: int) -> int:
    """Return the minimum size of the complete file, or 0 if its format does not declare one."""
    if format_name.startswith("mov"):
        return _find_mp4_media_end(file, file_size)
    file.seek(0)
    header = file.read(_HEADER_BYTES)
    if format_name == "avi":
        riff_size = int.from_bytes(header[4:8], "little")
        return _CHUNK_HEADER_BYTES + _ignore_unset_size(riff_size, byte_count=4)
    if format_name == "asf" and (object_offset := header.find(_ASF_FILE_PROPERTIES)) > 0:
        size_offset = object_offset + _ASF_FILE_SIZE_OFFSET
        return int.from_bytes(header[size_offset : size_offset + 8], "little")
    if format_name.startswith("matroska") and (segment_offset := header.find(_MATROSKA_SEGMENT)) > 0:
        size_offset = segment_offset + len(_MATROSKA_SEGMENT)
        data_offset = size_offset + _MATROSKA_SIZE_BYTES
        segment_size = int.from_bytes(header[size_offset:data_offset])
        return data_offset + _ignore_unset_size(segment_size, _MATROSKA_SIZE_BYTES)
    return 0


def _ignore_unset_size(size: int, byte_count: int) -> int:
    """A muxer that could not seek back to write a size leaves all of its bits set."""
    return 0 if size == 256**byte_count - 1 else size


def _find_mp4_media_end(file: BinaryIO, file_size: int) -> int:
    """Return the offset at which the last box of frames, or of their index, should end."""
    offset = 0
    media_end = 0
    while offset + _CHUNK_HEADER_BYTES <= file_size:
        file.seek(offset)
        box_header = file.read(16)
        box_size = int.from_bytes(box_header[:4])
        if box_size == 1:  # A 64-bit size follows the box type.
            box_size = int.from_bytes(box_header[8:])
        if box_size < _CHUNK_HEADER_BYTES:  # The box extends to the end of the file.
            break
        offset += box_size
        if box_header[4:8] in (b"mdat", b"moof"):
            media_end = offset
    return media_end
