import pytest

import lookonce as lo
from lookonce.media import connection, network_video
from tests.support.network import write_certificates


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return write_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def trusted_certificates(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca_path))
    return certificates


@pytest.fixture
def set_timeouts(monkeypatch):
    def set_timeouts(read_seconds=None, reconnect_seconds=None):
        if read_seconds is not None:
            monkeypatch.setattr(connection, "TIMEOUT_SECONDS", read_seconds)
        if reconnect_seconds is not None:
            monkeypatch.setattr(network_video, "RECONNECT_TIMEOUT_SECONDS", reconnect_seconds)

    return set_timeouts


@pytest.fixture
def model(load_model):
    """A fast face detector."""
    return load_model("blazeface-full")


@pytest.fixture
def annotate_video(model):
    """Return a function that writes an annotated copy of a video, and returns its path and the frame times."""

    def annotate_video(video_path, suffix=".mp4", **watch_options):
        results_path = video_path.with_name("results.jsonl")
        output_path = video_path.with_name(f"annotated{suffix}")
        lo.save(lo.watch(video_path, model, **watch_options), results_path, output_path)
        return output_path, [frame.time for frame, _ in lo.read(results_path)]

    return annotate_video
