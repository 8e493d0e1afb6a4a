"""HLS playlists, from mock HTTP servers."""

import re
from urllib.parse import urlsplit

import pytest
from cryptography.hazmat.primitives import ciphers, padding

from lookonce.media.hls import HlsLoader
from tests.support.http_server import serve_http
from tests.support.media import make_noise_images, write_video
from tests.support.network import add_userinfo, require_authentication, send_empty_response
from tests.support.streams import open_frames, read_frames, read_frames_until_error, read_until_gap

FRAME_COUNT = 20
KEY = bytes(range(16))
END_TAG = b"#EXT-X-ENDLIST\n"


def encode_hls(directory, **muxer_options):
    """Return the files of a playlist with four segments of 0.5 s, by URL path."""

    def set_key_frame_interval(stream):
        stream.cctx.options = {"g": "5", "tune": "zerolatency", "sc_threshold": "0"}

    options = {"hls_time": "0.5", "hls_list_size": "0"} | muxer_options
    images = make_noise_images(FRAME_COUNT)
    write_video(directory / "a.m3u8", images, rate=10, prepare=set_key_frame_interval, container_options=options)
    return {f"/{path.name}": path.read_bytes() for path in directory.iterdir()}


@pytest.fixture
def files(tmp_path):
    return encode_hls(tmp_path)


def send_files(files):
    def respond(request):
        content = files.get(urlsplit(request.path).path)
        if content is None:
            request.send(b"", 404)
        else:
            request.send(content, content_type="application/vnd.apple.mpegurl")

    return respond


def encrypt_segments(files):
    initialization_vector = bytes(16)
    for path in [path for path in files if path.endswith(".ts")]:
        padder = padding.PKCS7(128).padder()
        encryptor = ciphers.Cipher(ciphers.algorithms.AES(KEY), ciphers.modes.CBC(initialization_vector)).encryptor()
        files[path] = encryptor.update(padder.update(files[path]) + padder.finalize())
    key_tag = f'#EXT-X-KEY:METHOD=AES-128,URI="a.key",IV=0x{initialization_vector.hex()}\n'
    files["/a.m3u8"] = files["/a.m3u8"].replace(b"#EXTINF", key_tag.encode() + b"#EXTINF", 1)


def prefix_segment_uris(files, prefix):
    files["/a.m3u8"] = re.sub(rb"(?m)^(?=a\d)", prefix.encode(), files["/a.m3u8"])


@pytest.mark.parametrize("path", ["/a.m3u8", "/playlist"])
def test_https_playlist_loses_no_frame(path, files, trusted_certificates):
    files[path] = files["/a.m3u8"]
    with serve_http(send_files(files), trusted_certificates.create_server_context()) as url:
        frames = read_frames(url + path)
    assert [frame.index for frame in frames] == list(range(FRAME_COUNT))
    assert not frames[0].live


def test_encrypted_segments_are_decrypted(files, trusted_certificates):
    encrypt_segments(files)
    files["/a.key"] = KEY
    with serve_http(send_files(files), trusted_certificates.create_server_context()) as url:
        assert len(read_frames(f"{url}/a.m3u8")) == FRAME_COUNT


def test_wrong_key_is_named_as_cause(files):
    encrypt_segments(files)
    files["/a.key"] = bytes(16)
    with serve_http(send_files(files)) as url:
        assert "cannot be decrypted" in read_frames_until_error(f"{url}/a.m3u8")[1]


@pytest.mark.parametrize("supports_ranges", [False, True])
def test_byte_range_segments_are_read(supports_ranges, tmp_path):
    files = encode_hls(tmp_path, hls_flags="single_file", hls_segment_type="fmp4")

    def respond(request):
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", ""))
        if byte_range and supports_ranges:
            request.send(files[request.path][int(byte_range[1]) : int(byte_range[2]) + 1], 206)
        else:
            request.send(files[request.path])

    with serve_http(respond) as url:
        assert len(read_frames(f"{url}/a.m3u8")) == FRAME_COUNT


def test_untrusted_segment_server_is_named_as_cause(files, certificates):
    with serve_http(send_files(files), certificates.create_server_context()) as secure_url:
        prefix_segment_uris(files, f"{secure_url}/")
        with serve_http(send_files(files)) as url:
            assert "certificate is not trusted" in read_frames_until_error(f"{url}/a.m3u8")[1]


