"""TLS and error messages of video URLs."""

import logging
import traceback

import av.logging
import pytest

from lookonce.errors import SourceError
from lookonce.media import connection
from tests.support.http_server import serve_http
from tests.support.media import make_noise_images, write_video
from tests.support.network import add_userinfo, send_empty_response, write_certificates
from tests.support.streams import read_frames, read_frames_until_error


@pytest.fixture(scope="module")
def send_video(tmp_path_factory):
    content = write_video(tmp_path_factory.mktemp("video") / "a.mkv", make_noise_images(5)).read_bytes()
    return lambda request: request.send(content)


def test_https_video_trusts_ssl_cert_file(send_video, trusted_certificates):
    with serve_http(send_video, trusted_certificates.create_server_context()) as url:
        assert len(read_frames(f"{url}/a.mkv")) == 5


@pytest.mark.parametrize("has_ssl_cert_file", [False, True])
def test_https_video_trusts_system_store(has_ssl_cert_file, send_video, certificates, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "SYSTEM_CA_BUNDLE_PATHS", (tmp_path / "missing.pem", certificates.ca_path))
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    if has_ssl_cert_file:
        monkeypatch.setenv("SSL_CERT_FILE", str(write_certificates(tmp_path).ca_path))
    with serve_http(send_video, certificates.create_server_context()) as url:
        assert len(read_frames(f"{url}/a.mkv")) == 5


def test_redirect_to_https_is_verified(send_video, certificates, monkeypatch):
    with (
        serve_http(send_video, certificates.create_server_context()) as secure_url,
        serve_http(lambda request: send_empty_response(request, 302, {"Location": secure_url})) as url,
    ):
        assert "certificate is not trusted" in read_frames_until_error(url)[1]
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca_path))
        assert len(read_frames(url)) == 5


def test_untrusted_certificate_is_named_as_cause(send_video, certificates):
    with (
        serve_http(send_video, certificates.create_server_context()) as url,
        pytest.raises(SourceError, match=r"certificate is not trusted.*SSL_CERT_FILE"),
    ):
        read_frames(f"{url}/a.mkv")


def test_certificate_of_another_host_is_rejected(send_video, tmp_path, monkeypatch):
    certificates = write_certificates(tmp_path, hostname="other.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca_path))
    with (
        serve_http(send_video, certificates.create_server_context()) as url,
        pytest.raises(SourceError, match=r"certificate is not trusted.*mismatch"),
    ):
        read_frames(f"{url}/a.mkv")


def test_scheme_is_case_insensitive(send_video):
    with serve_http(send_video) as url:
        assert len(read_frames(url.upper())) == 5


@pytest.mark.parametrize("path", ["live?key=dummy", "password=dummy", "index.m3u8?token=dummy"])
def test_open_error_and_logs_omit_secrets(path, caplog):
    caplog.set_level(logging.DEBUG)
    av.logging.set_level(av.logging.DEBUG)
    try:
        with serve_http(lambda request: request.send(b"", 404)) as url:
            secret_url = add_userinfo(f"{url}/{path}")
            with pytest.raises(SourceError, match="404") as raised:
                read_frames(secret_url)
    finally:
        av.logging.set_level(None)
    assert raised.value.__cause__ is None
    assert "dummy" not in "".join(traceback.format_exception(raised.value)) + caplog.text
