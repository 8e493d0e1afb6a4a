"""Timing, size and color of written videos."""

import os
import queue
import shutil
import subprocess
from fractions import Fraction

import numpy as np
import pytest

from tests.support.http_server import serve_http
from tests.support.media import load_photo, make_noise_images, read_frame_times, write_video
from tests.support.media_files import read_duration, read_first_image, set_encoder_attributes

PLAYER_PAGE = b"""<video src=/video.mp4 muted autoplay onerror="fetch('/report/error')"
    onended="fetch('/report/' + [videoWidth, duration.toFixed(1), webkitAudioDecodedByteCount > 0])"></video>"""
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-sync",
    "--disable-component-update",
    "--remote-debugging-port=0",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv"])
def test_ntsc_frame_rate_is_exact(suffix, annotate_video, tmp_path):
    video_path = write_video(tmp_path / "a.mp4", make_noise_images(300), Fraction(30000, 1001))
    output_path, frame_times = annotate_video(video_path, suffix)
    assert frame_times == pytest.approx([index * 1001 / 30000 for index in range(300)], abs=1e-6)
    assert read_duration(output_path) == pytest.approx(10.01, abs=0.001)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".ts"])
@pytest.mark.parametrize("start_ms", [0, 10_000])
def test_variable_frame_times_are_kept_from_first_frame(start_ms, suffix, annotate_video, tmp_path):
    offsets_ms = [0, 33, 66, 200, 233]
    times_ms = [start_ms + offset for offset in offsets_ms]
    video_path = write_video(tmp_path / f"a{suffix}", make_noise_images(5), times_ms=times_ms)
    output_path, frame_times = annotate_video(video_path)
    assert frame_times == [offset / 1000 for offset in offsets_ms]
    assert read_frame_times(output_path) == pytest.approx(frame_times)


@pytest.mark.parametrize("every", [4, 11])
def test_every_keeps_source_duration(every, annotate_video, tmp_path):
    output_path, _ = annotate_video(write_video(tmp_path / "a.mp4", make_noise_images(12)), every=every)
    assert read_duration(output_path) == 0.48


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p", "yuv444p", "yuvj420p", "yuvj444p", "yuv420p10le"])
def test_color_survives_round_trip(pixel_format, annotate_video, tmp_path):
    color = (200, 40, 90)
    images = [np.full((64, 64, 3), color, np.uint8)] * 2
    video_path = write_video(tmp_path / "a.mp4", images, prepare=set_encoder_attributes(pix_fmt=pixel_format))
    output_path, _ = annotate_video(video_path)
    assert read_first_image(video_path)[32, 32].tolist() == pytest.approx(color, abs=6)
    assert read_first_image(output_path)[32, 32].tolist() == pytest.approx(color, abs=6)


def test_odd_size_is_padded_by_one_pixel(annotate_video, tmp_path):
    output_path, _ = annotate_video(write_video(tmp_path / "a.webm", make_noise_images(2, 63, 47), codec="libvpx"))
    assert read_first_image(output_path).shape == (48, 64, 3)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_output_plays_in_chromium_with_audio(annotate_video, tmp_path):
    video_path = write_video(tmp_path / "a.mkv", [load_photo(width=160)] * 25, audio=("libopus", 0, 0.2))
    output_path, _ = annotate_video(video_path)
    reports = queue.Queue()

    def respond(request):
        if request.path.startswith("/report/"):
            reports.put(request.path.removeprefix("/report/"))
        if request.path == "/video.mp4":
            request.send(output_path.read_bytes(), content_type="video/mp4")
        else:
            request.send(PLAYER_PAGE, content_type="text/html")

    arguments = ["chromium", *CHROMIUM_FLAGS, f"--user-data-dir={tmp_path / 'profile'}"]
    if os.geteuid() == 0:
        arguments.append("--no-sandbox")
    with serve_http(respond) as url, subprocess.Popen([*arguments, url], stderr=subprocess.DEVNULL) as chromium:
        try:
            assert reports.get(timeout=60) == "160,1.0,true"
        finally:
            chromium.terminate()
