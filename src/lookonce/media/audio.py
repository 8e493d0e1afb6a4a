"""Copying of a video file's main audio stream to an output as AAC, timed from the first video frame."""

import logging
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import cast

import av

from lookonce.errors import SourceError
from lookonce.media.decoding import select_video_stream
from lookonce.media.video_reader import get_video_duration, open_video_file

_SAMPLE_RATE = 48_000
_SAMPLE_FORMAT = "fltp"
_AAC_FRAME_SAMPLES = 1024
#: A larger backward step in the timestamps marks the join of two concatenated files.
_MAX_BACKWARD_STEP_SECONDS = 0.25

type _AudioPacket = av.Packet[av.AudioStream]

logger = logging.getLogger("lookonce")


class AudioCopier:
    """Adds the audio of a video file to an output container, if the file has any. A failure is only a warning.

    Args:
        path: The source file, or None for a source that is not a local file.
        output: The container, before its header is written.

    Attributes:
        video_duration: The declared duration of the source's video in seconds, or 0 if it is unknown.
    """

    def __init__(self, path: Path | None, output: av.container.OutputContainer) -> None:
        self.video_duration = 0.0
        self._output = output
        self._packets = self._read_packets(path)
        self._next_packet = next(self._packets, None)

    def mux_until(self, end_time: float) -> None:
        """Write the packets that start before `end_time`, in seconds."""
        while (packet := self._next_packet) is not None and (packet.pts or 0) * packet.time_base < end_time:
            self._output.mux(packet)
            self._next_packet = next(self._packets, None)

    def close(self) -> None:
        self._packets.close()

    def _read_packets(self, path: Path | None) -> Generator[_AudioPacket]:
        if path is None or not path.is_file():
            return
        try:
            with open_video_file(path) as container:
                video_stream = select_video_stream(container)
                self.video_duration = get_video_duration(video_stream)
                audio_stream = container.streams.best("audio")
                if not isinstance(audio_stream, av.AudioStream):
                    return
                if audio_stream.cctx is None:
                    raise SourceError("FFmpeg has no decoder for it")
                start_time, packets = _demux_audio(container, video_stream, audio_stream)
                packets = _shift_timestamps(packets, start_time, audio_stream)
                if audio_stream.cctx.name == "aac" and audio_stream.cctx.extradata:
                    yield from _remux_packets(packets, audio_stream, self._output)
                else:
                    yield from _transcode_packets(packets, audio_stream, self._output)
        except (av.FFmpegError, SourceError, ValueError) as error:
            logger.warning("The audio of %s could not be copied completely: %s", path, error)


def _demux_audio(
    container: av.container.InputContainer, video_stream: av.VideoStream, audio_stream: av.AudioStream
) -> tuple[float, Iterator[_AudioPacket]]:
    """Return the time of the first video frame, and all the audio packets, including those that precede it."""
    packets = container.demux(video_stream, audio_stream)
    leading_packets = []
    start_time = 0.0
    for packet in packets:
        if packet.stream is audio_stream:
            leading_packets.append(packet)
            continue
        with suppress(av.InvalidDataError):  # A recording can start between key frames.
            if frames := video_stream.decode(cast("av.Packet[av.VideoStream]", packet)):
                start_time = float((frames[0].best_effort_timestamp or 0) * video_stream.time_base)
                break
    remaining_packets = (packet for packet in packets if packet.stream is audio_stream)
    return start_time, cast("Iterator[_AudioPacket]", chain(leading_packets, remaining_packets))


def _shift_timestamps(
    packets: Iterator[_AudioPacket], start_time: float, stream: av.AudioStream
) -> Iterator[_AudioPacket]:
    """Make `start_time` zero. Where the timestamps jump back, the audio continues, as the video does."""
    pts_offset = round(start_time / float(stream.time_base))
    previous_end_pts = None
    for packet in packets:
        if packet.pts is not None:
            if previous_end_pts is not None:
                backward_step = previous_end_pts - (packet.pts - pts_offset)
                if backward_step * stream.time_base > _MAX_BACKWARD_STEP_SECONDS:
                    pts_offset = packet.pts - previous_end_pts
            packet.pts -= pts_offset
            packet.dts = packet.pts
            previous_end_pts = packet.pts + (packet.duration or 0)
        yield packet


def _remux_packets(
    packets: Iterator[_AudioPacket], input_stream: av.AudioStream, output: av.container.OutputContainer
) -> Iterator[_AudioPacket]:
    output_stream = output.add_stream_from_template(input_stream)
    previous_pts = None
    for packet in packets:
        # One packet from before the start is kept, to prime the decoder.
        if packet.pts is None or packet.pts + 2 * (packet.duration or 0) <= 0:
            continue
        if previous_pts is None or packet.pts > previous_pts:
            previous_pts = packet.pts
            packet.stream = output_stream
            yield packet


def _transcode_packets(
    packets: Iterator[_AudioPacket], input_stream: av.AudioStream, output: av.container.OutputContainer
) -> Iterator[_AudioPacket]:
    layout_name = "mono" if input_stream.cctx.channels == 1 else "stereo"
    output_stream = output.add_stream("aac", _SAMPLE_RATE, layout=layout_name)
    layout = output_stream.cctx.layout
    # This resampler pads and trims, so that the audio starts with the first video frame and stays synchronized.
    synchronizer = av.AudioResampler(
        _SAMPLE_FORMAT, layout, _SAMPLE_RATE, _AAC_FRAME_SAMPLES, options={"async": "1", "first_pts": "0"}
    )
    for frame in _decode_to_layout(packets, layout):
        for synchronized_frame in synchronizer.resample(frame):
            yield from output_stream.encode(synchronized_frame)
    for synchronized_frame in synchronizer.resample(None):
        yield from output_stream.encode(synchronized_frame)
    yield from output_stream.encode(None)


def _decode_to_layout(packets: Iterator[_AudioPacket], layout: av.AudioLayout) -> Iterator[av.AudioFrame]:
    """Decode `packets` to frames with one sample format, rate and `layout`. Broadcasts change theirs in mid-stream."""
    input_format = None
    resampler = av.AudioResampler()
    for packet in packets:
        try:
            frames = packet.decode()
        except av.InvalidDataError:  # The synchronizer fills the gap with silence.
            continue
        for frame in frames:
            frame_format = (frame.format.name, frame.layout.name, frame.sample_rate)
            if frame_format != input_format:
                input_format = frame_format
                resampler = av.AudioResampler(_SAMPLE_FORMAT, layout, _SAMPLE_RATE)
            for resampled_frame in resampler.resample(frame):
                if resampled_frame.pts is not None:
                    resampled_frame.pts = round(float(resampled_frame.pts * resampled_frame.time_base) * _SAMPLE_RATE)
                    resampled_frame.time_base = Fraction(1, _SAMPLE_RATE)
                yield resampled_frame
