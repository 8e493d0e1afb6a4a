"""HTTP downloads from servers on the loopback interface."""

import logging
import socket
import struct
import sys
import threading
import time
import traceback

import pytest

from lookonce.system.download import DownloadError, download_file
from tests.support.http_server import serve_http
from tests.support.network import (
    add_userinfo,
    find_free_port,
    require_authentication,
    send_empty_response,
    write_certificates,
)

CONTENT = bytes(range(256)) * 400


@pytest.fixture
def fetch_bytes(tmp_path):
    def fetch_bytes(url, max_bytes=1_000_000):
        download_file(url, tmp_path / "file", "file", max_bytes)
        return (tmp_path / "file").read_bytes()

    return fetch_bytes


def send_content(request):
    request.send(CONTENT)


def test_download_rejects_oversized_body(fetch_bytes):
    with serve_http(send_content) as url:
        assert fetch_bytes(url, max_bytes=len(CONTENT)) == CONTENT
        with pytest.raises(DownloadError, match="longer than 102,399 bytes") as raised:
            fetch_bytes(url, max_bytes=len(CONTENT) - 1)
    assert not raised.value.is_transient


@pytest.mark.parametrize(
    ("status", "is_transient"), [(401, False), (404, False), (408, True), (429, True), (500, True), (503, True)]
)
def test_download_classifies_status(status, is_transient, fetch_bytes):
    with serve_http(lambda request: request.send(b"", status)) as url, pytest.raises(DownloadError) as raised:
        fetch_bytes(url)
    assert str(status) in str(raised.value)
    assert raised.value.is_transient is is_transient


def test_truncated_body_is_transient(fetch_bytes):
    def respond(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 100\r\n\r\nshort")

    with serve_http(respond) as url, pytest.raises(DownloadError, match="truncated") as raised:
        fetch_bytes(url)
    assert raised.value.is_transient


def test_connection_reset_is_transient(fetch_bytes):
    def respond(request):
        request.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.close(request.connection.detach())

    with serve_http(respond) as url, pytest.raises(DownloadError, match="reset") as raised:
        fetch_bytes(url)
    assert raised.value.is_transient


def test_timeout_is_transient(fetch_bytes, monkeypatch):
    monkeypatch.setattr("lookonce.system.download.TIMEOUT_SECONDS", 0.1)
    has_failed = threading.Event()
    with serve_http(lambda request: has_failed.wait(30)) as url:
        with pytest.raises(DownloadError, match="timed out") as raised:
            fetch_bytes(url)
        has_failed.set()
    assert raised.value.is_transient


def test_refused_connection_is_not_transient(fetch_bytes):
    with pytest.raises(DownloadError, match="refused") as raised:
        fetch_bytes(f"http://127.0.0.1:{find_free_port()}/file")
    assert not raised.value.is_transient


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_download_answers_challenge_after_redirect(scheme, fetch_bytes):
    def respond(request):
        if request.path == "/old":
            send_empty_response(request, 302, {"Location": "/new?size=1"})
        else:
            send_content(request)

    with serve_http(require_authentication(scheme, respond)) as url:
        assert fetch_bytes(add_userinfo(f"{url}/old")) == CONTENT
        with pytest.raises(DownloadError, match="401"):
            fetch_bytes(add_userinfo(f"{url}/old", "viewer:wrong"))


def test_digest_server_never_receives_basic_credentials(fetch_bytes):
    schemes = []

    def respond(request):
        schemes.append(request.headers.get("Authorization", "").partition(" ")[0])
        require_authentication("Digest", send_content)(request)

    with serve_http(respond) as url:
        fetch_bytes(add_userinfo(url))
    assert set(schemes) == {"", "Digest"}


def test_redirect_does_not_forward_credentials(fetch_bytes):
    authorizations = []

    def send_challenge(request):
        authorizations.append(request.headers.get("Authorization"))
        send_empty_response(request, 401, {"WWW-Authenticate": 'Basic realm="other"'})

    def redirect(request):
        send_empty_response(request, 302, {"Location": other_url})

    with (
        serve_http(send_challenge) as other_url,
        serve_http(require_authentication("Basic", redirect)) as url,
        pytest.raises(DownloadError, match="401"),
    ):
        fetch_bytes(add_userinfo(url))
    assert authorizations == [None]


def test_download_stops_redirect_loop(fetch_bytes):
    with (
        serve_http(lambda request: send_empty_response(request, 302, {"Location": "/"})) as url,
        pytest.raises(DownloadError, match="redirected"),
    ):
        fetch_bytes(url)


def test_download_trusts_ssl_cert_file(fetch_bytes, tmp_path, monkeypatch):
    certificates = write_certificates(tmp_path)
    with serve_http(send_content, certificates.create_server_context()) as url:
        with pytest.raises(DownloadError, match=r"certificate is not trusted.*SSL_CERT_FILE") as raised:
            fetch_bytes(url)
        assert not raised.value.is_transient
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca_path))
        assert fetch_bytes(url) == CONTENT


def test_download_uses_proxy(fetch_bytes, monkeypatch):
    url = f"http://127.0.0.1:{find_free_port()}/file"
    with serve_http(lambda request: request.send(request.path.encode())) as proxy_url:
        monkeypatch.setenv("http_proxy", proxy_url)
        monkeypatch.setenv("no_proxy", "")
        assert fetch_bytes(url) == url.encode()


def test_download_works_without_stderr(fetch_bytes, monkeypatch):
    def respond(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        time.sleep(0.7)  # The progress bar appears after 0.5 s.
        request.wfile.write(CONTENT)

    monkeypatch.setattr(sys, "stderr", None)
    with serve_http(respond) as url:
        assert fetch_bytes(url) == CONTENT


@pytest.mark.parametrize("userinfo", ["viewer:dummy123", "viewer:dummy123/x", "viewer:dummy123\n"])
def test_errors_and_logs_omit_secrets(userinfo, fetch_bytes, caplog):
    def respond(request):
        if request.path.startswith("/old"):
            send_empty_response(request, 302, {"Location": "/new?signature=dummy123"})
        else:
            request.send_error(404, f"No {request.path}")

    caplog.set_level(logging.DEBUG)
    with serve_http(respond) as url:
        secret_url = add_userinfo(f"{url}/old?token=dummy123", userinfo)
        with pytest.raises(DownloadError) as raised:
            fetch_bytes(secret_url)
    assert "dummy123" not in "".join(traceback.format_exception(raised.value)) + caplog.text
