"""Audio in annotated videos."""

import av
import numpy as np
import pytest

from tests.support.media import make_noise_images, read_frame_times, write_video
from tests.support.media_files import read_duration, set_encoder_attributes


def find_beep_time(path):
    with av.open(str(path)) as container:
        for frame in container.decode(audio=0):
            loud_indices = np.flatnonzero(np.abs(frame.to_ndarray()[0]) > 0.3)
            if len(loud_indices):
                return frame.time + loud_indices[0] / frame.sample_rate
    return None


def trim_video_stream(input_path, output_path, end_ms):
    """Copy a Matroska file with all of its audio, but only the video before `end_ms`."""
    with av.open(str(input_path)) as source, av.open(str(output_path), "w") as output:
        output_streams = [output.add_stream_from_template(stream) for stream in source.streams]
        for packet in source.demux():
            if packet.size and (packet.stream.type == "audio" or packet.pts < end_ms):
                packet.stream = output_streams[packet.stream_index]
                output.mux(packet)
    return output_path


def convert_audio_to_stereo(input_path, output_path):
    with av.open(str(input_path)) as source, av.open(str(output_path), "w") as output:
        video_stream = output.add_stream_from_template(source.streams.video[0])
        audio_stream = output.add_stream("ac3", 48000)
        for packet in source.demux():
            if packet.stream.type == "audio":
                for frame in packet.decode():
                    output.mux(audio_stream.encode(frame))
            elif packet.size:
                packet.stream = video_stream
                output.mux(packet)
    return output_path


@pytest.mark.parametrize(
    ("suffix", "codec"), [(".mp4", "aac"), (".ts", "aac"), (".mkv", "pcm_s16le"), (".mkv", "libopus")]
)
@pytest.mark.parametrize(("video_start_time", "audio_start_time"), [(0, 0), (10, 9.6), (10, 10.4)])
def test_audio_stays_synchronized(video_start_time, audio_start_time, suffix, codec, annotate_video, tmp_path):
    times_ms = [video_start_time * 1000 + 40 * index for index in range(50)]
    audio = (codec, audio_start_time, video_start_time + 1)
    video_path = write_video(tmp_path / f"a{suffix}", make_noise_images(50), times_ms=times_ms, audio=audio)
    output_path, _ = annotate_video(video_path)
    assert read_frame_times(output_path)[0] == 0
    assert find_beep_time(output_path) == pytest.approx(1, abs=0.025)
    assert read_duration(output_path) == pytest.approx(2, abs=0.05)


def test_audio_longer_than_video_is_kept(annotate_video, tmp_path):
    prepare = set_encoder_attributes(pix_fmt="yuvj420p")
    full_path = write_video(
        tmp_path / "full.mkv", make_noise_images(75), codec="mjpeg", audio=("aac", 0, 1), prepare=prepare
    )
    output_path, frame_times = annotate_video(trim_video_stream(full_path, tmp_path / "a.mkv", end_ms=1000))
    assert len(frame_times) == 25
    assert read_duration(output_path) == pytest.approx(3, abs=0.05)


def test_concatenated_files_with_different_layouts_stay_synchronized(annotate_video, tmp_path):
    silent_path = write_video(tmp_path / "silent.ts", make_noise_images(25), audio=("ac3", 0, 9))
    first_path = convert_audio_to_stereo(silent_path, tmp_path / "stereo.ts")
    second_path = write_video(tmp_path / "mono.ts", make_noise_images(25), audio=("ac3", 0, 0.5))
    video_path = tmp_path / "a.ts"
    video_path.write_bytes(first_path.read_bytes() + second_path.read_bytes())
    output_path, _ = annotate_video(video_path, on_error=print)
    assert find_beep_time(output_path) == pytest.approx(1.5, abs=0.1)
