"""Sharing of SAM's image embeddings between tests, since each takes seconds to compute."""

import signal

from lookonce.cli.main import main
from lookonce.models.segmentation.sam import Sam

_embeddings = {}


def cache_embeddings(monkeypatch):
    """Make `Sam` encode each distinct image once in this process."""
    run_encoder = Sam.run_encoder

    def run_cached_encoder(self, resized_image):
        key = resized_image.tobytes()
        if key not in _embeddings:
            _embeddings[key] = run_encoder(self, resized_image)
        return _embeddings[key]

    monkeypatch.setattr(Sam, "run_encoder", run_cached_encoder)


def run_command_in_process(monkeypatch, *arguments):
    """Run the command where the embeddings are cached, leaving signals and logging alone. Return its status."""
    with monkeypatch.context() as patch:
        patch.setattr(signal, "signal", lambda *_: None)
        patch.setattr("lookonce.cli.main.configure_logging", lambda _: None)
        return main(list(map(str, arguments)))
