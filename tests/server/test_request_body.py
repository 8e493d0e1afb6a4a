import anyio
import pytest
from fastapi import Request

from lookonce.server import request_body
from lookonce.server.errors import HttpError


def read_body(receive):
    async def collect_chunks():
        request = Request({"type": "http", "headers": []}, receive)
        return [chunk async for chunk in request_body.iterate_body_chunks(request, max_bytes=100)]

    return anyio.run(collect_chunks)


def test_idle_upload_times_out(monkeypatch):
    monkeypatch.setattr(request_body, "IDLE_TIMEOUT_SECONDS", 0.01)
    with pytest.raises(HttpError, match="timed out") as error_info:
        read_body(anyio.sleep_forever)
    assert error_info.value.status_code == 408


def test_disconnect_is_a_client_error():
    async def receive_disconnect():
        return {"type": "http.disconnect"}

    with pytest.raises(HttpError, match="disconnected") as error_info:
        read_body(receive_disconnect)
    assert error_info.value.status_code == 400
