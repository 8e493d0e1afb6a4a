"""Remote files and live streams, from mock HTTP servers."""

import io
import json
import threading
import time
from itertools import islice, pairwise

import av
import pytest
from PIL import Image

import lookonce as lo
from lookonce.media import network_video
from tests.support.http_server import serve_http
from tests.support.media import load_photo, make_noise_images, read_frame_times, write_video
from tests.support.network import add_userinfo
from tests.support.streams import (
    encode_mjpeg_part,
    open_frames,
    read_frames,
    read_frames_until_error,
    read_until_gap,
    send_mjpeg,
    send_stream,
)

FRAME_COUNT = 10


@pytest.fixture(scope="module", params=["mjpeg", "mjpeg_without_length", "libx264", "libx265"])
def send_until_mid_frame(request, tmp_path_factory):
    """A handler that sends FRAME_COUNT frames in real time, and then half of another frame."""
    options = {}
    if request.param.startswith("mjpeg"):
        chunks = [encode_mjpeg_part(has_length=request.param == "mjpeg")] * (FRAME_COUNT + 1)
    else:
        options["content_type"] = "video/mp2t"
        chunks = encode_transport_stream(tmp_path_factory.mktemp("stream") / "a.ts", request.param)
    chunks[-1] = chunks[-1][: len(chunks[-1]) // 2]
    return lambda http_request: send_stream(http_request, chunks, **options)


def encode_transport_stream(path, codec):
    """Return the bytes of each frame."""

    def configure_encoder(stream):
        stream.cctx.options = {"tune": "zerolatency"}
        if codec == "libx265":
            stream.cctx.options["x265-params"] = "log-level=none"

    images = make_noise_images(FRAME_COUNT + 1, 160, 120)
    content = write_video(path, images, rate=10, codec=codec, prepare=configure_encoder).read_bytes()
    with av.open(str(path)) as container:
        offsets = [0, *[packet.pos for packet in container.demux() if packet.size][1:], len(content)]
    return [content[start:end] for start, end in pairwise(offsets)]


def respond_in_turn(*handlers):
    """Return a handler that uses each of `handlers` once, and then answers 503."""
    remaining_handlers = iter(handlers)
    return lambda request: next(remaining_handlers, send_unavailable)(request)


def send_unavailable(request):
    request.send(b"", 503)


def test_reconnect_at_another_size_reports_gap(load_model, set_timeouts, tmp_path, caplog):
    set_timeouts(reconnect_seconds=2.5)
    respond = respond_in_turn(
        lambda request: send_mjpeg(request, 15, width=256),
        send_unavailable,
        send_unavailable,
        lambda request: send_mjpeg(request, 15, width=320),
    )
    with serve_http(respond) as url, pytest.raises(lo.SourceError, match="did not resume"):
        lo.save(lo.watch(url, load_model("face-mesh-v1")), tmp_path / "r.jsonl", tmp_path / "r.mp4")

    results = list(lo.read(tmp_path / "r.jsonl"))
    ((resumed_frame, resumed_result),) = [(frame, result) for frame, result in results if frame.gap]
    assert resumed_frame.gap > 0.5
    assert resumed_result.width == 320
    assert "was interrupted" in caplog.text
    assert results[-1][0].index == 29
    assert all(len(result) == 1 for _, result in results)
    times = [frame.time for frame, _ in results]
    assert times == sorted(times)
    assert times == pytest.approx(read_frame_times(tmp_path / "r.mp4"), abs=0.002)
    # Motion JPEG has no timestamps. These frames arrived at 10 per second, not at FFmpeg's assumed 25.
    assert times[-1] - resumed_frame.time > 0.8


def test_stall_in_mid_frame_gives_true_gap_and_no_partial_frame(send_until_mid_frame, set_timeouts):
    set_timeouts(read_seconds=2.0)
    is_finished = threading.Event()

    def stall(request):
        send_until_mid_frame(request)
        is_finished.wait(60)

    with serve_http(respond_in_turn(stall, send_until_mid_frame)) as url, open_frames(url) as frames:
        try:
            resumed_frame = read_until_gap(frames)
        finally:
            is_finished.set()
    # HEVC loses its last complete frame too, because no more data confirms it.
    first_resumed_index = resumed_frame.index - resumed_frame.dropped
    assert first_resumed_index <= FRAME_COUNT
    assert resumed_frame.gap >= 2.0
    assert resumed_frame.time >= resumed_frame.gap


def test_close_in_mid_frame_raises_after_complete_frames(send_until_mid_frame, set_timeouts):
    set_timeouts(reconnect_seconds=0.1)
    with serve_http(respond_in_turn(send_until_mid_frame)) as url:
        frames, message = read_frames_until_error(url)
    assert frames[-1].index == FRAME_COUNT - 1
    assert f"stopped after {FRAME_COUNT} frames" in message


def test_stall_on_open_connection_reports_gap(set_timeouts, monkeypatch):
    set_timeouts(read_seconds=30)
    monkeypatch.setattr(network_video, "_MIN_STALL_SECONDS", 1.0)
    part = encode_mjpeg_part()
    has_read_frames = threading.Event()

    def generate_chunks():
        while not has_read_frames.is_set():
            yield part
        yield part[:1000]
        time.sleep(2)
        yield part[1000:]
        yield from [part] * 100

    with serve_http(lambda request: send_stream(request, generate_chunks(), 0.05)) as url, open_frames(url) as frames:
        list(islice(frames, 3))
        has_read_frames.set()
        resumed_frame = read_until_gap(frames)
    assert resumed_frame.gap > 1.0


def test_silent_stream_raises(set_timeouts):
    set_timeouts(read_seconds=1.0, reconnect_seconds=0.2)
    is_finished = threading.Event()

    def respond(request):
        send_mjpeg(request, 10)
        is_finished.wait(60)

    with serve_http(respond) as url:
        _, message = read_frames_until_error(url)
        is_finished.set()
    assert "(timed out after 1 s), and did not resume" in message


def test_closed_stream_keeps_outputs_without_secrets(load_model, set_timeouts, tmp_path, caplog):
    pytest.importorskip("pyarrow")
    set_timeouts(reconnect_seconds=0.1)
    outputs = [tmp_path / name for name in ("r.jsonl", "r.csv", "r.json", "r.parquet", "annotated")]
    with serve_http(respond_in_turn(lambda request: send_mjpeg(request, 5))) as url:
        secret_url = add_userinfo(f"{url}/user=admin&password=dummy123&channel=1?token=dummy123")
        with pytest.raises(lo.SourceError, match="the server closed the connection") as raised:
            lo.find([lo.SAMPLE, secret_url], load_model("blazeface-full"), *outputs)

    last_line = json.loads(outputs[0].read_text().splitlines()[-1])
    assert last_line["source"] == f"{url}/user=admin&password=***&channel=1"
    assert last_line["frame"] == 4
    assert list(lo.read(outputs[3]))[-1][0].source == last_line["source"]
    assert "dummy" not in str(raised.value) + caplog.text
    assert len(list(outputs[4].iterdir())) == 2
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert "dummy" not in path.name
        assert b"dummy" not in path.read_bytes()


def test_abandoned_stream_stops_its_thread(load_model):
    with serve_http(lambda request: send_mjpeg(request, 100)) as url:
        assert len(list(islice(lo.watch(url, load_model("blazeface-full")), 3))) == 3
        assert "lookonce-live" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("suffix", [".mkv", ".ts"])
def test_remote_file_loses_no_frame(suffix, load_model, tmp_path):
    content = write_video(tmp_path / f"a{suffix}", [load_photo(width=128)] * 60).read_bytes()
    with serve_http(lambda request: request.send(content)) as url:
        indices = [frame.index for frame, _ in lo.watch(f"{url}/a{suffix}", load_model("blazeface-full"))]
    assert indices == list(range(60))


@pytest.mark.parametrize("queries", [("channel=1", "channel=2"), ("view=north", "view=south")])
def test_urls_that_differ_by_query_have_separate_outputs(queries, load_model, tmp_path):
    content = write_video(tmp_path / "a.mkv", make_noise_images(2)).read_bytes()
    with serve_http(lambda request: request.send(content)) as url:
        urls = [f"{url}/a.mkv?{query}" for query in queries]
        lo.find(urls, load_model("blazeface-full"), tmp_path / "r.jsonl", tmp_path / "annotated")
    assert len({frame.source for frame, _ in lo.read(tmp_path / "r.jsonl")}) == 2
    assert len(list((tmp_path / "annotated").iterdir())) == 2


@pytest.fixture(scope="module")
def long_transport_stream(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "a.ts"
    return write_video(path, [load_photo(width=128)] * 200, rate=2).read_bytes()


def test_file_without_content_length_is_read_once(long_transport_stream):
    request_paths = []

    def respond(request):
        request_paths.append(request.path)
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + long_transport_stream)

    with serve_http(respond) as url:
        assert read_frames(f"{url}/a.ts")[-1].index == 199
    assert request_paths == ["/a.ts"]


def test_file_without_content_length_that_stalls_raises(long_transport_stream, set_timeouts):
    set_timeouts(read_seconds=1.0)
    is_finished = threading.Event()

    def respond(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + long_transport_stream[:-5000])
        is_finished.wait(60)

    with serve_http(respond) as url:
        frames, message = read_frames_until_error(f"{url}/a.ts")
        is_finished.set()
    assert frames
    assert "ended early" in message


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_snapshot_without_content_length_is_read_once(image_format):
    content = io.BytesIO()
    Image.fromarray(load_photo(width=128)).save(content, image_format)
    with serve_http(lambda request: send_stream(request, [content.getvalue()], 0, "application/octet-stream")) as url:
        assert len(read_frames(f"{url}/snapshot.cgi", max_count=2)) == 1
