"""RTSP, RTMP and HLS from a real mediamtx server."""

import json
import logging
import re
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import av.logging
import pytest

import lookonce as lo
from tests.support.command import COMMAND
from tests.support.media import load_photo, write_video
from tests.support.mediamtx import PRIVATE_PATH, SERVER_PASSWORD, run_media_server
from tests.support.network import USERNAME, add_userinfo, find_free_port
from tests.support.streams import open_frames, read_frames, read_frames_until_error, read_until_gap

pytestmark = pytest.mark.skipif(
    not (shutil.which("mediamtx") and shutil.which("ffmpeg")), reason="needs mediamtx and ffmpeg"
)

STREAM_PATH = "live/dummy-key"
WIDTH = 256


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    def configure_encoder(stream):
        stream.cctx.options = {"g": "5", "tune": "zerolatency"}

    path = tmp_path_factory.mktemp("video") / "a.mp4"
    return write_video(path, [load_photo(width=WIDTH)] * 20, rate=10, prepare=configure_encoder)


@pytest.fixture(scope="module")
def server(tmp_path_factory, certificates, video_path):
    directory = tmp_path_factory.mktemp("mediamtx")
    with (
        run_media_server(directory, certificates, rtspAuthMethods=["digest"]) as server,
        server.publish_video(video_path, STREAM_PATH),
        server.publish_video(video_path, PRIVATE_PATH),
    ):
        yield server


def make_udp_config():
    """Return settings that enable RTP over UDP. The port for RTP must be even, and the next one is for RTCP."""
    rtp_port = find_free_port() // 2 * 2
    return {"rtpAddress": f"127.0.0.1:{rtp_port}", "rtcpAddress": f"127.0.0.1:{rtp_port + 1}"}


