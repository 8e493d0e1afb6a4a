import logging
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lookonce.batch import job
from tests.support.media import load_photo, write_video
from tests.support.object_storage import serve_s3_bucket


@pytest.fixture(scope="session")
def source_directory(tmp_path_factory):
    """The images 0.jpg to 9.jpg, and the videos 3b.mp4 and 7b.mp4."""
    directory = tmp_path_factory.mktemp("sources")
    face = load_photo(width=160)
    for index in range(10):
        Image.fromarray(np.roll(face, 4 * index, axis=1)).save(directory / f"{index}.jpg")
    for name in ("3b.mp4", "7b.mp4"):
        write_video(directory / name, [np.roll(face, shift, axis=1) for shift in range(8)])
    return directory


@pytest.fixture(scope="session")
def long_video_path(tmp_path_factory):
    """A video that takes long enough for a test to find the worker that is reading it."""
    face = load_photo(width=160)
    frames = [np.roll(face, shift, axis=1) for shift in range(90)]
    return write_video(tmp_path_factory.mktemp("video") / "long.mp4", frames)


@pytest.fixture
def model(load_model, source_directory, tmp_path, monkeypatch):
    """A face detector. The working directory has a copy of the sources in `in/`."""
    shutil.copytree(source_directory, tmp_path / "in")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOOKONCE_CORES", "2")
    return load_model("yunet")


@pytest.fixture
def long_videos(model, long_video_path):
    """Adds four long videos and an unreadable image to `in/`."""
    for index in range(4):
        shutil.copy(long_video_path, f"in/{index}c.mp4")
    Path("in/5.jpg").write_bytes(b"")


@pytest.fixture
def predicted_names(monkeypatch):
    """The names of the sources on which a job has run the model in this process."""
    names = []
    predict_sources = job.predict_sources

    def record_sources(sources, *arguments):
        names.extend(source.name for source in sources)
        return predict_sources(sources, *arguments)

    monkeypatch.setattr(job, "predict_sources", record_sources)
    return names


@pytest.fixture
def restore_logger(monkeypatch):
    """For tests that create a `BatchWorker` in this process, which takes over the logger."""
    logger = logging.getLogger("lookonce")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)


@pytest.fixture(scope="module")
def bucket_directory(tmp_path_factory):
    with serve_s3_bucket(tmp_path_factory.mktemp("bucket")) as directory:
        yield directory
