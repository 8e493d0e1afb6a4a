import time

import pytest

from tests.support.http_server import serve_http
from tests.support.weights_server import WeightsServer


@pytest.fixture
def models_directory(tmp_path, monkeypatch):
    """An empty `LOOKONCE_MODELS`."""
    directory = tmp_path / "user_models"
    directory.mkdir()
    monkeypatch.setenv("LOOKONCE_MODELS", str(directory))
    return directory


@pytest.fixture
def cache_directory(tmp_path, models_directory, monkeypatch):
    """An empty cache, on a machine that has no model files."""
    monkeypatch.setenv("LOOKONCE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delenv("LOOKONCE_OFFLINE", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def server(cache_directory, monkeypatch):
    monkeypatch.setattr("lookonce.registry.downloads.RETRY_DELAYS_SECONDS", (0, 0))
    weights_server = WeightsServer()
    with serve_http(weights_server.respond) as weights_server.url:
        yield weights_server


@pytest.fixture
def advance_clock(monkeypatch):
    """A function that moves the wall clock by a number of seconds."""

    def advance(seconds):
        timestamp = time.time() + seconds
        monkeypatch.setattr(time, "time", lambda: timestamp)

    return advance