@contextmanager
def relay_tcp_only(server_port):
    """Yield a port that relays TCP to `server_port`. As behind NAT, the server's UDP packets never reach the client."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            # The server sends UDP to the source address of this connection, with the ports replaced below.
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", server_port)) as upstream:
                while True:
                    sender = select.select([self.request, upstream], [], [])[0][0]
                    if not (content := sender.recv(65536)):
                        return
                    if sender is upstream:
                        self.request.sendall(content)
                    else:
                        upstream.sendall(re.sub(rb"client_port=\d+-\d+", discard_ports, content))

    with (
        socket.socket(type=socket.SOCK_DGRAM) as udp_sink,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as relay,
    ):
        udp_sink.bind(("127.0.0.1", 0))
        discard_ports = b"client_port=%d-%d" % (udp_sink.getsockname()[1], udp_sink.getsockname()[1])
        thread = threading.Thread(target=relay.serve_forever, args=(0.02,))
        thread.start()
        try:
            yield relay.server_address[1]
        finally:
            relay.shutdown()
            thread.join()


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp", "rtsps", "rtmps", "https"])
def test_stream_delivers_live_frames(scheme, server, trusted_certificates):
    frames = read_frames(server.get_url(scheme, STREAM_PATH), max_count=4)
    assert len(frames) == 4
    assert all(frame.live and frame.image.shape[1] == WIDTH for frame in frames)
    times = [frame.time for frame in frames]
    assert times == sorted(set(times))


@pytest.mark.parametrize("scheme", ["rtsps", "rtmps", "https"])
def test_untrusted_certificate_is_named_as_cause(scheme, server):
    _, message = read_frames_until_error(server.get_url(scheme, STREAM_PATH))
    assert "certificate is not trusted" in message


@pytest.mark.parametrize("scheme", ["rtsp", "https"])
def test_stream_requires_correct_password(scheme, server, trusted_certificates):
    url = server.get_url(scheme, PRIVATE_PATH)
    (frame,) = read_frames(add_userinfo(url, f"{USERNAME}:{SERVER_PASSWORD}"), max_count=1)
    assert frame.source == url
    _, message = read_frames_until_error(add_userinfo(url, f"{USERNAME}:dummy-wrong"))
    assert "401" in message
    assert "dummy" not in message


def test_rtmp_stream_key_is_never_logged(server, caplog):
    caplog.set_level(logging.DEBUG)
    av.logging.set_level(av.logging.DEBUG)
    try:
        (frame,) = read_frames(server.get_url("rtmp", STREAM_PATH), max_count=1)
        _, message = read_frames_until_error(server.get_url("rtmp", "live/dummy-unknown"))
    finally:
        av.logging.set_level(None)
    assert frame.source.startswith(server.get_url("rtmp", "live/***"))
    assert "stream key" in message
    assert "dummy" not in frame.source + message + caplog.text


def test_rtsp_uses_tcp_when_udp_is_blocked(video_path, tmp_path):
    with (
        run_media_server(tmp_path, rtspTransports=["udp", "tcp"], **make_udp_config()) as server,
        server.publish_video(video_path, "door"),
        relay_tcp_only(server.ports["rtsp"]) as relay_port,
    ):
        start_time = time.perf_counter()
        with open_frames(f"rtsp://127.0.0.1:{relay_port}/door") as frames:
            next(frames)
            latency_seconds = time.perf_counter() - start_time
    assert "is reading from path 'door', with TCP" in server.log_path.read_text()
    assert latency_seconds < 3


def test_rtsp_falls_back_to_udp(video_path, tmp_path):
    with (
        run_media_server(tmp_path, rtspTransports=["udp"], **make_udp_config()) as server,
        server.publish_video(video_path, "door", transport="udp"),
    ):
        assert len(read_frames(server.get_url("rtsp", "door"), max_count=2)) == 2


def test_low_latency_hls_delivers_frames(video_path, trusted_certificates, tmp_path):
    with (
        run_media_server(tmp_path, trusted_certificates, hlsVariant="lowLatency") as server,
        server.publish_video(video_path, "door"),
    ):
        assert len(read_frames(server.get_url("https", "door"), max_count=8)) == 8


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp", "https"])
def test_camera_that_stays_away_raises_and_keeps_results(
    scheme, server, video_path, trusted_certificates, set_timeouts, load_model, tmp_path
):
    set_timeouts(reconnect_seconds=1.0)
    model = load_model("blazeface-full")
    path = f"door-{scheme}"

    def disconnect_camera_after_first_result(results, publisher):
        for frame_result in results:
            publisher.kill()
            yield frame_result

    with server.publish_video(video_path, path) as publisher, pytest.raises(lo.SourceError, match="did not resume"):
        results = lo.watch(server.get_url(scheme, path), model)
        lo.save(disconnect_camera_after_first_result(results, publisher), tmp_path / "r.jsonl")
    assert len(next(iter(lo.read(tmp_path / "r.jsonl")))[1]) == 1


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp", "https"])
def test_camera_that_returns_has_gap(scheme, server, video_path, trusted_certificates, set_timeouts):
    set_timeouts(reconnect_seconds=60)
    path = f"door-returning-{scheme}"
    with server.publish_video(video_path, path) as publisher, open_frames(server.get_url(scheme, path)) as frames:
        first_frame = next(frames)
        publisher.kill()
        publisher.wait()
        with server.publish_video(video_path, path):
            resumed_frame = read_until_gap(frames)
    assert resumed_frame.index > first_frame.index
    assert resumed_frame.time >= first_frame.time + resumed_frame.gap - 0.001


def test_find_command_records_rtsp_until_interrupted(server, load_model, tmp_path):
    load_model("blazeface-full")
    url = server.get_url("rtsp", PRIVATE_PATH)
    secret_url = add_userinfo(url, f"{USERNAME}:{SERVER_PASSWORD}")
    arguments = [*COMMAND, "find", "blazeface-full", secret_url, "-o", "r.jsonl", "-o", "annotated/"]
    with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 120
        # The temporary file of the annotated video appears with the first frame.
        while not any(tmp_path.glob("annotated/*")) and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        stderr = process.communicate()[1]
    assert process.returncode == 0, stderr
    first_line = json.loads((tmp_path / "r.jsonl").read_text().splitlines()[0])
    assert first_line["source"] == url
    assert [row["name"] for row in first_line["found"]] == ["face"]
    assert SERVER_PASSWORD not in stderr
