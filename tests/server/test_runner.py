import os
import signal
import socket
import threading
import time
from contextlib import suppress

import pytest

import lookonce as lo
from lookonce.server import runner
from tests.support.app_server import run_server
from tests.support.command import run_command
from tests.support.media import load_photo
from tests.support.server_inputs import SAMPLE_JPEG, encode_image


@pytest.fixture
def fake_network(monkeypatch):
    """Makes `lo.serve` believe that it listens on every interface. No socket is bound, and no server runs."""

    class FakeListener(socket.socket):
        def getsockname(self):
            return "0.0.0.0", 8123

    monkeypatch.setattr(runner, "create_listener", lambda host, port: FakeListener())
    monkeypatch.setattr(runner, "get_lan_address", lambda: "192.0.2.7")
    monkeypatch.setattr(runner.uvicorn.Server, "run", lambda server, sockets: None)


def test_non_loopback_server_prints_new_token(fake_network, capsys):
    lo.serve(host="0.0.0.0")
    lo.serve(phone=True)
    plain_line, phone_line = capsys.readouterr().out.splitlines()
    plain_origin, plain_token = plain_line.split("/?token=")
    phone_origin, phone_token = phone_line.split("/?token=")
    assert plain_origin == "http://192.0.2.7:8123"
    assert phone_origin == "https://192.0.2.7:8123"
    assert plain_token != phone_token


def test_phone_requires_network(fake_network, monkeypatch):
    monkeypatch.setattr(runner, "get_lan_address", lambda: None)
    with pytest.raises(lo.LookonceError, match="no network connection"):
        lo.serve(phone=True)


def test_port_in_use_is_reported(server):
    process = run_command("serve", "--port", server.port)
    assert process.returncode == 1
    assert f"Port {server.port} is in use" in process.stderr
    assert not process.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"data": "nowhere"}, "nowhere does not exist"), ({"models": "no.onnx"}, "no.onnx"), ({"port": -1}, "port")],
)
def test_serve_rejects_invalid_argument(arguments, message):
    with pytest.raises(lo.LookonceError, match=message):
        lo.serve(**{"port": 0} | arguments)


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_request_exits_cleanly(load_model, tmp_path, capsys, stop_signal):
    load_model("yolox-nano")
    large_image = encode_image(load_photo(width=2048), "JPEG")
    statuses = []

    def send_slow_request():
        with suppress(OSError):
            statuses.append(server.send_request("POST", "/find/yolox-nano?tile=32", large_image).status)

    with run_server(env=os.environ | {"TMPDIR": str(tmp_path)}) as server, server.open_stream("yolox-nano") as stream:
        server.send_request("POST", "/uploads", SAMPLE_JPEG)
        stream.exchange_messages(SAMPLE_JPEG)
        client_thread = threading.Thread(target=send_slow_request)
        client_thread.start()
        time.sleep(0.3)
        server.process.send_signal(stop_signal)
        assert server.process.wait(10) == 0
        client_thread.join()
    assert statuses in ([503], [])  # On a busy machine, the server may not have read the request yet.
    assert not capsys.readouterr().out.strip()
    assert not list(tmp_path.glob("lookonce-*"))
