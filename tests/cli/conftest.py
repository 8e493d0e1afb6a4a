import shutil

import pytest

import lookonce as lo
from tests.support.media import load_photo, write_video


@pytest.fixture
def workspace(tmp_path, monkeypatch, load_model):
    """A working directory with photos/a.jpg, photos/sub/a.jpg and the 10-frame clip.mp4, each showing one face."""
    load_model("blazeface-full")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos/sub").mkdir(parents=True)
    for name in ("photos/a.jpg", "photos/sub/a.jpg"):
        shutil.copy(lo.SAMPLE, name)
    write_video("clip.mp4", [load_photo(width=160)] * 10)
    yield tmp_path
    assert not list(tmp_path.rglob(".lookonce-*")), "a temporary file was not removed"
