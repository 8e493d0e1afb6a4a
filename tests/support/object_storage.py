"""An S3-compatible server on loopback, with one bucket."""

import os
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from tests.support.media import load_photo, write_video

PREFIX_URL = "s3://bucket/trip"


@contextmanager
def serve_s3_bucket(directory):
    """Fill `directory` with images, videos and other files, and serve a copy of it at `PREFIX_URL`."""
    s3fs = pytest.importorskip("s3fs")
    moto_server = pytest.importorskip("moto.server")
    _write_objects(directory)
    server = moto_server.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        with pytest.MonkeyPatch.context() as patch:
            _configure_client(patch, *server.get_host_and_port())
            file_system = s3fs.S3FileSystem()
            file_system.mkdir("bucket")
            for path in directory.rglob("*"):
                if path.is_file():
                    file_system.pipe(f"{PREFIX_URL}/{path.relative_to(directory)}", path.read_bytes())
            yield directory
            file_system.rm("bucket", recursive=True)  # moto keeps its state for the next server of this process.
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
        server.stop()


def _write_objects(directory):
    face = load_photo(width=160)
    (directory / "day2").mkdir()
    for index, name in enumerate(("2.jpg", "10.png", "day2/a b.jpg", ".hidden.jpg")):
        Image.fromarray(np.roll(face, 9 * index, axis=1)).save(directory / name)
    # The index of this video is at its end, so reading it needs a seek.
    clip_path = write_video(directory / "day2/clip.mp4", [np.roll(face, shift, axis=1) for shift in range(8)])
    (directory / "day2/truncated.mp4").write_bytes(clip_path.read_bytes()[:900])
    (directory / "notes.txt").write_text("not an image")


def _configure_client(patch, host, port):
    for name in list(os.environ):
        if name.startswith(("AWS_", "FSSPEC_")):
            patch.delenv(name)
    patch.setenv("AWS_ENDPOINT_URL", f"http://{host}:{port}")
    patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        patch.setenv(name, "fake-for-tests")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        patch.setenv(name, os.devnull)
