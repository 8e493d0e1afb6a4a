"""Every request here goes to the test's own server on loopback. Other host names occur only in headers."""

import ssl

import pytest
from websockets.exceptions import InvalidStatus

from lookonce.server.security import AccessPolicy
from tests.support.app_server import run_server
from tests.support.server_inputs import SAMPLE_JPEG

WEBSOCKET_HEADERS = {
    "upgrade": "websocket",
    "connection": "upgrade",
    "sec-websocket-version": "13",
    "sec-websocket-key": "A" * 22 + "==",
}


@pytest.fixture(scope="module")
def phone_server(load_model):
    load_model("yunet")
    with run_server("--phone", "--host", "127.0.0.1") as running_server:
        yield running_server


@pytest.fixture(scope="module")
def token(phone_server):
    return phone_server.printed_url.partition("/?token=")[2]


@pytest.fixture(scope="module")
def ssl_context():
    """Accepts the server's self-signed certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


@pytest.fixture(scope="module")
def get_over_https(phone_server, ssl_context):
    return lambda path, **headers: phone_server.send_request("GET", path, headers=headers, ssl_context=ssl_context)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://example.com"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"host": "example.com"},
        {"host": "127.0.0.1.example.com"},
        {"host": "example.com@127.0.0.1"},
        {"host": "192.0.2.7"},
        {"sec-fetch-site": "cross-site"},
    ],
    ids=str,
)
def test_foreign_origin_or_host_is_forbidden(server, headers):
    assert server.send_request("POST", "/find/yunet", SAMPLE_JPEG, headers).status == 403
    assert server.send_request("GET", "/static/api.js", headers=headers).status == 403
    assert server.send_request("GET", "/stream/yunet", headers=WEBSOCKET_HEADERS | headers).status == 403


def test_same_origin_websocket_is_accepted(server):
    assert server.send_request("GET", "/stream/yunet", headers=WEBSOCKET_HEADERS).status == 101


def test_token_allows_ip_addresses_but_not_names_as_host():
    policy = AccessPolicy(token="secret")
    assert policy.is_host_allowed("192.0.2.7:8123")
    assert not policy.is_host_allowed("example.com:8123")


def test_phone_url_has_https_and_long_token(phone_server, token):
    assert phone_server.printed_url.startswith("https://")
    assert len(token) >= 32


@pytest.mark.parametrize(
    "path", ["/", "/static/api.js", "/models", "/openapi.json", "/sample.jpg", "/nothing", "/?token=%C3%A9"]
)
def test_every_path_requires_token(get_over_https, token, path):
    assert get_over_https(path).status == 401
    assert get_over_https(path, authorization=f"Bearer {token[:-1]}").status == 401


def test_token_in_url_is_exchanged_for_cookie(get_over_https, token):
    redirect = get_over_https(f"/?token={token}")
    cookie = redirect.headers["set-cookie"]
    assert redirect.headers["location"] == "/"
    assert "HttpOnly" in cookie
    assert "Secure" in cookie
    assert get_over_https("/", cookie=cookie.split(";")[0]).status == 200


def test_bearer_token_is_accepted(get_over_https, token):
    assert get_over_https("/", authorization=f"Bearer {token}").status == 200


def test_token_does_not_allow_foreign_origin(get_over_https, token):
    assert get_over_https(f"/models?token={token}", origin="https://example.com").status == 403


def test_websocket_requires_token(phone_server, token, ssl_context):
    with pytest.raises(InvalidStatus, match="401"), phone_server.open_stream("yunet", ssl_context):
        pass
    with phone_server.open_stream(f"yunet?token={token}", ssl_context) as stream:
        assert stream.exchange_messages(SAMPLE_JPEG)["found"]


def test_stderr_has_qr_code_but_not_token(ssl_context, capsys):
    with run_server("--phone", "--host", "127.0.0.1") as server:
        token = server.printed_url.partition("/?token=")[2]
        assert server.send_request("GET", f"/about?token={token}", ssl_context=ssl_context).status == 200
    server_stderr = capsys.readouterr().out
    assert "█" in server_stderr
    assert token not in server_stderr