def test_segments_are_relative_to_redirect_target(files):
    def respond(request):
        if request.path == "/old/a.m3u8":
            send_empty_response(request, 302, {"Location": "/a.m3u8"})
        else:
            send_files(files)(request)

    with serve_http(respond) as url:
        assert len(read_frames(f"{url}/old/a.m3u8")) == FRAME_COUNT


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_segments_use_playlist_credentials(scheme, files):
    with serve_http(require_authentication(scheme, send_files(files))) as url:
        assert len(read_frames(add_userinfo(f"{url}/a.m3u8"))) == FRAME_COUNT


def test_playlist_cannot_open_local_files(files, tmp_path):
    prefix_segment_uris(files, f"{tmp_path.as_uri()}/")
    with serve_http(send_files(files)) as url:
        frames, message = read_frames_until_error(f"{url}/a.m3u8")
    assert not frames
    assert "cannot be opened" in message


def test_missing_segment_raises_after_other_frames(files):
    del files["/a2.ts"]
    with serve_http(send_files(files)) as url:
        frames, message = read_frames_until_error(f"{url}/a.m3u8")
    assert len(frames) == FRAME_COUNT - 5
    assert "a segment cannot be loaded (HTTP 404 Not Found)" in message


def test_live_playlist_that_announces_its_end_succeeds(files):
    final_playlist = files["/a.m3u8"]
    files["/a.m3u8"] = final_playlist[: final_playlist.rindex(b"#EXTINF")]

    def respond(request):
        send_files(files)(request)
        if request.path.endswith(".ts"):
            files["/a.m3u8"] = final_playlist

    with serve_http(respond) as url:
        last_frame = read_frames(f"{url}/a.m3u8")[-1]
    assert last_frame.live
    assert last_frame.index == FRAME_COUNT - 1


def test_restarted_live_playlist_is_reopened(files):
    restarted_playlist = files["/a.m3u8"].replace(END_TAG, b"")
    files["/a.m3u8"] = restarted_playlist.replace(b"MEDIA-SEQUENCE:0", b"MEDIA-SEQUENCE:5000")
    with serve_http(send_files(files)) as url, open_frames(f"{url}/a.m3u8") as frames:
        next(frames)
        files["/a.m3u8"] = restarted_playlist
        assert read_until_gap(frames).gap > 0


def test_stale_live_playlist_raises_without_repeating_frames(files, set_timeouts):
    set_timeouts(read_seconds=2.0, reconnect_seconds=2.0)
    files["/a.m3u8"] = files["/a.m3u8"].replace(END_TAG, b"")
    with serve_http(send_files(files)) as url:
        frames, message = read_frames_until_error(f"{url}/a.m3u8")
    assert frames[-1].index == 14  # A live stream starts three segments from its end.
    assert "the playlist is no longer updated" in message


def add_multivariant_playlist(files):
    """Add /all.m3u8, whose variants are a.m3u8 and its copy b.m3u8."""
    files |= {path.replace("/a", "/b"): content for path, content in files.items()}
    files["/b.m3u8"] = re.sub(rb"(?m)^a(?=\d)", b"b", files["/a.m3u8"])
    variant = b"#EXT-X-STREAM-INF:BANDWIDTH=1000\n%s.m3u8\n"
    files["/all.m3u8"] = b"#EXTM3U\n" + variant % b"a" + variant % b"b"


def test_missing_segment_of_unused_variant_is_ignored(files):
    add_multivariant_playlist(files)
    del files["/b3.ts"]
    with serve_http(send_files(files)) as url:
        assert len(read_frames(f"{url}/all.m3u8")) == FRAME_COUNT


def test_live_playlist_that_disappears_ends_its_connection(tmp_path, set_timeouts, monkeypatch):
    set_timeouts(reconnect_seconds=0.1)
    files = encode_hls(tmp_path, hls_segment_type="fmp4", hls_flags="omit_endlist")
    del files["/a2.m4s"], files["/a3.m4s"]
    opened_urls = []
    open_resource = HlsLoader.open_resource

    def open_and_remove_playlist(loader, url, flags, options):
        opened_urls.append(url)
        resource = open_resource(loader, url, flags, options)
        files.pop("/a.m3u8", None)
        return resource

    monkeypatch.setattr(HlsLoader, "open_resource", open_and_remove_playlist)
    with serve_http(send_files(files)) as url:
        _, message = read_frames_until_error(f"{url}/a.m3u8")
    assert "HTTP 404" in message
    # Each reload takes a segment's duration from the time that the stream has to reconnect.
    assert opened_urls.count(f"{url}/a.m3u8") <= 3
