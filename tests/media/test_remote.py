"""Images on HTTP servers."""

import pytest

import lookonce as lo
from tests.support.http_server import serve_http
from tests.support.network import add_userinfo, require_authentication


def send_sample(request):
    request.send(lo.SAMPLE.read_bytes())


def test_image_url_gives_same_result_as_file(load_model):
    model = load_model("blazeface-full")
    with serve_http(send_sample) as url:
        ((frame, result),) = lo.watch(f"{url}/a.jpg", model)
    assert frame.time is None
    assert result == model(lo.SAMPLE)


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
@pytest.mark.parametrize("path", ["snapshot.jpg", "snapshot"])
def test_snapshot_url_answers_challenge(scheme, path, load_model):
    with serve_http(require_authentication(scheme, send_sample)) as url:
        ((frame, _),) = lo.watch(add_userinfo(f"{url}/{path}"), load_model("blazeface-full"))
    assert frame.source == f"{url}/{path}"


def test_basic_credentials_are_sent_without_challenge_header(load_model):
    def respond(request):
        is_authorized = request.headers["Authorization"] == "Basic bWU6cHc="
        request.send(lo.SAMPLE.read_bytes(), 200 if is_authorized else 401)

    with serve_http(respond) as url:
        ((frame, _),) = lo.watch(add_userinfo(f"{url}/a.jpg", "me:pw"), load_model("blazeface-full"))
    assert frame.source == f"{url}/a.jpg"


@pytest.mark.parametrize(("status", "cause"), [(401, "HTTP 401 Unauthorized"), (200, "it is a web page")])
def test_error_has_redacted_name_and_cause(status, cause, load_model):
    with serve_http(lambda request: request.send(b"<html>", status)) as url, pytest.raises(lo.SourceError) as raised:
        list(lo.watch(add_userinfo(f"{url}/a.jpg?key=dummy"), load_model("blazeface-full")))
    assert str(raised.value).startswith(f"{url}/a.jpg: {cause}")
