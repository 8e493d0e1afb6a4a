"""Display names of URLs. No URL in this module is opened."""

import re
from pathlib import Path

import pytest

from lookonce.media.sources import list_sources
from lookonce.media.urls import redact_url
from tests.support.command import run_command


def list_names(urls):
    return [source.name for source in list_sources(urls)]


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://camera.test:554/Streaming/Channels/101",
        "rtsp://camera.test/h264Preview_01_main",
        "rtsp://camera.test/VideoStreamProfile1",
        "rtsp://camera.test/cam/realmonitor?channel=1&subtype=0",
        "rtsp://[::1]:8554/door",
        "rtmp://camera.test/door",
        "http://camera.test/axis-cgi/mjpg/video.cgi?camera=2&resolution=640x480",
        "http://camera.test/api/stream.m3u8?src=front_door",
        "http://camera.test/flv?stream=channel0_main.bcs",
        "http://camera.test/video?id=1001",
        "http://server:8080/logo@2x.png",
        "https://files.test:8443/ann@example.test/a.jpg",
        "https://files.test/3f2a9c0d3f2a9c0d3f2a9c0d/my%20clip.mp4",
        "https://files.test/user=42/monkey=3/a.jpg",
        "https://files.test/classes/key/1.jpg",
        "https://files.test/2026-01-01T10:00:00/a.jpg",
    ],
)
def test_url_without_secrets_keeps_its_name(url):
    assert list_names(url) == [url]


@pytest.mark.parametrize(
    ("url", "expected_name"),
    [
        ("rtsp://admin:dummy@camera.test/door", "rtsp://camera.test/door"),
        ("RTSPS://admin:du%40mmy@camera.test/door", "RTSPS://camera.test/door"),
        ("rtsp://admin:du@mmy@camera.test/door", "rtsp://camera.test/door"),
        ("rtsp://admin:du/mmy@camera.test/door", "rtsp://camera.test/door"),
        ("rtsp://admin:du#m?my@camera.test/door", "rtsp://camera.test/door"),
        ("rtsp://admin:123/dummy@camera.test/door", "rtsp://camera.test/door"),
        ("http://admin:d@u/mmy@camera.test/door", "http://camera.test/door"),
        ("rtsp://admin:p@ss@127.0.0.1:554/live?token=dummy", "rtsp://127.0.0.1:554/live"),
        ("rtsp://admin:pass/w#rd@127.0.0.1/live", "rtsp://127.0.0.1/live"),
        ("http://127.0.0.1:80/a@2x.jpg?user=me@x.test&token=dummy", "http://127.0.0.1:80/a@2x.jpg"),
        ("rtsp://admin:dummy/door", "rtsp://***"),
        ("https://dummy@camera.test/a.jpg", "https://camera.test/a.jpg"),
        ("http://camera.test/live?user=admin&pwd=dummy&channel=2#dummy", "http://camera.test/live?channel=2"),
        ("http://camera.test/live?pin=123&p=123&x=dummy&dummy&foo=7", "http://camera.test/live?foo=7"),
        ("rtsp://camera:554/live?password=du@mmy", "rtsp://camera:554/live"),
        ("https://files.test/a.mp4?X-Amz-Expires=900&X-Amz-Signature=dummy", "https://files.test/a.mp4"),
        ("srt://camera.test:8890?streamid=dummy&passphrase=dummy", "srt://camera.test:8890"),
        ("rtsp://camera.test/user=admin&password=dummy", "rtsp://camera.test/user=admin&password=***"),
        (
            "rtsp://camera.test/user=admin_password=du_m&m/y_channel=1_stream=0.sdp?real_stream",
            "rtsp://camera.test/user=admin_password=***&channel=1&stream=0",
        ),
        (
            "rtsp://camera.test/user%3Dadmin%26PWD%3Ddummy%26channel%3D2",
            "rtsp://camera.test/user=admin&PWD=***&channel=2",
        ),
        ("rtsp://camera.test/usr=admin&usrpwd=dummy", "rtsp://camera.test/usr=admin&usrpwd=***"),
        ("rtsp://camera.test/user:admin/password:dummy", "rtsp://camera.test/user:admin/password:***"),
        ("http://camera.test/flv?stream=live_123456_dummyA1b2C3", "http://camera.test/flv"),
        ("http://camera.test/password/dummy/live", "http://camera.test/password/***/live"),
        ("http://relay.test/rtsp%3A%2F%2Fadmin%3Adummy%40camera/live", "http://relay.test/rtsp://camera/live"),
    ],
)
def test_name_omits_credentials(url, expected_name):
    assert list_names(url) == [expected_name]


@pytest.mark.parametrize(
    "template",
    [
        "rtmp://camera.test/live/{}",
        "rtmp://camera.test/live_123456_{}",
        "rtmp://camera.test/ab1d-ef2h-{}",
        "https://camera.test/expire/1/sig/{}/index.m3u8",
        "rtmps://camera.test/live/room/{}",
        "rtmp://camera.test/Xk3P9qL2vT7mW4{}",
        "rtsps://camera.test:7441/Xk3P9qL2vT7mW4{}?enableSrtp",
        "https://camera.test/token={}/index.m3u8",
        "https://camera.test/live;jsessionid={}",
        "https://camera.test/api_key/{}/index.m3u8",
        "https://camera.test/eyJhbGci.eyJzdWIi.{}/index.m3u8",
    ],
)
def test_token_in_path_is_replaced_by_digest(template):
    first_name = redact_url(template.format("dummy1"))
    second_name = redact_url(template.format("dummy2"))
    assert "dummy" not in first_name
    assert re.search(r"\*\*\*[0-9a-f]{6}", first_name)
    assert first_name != second_name


def test_name_does_not_depend_on_password():
    template = "rtsp://admin:{0}@camera.test/token=abc&password={0}?pwd={0}"
    assert redact_url(template.format("first")) == redact_url(template.format("second"))


def test_urls_that_differ_only_in_redacted_parts_are_numbered():
    urls = [f"http://camera.test/live?view={view}" for view in ("north", "south", "north", "east")]
    name = "http://camera.test/live"
    assert list_names(urls) == [name, f"{name}#2", name, f"{name}#3"]


def test_image_url_with_redacted_file_name_is_an_image():
    (source,) = list_sources("http://camera.test/user=admin&password=dummy/snapshot.jpg")
    assert not source.is_video


@pytest.mark.parametrize(
    "url",
    ["rtsp:/admin:dummy@camera.test/a", " rtsp://admin:dummy@camera.test/a", Path("rtsp://admin:dummy@camera.test/a")],
)
def test_mistyped_url_is_redacted(url):
    (source,) = list_sources(url)
    assert source.name == "rtsp://camera.test/a"
    assert "dummy" not in source.value


@pytest.mark.parametrize("template", ["{}", "find {} --sample", "track {} -o tracks.jsonl", "find faces --every {}"])
def test_command_redacts_misplaced_url(template, tmp_path):
    arguments = template.format("rtsp://admin:dummy@127.0.0.1:9/door?key=dummy").split()
    process = run_command(*arguments, cwd=tmp_path)
    assert process.returncode != 0
    assert "dummy" not in process.stderr
    assert "rtsp://127.0.0.1:9/door" in process.stderr
